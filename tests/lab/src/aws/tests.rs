//! Tests of the stand-in for AWS itself.

use http::StatusCode;
use serde_json::{Value, json};

use super::moto::{query, texts};
use super::*;
use crate::web::{Client, Reply};

fn call(aws: &Aws, action: &str, params: Value) -> Result<Reply, String> {
    let (service, action) = action.split_once(':').unwrap();
    Client::new(aws.url(), Vec::new()).send(query(service, action, &params))
}

#[test]
fn the_proxy_adds_what_aws_does_and_moto_does_not() {
    let folder = Folder::new();
    let aws = Aws::start(&folder);
    aws.create(Group::new("mixed", "m5.xlarge").launch(Launch::MixedPolicy).bounds(1, 4).size(1));
    aws.create(Group::new("managed", "m5.large").launch(Launch::ManagedNodeGroup).size(1));
    aws.create(Group::new("classic", "m5.large").launch(Launch::Configuration));
    let body = |action, params| call(&aws, action, params).unwrap().body;
    let resize = |size: u32| {
        call(&aws, "autoscaling:SetDesiredCapacity", json!({"AutoScalingGroupName": "mixed", "DesiredCapacity": size}))
    };

    assert_eq!(texts(&body("ec2:DescribeInstances", json!({})), "Code"), ["UnauthorizedOperation"]);
    assert_eq!(texts(&resize(5).unwrap().body, "Code"), ["ValidationError"]);
    let last = json!({"InstanceId": aws.instances("mixed")[0], "ShouldDecrementDesiredCapacity": true});
    assert!(body("autoscaling:TerminateInstanceInAutoScalingGroup", last).contains("min size constraint"));

    aws.throttle("autoscaling:Set", 1);
    aws.lose_reply("autoscaling:SetDesiredCapacity");
    assert_eq!(texts(&resize(2).unwrap().body, "Code"), ["Throttling"]);
    assert_eq!(aws.desired("mixed"), 1);
    assert!(resize(2).is_err());
    assert_eq!(aws.instances("mixed").len(), 2);

    aws.run_out_of_capacity("mixed", "None left.");
    assert_eq!(resize(4).unwrap().status, StatusCode::OK);
    let groups = body("autoscaling:DescribeAutoScalingGroups", json!({}));
    assert_eq!(texts(&groups, "DesiredCapacity"), ["4", "1", "0"]);
    assert_eq!(texts(&groups, "InstanceType"), ["m5.xlarge", "m5.xlarge", "m5.xlarge", "m5.large"]);
    let activities = body("autoscaling:DescribeScalingActivities", json!({"AutoScalingGroupName": "mixed"}));
    assert_eq!(texts(&activities, "StatusMessage"), ["None left."]);
    aws.restore_capacity("mixed");
    assert_eq!(aws.instances("mixed").len(), 4);

    let outcomes: Vec<_> = aws.calls("autoscaling:Set").iter().map(|call| call.outcome).collect();
    assert_eq!(outcomes, [Outcome::Invalid, Outcome::Throttled, Outcome::ReplyLost, Outcome::Answered]);
}

#[test]
fn a_group_tries_one_zone_after_another_and_keeps_protected_instances() {
    let folder = Folder::new();
    let aws = Aws::start(&folder);
    aws.create(Group::new("web", "m5.large").zones(&['c', 'a', 'b']));
    let body = |action, params| call(&aws, action, params).unwrap().body;
    let zones = || {
        let described = body("autoscaling:DescribeAutoScalingGroups", json!({}));
        let mut zones = texts(&described, "AvailabilityZone");
        zones.sort_unstable();
        zones.join(" ")
    };

    aws.run_out_of_capacity_in("web", 'c');
    aws.resize("web", 2);
    let activities = body("autoscaling:DescribeScalingActivities", json!({"AutoScalingGroupName": "web"}));
    assert!(texts(&activities, "Details")[0].contains("us-east-1c") && zones().is_empty());
    aws.try_next_zone("web");
    assert_eq!(zones(), "us-east-1a us-east-1b");

    let kept = aws.instances("web").remove(0);
    let protection = json!({"AutoScalingGroupName": "web", "InstanceIds": [kept], "ProtectedFromScaleIn": true});
    assert_eq!(texts(&body("autoscaling:SetInstanceProtection", protection.clone()), "Code"), ["AccessDenied"]);
    aws.grant(["autoscaling:SetInstanceProtection"]);
    body("autoscaling:SetInstanceProtection", protection);
    aws.resize("web", 0);
    assert_eq!((aws.desired("web"), aws.protected_instances("web"), aws.instances("web")), (0, 1, vec![kept]));
}
