//! Node groups, their instances and their failed launches, as a provider reports them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CapacityType, DeclaredDevices, GroupTemplate, HourlyPrice, SpotShare};

/// One node group as the cloud reported it. Sizes are in capacity units, which are instances unless weights are set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeGroup {
    /// The name by which flags, the priority ConfigMap and calls to the provider refer to the group.
    pub name: String,
    /// The larger of the configured minimum and the one that the cloud enforces.
    pub min: u32,
    /// The smaller of the configured maximum and the one that the cloud enforces.
    pub max: u32,
    /// The minimum that the cloud itself enforces.
    pub cloud_min: u32,
    /// The size that the cloud is trying to reach, which Cluster Autoscaler calls the target size.
    pub desired: u32,
    /// The group's instances in every state, whether or not they have registered as nodes.
    pub instances: Vec<Instance>,
    /// What the group's next node will look like. A provider that gives `None` adds a warning that says why.
    pub template: Option<Arc<GroupTemplate>>,
    /// The settings that replace the flags' values for this group.
    pub overrides: GroupOverrides,
    /// How much of the group runs on Spot capacity.
    pub spot: SpotShare,
    /// Why raising the desired capacity would launch nothing, such as a suspended process.
    pub cannot_launch: Option<String>,
    /// The group spans zones, and the cloud terminates instances undrained to even them out.
    pub rebalances_zones: bool,
    /// Problems that the operator should fix, such as a malformed tag. Each names its cause and its fix.
    pub warnings: Vec<String>,
}

/// What the cloud says about a group beyond its [`NodeGroup`]. The default suits a provider that knows none of it.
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
    /// The cloud replaces a Spot instance by itself when it recommends a rebalance.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replaces_spot_at_risk: bool,
    /// The group's settings rule out [`crate::CloudProvider::launch`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub launches_only_by_resize: bool,
    /// The name that people know the group by, if that differs from its own, as for an EKS managed node group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_name: Option<String>,
    /// How each instance is paid for, by its id, as far as [`crate::CloudProvider::capacity_types`] has been asked.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity_types: BTreeMap<String, CapacityType>,
    /// Why no instance may be terminated now, and the desired size not lowered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_down_blocker: Option<Blocker>,
    /// The listed instances that have failed to launch, by id. The failures' ages are not read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_instances: BTreeMap<String, LaunchFailure>,
    /// For each instance that may have been listed under another id before it had a provider id, that earlier id.
    #[serde(skip)]
    pub former_ids: BTreeMap<String, String>,
    /// The instances that bear a trace of a termination which was begun and has had no effect.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unfinished_terminations: BTreeSet<String>,
    /// The devices that a new node will publish for Dynamic Resource Allocation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DeclaredDevices>,
    /// What one instance costs an hour, from a provider that prices [groups](crate::PriceBasis::Group).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<HourlyPrice>,
}

/// Something that stands in the way of a change to a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Blocker {
    /// A clause about the group, such as "it is being rolled out".
    pub cause: String,
    /// What the operator can do about it.
    pub fix: String,
}

impl Blocker {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}

/// One machine in a node group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    /// The cloud's id for the instance. It must equal what [`crate::NodeMatching`] makes of its Node's `spec.providerID`.
    pub id: String,
    /// The zone that the instance runs in, spelled as in [`crate::Zone::name`], or empty if the cloud did not say.
    pub zone: String,
    /// The instance's type, or empty if the cloud did not say.
    pub instance_type: String,
    /// How many capacity units the instance counts for. It is at least 1.
    pub weight: u32,
    /// Where the instance is in its lifecycle.
    pub state: InstanceState,
    /// The instance has scale-in protection, so the cloud will not pick it when the desired capacity drops.
    pub protected: bool,
    /// The instance is known to come from another template, or version of one, than the group now uses.
    pub drifted: bool,
}

impl Instance {
    /// Creates an instance of weight 1, of which the cloud says no more than this.
    pub fn new(id: impl Into<String>, instance_type: impl Into<String>, state: InstanceState) -> Self {
        let (id, instance_type) = (id.into(), instance_type.into());
        Self { id, zone: String::new(), instance_type, weight: 1, state, protected: false, drifted: false }
    }
}

/// Where an instance is in its lifecycle, which decides whether it counts towards the desired capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum InstanceState {
    /// The instance is launching or in service, and counts towards the desired capacity.
    Active,
    /// The instance is in standby or in a warm pool. It does not count as capacity, and Tideline must not remove it.
    Parked,
    /// The instance is leaving the group. It no longer counts as capacity, but it keeps running.
    Detaching,
    /// The instance is being terminated, though a lifecycle hook may be delaying that.
    Terminating,
}

/// Settings that a group overrides for itself, on AWS through tags. Where a field is `None`, the flag applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupOverrides {
    /// Overrides `--scale-down-utilization-threshold`.
    pub utilization_threshold: Option<f64>,
    /// Overrides `--scale-down-gpu-utilization-threshold`.
    pub gpu_utilization_threshold: Option<f64>,
    /// Overrides `--scale-down-unneeded-time`.
    pub unneeded_time: Option<Duration>,
    /// Overrides `--scale-down-unready-time`.
    pub unready_time: Option<Duration>,
    /// Overrides `--ignore-daemonsets-utilization`.
    pub ignore_daemonsets_utilization: Option<bool>,
    /// Overrides `--max-node-provision-time`.
    pub max_node_provision_time: Option<Duration>,
    /// Overrides `--max-node-startup-time`.
    pub max_node_startup_time: Option<Duration>,
    /// The share of the group's CPU and memory to keep unrequested, such as 0.3 for 30%.
    pub headroom: Option<f64>,
}

/// A failed attempt by the cloud to launch an instance. The planner puts the group in backoff when it sees one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchFailure {
    /// Identifies the failure, so that it is counted once. It must be the same each time that the failure is read.
    pub id: String,
    /// How long ago the launch failed. Measure it by the cloud's clock alone, as the local clock may differ.
    pub age: Duration,
    /// The kind of problem that made the launch fail.
    pub cause: FailureCause,
    /// The cloud's own description of the failure, which the operator sees.
    pub message: String,
}

/// A group's latest failed launch, and the zones in which launches have failed lately.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedLaunches {
    /// The most recent failure, in any zone.
    pub latest: LaunchFailure,
    /// How long ago a launch last failed in each zone. Empty if the latest failure names no zone.
    pub age_by_zone: BTreeMap<String, Duration>,
}

impl From<LaunchFailure> for FailedLaunches {
    fn from(latest: LaunchFailure) -> Self {
        Self { latest, age_by_zone: BTreeMap::new() }
    }
}

/// Why a launch failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum FailureCause {
    /// The cloud has no instance of this type to give in this zone, or none at the Spot price offered.
    NoCapacity,
    /// The account has reached one of its limits, such as that on vCPUs.
    Quota,
    /// The subnet has no free IP address.
    SubnetAddresses,
    /// The account or the group's role may not launch the instance, or use something that it needs.
    Permission,
    /// The provider does not recognise the cause.
    Other,
}
