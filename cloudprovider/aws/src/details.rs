//! Reads a group's [`GroupDetails`]: its cluster and short name, and what AWS does to it of its own accord.

use std::collections::BTreeSet;

use aws_sdk_autoscaling::types::{AutoScalingGroup, CapacityDistributionStrategy};
use tideline_cloudprovider::GroupDetails;

use crate::group;
use crate::tags::GroupTags;

/// The tags in whose value eksctl and kOps name the cluster.
const CLUSTER_TAGS: [&str; 3] =
    ["alpha.eksctl.io/cluster-name", "eksctl.cluster.k8s.io/v1alpha1/cluster-name", "KubernetesCluster"];
const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";

pub(crate) fn read(asg: &AutoScalingGroup, tags: &GroupTags) -> GroupDetails {
    let strategy = asg.availability_zone_distribution().and_then(|zones| zones.capacity_distribution_strategy());
    let mut details = GroupDetails::default();
    details.clusters = clusters(asg, tags);
    details.tries_other_zones =
        asg.availability_zones().len() > 1 && strategy != Some(&CapacityDistributionStrategy::BalancedOnly);
    details.drains_its_nodes = tags.eks_cluster.is_some() && tags.eks_nodegroup.is_some();
    details.short_name = tags.eks_nodegroup.clone().filter(|_| tags.eks_cluster.is_some());
    details.launches_suspended = group::suspension(asg, "Launch").is_some();
    details.replaces_spot_at_risk = asg.capacity_rebalance() == Some(true);
    details.launches_only_by_resize =
        asg.launch_configuration_name().is_some() || asg.warm_pool_configuration().is_some();
    details
}

/// Returns the clusters that the group's tags name. The discovery tag `k8s.io/cluster-autoscaler/NAME` does not count,
/// because it is the one that gets copied between clusters.
fn clusters(asg: &AutoScalingGroup, tags: &GroupTags) -> BTreeSet<String> {
    // EKS writes its tag itself, so it outranks whatever was written beside it.
    if let Some(cluster) = &tags.eks_cluster {
        return BTreeSet::from([cluster.clone()]);
    }
    let names = group::tags(asg).filter_map(|(key, value)| {
        if CLUSTER_TAGS.contains(&key) { Some(value) } else { key.strip_prefix(CLUSTER_TAG_PREFIX) }
    });
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}
