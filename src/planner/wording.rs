//! Notices and reasons as sentences, for logs and timelines.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use tideline_cloudprovider::notation::format_duration;

use super::{Halt, Keep, Notice, Refusal, Resize, Unhelped};

/// "1 node", "2 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few, and how many more.
pub fn some_of<T: Display>(items: impl ExactSizeIterator<Item = T>) -> String {
    const SHOWN: usize = 3;
    let more = items.len().saturating_sub(SHOWN);
    let shown = items.take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

impl Display for Notice {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::GroupFound { group, min, max, desired } => {
                write!(f, "managing group {group}: size {desired}, min {min}, max {max}")
            }
            Self::GroupLost { group } => write!(f, "group {group} is gone, or no longer managed"),
            Self::GroupWarning { group, warning } => write!(f, "group {group}: {warning}"),
            Self::CloudUnreadable(error) => write!(f, "cannot read the node groups, and will keep trying: {error}"),
            Self::CloudReadable => f.write_str("the node groups can be read again"),
            Self::Expander(remark) => remark.fmt(f),
            Self::ScalingUp(Resize { group, from, to, .. }) => write!(f, "raising group {group} from {from} to {to}"),
            Self::ScaledUp { resize: Resize { group, from, to, max, .. }, pods, .. } => {
                write!(f, "raised group {group} from {from} to {to} (max {max})")?;
                match pods.len() {
                    0 => Ok(()),
                    count => write!(f, " for {}: {}", counted(count, "pod"), some_of(pods.iter().map(|pod| &pod.key))),
                }
            }
            Self::ScaleUpFailed { group, nodes, failure, pause, .. } => {
                let (nodes, pause) = (counted(*nodes as usize, "node"), format_duration(*pause));
                write!(f, "group {group} failed to add {nodes} and is paused for {pause}: {failure}")
            }
            Self::CapacityCancelled { group, from, to } => {
                write!(f, "lowered group {group} from {from} to {to}, cancelling capacity that never came")
            }
            Self::UnregisteredRemoved { group, instance, .. } => {
                write!(f, "terminated instance {instance} of group {group}, which has no node")
            }
            Self::UnregisteredRemovalFailed { group, instance, error, .. } => {
                write!(f, "cannot terminate instance {instance} of group {group}, which has no node: {error}")
            }
            Self::RemovalStarted { removal, pods, .. } if pods.is_empty() => {
                write!(f, "removing empty node {} of group {}", removal.node, removal.group)
            }
            Self::RemovalStarted { removal, utilization, pods } => {
                let (percent, resource) = (utilization.value * 100.0, &utilization.resource);
                write!(f, "removing node {} of group {} at {percent:.0}% {resource}; ", removal.node, removal.group)?;
                write!(f, "there is room elsewhere for {}", some_of(pods.iter()))
            }
            Self::NodeMarked { node } => write!(f, "tainted node {node} for removal"),
            Self::PodEvicted { node, pod, .. } => write!(f, "evicted pod {} from node {node}", pod.key),
            Self::EvictionFailed { node, pod, error } => {
                write!(f, "cannot evict pod {} from node {node}: {error}", pod.key)
            }
            Self::NodeRemoved { removal, .. } => {
                write!(f, "removed node {} (instance {}) of group {}", removal.node, removal.instance, removal.group)
            }
            Self::RemovalFailed { removal, why } => write!(f, "called off the removal of node {}: {why}", removal.node),
            Self::NodeRestored { node } => write!(f, "put node {node} back into service"),
            Self::NodeRestoreFailed { node, error } => {
                write!(f, "cannot put node {node} back into service, and will keep trying: {error}")
            }
        }
    }
}

/// Counts the groups that give each reason, as Cluster Autoscaler's event does.
impl Display for Unhelped {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some((refusal, _)) = self.refusals.iter().find(|(refusal, _)| *refusal == Refusal::MaxNodesTotal) {
            return f.write_str(&refusal.reasons().concat());
        }
        let mut counts = BTreeMap::<String, usize>::new();
        for (refusal, groups) in &self.refusals {
            refusal.reasons().into_iter().for_each(|reason| *counts.entry(reason).or_default() += groups.len());
        }
        if counts.is_empty() {
            return f.write_str("no node group is managed; check --nodes and --node-group-auto-discovery");
        }
        f.write_str(&counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect::<Vec<_>>().join(", "))
    }
}

impl Display for Halt {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooManyUnready => "Cluster is unhealthy",
            Self::NoNodes => "Cluster has no nodes.",
            Self::NoReadyNodes => "Cluster has no ready nodes.",
        })
    }
}

/// Follows "the node stays because".
impl Display for Keep {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotManaged => f.write_str("it is in no managed group"),
            Self::Annotated => f.write_str("it is annotated scale-down-disabled=true"),
            Self::Unreadable => f.write_str("it could not be decoded"),
            Self::Starting => f.write_str("it is still starting"),
            Self::Suspended => f.write_str("it is suspended"),
            Self::UnreadyRemovalDisabled => f.write_str("it is not ready, and --scale-down-unready-enabled is off"),
            Self::BeingDeleted => f.write_str("it is already being removed"),
            Self::GroupAtMinimum => f.write_str("its group would fall below its minimum size"),
            Self::GroupOverMaximum => {
                f.write_str("its group is over its maximum size, and AWS would terminate a lighter instance with it")
            }
            Self::ResourceMinimum(resource) => write!(f, "the cluster would fall below its minimum of {resource}"),
            Self::ZonesWouldBeUneven => f.write_str("its group's zones would be uneven, and AZRebalance is active"),
            Self::Utilized { utilization, threshold } => {
                let (value, threshold) = (utilization.value * 100.0, threshold * 100.0);
                write!(
                    f,
                    "{value:.0}% of its {} is requested, above the threshold of {threshold:.0}%",
                    utilization.resource
                )
            }
            Self::Blocked(pod, blocker) => write!(f, "pod {pod} {blocker}"),
            Self::NoRoomFor(pod) => write!(f, "no other node has room for pod {pod}"),
            Self::Cooldown => f.write_str("a --scale-down-delay-after-* has not passed"),
            Self::CloudViewStale => f.write_str("the node groups cannot be read"),
            Self::NotUnneededLongEnough { until, .. } => write!(f, "it must remain unneeded until {until}"),
            Self::AwaitsCompletion(pod) => write!(f, "pod {pod} has yet to finish"),
            Self::TooManyRemovals => f.write_str("as many removals as allowed are under way"),
        }
    }
}
