use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{GroupTemplate, SpotShare};

/// One node group as the cloud reported it. Sizes are in capacity units, which are instances unless weights are set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeGroup {
    pub name: String,
    /// The larger of the configured minimum and the one that the cloud enforces.
    pub min: u32,
    /// The smaller of the configured maximum and the one that the cloud enforces.
    pub max: u32,
    /// The minimum that the cloud itself enforces.
    pub cloud_min: u32,
    pub desired: u32,
    pub instances: Vec<Instance>,
    /// What a new instance will be. `None` comes with a warning that says why.
    pub template: Option<Arc<GroupTemplate>>,
    pub overrides: GroupOverrides,
    pub spot: SpotShare,
    /// Why raising the desired capacity would launch nothing, such as a suspended process.
    pub cannot_launch: Option<String>,
    /// The group spans zones, and the cloud terminates instances undrained to even them out.
    pub rebalances_zones: bool,
    /// Problems that the operator should mend, such as a malformed tag. Each names its cause and its fix.
    pub warnings: Vec<String>,
}

/// What the cloud says of a group beyond its [`NodeGroup`]. The default claims nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GroupDetails {
    /// The Kubernetes clusters that the group says its instances join. Empty if it names none.
    pub clusters: BTreeSet<String>,
    /// When a launch fails in one zone, the cloud tries the group's other zones.
    pub tries_other_zones: bool,
    /// The cloud drains a node before it terminates it of its own accord, as EKS does for a managed node group.
    pub drains_its_nodes: bool,
    /// The cloud launches nothing in the group until somebody lets it again.
    pub launches_suspended: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    /// Also the last path segment of its Node's `spec.providerID`.
    pub id: String,
    pub zone: String,
    /// Empty if the cloud did not say.
    pub instance_type: String,
    /// Capacity units that it fills; at least 1.
    pub weight: u32,
    pub state: InstanceState,
    /// The cloud will not pick it when the desired capacity drops.
    pub protected: bool,
    /// It is known to have been launched from another template, or version of one, than the group now uses.
    pub drifted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum InstanceState {
    /// Launching or in service: fills part of the desired capacity.
    Active,
    /// In standby or in a warm pool: neither capacity nor ours to remove.
    Parked,
    /// Being detached: no longer capacity, but it keeps running.
    Detaching,
    /// On its way out, perhaps held by a lifecycle hook.
    Terminating,
}

/// Settings that a group overrides for itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupOverrides {
    pub utilization_threshold: Option<f64>,
    pub gpu_utilization_threshold: Option<f64>,
    pub unneeded_time: Option<Duration>,
    pub unready_time: Option<Duration>,
    pub ignore_daemonsets_utilization: Option<bool>,
    pub max_node_provision_time: Option<Duration>,
    pub max_node_startup_time: Option<Duration>,
    /// The share of its CPU and memory to keep unrequested.
    pub headroom: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchFailure {
    /// The same for the same failure, each time that it is read.
    pub id: String,
    /// How long ago it failed, by the cloud's clock alone.
    pub age: Duration,
    pub cause: FailureCause,
    /// The cloud's own words.
    pub message: String,
}

/// A group's latest failed launch, and the zones in which launches have failed lately.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedLaunches {
    pub latest: LaunchFailure,
    /// How long ago a launch last failed in each zone. Empty if the latest failure names no zone.
    pub age_by_zone: BTreeMap<String, Duration>,
}

impl From<LaunchFailure> for FailedLaunches {
    fn from(latest: LaunchFailure) -> Self {
        Self { latest, age_by_zone: BTreeMap::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum FailureCause {
    NoCapacity,
    Quota,
    SubnetAddresses,
    Permission,
    Other,
}
