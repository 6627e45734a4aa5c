//! An Auto Scaling group as a test describes it.

use std::collections::BTreeMap;

use super::REGION;

pub(super) const CLUSTER: &str = "lab";

/// Where a group's instance type, labels and taints are written down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    Template,
    Configuration,
    /// The instance type is an override; the policy's launch template names a far smaller one.
    MixedPolicy,
    /// Labels and taints are known to EKS, and are not among the group's tags.
    ManagedNodeGroup,
}

#[derive(Clone, Debug)]
pub struct Group {
    /// The name of the Auto Scaling group.
    pub(crate) name: String,
    /// The name that EKS knows it by.
    pub(crate) node_group: String,
    pub(crate) instance_type: String,
    pub(crate) zones: Vec<String>,
    pub(crate) launch: Launch,
    pub(crate) spot: bool,
    /// Further instance types of a mixed policy. None of them is ever launched.
    pub(crate) other_types: Vec<String>,
    pub(crate) rebalances_zones: bool,
    pub(crate) min: u32,
    pub(crate) max: u32,
    pub(crate) initial_size: u32,
    pub(crate) labels: BTreeMap<String, String>,
    /// The nodes' taints, all of which have the effect `NoSchedule`.
    pub(crate) taints: BTreeMap<String, String>,
    /// What a device plugin offers on each node.
    pub(crate) devices: BTreeMap<String, u32>,
    tags: BTreeMap<String, String>,
}

impl Group {
    /// The flag that finds every group but the [`Group::undiscoverable`] ones.
    pub const DISCOVERY_FLAG: &str =
        "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/lab";

    /// An empty managed node group of up to ten instances. Its nodes have the label `pool=<name>`.
    pub fn new(name: &str, instance_type: &str) -> Self {
        let group = Self {
            name: name.into(),
            node_group: name.into(),
            instance_type: instance_type.into(),
            zones: vec![format!("{REGION}a")],
            launch: Launch::ManagedNodeGroup,
            spot: false,
            other_types: Vec::new(),
            rebalances_zones: true,
            min: 0,
            max: 10,
            initial_size: 0,
            labels: BTreeMap::new(),
            taints: BTreeMap::new(),
            devices: BTreeMap::new(),
            tags: BTreeMap::new(),
        };
        let group = group.label("pool", name).tag("k8s.io/cluster-autoscaler/enabled", "true");
        group.tag(&format!("k8s.io/cluster-autoscaler/{CLUSTER}"), "owned")
    }

    /// Names the Auto Scaling group as EKS does, after the node group and its id. That is often too long for a label.
    pub fn named_by_eks(self) -> Self {
        Self { name: format!("eks-{}-0ec8a1f2-5b3d-47c9-9e6a-7d41b2c3f805", self.node_group), ..self }
    }

    /// The name of the Auto Scaling group.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn size(self, initial_size: u32) -> Self {
        Self { initial_size, ..self }
    }

    pub fn bounds(self, min: u32, max: u32) -> Self {
        Self { min, max, ..self }
    }

    pub fn zone(self, letter: char) -> Self {
        self.zones(&[letter])
    }

    /// AWS launches in the zone that has the fewest instances, and of several in the first.
    pub fn zones(self, letters: &[char]) -> Self {
        Self { zones: letters.iter().map(|letter| format!("{REGION}{letter}")).collect(), ..self }
    }

    pub fn launch(self, launch: Launch) -> Self {
        Self { launch, ..self }
    }

    pub fn spot(self) -> Self {
        Self { spot: true, launch: Launch::MixedPolicy, ..self }
    }

    pub fn with_other_types(self, types: &[&str]) -> Self {
        Self { other_types: types.iter().map(|&name| name.into()).collect(), launch: Launch::MixedPolicy, ..self }
    }

    /// Suspends its AZRebalance process.
    pub fn without_rebalancing(self) -> Self {
        Self { rebalances_zones: false, ..self }
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub fn taint(mut self, key: &str, value: &str) -> Self {
        self.taints.insert(key.into(), value.into());
        self
    }

    /// Its nodes offer these devices and no GPU under another name, and a tag says so.
    pub fn offering(mut self, resource: &str, count: u32) -> Self {
        self.devices.insert(resource.into(), count);
        self.tag(&format!("k8s.io/cluster-autoscaler/node-template/resources/{resource}"), &count.to_string())
    }

    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    /// Takes away one of the two discovery tags, as if the group belonged to another cluster.
    pub fn undiscoverable(mut self) -> Self {
        self.tags.remove(&format!("k8s.io/cluster-autoscaler/{CLUSTER}"));
        self
    }

    pub(super) fn all_tags(&self) -> BTreeMap<String, String> {
        let mut tags = self.tags.clone();
        tags.insert(format!("kubernetes.io/cluster/{CLUSTER}"), "owned".into());
        if self.launch == Launch::ManagedNodeGroup {
            tags.insert("eks:cluster-name".into(), CLUSTER.into());
            tags.insert("eks:nodegroup-name".into(), self.node_group.clone());
            return tags;
        }
        let tag = |kind, key| format!("k8s.io/cluster-autoscaler/node-template/{kind}/{key}");
        tags.extend(self.labels.iter().map(|(key, value)| (tag("label", key), value.clone())));
        tags.extend(self.taints.iter().map(|(key, value)| (tag("taint", key), format!("{value}:NoSchedule"))));
        tags
    }
}
