//! Managed node groups that `--nodes` names by their short names, in an account with several clusters.

use std::sync::Arc;

use serde_json::{Value, json};
use tideline_aws::{AwsConfig, AwsProvider, Descriptions, NamedGroup, OwnCluster, read_descriptions};
use tideline_cloudprovider::{CloudProvider, NodeGroup};
use tracing::Level;

use crate::fake::*;

/// A managed node group that runs one instance. For `workers` of `prod`, these are `eks-workers-prod` and
/// `i-workers-prod`.
fn managed(short_name: &str, cluster: &str) -> Value {
    let changes = json!({
        "Tags": tags(&[("eks:cluster-name", cluster), ("eks:nodegroup-name", short_name)]), "DesiredCapacity": 1,
        "Instances": [instance(&format!("i-{short_name}-{cluster}"), "m5.large", "InService")], "LaunchTemplate": null,
    });
    asg(&format!("eks-{short_name}-{cluster}"), changes)
}

fn unmanaged(name: &str) -> Value {
    asg(name, json!({"LaunchTemplate": null}))
}

fn two_clusters() -> Vec<Value> {
    vec![managed("system", "prod"), managed("workers", "prod"), managed("workers", "test"), managed("gpu", "test")]
}

/// Each name gets the bounds 0 and `max`.
fn naming(names: &[(&str, u32)]) -> AwsConfig {
    let named_groups = names.iter().map(|&(name, max)| NamedGroup { name: name.into(), min: 0, max }).collect();
    AwsConfig { named_groups, ..AwsConfig::default() }
}

fn cluster_with(nodes: Result<&[&str], &str>, name: Option<&str>) -> OwnCluster {
    let nodes = nodes.map(|ids| Vec::from_iter(ids.iter().map(ToString::to_string))).map_err(str::to_owned);
    let mut cluster = OwnCluster::default();
    cluster.name = name.map(Into::into);
    cluster.sample_nodes = Some(Arc::new(move || Box::pin(std::future::ready(nodes.clone()))));
    cluster
}

async fn prod_with(groups: Vec<Value>, config: AwsConfig) -> (Aws, AwsProvider) {
    let aws = Aws::start().await;
    aws.has_groups(groups);
    let provider = aws.provider_with(config).serving(cluster_with(Ok(&["i-system-prod"]), None));
    (aws, provider)
}

fn maxima(groups: &[NodeGroup]) -> Vec<(&str, u32)> {
    groups.iter().map(|group| (group.name.as_str(), group.max)).collect()
}

#[tokio::test]
async fn a_short_name_means_this_clusters_group_or_none_in_an_account_and_in_its_files() {
    let mut groups = two_clusters();
    let mut copy = managed("twice", "prod");
    copy["AutoScalingGroupName"] = "copy".into();
    groups.extend([managed("twice", "prod"), copy]);
    let aws = Aws::start().await;
    aws.has_groups(groups.clone());
    let in_prod = &["i-system-prod"][..];
    for (name, nodes, cluster_name, expected) in [
        ("workers", in_prod, None, Ok("eks-workers-prod")),
        ("workers", &[], Some("test"), Ok("eks-workers-test")),
        ("workers", in_prod, Some("test"), Ok("eks-workers-prod")),
        ("workers", &[], None, Err(r#""eks-workers-prod" of cluster "prod" or "eks-workers-test" of cluster "test""#)),
        ("gpu", &[], None, Err("add --cluster-name")),
        ("gpu", in_prod, None, Err(r#"which cluster "prod" does not have"#)),
        ("twice", in_prod, None, Err(r#"several groups of that name: ["copy", "eks-twice-prod"]"#)),
    ] {
        let provider = aws.provider_with(naming(&[(name, 5)])).serving(cluster_with(Ok(nodes), cluster_name));
        let live = (provider.groups().await.unwrap(), provider.refused_names());

        let nodes = Vec::from_iter(nodes.iter().map(ToString::to_string));
        let mut files = Descriptions::default();
        (files.groups, files.own_instances, files.cluster_name) = (&groups, &nodes, cluster_name);
        let described = read_descriptions(files, naming(&[(name, 5)])).unwrap();

        for (found, refused) in [live, (described.groups, described.refused_names)] {
            match expected {
                Ok(full_name) => assert_eq!((maxima(&found), refused.len()), (vec![(full_name, 5)], 0)),
                Err(words) => assert!(found.is_empty() && refused[name].contains(words), "{found:?} {refused:?}"),
            }
        }
    }
}

#[tokio::test]
async fn a_group_is_looked_up_once_and_then_read_by_its_full_name() {
    let (aws, provider) = prod_with(two_clusters(), naming(&[("workers", 5)])).await;
    for _ in 0..2 {
        assert_eq!(maxima(&provider.groups().await.unwrap()), [("eks-workers-prod", 5)]);
    }
    let filters = Vec::from_iter(aws.requests(GROUPS).iter().map(|query| listed(query, "Filters.").join("=")));
    assert_eq!(filters, ["", "tag-key=eks:nodegroup-name", ""]);
    assert_eq!(provider.details("eks-workers-prod").short_name.as_deref(), Some("workers"));

    // After a listing that lacks the group, the planner reads it again before it takes it to be gone.
    aws.has_groups([managed("system", "prod"), managed("workers", "test")]);
    assert_eq!(provider.groups().await.unwrap(), []);
    aws.has_groups(two_clusters());
    let both = ["eks-workers-prod".into(), "eks-workers-test".into()];
    assert_eq!(maxima(&provider.groups_named(&both).await.unwrap()), [("eks-workers-prod", 5)]);

    // A managed node group that is deleted and made again gets another Auto Scaling group.
    let mut successor = managed("workers", "prod");
    successor["AutoScalingGroupName"] = "eks-workers-anew".into();
    aws.has_groups([managed("system", "prod"), successor]);
    assert_eq!(maxima(&provider.groups().await.unwrap()), [("eks-workers-anew", 5)]);
}

#[tokio::test]
async fn a_full_name_wins_even_while_a_reply_leaves_its_group_out() {
    let (aws, provider) = prod_with(two_clusters(), naming(&[("workers", 5)])).await;
    provider.groups().await.unwrap();
    aws.has_groups([two_clusters(), vec![unmanaged("workers")]].concat());
    assert_eq!(maxima(&provider.groups().await.unwrap()), [("workers", 5)]);
    assert_eq!(provider.details("workers").short_name, None);
    aws.has_groups(two_clusters());
    assert_eq!(provider.groups().await.unwrap(), []);

    let (_aws, provider) = prod_with(two_clusters(), naming(&[("workers", 5), ("eks-workers-prod", 7)])).await;
    assert_eq!(maxima(&provider.groups().await.unwrap()), [("eks-workers-prod", 7)]);
}

#[tokio::test]
async fn a_short_name_bounds_only_this_clusters_group_among_those_that_are_discovered() {
    let config = AwsConfig { discovery_tags: discovery().discovery_tags, ..naming(&[("workers", 5)]) };
    let (_aws, provider) = prod_with(two_clusters(), config).await;
    let groups = provider.groups().await.unwrap();
    assert_eq!(maxima(&groups)[2..], [("eks-workers-prod", 5), ("eks-workers-test", 10)]);
}

#[tokio::test]
async fn while_the_nodes_cannot_be_listed_only_the_short_name_waits_with_one_warning() {
    let (aws, warnings) = (Aws::start().await, Log::collect(Level::WARN));
    aws.has_groups([two_clusters(), vec![unmanaged("plain")]].concat());
    let provider = aws.provider_with(naming(&[("workers", 5), ("plain", 3)]));
    let provider = provider.serving(cluster_with(Err("connection refused"), Some("test")));
    for _ in 0..2 {
        assert_eq!(maxima(&provider.groups().await.unwrap()), [("plain", 3)]);
    }
    assert_eq!(warnings.mentioning("cannot be listed: connection refused"), 1);
}
