//! A provider's prediction of the nodes that a group will launch. The planner builds template nodes from it.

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
    /// Identifies the launch settings. It must change when, and only when, something that shapes new nodes does, and be
    /// stable across processes and releases: what Tideline learns from real nodes is stored under it.
    pub revision: String,
    /// Every instance type that the group may launch, in its order of preference. It is empty if the types could not be
    /// read, in which case the other fields still hold.
    pub machines: Vec<Machine>,
    /// The zones in which the group may launch.
    pub zones: Vec<Zone>,
    /// The labels that every node of the group has, whatever its type and zone.
    pub labels: BTreeMap<String, String>,
    /// The taints that every node of the group has.
    pub taints: Vec<Taint>,
    /// The amounts that the operator stated. The provider has already applied them to `machines`.
    pub declared_resources: ResourceList,
}

/// One instance type, as the node that it is predicted to become.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    /// The cloud's name for the type, such as `m5.large`.
    pub instance_type: String,
    /// How many capacity units one instance counts for. It is at least 1.
    pub weight: u32,
    /// The labels that follow from the type, such as its architecture.
    pub labels: BTreeMap<String, String>,
    /// The size that the cloud advertises.
    pub capacity: ResourceList,
    /// What pods can count on. A real node should offer no less.
    pub allocatable: ResourceList,
    /// The most that a real node could plausibly offer, if its kubelet reserves less than predicted.
    pub allocatable_ceiling: ResourceList,
    /// How many volumes can be attached, by CSI driver.
    pub volume_limits: BTreeMap<String, u32>,
}

/// An availability zone in which a group launches nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Zone {
    /// The cloud's name for the zone, such as `us-east-1a`.
    pub name: String,
    /// Every label that follows from the zone, the region's included.
    pub labels: BTreeMap<String, String>,
}

/// A Kubernetes taint on a group's nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// The key that a toleration must match.
    pub key: String,
    /// The value, which may be empty.
    pub value: String,
    /// What happens to a pod that does not tolerate the taint.
    pub effect: TaintEffect,
}

/// What a taint does to the pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaintEffect {
    /// The scheduler does not place them on the node.
    NoSchedule,
    /// The scheduler avoids the node if it can.
    PreferNoSchedule,
    /// The scheduler does not place them on the node, and those that run there are evicted.
    NoExecute,
}
