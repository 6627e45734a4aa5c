//! Why pending pods get no new node.

use std::sync::Arc;

use super::{Failure, PodRef};
use crate::model::{Control, Name};
use crate::scheduler::FilterFailure;

/// Equivalent pods that wait for a node, and why no group is scaled up for them.
#[derive(Clone, Debug, PartialEq)]
pub struct NoScaleUpInfo {
    pub pods: Vec<PodRef>,
    /// Each distinct reason, with the positions in [`Report::groups`] of those that give it.
    pub refusals: Vec<(NoScaleUpReason, Vec<u32>)>,
    /// This is set if the pods are the members of a gang, which may differ. The reasons are then those of the member
    /// that finds no room.
    pub gang: Option<GangShortfall>,
}

/// Why a gang, whose pods start only together, gets no nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct GangShortfall {
    pub name: Name,
    /// How many members must be placed for the gang to start.
    pub needed: usize,
    /// How many members there would be room for.
    pub fitting: usize,
    /// A member that finds no room. `None` if too few members exist.
    pub stuck: Option<Name>,
}

/// Why a group does not grow for a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoScaleUpReason {
    /// The pod would not be scheduled on the group's template node.
    FilterFailure(FilterFailure),
    /// No template node could be built for the group.
    NoTemplate,
    /// Too many of the group's nodes are unready.
    Unhealthy,
    /// The cloud's description of the group shows that it cannot launch, for this reason.
    CannotLaunch(String),
    /// The group is in backoff after this failure.
    BackedOff(Failure),
    /// This pause covers scale-up in the group.
    Paused(Arc<Control>),
    /// The group has reached its maximum size.
    AtMaximum,
    /// The cluster has reached `--max-nodes-total`.
    MaxNodesTotal,
    /// One more node would exceed the cluster-wide limits on these resources.
    OverLimit(Vec<Name>),
    /// One more node would exceed this CapacityQuota.
    OverQuota { quota: Name, resources: Vec<Name> },
    /// The gRPC expander chose none of the groups that could help.
    Declined,
    /// The nodes that the group launched for such pods could not hold them.
    DeliveredNodesDidNotFit { tries: u32 },
    /// The pod needs a zone that the cloud will not launch in next.
    ZoneNotNext,
    /// A launch in the zone that the pod needs has just failed.
    ZoneIsShort(Name, Failure),
}

impl NoScaleUpReason {
    /// The reason as phrases for an event, in Cluster Autoscaler's words where it has any.
    pub fn reasons(&self) -> Vec<String> {
        vec![match self {
            Self::FilterFailure(filter_failure) => return filter_failure.reasons(),
            Self::NoTemplate | Self::Unhealthy => "not ready for scale-up".into(),
            Self::CannotLaunch(why) => format!("not ready for scale-up ({why})"),
            Self::BackedOff(_) => "in backoff after failed scale-up".into(),
            Self::Paused(pause) => format!("scale-up paused{}", pause.origin),
            Self::AtMaximum => "max node group size reached".into(),
            Self::MaxNodesTotal => "max total nodes in cluster reached".into(),
            Self::OverLimit(resources) => {
                format!("exceeded quota: \"cluster-wide\", resources: {}", resources.join(", "))
            }
            Self::OverQuota { quota, resources } => {
                format!("exceeded quota: \"CapacityQuota/{quota}\", resources: {}", resources.join(", "))
            }
            Self::Declined => "declined by the gRPC expander".into(),
            Self::DeliveredNodesDidNotFit { .. } => {
                "already launched node(s) for this pod that could not hold it".into()
            }
            Self::ZoneIsShort(zone, _) => format!("in backoff in zone {zone} after failed scale-up"),
            Self::ZoneNotNext => "would launch in another zone than the pod needs".into(),
        }]
    }
}
