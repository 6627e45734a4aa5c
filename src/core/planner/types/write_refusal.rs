//! Why the last check before a write to a group refused it.

use std::fmt;

use crate::model::{Key, Name};
use crate::text::counted;

/// Why a write was not sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteRefusal {
    /// The cloud says that the group belongs to another cluster.
    OtherCluster { cluster: Name },
    /// The new size is below the number of the group's live nodes.
    BelowLiveNodes { size: u32, live_nodes: usize },
    /// At the new size the cloud could terminate this instance, which may run pods.
    InstanceAtRisk { size: u32, instance: Name },
    /// The instance to terminate still runs this pod.
    InstanceIsBusy { instance: Name, pod: Key },
    /// The instance has no node, and no instance of its group is known to have joined this cluster.
    NotKnownToBeOurs { instance: Name },
    /// The instance seems to have no node, but this node's `providerID` names no instance, so it could be the one.
    MayHaveANode { instance: Name, node: Name },
}

impl WriteRefusal {
    /// Every value of [`Self::reason`].
    pub const REASONS: [&str; 6] = [
        "other_cluster",
        "below_live_nodes",
        "instance_at_risk",
        "instance_is_busy",
        "not_known_to_be_ours",
        "may_have_a_node",
    ];

    /// The label of the metric.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::OtherCluster { .. } => "other_cluster",
            Self::BelowLiveNodes { .. } => "below_live_nodes",
            Self::InstanceAtRisk { .. } => "instance_at_risk",
            Self::InstanceIsBusy { .. } => "instance_is_busy",
            Self::NotKnownToBeOurs { .. } => "not_known_to_be_ours",
            Self::MayHaveANode { .. } => "may_have_a_node",
        }
    }

    /// What the operator can do about it.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::OtherCluster { .. } => "narrow --node-group-auto-discovery to this cluster's groups",
            Self::BelowLiveNodes { .. } | Self::InstanceAtRisk { .. } => {
                "if this lasts, compare the group's instances in the cloud with `kubectl get nodes`"
            }
            Self::InstanceIsBusy { .. } => "do not let ordinary pods tolerate every taint, or name their node",
            Self::NotKnownToBeOurs { .. } => {
                "if the group is this cluster's, find out why it does not join, and terminate the instance yourself"
            }
            Self::MayHaveANode { .. } => "make each node's spec.providerID name its instance as the cloud lists it",
        }
    }
}

/// The text is written to follow "refused".
impl fmt::Display for WriteRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherCluster { cluster } => write!(f, "to change it, as it belongs to cluster {cluster}"),
            Self::BelowLiveNodes { size, live_nodes } => {
                write!(f, "a size of {size}, as the cluster shows {} in it", counted(*live_nodes, "live node"))
            }
            Self::InstanceAtRisk { size, instance } => {
                write!(f, "to lower it to {size}, as the cloud could pick instance {instance}, which may run pods")
            }
            Self::InstanceIsBusy { instance, pod } => {
                write!(f, "to terminate instance {instance}, which runs pod {pod}")
            }
            Self::NotKnownToBeOurs { instance } => write!(
                f,
                "to terminate instance {instance}, which has no node, as no instance of the group is known to have \
                 joined this cluster"
            ),
            Self::MayHaveANode { instance, node } => write!(
                f,
                "to terminate instance {instance}, as node {node} could be its node: that node's providerID names no \
                 known instance"
            ),
        }
    }
}
