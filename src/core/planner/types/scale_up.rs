//! What notices say about a scale-up: its purpose, its size, and how it failed.

use std::fmt;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::FailureCause;

use crate::model::{Name, Node};

/// What a scale-up is for, with the most pressing purpose first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Pods are pending, or are being evicted.
    Pods,
    /// `--enable-proactive-scaleup` expects replicas that have not been created yet.
    Replicas,
    /// A ProvisioningRequest asks for capacity.
    Request,
    /// `--enforce-node-group-min-size` finds the group below its minimum.
    Minimum,
    /// An operator has reserved room.
    Reservation,
    /// A `--signal` asks for more than there is.
    Signal,
    /// A CapacityBuffer asks for spare room.
    Buffer,
    /// `--forecast` expects requests to rise.
    Forecast,
    /// Less than `--headroom` is free.
    Headroom,
    /// The new nodes replace nodes that are recycled or consolidated.
    #[default]
    Replacement,
}

/// A rise in a group's desired size. `from`, `to` and `max` are in capacity units.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    pub group: Name,
    pub from: u32,
    pub to: u32,
    pub max: u32,
    /// How many nodes the rise is expected to add.
    pub nodes: u32,
}

/// The kind of GPU that a node has, for the labels of metrics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The extended resource's name. It is empty if the node has the accelerator label and no GPU.
    pub resource: Name,
    /// The accelerator label's value.
    pub model: Option<Name>,
}

impl Gpu {
    pub fn of(node: &Node) -> Option<Self> {
        let resource = node.allocatable.gpus().or(node.accelerators().next());
        let model = node.gpu_type.as_ref();
        if resource.is_none() && model.is_none() {
            return None;
        }
        Some(Self { resource: resource.map(|(name, _)| name.clone()).unwrap_or_default(), model: model.cloned() })
    }
}

/// Why a scale-up failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// The cloud's own words, where it gave any.
    pub message: String,
    /// The cloud refused Tideline's own call, for want of a permission or of credentials.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub denied: bool,
}

impl Failure {
    pub fn new(kind: FailureKind, message: String) -> Self {
        Self { kind, message, denied: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureKind {
    /// The cloud has no instance of the type in the zone.
    NoCapacity,
    /// A quota of the cloud account has been reached.
    Quota,
    /// The subnet has no free address.
    SubnetAddresses,
    /// The launch was not permitted.
    Permission,
    /// A launch failed for some other reason.
    Launch,
    /// The call to resize the group failed.
    Resize,
    /// The nodes did not register within `--max-node-provision-time`, or never became ready.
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
