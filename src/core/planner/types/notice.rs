//! Things that happened, as data. Logs, events, counters and timelines are views of these.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::notation::format_duration;
use tideline_cloudprovider::{CapacityType, CloudError, FailureCause};
use tideline_expanders::Remark;

use super::{BlockingPodReason, PodRef, PriceSource, UnremovableReason, Utilization, WriteRefusal};
use crate::model::{Key, Kind, Name, Node, keys};

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    GroupFound {
        group: Name,
        min: u32,
        max: u32,
        desired: u32,
    },
    GroupLost {
        group: Name,
    },
    /// Given once, when it first appears.
    GroupWarning {
        group: Name,
        warning: String,
    },
    /// A reply lacks the group, or an instance of it whose node is alive. It is not believed yet.
    ReplyIncomplete {
        group: Name,
        instance: Option<Name>,
    },
    /// The last check before a write has stopped it. Given every half hour while that goes on.
    WriteRefused {
        group: Name,
        refusal: WriteRefusal,
    },
    /// Given when the reads begin to fail, or fail differently.
    CloudUnreadable(CloudError),
    CloudReadable,
    Expander(Remark),
    /// About to be sent for the first time.
    ScalingUp(Resize),
    /// `pods` are those that have no node now.
    ScaledUp {
        resize: Resize,
        pods: Vec<PodRef>,
        purpose: Purpose,
        gpu: Option<Gpu>,
    },
    ScaleUpFailed {
        group: Name,
        nodes: u32,
        failure: Failure,
        pause: Duration,
        gpu: Option<Gpu>,
    },
    /// The desired size was lowered by capacity that never came.
    CapacityCancelled {
        group: Name,
        from: u32,
        to: u32,
    },
    /// The group's idle nodes are cordoned, so that such capacity can be cancelled.
    CordonedToCancel {
        group: Name,
        nodes: Vec<Name>,
    },
    NodeUncordoned {
        node: Name,
    },
    /// Such capacity could not be cancelled for an hour or more.
    CapacityOwed {
        group: Name,
        units: u32,
        waited: Duration,
    },
    UnregisteredRemoved {
        group: Name,
        instance: Name,
        zone: Name,
    },
    UnregisteredRemovalFailed {
        group: Name,
        instance: Name,
        zone: Name,
        error: String,
    },
    RemovalStarted {
        removal: RemovalInfo,
        utilization: Utilization,
        pods: Vec<Key>,
    },
    NodeMarked {
        node: Name,
    },
    /// `awaited` is false for a DaemonSet pod that is evicted only as a courtesy.
    PodEvicted {
        node: Name,
        pod: PodRef,
        awaited: bool,
    },
    /// Given up on, which fails the removal.
    EvictionFailed {
        node: Name,
        pod: PodRef,
        error: String,
    },
    NodeRemoved {
        removal: RemovalInfo,
        took: Duration,
    },
    RemovalFailed {
        removal: RemovalInfo,
        why: AbortReason,
    },
    /// The hard taint is off again, after a failed removal or one that a predecessor left.
    NodeRestored {
        node: Name,
    },
    /// The hard taint is off, but the node's record of what else the removal changed could not be read.
    NodeRestoredInPart {
        node: Name,
    },
    /// Given once; the attempts go on.
    NodeRestoreFailed {
        node: Name,
        error: String,
    },
    /// Given for the first read, and after a failure.
    PricesRead {
        capacity_type: CapacityType,
        types: usize,
    },
    /// Given when the reads begin to fail.
    PricesUnreadable {
        capacity_type: CapacityType,
        error: CloudError,
        fallback: PriceSource,
    },
    OverlayIgnored {
        overlay: Name,
        fault: OverlayFault,
    },
    /// Given when the writes for a kind begin to fail.
    StatusFailed {
        kind: Kind,
        error: String,
    },
    /// What a ProvisioningRequest or a CapacityBuffer is told.
    Verdict {
        kind: Kind,
        key: Key,
        message: String,
    },
    Recycling {
        node: Name,
        reason: RemovalReason,
    },
    /// With a group and how many nodes are bought from it, and the price an hour before and after.
    Consolidating {
        nodes: Vec<Name>,
        purchase: Option<(Name, u32)>,
        before: f64,
        after: f64,
    },
    /// The nodes stay after all. Nothing on them was touched.
    ReplacementDropped {
        nodes: Vec<Name>,
        why: UnremovableReason,
    },
    Interrupted {
        node: Name,
        fate: InterruptionKind,
    },
    /// It has been drained, and its instance is left to the cloud.
    NodeVacated {
        node: Name,
    },
    QueueUnusable(CloudError),
}

/// What nodes are bought for, the most pressing first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Pods,
    Replicas,
    Request,
    Minimum,
    Buffer,
    Headroom,
    #[default]
    Replacement,
}

/// Why a node is removed, the most pressing last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RemovalReason {
    Empty,
    Underutilized,
    Unready,
    Consolidated,
    Expired,
    Drifted,
    Requested,
    Maintenance,
    Interrupted,
}

impl RemovalReason {
    /// Those that a disruption budget can name. A consolidated node counts as underutilized.
    pub const BUDGETED: [Self; 6] =
        [Self::Empty, Self::Underutilized, Self::Unready, Self::Expired, Self::Drifted, Self::Requested];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Underutilized => "underutilized",
            Self::Unready => "unready",
            Self::Consolidated => "consolidated",
            Self::Expired => "expired",
            Self::Drifted => "drifted",
            Self::Requested => "requested",
            Self::Maintenance => "maintenance",
            Self::Interrupted => "interrupted",
        }
    }

    /// Whether the point is to pay less, so that a purchase for the same pods would undo it.
    pub fn saves(self) -> bool {
        self <= Self::Consolidated
    }
}

/// Why an overlay is not in force.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OverlayFault {
    Invalid(String),
    /// With the overlay that prevails.
    Conflict(Name),
}

impl fmt::Display for OverlayFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(why) => f.write_str(why),
            Self::Conflict(other) => {
                write!(f, "conflict with another overlay, {other}; give one of them a higher weight")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    pub group: Name,
    /// In capacity units.
    pub from: u32,
    pub to: u32,
    pub max: u32,
    pub nodes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// Empty if the node has the accelerator label and no GPU.
    pub resource: Name,
    /// The accelerator label's value.
    pub model: Option<Name>,
}

impl Gpu {
    pub fn of(node: &Node) -> Option<Self> {
        let (resource, model) =
            (node.allocatable.gpus().or(node.accelerators().next()), node.labels.get(keys::ACCELERATOR));
        (resource.is_some() || model.is_some()).then(|| Self {
            resource: resource.map(|(name, _)| name.clone()).unwrap_or_default(),
            model: model.cloned(),
        })
    }
}

/// Why a group did not deliver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// The cloud's own words, where it gave any.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureKind {
    NoCapacity,
    Quota,
    SubnetAddresses,
    Permission,
    /// A launch failed for some other reason.
    Launch,
    /// The call to resize the group failed.
    Resize,
    Timeout,
}

impl From<FailureCause> for FailureKind {
    fn from(cause: FailureCause) -> Self {
        match cause {
            FailureCause::NoCapacity => Self::NoCapacity,
            FailureCause::Quota => Self::Quota,
            FailureCause::SubnetAddresses => Self::SubnetAddresses,
            FailureCause::Permission => Self::Permission,
            _ => Self::Launch,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.kind {
            FailureKind::NoCapacity => "no capacity",
            FailureKind::Quota => "account quota reached",
            FailureKind::SubnetAddresses => "no free subnet addresses",
            FailureKind::Permission => "launch not permitted",
            FailureKind::Launch => "launch failed",
            FailureKind::Resize | FailureKind::Timeout => return f.write_str(&self.message),
        };
        write!(f, "{cause}: {}", self.message)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemovalInfo {
    pub node: Name,
    pub group: Name,
    pub instance: Name,
    pub reason: RemovalReason,
    /// No pod needs a new home.
    pub empty: bool,
    pub ready: bool,
    pub gpu: Option<Gpu>,
}

/// Why a removal was called off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AbortReason {
    CannotMark(String),
    CannotRead(String),
    /// Somebody took the hard taint off, or annotated the node to stay.
    Overruled,
    PodArrived(Key),
    PodBlocks(Key, BlockingPodReason),
    EvictionRefused {
        pod: Key,
        error: String,
    },
    PodLingers {
        pod: Key,
        waited: Duration,
    },
    GroupAtMinimum,
    ZonesWouldBeUneven,
    /// Its group or instance is no longer ours to change.
    NotManaged,
    CannotTerminate(String),
    Refused(WriteRefusal),
    Stopping,
}

impl fmt::Display for AbortReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CannotMark(error) | Self::CannotTerminate(error) => f.write_str(error),
            Self::CannotRead(error) => write!(f, "cannot confirm what runs on it: {error}"),
            Self::Overruled => f.write_str("its taint was taken off, or scale-down was disabled for it"),
            Self::PodArrived(pod) => write!(f, "pod {pod} arrived after the decision"),
            Self::PodBlocks(pod, blocker) => write!(f, "pod {pod} {blocker}"),
            Self::EvictionRefused { pod, error } => write!(f, "pod {pod} could not be evicted: {error}"),
            Self::PodLingers { pod, waited } => {
                write!(f, "pod {pod} was still there {} after its eviction", format_duration(*waited))
            }
            Self::Refused(refusal) => write!(f, "Tideline refused {refusal}"),
            Self::Stopping => f.write_str("the autoscaler is stopping"),
            Self::GroupAtMinimum => f.write_str("its group is at its minimum size"),
            Self::ZonesWouldBeUneven => f.write_str("its zone is no longer the fullest, so AWS would rebalance"),
            Self::NotManaged => f.write_str("its instance is no longer in service in a managed group"),
        }
    }
}

/// From the least pressing to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InterruptionKind {
    Maintenance,
    Reclaimed,
    Terminating,
}
