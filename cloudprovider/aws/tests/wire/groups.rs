//! Which groups are read, and what is made of their bounds and instances.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tideline_aws::{AwsConfig, NamedGroup};
use tideline_cloudprovider::InstanceState::{Active, Detaching, Parked, Terminating};
use tideline_cloudprovider::{CloudErrorKind, CloudProvider, GroupDetails, InstanceState, NodeGroup};
use tracing::Level;

use crate::fake::*;

fn by_name(names: impl IntoIterator<Item = impl Into<String>>, min: u32, max: u32) -> AwsConfig {
    let named_groups = names.into_iter().map(|name| NamedGroup { name: name.into(), min, max }).collect();
    AwsConfig { named_groups, ..AwsConfig::default() }
}

fn names(groups: &[NodeGroup]) -> Vec<&str> {
    groups.iter().map(|group| group.name.as_str()).collect()
}

fn states(group: &NodeGroup) -> Vec<(&str, InstanceState)> {
    group.instances.iter().map(|instance| (instance.id.as_str(), instance.state)).collect()
}

fn page(names: &[&str], next: Option<&str>) -> Reply {
    let groups: Vec<_> = names.iter().map(|name| asg(name, json!({}))).collect();
    Reply::Ok(json!({"AutoScalingGroups": groups, "NextToken": next}))
}

async fn read(changes: Value) -> NodeGroup {
    Aws::with(web(changes), of_type("m5.large")).await.group().await
}

#[tokio::test]
async fn with_nothing_configured_the_account_is_never_listed() {
    let aws = Aws::with(web(json!({})), of_type("m5.large")).await;
    assert_eq!(aws.provider_with(AwsConfig::default()).groups().await.unwrap(), []);
    assert_eq!(aws.provider().groups_named(&[]).await.unwrap(), []);
    assert_eq!(aws.provider().groups_named(&[String::new()]).await.unwrap(), []);
    assert_eq!(aws.count(GROUPS), 0);
}

#[tokio::test]
async fn discovery_needs_every_tag_and_the_last_value_of_a_key_holds() {
    let aws = Aws::start().await;
    let in_team = |team| asg(team, json!({"Tags": tags(&[("team", team)])}));
    aws.has_groups([in_team("a"), in_team("b"), asg("none", json!({}))]);
    let discovery_tags = [("team", "a"), ("ours", ""), ("team", "b")].map(|(k, v)| (k.into(), Some(v.into()))).into();
    let groups = aws.provider_with(AwsConfig { discovery_tags, ..AwsConfig::default() }).groups().await.unwrap();
    assert_eq!(names(&groups), ["b"]);
    assert_eq!(listed(&aws.requests(GROUPS)[0], "Filters."), ["tag-key", "ours", "tag:team", "b"]);
}

#[tokio::test]
async fn a_listing_goes_on_past_an_empty_page_and_starts_over_on_a_stale_token() {
    let aws = Aws::start().await;
    let mut first_pages = vec![page(&["a"], Some("2")), page(&["deleted"], Some("stale"))];
    aws.on(GROUPS, move |query| match query.get("NextToken").map(String::as_str) {
        None => first_pages.pop().unwrap(),
        Some("2") => page(&[], Some("3")),
        Some("3") => page(&["a", "b"], Some("")),
        Some(_) => Reply::Error(400, "InvalidNextToken", "The token is invalid."),
    });
    assert_eq!(names(&aws.provider().groups().await.unwrap()), ["a", "b"]);
}

#[tokio::test]
async fn a_listing_that_breaks_off_is_an_error_and_not_a_shorter_list() {
    let aws = Aws::start().await;
    aws.in_turn(GROUPS, [page(&["a"], Some("2")), THROTTLED]);
    assert_eq!(aws.provider().groups().await.unwrap_err().kind, CloudErrorKind::Transient);
    assert_eq!(aws.count(GROUPS), 1 + 5);
}

#[tokio::test]
async fn a_read_outlasts_throttling_and_server_errors_and_reports_each_request() {
    let aws = Aws::start().await;
    aws.in_turn(GROUPS, [THROTTLED, Reply::Raw(502, "Bad Gateway"), page(&[], None)]);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let on_call =
        Arc::new(move |endpoint: &str, status: &str, _| record.lock().unwrap().push(format!("{endpoint} {status}")));
    aws.provider_with(AwsConfig { on_call: Some(on_call), ..discovery() }).groups().await.unwrap();
    let expected = ["Throttling", "error", "success"].map(|status| format!("DescribeAutoScalingGroupsPages {status}"));
    assert_eq!(*seen.lock().unwrap(), expected);
}

#[tokio::test]
async fn a_denial_names_the_action_to_grant_and_is_not_retried() {
    let aws = Aws::start().await;
    let error = aws.provider().groups().await.unwrap_err();
    assert_eq!(error.kind, CloudErrorKind::Denied);
    assert!(error.message.contains("grant autoscaling:DescribeAutoScalingGroups"), "{error}");
    assert_eq!(aws.count(GROUPS), 1);
}

#[tokio::test]
async fn a_missing_named_group_is_reported_once_and_the_rest_are_read_in_batches() {
    let (aws, warnings) = (Aws::start().await, Log::collect(Level::WARN));
    let existing: Vec<_> = (0..120).map(|n| format!("g{n}")).collect();
    aws.has_groups(existing.iter().map(|name| asg(name, json!({"Tags": [], "LaunchTemplate": null}))));
    let provider = aws.provider_with(by_name(existing.into_iter().chain(["typo".into(), "x".repeat(256)]), 0, 10));
    for _ in 0..2 {
        assert_eq!(provider.groups().await.unwrap().len(), 120);
    }
    assert_eq!(warnings.mentioning("\"typo\""), 1);
    let sizes: Vec<_> =
        aws.requests(GROUPS).iter().map(|query| listed(query, "AutoScalingGroupNames.").len()).collect();
    assert_eq!(sizes, [100, 21, 0, 100, 21, 0], "the third call of each listing looks for a managed node group");
}

#[tokio::test]
async fn named_bounds_hold_within_those_that_aws_enforces() {
    let aws = Aws::with(web(json!({"MinSize": 2, "MaxSize": 8})), of_type("m5.large")).await;
    for (flag, expected) in [((3, 5), (3, 5)), ((0, 20), (2, 8)), ((9, 12), (8, 8)), ((0, 1), (2, 2))] {
        let config = AwsConfig { discovery_tags: discovery().discovery_tags, ..by_name(["web"], flag.0, flag.1) };
        let group = only_group(&aws.provider_with(config)).await;
        assert_eq!((group.min, group.max, group.cloud_min), (expected.0, expected.1, 2));
        assert_eq!(group.warnings.len(), usize::from(flag != expected), "{:?}", group.warnings);
    }
}

#[tokio::test]
async fn a_fresh_read_shows_an_outside_resize_and_drops_a_group_that_lost_its_tag() {
    let aws = Aws::start().await;
    aws.has_groups([asg("a", json!({})), asg("b", json!({}))]);
    let provider = aws.provider();
    provider.groups().await.unwrap();
    aws.has_groups([asg("a", json!({"DesiredCapacity": 7})), asg("b", json!({"Tags": []}))]);
    let groups = provider.groups_named(&["a".into(), "b".into(), "gone".into()]).await.unwrap();
    assert_eq!((names(&groups), groups[0].desired), (vec!["a"], 7));
}

#[tokio::test]
async fn only_instances_that_fill_the_desired_capacity_are_active() {
    let expected = [
        ("Pending", Active),
        ("Pending:Wait", Active),
        ("InService", Active),
        ("Quarantined", Active),
        ("ReplacingRootVolume:Wait", Active),
        ("NotInventedYet", Active),
        ("Terminating", Terminating),
        ("Terminating:Wait", Terminating),
        ("Terminating:Retained", Terminating),
        ("Terminated", Terminating),
        ("Detaching", Detaching),
        ("Detached", Detaching),
        ("EnteringStandby", Parked),
        ("Standby", Parked),
        ("Warmed:Pending:Wait", Parked),
    ];
    let group = read(json!({"Instances": expected.map(|(state, _)| instance(state, "m5.large", state))})).await;
    assert_eq!(states(&group), expected);
}

#[tokio::test]
async fn an_unhealthy_instance_is_leaving_unless_its_replacement_is_suspended() {
    let mut sick = instance("i-1", "m5.large", "InService");
    (sick["HealthStatus"], sick["ProtectedFromScaleIn"]) = (json!("Unhealthy"), json!(true));
    assert_eq!(states(&read(json!({"Instances": [sick]})).await), [("i-1", Terminating)]);
    let kept = read(json!({"Instances": [sick], "SuspendedProcesses": [{"ProcessName": "ReplaceUnhealthy"}]})).await;
    assert_eq!((states(&kept), kept.instances[0].protected), (vec![("i-1", Active)], true));
    let unreplaced = read(json!({"Instances": [sick], "SuspendedProcesses": [{"ProcessName": "Launch"}]})).await;
    assert_eq!(states(&unreplaced), [("i-1", Terminating)], "AWS terminates it although it launches no other");
}

#[tokio::test]
async fn a_group_that_would_launch_nothing_says_why() {
    assert_eq!(read(json!({})).await.cannot_launch, None);
    let launch = json!({"ProcessName": "Launch", "SuspensionReason": "Administrative suspension"});
    let why = read(json!({"SuspendedProcesses": [launch]})).await.cannot_launch.unwrap();
    assert!(why.contains("Launch process is suspended (\"Administrative suspension\")"), "{why}");
    assert!(read(json!({"Status": "Delete in progress"})).await.cannot_launch.unwrap().contains("being deleted"));
}

#[tokio::test]
async fn zones_are_rebalanced_only_if_there_are_several_and_the_process_runs() {
    let zones = ["us-west-2a", "us-west-2b"];
    assert!(!read(json!({})).await.rebalances_zones);
    assert!(read(json!({"AvailabilityZones": zones})).await.rebalances_zones);
    for (process, rebalances) in [("AZRebalance", false), ("Launch", true)] {
        let group = read(json!({"AvailabilityZones": zones, "SuspendedProcesses": [{"ProcessName": process}]})).await;
        assert_eq!(group.rebalances_zones, rebalances, "{process}");
    }
}

async fn details(changes: Value) -> GroupDetails {
    let provider = Aws::with(web(changes), of_type("m5.large")).await.provider();
    assert_eq!(provider.details("web"), GroupDetails::default(), "nothing is claimed of a group that was never read");
    provider.groups().await.unwrap();
    provider.details("web")
}

#[tokio::test]
async fn other_zones_are_tried_unless_there_are_none_or_the_group_forbids_it() {
    assert!(!details(json!({})).await.tries_other_zones);
    for (strategy, tries) in [(None, true), (Some("balanced-best-effort"), true), (Some("balanced-only"), false)] {
        let distribution = json!({"CapacityDistributionStrategy": strategy});
        let group = json!({"AvailabilityZones": ["a", "b"], "AvailabilityZoneDistribution": distribution});
        assert_eq!(details(group).await.tries_other_zones, tries, "{strategy:?}");
    }
}

#[tokio::test]
async fn a_group_names_its_cluster_in_the_tags_of_eks_or_of_its_installer() {
    let managed = [("eks:cluster-name", "prod"), ("eks:nodegroup-name", "web"), ("kubernetes.io/cluster/old", "owned")];
    for (stated, clusters, is_managed) in [
        (&[("k8s.io/cluster-autoscaler/prod", "owned"), ("k8s.io/cluster-autoscaler/enabled", "true")][..], "", false),
        (&[("kubernetes.io/cluster/a", "owned"), ("kubernetes.io/cluster/b", "shared")], "a b", false),
        (&[("KubernetesCluster", "shop.example.com")], "shop.example.com", false),
        (&[("alpha.eksctl.io/cluster-name", "prod"), ("kubernetes.io/cluster/", "owned")], "prod", false),
        (&managed, "prod", true),
    ] {
        let found = details(json!({"Tags": tags(stated)})).await;
        assert_eq!((&*Vec::from_iter(found.clusters).join(" "), found.drains_its_nodes), (clusters, is_managed));
    }
}

#[tokio::test]
async fn an_instance_weighs_what_aws_says_or_else_what_its_override_says() {
    let mut group = mixed(json!([
        {"InstanceType": "m5.large", "WeightedCapacity": "1"},
        {"InstanceType": "m5.xlarge", "WeightedCapacity": "2"},
    ]));
    group["Instances"] = ["m5.large", "m5.xlarge", "c5.2xlarge"].map(|name| instance(name, name, "InService")).into();
    group["Instances"][2]["WeightedCapacity"] = json!("4");
    let group = Aws::with(group, json!({})).await.group().await;
    assert_eq!(Vec::from_iter(group.instances.iter().map(|instance| instance.weight)), [1, 2, 4]);
    assert_eq!(Vec::from_iter(group.template.unwrap().machines.iter().map(|machine| machine.weight)), [1, 2]);
}

#[tokio::test]
async fn capacity_counted_in_vcpus_or_memory_becomes_weights() {
    for (unit, running, next) in [("vcpu", 4, 2), ("memory-mib", 16384, 8192), ("units", 1, 1)] {
        let group =
            read(json!({"DesiredCapacityType": unit, "Instances": [instance("i-1", "m5.xlarge", "InService")]})).await;
        assert_eq!((group.instances[0].weight, group.template.unwrap().machines[0].weight), (running, next));
    }
    let unknown =
        read(json!({"DesiredCapacityType": "vcpu", "Instances": [instance("i-1", "z9.big", "InService")]})).await;
    assert!(unknown.cannot_launch.unwrap().contains("z9.big"));
}

#[tokio::test]
async fn tags_set_options_and_a_malformed_one_only_warns() {
    let tags = tags(&[("NT/autoscaling-options/scaledownutilizationthreshold", "0.3"), ("NT/taint/gpu", "yes")]);
    let group = read(json!({"Tags": tags})).await;
    assert_eq!(group.overrides.utilization_threshold, Some(0.3));
    assert!(matches!(&group.warnings[..], [only] if only.contains("taint/gpu")), "{:?}", group.warnings);
    assert_eq!(type_names(&group.template.unwrap()), ["m5.large"]);
}

async fn with_warm_pool() -> Aws {
    let serving = [instance("i-promoted", "m5.large", "InService")];
    let group = web(json!({"WarmPoolConfiguration": {"MinSize": 1}, "WarmPoolSize": 1, "Instances": serving}));
    Aws::with(group, of_type("m5.large")).await
}

#[tokio::test]
async fn warm_instances_are_parked_through_a_call_that_the_usual_policy_allows() {
    let aws = with_warm_pool().await;
    let all = [
        ("i-warm", "web", "Warmed:Stopped"),
        ("i-promoted", "web", "Warmed:Running"),
        ("i-x", "other", "Warmed:Stopped"),
        ("i-y", "web", "InService"),
    ]
    .map(|(id, group, state)| json!({"InstanceId": id, "AutoScalingGroupName": group, "LifecycleState": state}));
    aws.always("DescribeAutoScalingInstances", Reply::Ok(json!({"AutoScalingInstances": all})));
    assert_eq!(states(&aws.group().await), [("i-promoted", Active), ("i-warm", Parked)]);
    assert_eq!(aws.count("DescribeWarmPool"), 0);

    aws.has_groups([web(json!({}))]);
    aws.group().await;
    assert_eq!(aws.count("DescribeAutoScalingInstances"), 1, "a group without a pool costs no call");
}

#[tokio::test]
async fn describe_warm_pool_is_an_optional_second_source() {
    let (aws, warnings) = (with_warm_pool().await, Log::collect(Level::WARN));
    assert_eq!(states(&aws.group().await), [("i-promoted", Active)]);
    assert_eq!(warnings.mentioning("grant autoscaling:"), 1);

    aws.always("DescribeWarmPool", Reply::Ok(json!({"Instances": [instance("i-warm", "m5.large", "Warmed:Stopped")]})));
    assert_eq!(states(&aws.group().await), [("i-promoted", Active), ("i-warm", Parked)]);
}
