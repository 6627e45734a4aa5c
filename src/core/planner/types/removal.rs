//! What notices say about the removal of a node: why it began, and why it was aborted.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::Blocker;
use tideline_cloudprovider::notation::format_duration;

use super::{BlockingPodReason, Gpu, WriteRefusal};
use crate::model::{Control, Key, Name};

/// Why a node is removed, with the most pressing reason last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RemovalReason {
    /// The node has no pod to move.
    Empty,
    /// The node is below the utilization threshold, and its pods fit elsewhere.
    Underutilized,
    /// The node is unneeded and not ready.
    Unready,
    /// `--consolidate` has found a cheaper place for the node's pods.
    Consolidated,
    /// The node is older than `--max-node-age`.
    Expired,
    /// `--replace-drifted` finds that the node's launch template is no longer its group's.
    Drifted,
    /// An annotation on the node asks for its replacement, or an operator has asked for its drain.
    Requested,
    /// With `--spot-risk`, the cloud has recommended to replace the Spot instance.
    Rebalance,
    /// The cloud has scheduled the instance for maintenance.
    Maintenance,
    /// The cloud is taking the instance away.
    Interrupted,
}

impl RemovalReason {
    /// The reasons that a `--disruption-budget` can name. A consolidated node counts as underutilized.
    pub const BUDGETED: [Self; 7] = [
        Self::Empty,
        Self::Underutilized,
        Self::Unready,
        Self::Expired,
        Self::Drifted,
        Self::Requested,
        Self::Rebalance,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Underutilized => "underutilized",
            Self::Unready => "unready",
            Self::Consolidated => "consolidated",
            Self::Expired => "expired",
            Self::Drifted => "drifted",
            Self::Requested => "requested",
            Self::Rebalance => "rebalance",
            Self::Maintenance => "maintenance",
            Self::Interrupted => "interrupted",
        }
    }

    /// Whether the removal is meant to save money, so that a scale-up for the same pods would defeat it.
    pub fn saves(self) -> bool {
        self <= Self::Consolidated
    }
}

/// Which node is being removed, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemovalInfo {
    pub node: Name,
    pub group: Name,
    pub instance: Name,
    pub reason: RemovalReason,
    /// The node has no pod to move.
    pub empty: bool,
    pub ready: bool,
    pub gpu: Option<Gpu>,
    /// The operator's drain that the removal carries out, if any.
    pub requested: Option<Arc<Control>>,
}

impl RemovalInfo {
    /// The reason, with who asked for the removal if somebody did. It is written to follow "the node goes because".
    pub fn why(&self) -> String {
        match &self.requested {
            Some(drain) if self.reason == RemovalReason::Requested => format!("a drain was asked for{}", drain.origin),
            _ => self.reason.to_string(),
        }
    }
}

/// Why a removal was aborted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AbortReason {
    /// The node could not be tainted.
    CannotMark(String),
    /// The node, its pods or its group could not be read afresh.
    CannotRead(String),
    /// Somebody took the hard taint off, or annotated the node to stay.
    Overruled,
    /// This pod was bound to the node after the decision to remove it.
    PodArrived(Key),
    /// A fresh read shows that this pod cannot be evicted.
    PodBlocks(Key, BlockingPodReason),
    /// The API server refused the eviction for longer than `--max-pod-eviction-time`.
    EvictionRefused {
        pod: Key,
        error: String,
    },
    /// An evicted pod has outlasted its grace period.
    PodLingers {
        pod: Key,
        waited: Duration,
    },
    GroupAtMinimum,
    ZonesWouldBeUneven,
    /// The node's instance is no longer in service in a managed group.
    NotManaged,
    CannotTerminate(String),
    /// Tideline's own last check refused the termination.
    Refused(WriteRefusal),
    /// This pause began before the removal had evicted anything.
    Paused(Arc<Control>),
    /// The operator has taken back the drain that the removal was for.
    DrainCancelled,
    /// The provider cannot terminate a chosen instance of the group now.
    GroupBlocked(Box<Blocker>),
    /// The planner is winding down.
    Stopping,
}

impl fmt::Display for AbortReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CannotMark(error) | Self::CannotTerminate(error) => f.write_str(error),
            Self::CannotRead(error) => write!(f, "cannot confirm what runs on it: {error}"),
            Self::Overruled => f.write_str("its taint was taken off, or scale-down was disabled for it"),
            Self::PodArrived(pod) => write!(f, "pod {pod} arrived after the decision"),
            Self::PodBlocks(pod, reason) => write!(f, "pod {pod} {reason}"),
            Self::EvictionRefused { pod, error } => write!(f, "pod {pod} could not be evicted: {error}"),
            Self::PodLingers { pod, waited } => {
                write!(f, "pod {pod} was still there {} after its eviction", format_duration(*waited))
            }
            Self::Refused(refusal) => write!(f, "Tideline refused {refusal}"),
            Self::Paused(pause) => write!(f, "{pause} has begun"),
            Self::DrainCancelled => f.write_str("its drain was cancelled"),
            Self::Stopping => f.write_str("the autoscaler is stopping"),
            Self::GroupBlocked(blocker) => write!(f, "its group cannot be scaled down, as {}", blocker.cause),
            Self::GroupAtMinimum => f.write_str("its group is at its minimum size"),
            Self::ZonesWouldBeUneven => f.write_str("its zone is no longer the fullest, so AWS would rebalance"),
            Self::NotManaged => f.write_str("its instance is no longer in service in a managed group"),
        }
    }
}

/// What the cloud has announced about an instance, with the most pressing kind last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InterruptionKind {
    /// The Spot instance is at a raised risk, and may yet stay.
    Rebalance,
    /// The instance is scheduled for maintenance, which leaves time to replace it first.
    Maintenance,
    /// The cloud is taking a Spot instance back.
    Reclaimed,
    /// The instance is being stopped or terminated.
    Terminating,
}
