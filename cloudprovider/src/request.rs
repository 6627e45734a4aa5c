//! The writes to a group, with all that a provider may need to carry them out safely.

use std::collections::BTreeMap;

use crate::LaunchFailure;

/// A change of a group's desired size.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResizeRequest {
    pub group: String,
    /// The size that the decision was based on. A provider that can tell must not change any other size.
    pub from: u32,
    pub to: u32,
}

impl ResizeRequest {
    pub fn new(group: impl Into<String>, from: u32, to: u32) -> Self {
        Self { group: group.into(), from, to }
    }
}

/// The termination of one instance.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TerminationRequest {
    pub group: String,
    pub instance: String,
    /// Whether the desired size falls by the instance's weight. It is false only for a provider that
    /// [can do that](crate::Capabilities::terminates_without_decrement).
    pub decrement: bool,
    /// The instance's Node, if it has one and the provider [needs it](crate::Capabilities::terminates_by_node).
    pub node: Option<NodeMetadata>,
}

impl TerminationRequest {
    /// Creates a request with a decrement, for an instance without a Node.
    pub fn new(group: impl Into<String>, instance: impl Into<String>) -> Self {
        Self { group: group.into(), instance: instance.into(), decrement: true, node: None }
    }
}

/// The parts of a Node that a provider may identify it by.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NodeMetadata {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// A launch of instances in one zone. It raises the group's desired size by as many as it launches.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchRequest {
    pub group: String,
    /// The zone, spelled as in [`crate::Zone::name`].
    pub zone: String,
    pub instances: u32,
}

impl LaunchRequest {
    pub fn new(group: impl Into<String>, zone: impl Into<String>, instances: u32) -> Self {
        Self { group: group.into(), zone: zone.into(), instances }
    }
}

/// What has come of a [`LaunchRequest`]. It may have both instances and a failure.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// The ids of the instances that have been launched.
    pub instances: Vec<String>,
    /// Why the others have not.
    pub failure: Option<LaunchFailure>,
}
