//! A reply that lacks something is an error or is ignored. It never reads as zero or as empty.

use std::sync::Arc;

use serde_json::{Value, json};
use tideline_aws::{AwsConfig, NamedGroup};
use tideline_cloudprovider::{CloudErrorKind, CloudProvider};
use tracing::Level;

use crate::fake::*;

fn busy() -> Value {
    web(json!({"MinSize": 1, "DesiredCapacity": 1, "Instances": [instance("i-1", "m5.large", "InService")]}))
}

#[tokio::test]
async fn a_group_that_lacks_a_field_is_left_out_with_one_warning_and_the_others_are_read() {
    let (aws, log) = (Aws::with(json!({}), of_type("m5.large")).await, Log::collect(Level::WARN));
    let named_groups = vec![NamedGroup { name: "web".into(), min: 1, max: 10 }];
    let provider = aws.provider_with(AwsConfig { named_groups, ..discovery() });
    for (path, value) in [
        ("/DesiredCapacity", Value::Null),
        ("/MinSize", Value::Null),
        ("/MaxSize", json!(-1)),
        ("/AvailabilityZones", Value::Null),
        ("/Tags", Value::Null),
        ("/Instances", Value::Null),
        ("/Instances/0/InstanceId", Value::Null),
        ("/Instances/0/AvailabilityZone", json!("")),
        ("/Instances/0/LifecycleState", Value::Null),
    ] {
        let mut partial = busy();
        *partial.pointer_mut(path).unwrap() = value;
        aws.has_groups([asg("before", json!({})), partial, asg("zero", json!({}))]);
        let named = provider.groups_named(&["web".into(), "zero".into()]).await.unwrap();
        assert_eq!(Vec::from_iter(named.iter().map(|group| &*group.name)), ["zero"], "{path}");
        let all = provider.groups().await.unwrap();
        assert_eq!(Vec::from_iter(all.iter().map(|group| &*group.name)), ["before", "zero"], "{path}");
        let field = path.rsplit('/').next().unwrap();
        assert_eq!(log.mentioning(&format!(" {field}, so that description is ignored")), 1, "{path}");
    }
    assert_eq!(log.mentioning("has no such"), 0);
    aws.has_groups([busy()]);
    assert_eq!(only_group(&provider).await.desired, 1);
}

#[tokio::test]
async fn a_listing_that_breaks_off_or_lacks_its_list_is_asked_for_again() {
    macro_rules! listing {
        ($rest:literal) => {
            Reply::Raw(200, concat!("<DescribeAutoScalingGroupsResponse><DescribeAutoScalingGroupsResult>", $rest))
        };
    }
    for partial in [
        listing!("<AutoScalingGroups>"),
        listing!("<AutoScalingGroups><member><AutoScalingGroupName>web</AutoScalingGroupName><DesiredCapacity>1"),
        listing!("<AutoScalingGroups></AutoScalingGroups><NextTok"),
        Reply::Ok(json!({})),
    ] {
        let aws = Aws::with(json!({}), of_type("m5.large")).await;
        aws.in_turn(GROUPS, [partial, Reply::Ok(json!({"AutoScalingGroups": [busy()]}))]);
        assert_eq!((aws.group().await.desired, aws.count(GROUPS)), (1, 2));
    }
}

#[tokio::test]
async fn a_reply_without_its_list_does_not_say_that_there_is_nothing() {
    let aws = Aws::start().await;
    for action in [GROUPS, REFRESHES, "DescribeScalingActivities"] {
        aws.always(action, Reply::Ok(json!({})));
    }
    let provider = aws.provider();
    let (groups, refreshing, failure) =
        tokio::join!(provider.groups(), provider.is_refreshing("web"), provider.launch_failure("web"));
    for (error, list) in [
        (groups.unwrap_err(), "AutoScalingGroups"),
        (refreshing.unwrap_err(), "InstanceRefreshes"),
        (failure.unwrap_err(), "Activities"),
    ] {
        assert_eq!(error.kind, CloudErrorKind::Uncertain);
        assert!(error.message.ends_with(&format!("failed: the reply has no {list}")), "{error}");
    }
    aws.always(REFRESHES, Reply::Ok(json!({"InstanceRefreshes": [{"InstanceRefreshId": "no status"}]})));
    assert_eq!(provider.is_refreshing("web").await, Ok(true));
}

#[tokio::test]
async fn a_launch_template_that_comes_without_its_data_is_asked_for_again() {
    let aws = Aws::with(web(json!({})), json!({})).await;
    aws.in_turn(TEMPLATES, [template_version(1, Value::Null), template_version(1, of_type("m5.large"))]);
    let provider = aws.provider();
    eventually("the template is known", async || only_group(&provider).await.template.is_some()).await;
    assert_eq!(type_names(&*only_template(&provider).await), ["m5.large"]);
}

#[tokio::test]
async fn what_is_known_of_a_group_outlasts_a_listing_that_lacks_it_or_its_launch_template() {
    let aws = Aws::with(web(json!({"Tags": managed_tags()})), of_type("m5.large")).await;
    let provider = aws.provider();
    let known = only_template(&provider).await;
    aws.has_groups([]);
    assert_eq!(provider.groups().await.unwrap(), []);
    assert!(provider.details("web").drains_its_nodes);
    aws.has_groups([web(json!({"Tags": managed_tags(), "LaunchTemplate": null}))]);
    assert!(Arc::ptr_eq(&known, &only_template(&provider).await));
}
