//! Failed launches. By the scripted server's clock it is always 12:00:00.

use std::time::Duration;

use serde_json::{Value, json};
use tideline_cloudprovider::{CloudProvider, FailureCause, LaunchFailure};

use crate::fake::*;

const ACTIVITIES: &str = "DescribeScalingActivities";
const DRY: &str = "Could not launch Spot Instances. InsufficientInstanceCapacity. Launching EC2 instance failed.";

fn activity(description: Option<&str>, time: &str, status: &str) -> Value {
    json!({
        "ActivityId": time, "Description": description, "StartTime": format!("2020-01-01T{time}Z"),
        "StatusCode": status, "StatusMessage": (status == "Failed").then_some(DRY),
    })
}

fn launch(time: &str, status: &str) -> Value {
    activity(Some("Launching a new EC2 instance"), time, status)
}

async fn failure_in(activities: &[Value]) -> Option<LaunchFailure> {
    let aws = Aws::start().await;
    aws.always(ACTIVITIES, Reply::Ok(json!({"Activities": activities})));
    let failure = aws.provider().launch_failure("web").await.unwrap();
    assert_eq!(aws.requests(ACTIVITIES)[0]["AutoScalingGroupName"], "web");
    failure
}

#[tokio::test]
async fn the_latest_failure_comes_with_its_message_and_its_age_by_the_clock_of_aws() {
    let failure = failure_in(&[launch("11:59:53", "Failed"), launch("11:50:00", "Failed")]).await;
    let (id, age) = ("11:59:53".into(), Duration::from_secs(7));
    assert_eq!(failure, Some(LaunchFailure { id, age, cause: FailureCause::NoCapacity, message: DRY.into() }));
}

#[tokio::test]
async fn a_launch_that_is_cancelled_late_is_aged_from_its_end() {
    let mut abandoned = launch("11:00:00", "Cancelled");
    abandoned["EndTime"] = json!("2020-01-01T11:59:00Z");
    assert_eq!(failure_in(&[abandoned]).await.unwrap().age, Duration::from_mins(1));
}

#[tokio::test]
async fn a_bare_failure_from_the_future_is_a_launch_of_age_zero() {
    assert_eq!(failure_in(&[activity(None, "12:00:00.5", "Failed")]).await.unwrap().age, Duration::ZERO);
}

#[tokio::test]
async fn only_launches_into_service_can_fail_or_supersede_a_failure() {
    assert_eq!(failure_in(&[]).await, None);
    for other in ["Terminating EC2 instance: i-1", "Launching a new EC2 instance into warm pool"] {
        assert_eq!(failure_in(&[activity(Some(other), "11:59:00", "Failed")]).await, None);
        assert!(
            failure_in(&[activity(Some(other), "11:59:00", "Successful"), launch("11:58:00", "Failed")])
                .await
                .is_some()
        );
    }
}

#[tokio::test]
async fn a_failure_is_superseded_by_a_clearly_later_launch_and_not_by_a_sibling() {
    for status in ["Successful", "InProgress", "PreInService"] {
        assert_eq!(failure_in(&[launch("11:59:30", status), launch("11:59:00", "Failed")]).await, None);
        assert!(failure_in(&[launch("11:59:02", status), launch("11:59:00", "Failed")]).await.is_some());
    }
}

#[tokio::test]
async fn pages_are_followed_to_the_end_of_the_latest_burst_and_no_further() {
    let aws = Aws::start().await;
    let page = |activities: &[Value]| Reply::Ok(json!({"Activities": activities, "NextToken": "more"}));
    let second = page(&[launch("11:59:00", "Failed"), launch("09:00:00", "Successful")]);
    aws.in_turn(ACTIVITIES, [page(&[launch("11:59:01", "Successful")]), second]);
    assert_eq!(aws.provider().launch_failure("web").await.unwrap().unwrap().id, "11:59:00");
    assert_eq!(aws.count(ACTIVITIES), 2);
}

#[tokio::test]
async fn a_launch_without_a_status_supersedes_no_failure() {
    let mut bare = launch("11:59:30", "");
    bare["StatusCode"] = Value::Null;
    assert!(failure_in(&[bare, launch("11:59:00", "Failed")]).await.is_some());
}

#[tokio::test]
async fn each_zone_has_the_age_of_its_latest_failure_unless_the_latest_of_all_names_none() {
    let in_zone = |zone: &str, time, status| {
        let mut activity = launch(time, status);
        activity["Details"] = json!({"Subnet ID": "subnet-1", "Availability Zone": zone}).to_string().into();
        activity
    };
    let mut history = vec![
        in_zone("b", "11:59:57", "Failed"),
        in_zone("a", "11:59:50", "Failed"),
        in_zone("b", "11:59:40", "Failed"),
        in_zone("c", "11:59:30", "Successful"),
    ];
    let aws = Aws::start().await;
    let ages = async |history: &[Value]| {
        aws.always(ACTIVITIES, Reply::Ok(json!({"Activities": history})));
        let failures = aws.provider().failed_launches("web").await.unwrap().unwrap();
        Vec::from_iter(failures.age_by_zone.iter().map(|(zone, age)| format!("{zone} {age:?}")))
    };
    assert_eq!(ages(&history).await, ["a 10s", "b 3s"]);
    history[0]["Details"] = json!("{}");
    assert_eq!(ages(&history).await, [""; 0]);
}
