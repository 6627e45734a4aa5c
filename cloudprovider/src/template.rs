use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Amounts by Kubernetes resource name: `cpu` in millicores, everything else in whole units.
pub type ResourceList = BTreeMap<String, i64>;

/// What the cloud knows about the nodes that a group will launch.
///
/// A new node's labels are its machine's, then its zone's, then the group's; later ones win.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupTemplate {
    /// Changes when, and only when, something that shapes new nodes does. Stable across processes and releases.
    pub revision: String,
    /// Every type that the group may launch, in its order of preference. Empty if they could not be read, in which
    /// case the rest still holds.
    pub machines: Vec<Machine>,
    pub zones: Vec<Zone>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Amounts that the operator stated. They are already applied to `machines`.
    pub declared_resources: ResourceList,
}

/// One instance type, as the node that it is predicted to become.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    pub instance_type: String,
    /// Capacity units that one instance fills; at least 1.
    pub weight: u32,
    pub labels: BTreeMap<String, String>,
    /// The advertised size.
    pub capacity: ResourceList,
    /// What pods can count on: a real node should offer no less.
    pub allocatable: ResourceList,
    /// The most that a real node could plausibly offer, with a leaner kubelet than predicted.
    pub allocatable_ceiling: ResourceList,
    /// Volumes that can be attached, by CSI driver.
    pub volume_limits: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Zone {
    pub name: String,
    /// Every label that follows from the zone, the region's included.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}
