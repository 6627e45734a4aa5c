//! Launches in a zone, and placement scores.

use serde_json::json;
use tideline_cloudprovider::{CloudErrorKind, CloudProvider, FailureCause, LaunchRequest};

use crate::fake::*;

const LAUNCH: &str = "LaunchInstances";
const SCORES: &str = "GetSpotPlacementScores";

#[tokio::test]
async fn a_launch_names_one_zone_is_sent_once_and_may_succeed_in_part() {
    let aws = Aws::start().await;
    let error = json!({"ErrorCode": "InsufficientInstanceCapacity", "ErrorMessage": "There is none"});
    let in_part = json!({"Instances": [{"InstanceIds": ["i-1", "i-2"]}], "Errors": [error]});
    aws.in_turn(LAUNCH, [Reply::Ok(in_part), Reply::Error(500, "InternalFailure", "")]);
    let (provider, request) = (aws.provider(), LaunchRequest::new("web", "us-west-2b", 3));

    let launch = provider.launch(&request).await.unwrap();
    assert_eq!(launch.instances, ["i-1", "i-2"]);
    assert_eq!(launch.failure.unwrap().cause, FailureCause::NoCapacity);
    let sent = &aws.requests(LAUNCH)[0];
    let names = ["AutoScalingGroupName", "AvailabilityZones.member.1", "RequestedCapacity", "RetryStrategy"];
    assert_eq!(names.map(|name| sent[name].as_str()), ["web", "us-west-2b", "3", "none"]);
    assert!(!sent["ClientToken"].is_empty());

    assert_eq!((provider.launch(&request).await.unwrap_err().kind, aws.count(LAUNCH)), (CloudErrorKind::Uncertain, 2));
}

#[tokio::test]
async fn a_placement_score_is_asked_for_only_with_three_types() {
    for (types, score) in [(&["m5.large", "m5a.large", "m6i.large"][..], Some(2)), (&["m5.large", "m5a.large"], None)] {
        let overrides = types.iter().map(|name| json!({"InstanceType": name})).collect();
        let aws = Aws::with(mixed(overrides), of_type("m5.large")).await;
        aws.always(SCORES, Reply::Ok(json!({"spotPlacementScoreSet": [{"region": REGION, "score": 2}]})));
        let provider = aws.provider();
        only_group(&provider).await;
        assert_eq!(provider.placement_score("web").await.unwrap(), score);
        assert_eq!(
            aws.requests(SCORES).first().map(|sent| listed(sent, "InstanceType.")),
            score.map(|_| types.to_vec())
        );
    }
}

#[tokio::test]
async fn a_group_says_whether_aws_rebalances_its_spot_instances_and_whether_it_can_launch_directly() {
    let details = async |changes| {
        let provider = Aws::with(web(changes), of_type("m5.large")).await.provider();
        only_group(&provider).await;
        let details = provider.details("web");
        (details.replaces_spot_at_risk, details.launches_only_by_resize)
    };
    assert_eq!(details(json!({})).await, (false, false));
    assert_eq!(
        details(json!({"CapacityRebalance": true, "WarmPoolConfiguration": {"MinSize": 1}})).await,
        (true, true)
    );
}
