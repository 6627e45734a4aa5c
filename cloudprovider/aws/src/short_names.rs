//! Finds the Auto Scaling group of a managed node group that `--nodes` names by its short name.
//!
//! A short name is unique only within one EKS cluster, and an account often has a `workers` in each. So a name is taken
//! only for a group of the cluster that Tideline is known to serve, even if no other cluster has such a group.

use std::collections::BTreeSet;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter};

use crate::group;
use crate::lookups::NodegroupRef;
use crate::tags::GroupTags;

/// The filters that list the managed node groups of every cluster.
pub(crate) fn filters() -> Vec<Filter> {
    vec![Filter::builder().name("tag-key").values("eks:nodegroup-name").build()]
}

/// The managed node groups of an account, of whichever cluster.
pub(crate) struct ManagedGroups<'a>(Vec<(NodegroupRef, &'a AutoScalingGroup)>);

impl<'a> ManagedGroups<'a> {
    pub fn among(groups: &'a [AutoScalingGroup]) -> Self {
        let managed = |asg| Some((NodegroupRef::new(&GroupTags::parse(group::tags(asg)))?, asg));
        Self(groups.iter().filter_map(managed).collect())
    }

    pub fn has(&self, short_name: &str) -> bool {
        self.0.iter().any(|(nodegroup, _)| nodegroup.name == short_name)
    }

    /// Returns the cluster whose groups run these instances, or else the `configured` one. The instances come first,
    /// because flags get copied from one cluster to the next.
    pub fn own_cluster<'s>(&'s self, instances: &[String], configured: Option<&'s str>) -> Option<&'s str> {
        let instances = BTreeSet::from_iter(instances.iter().map(String::as_str));
        let runs_one = |asg: &AutoScalingGroup| {
            asg.instances().iter().filter_map(|instance| instance.instance_id()).any(|id| instances.contains(id))
        };
        let with_nodes = self.0.iter().filter(|(_, asg)| runs_one(asg));
        let clusters = BTreeSet::from_iter(with_nodes.map(|(nodegroup, _)| nodegroup.cluster.as_str()));
        if clusters.len() == 1 { clusters.first().copied() } else { configured }
    }

    /// Returns the name of the one group of `cluster` that has this short name, or `None` if no cluster has such a
    /// group. The error says why none of the groups is taken, and what to do about it.
    pub fn find(&self, short_name: &str, cluster: Option<&str>) -> Result<Option<&'a str>, String> {
        let namesakes = self.0.iter().filter(|(nodegroup, _)| nodegroup.name == short_name);
        // Pages can overlap, so a listing may have one group twice.
        let namesakes = BTreeSet::from_iter(namesakes.map(|(nodegroup, asg)| (&nodegroup.cluster, group::name(asg))));
        if namesakes.is_empty() {
            return Ok(None);
        }
        let described = namesakes.iter().map(|(cluster, name)| format!("{name:?} of cluster {cluster:?}"));
        let described = Vec::from_iter(described).join(" or ");
        let Some(cluster) = cluster else {
            return Err(format!(
                "--nodes names {short_name:?}, which could be {described}, and no node shows which cluster this is; \
                 add --cluster-name, or give the Auto Scaling group's name"
            ));
        };
        let own = namesakes.iter().filter(|(owner, _)| *owner == cluster).map(|(_, name)| *name);
        match Vec::from_iter(own)[..] {
            [name] => Ok(Some(name)),
            [] => Err(format!(
                "--nodes names {short_name:?}, which cluster {cluster:?} does not have, and {described} is not taken \
                 in its place; check the name"
            )),
            ref several => Err(format!(
                "--nodes names {short_name:?}, and cluster {cluster:?} has several groups of that name: {several:?}; \
                 give the Auto Scaling group's name"
            )),
        }
    }
}
