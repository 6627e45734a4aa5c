//! A provider's prediction of the nodes that a group will launch. The planner builds template nodes from it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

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
    /// The zones in which the group may launch. A provider that does not know them gives one zone without a name, and
    /// the next node is then expected where the group's newest one is.
    pub zones: Vec<Zone>,
    /// The labels that every node of the group has, whatever its type and zone.
    pub labels: BTreeMap<String, String>,
    /// The taints that every node of the group has.
    pub taints: Vec<Taint>,
    /// The amounts that the operator stated. The provider has already applied them to `machines`.
    pub declared_resources: ResourceList,
}

impl GroupTemplate {
    /// Returns a [revision](Self::revision) that follows from the machines, labels and taints, and from `more`, which
    /// names whatever else shapes new nodes.
    ///
    /// The recipe is a stored format: a change to it makes every cluster learn its groups again.
    pub fn digest(&self, more: &[&str]) -> String {
        let mut parts = Vec::from_iter(more.iter().map(ToString::to_string));
        for machine in &self.machines {
            parts.push(machine.instance_type.clone());
            parts.extend(machine.capacity.iter().map(|(name, amount)| format!("{name}={amount}")));
        }
        parts.extend(self.labels.iter().map(|(key, value)| format!("{key}={value}")));
        let taints = self.taints.iter().map(|taint| format!("{}={}:{:?}", taint.key, taint.value, taint.effect));
        parts.extend(BTreeSet::from_iter(taints));
        Sha256::digest(parts.join("\n")).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
    }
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

impl Machine {
    /// Creates a type of weight 1, whose nodes are expected to offer exactly `allocatable`.
    pub fn new(instance_type: impl Into<String>, capacity: ResourceList, allocatable: ResourceList) -> Self {
        let (instance_type, allocatable_ceiling) = (instance_type.into(), allocatable.clone());
        Self { instance_type, weight: 1, capacity, allocatable, allocatable_ceiling, ..Self::default() }
    }
}

/// Devices that a new node's driver will publish in a ResourceSlice. Each has the attribute `type`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeclaredDevices {
    pub driver: String,
    /// The value of the attribute `type`, which also begins each device's name, as in `gpu-0`.
    pub device_type: String,
    pub count: u8,
}

impl DeclaredDevices {
    pub fn new(driver: impl Into<String>, device_type: impl Into<String>, count: u8) -> Self {
        Self { driver: driver.into(), device_type: device_type.into(), count }
    }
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

impl TaintEffect {
    /// Returns the effect that Kubernetes calls so.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "NoSchedule" => Some(Self::NoSchedule),
            "PreferNoSchedule" => Some(Self::PreferNoSchedule),
            "NoExecute" => Some(Self::NoExecute),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_of_a_template_stays_the_same_from_release_to_release() {
        let capacity = ResourceList::from([("cpu".into(), 4000)]);
        let template = GroupTemplate {
            machines: vec![Machine::new("large", capacity.clone(), capacity)],
            labels: [("pool".into(), "a".into())].into(),
            taints: vec![Taint { key: "k".into(), value: "v".into(), effect: TaintEffect::NoSchedule }],
            ..GroupTemplate::default()
        };
        assert_eq!(template.digest(&["image-1"]), "917f178584493ec6");
    }
}
