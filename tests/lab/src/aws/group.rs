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
    pub(crate) name: String,
    pub(crate) instance_type: String,
    pub(crate) zone: String,
    pub(crate) launch: Launch,
    pub(crate) spot: bool,
    pub(crate) min: u32,
    pub(crate) max: u32,
    pub(crate) initial_size: u32,
    pub(crate) labels: BTreeMap<String, String>,
    /// All have the effect `NoSchedule`.
    pub(crate) taints: BTreeMap<String, String>,
    tags: BTreeMap<String, String>,
}

impl Group {
    /// The flag that finds every group but the [`Group::undiscoverable`] ones.
    pub const DISCOVERY_FLAG: &str =
        "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/lab";

    /// An empty group of up to ten instances from a launch template. Its nodes have the label `pool=<name>`.
    pub fn new(name: &str, instance_type: &str) -> Self {
        let group = Self {
            name: name.into(),
            instance_type: instance_type.into(),
            zone: format!("{REGION}a"),
            launch: Launch::Template,
            spot: false,
            min: 0,
            max: 10,
            initial_size: 0,
            labels: BTreeMap::new(),
            taints: BTreeMap::new(),
            tags: BTreeMap::new(),
        };
        let group = group.label("pool", name).tag("k8s.io/cluster-autoscaler/enabled", "true");
        group.tag(&format!("k8s.io/cluster-autoscaler/{CLUSTER}"), "owned")
    }

    pub fn size(self, initial_size: u32) -> Self {
        Self { initial_size, ..self }
    }

    pub fn bounds(self, min: u32, max: u32) -> Self {
        Self { min, max, ..self }
    }

    pub fn zone(self, letter: char) -> Self {
        Self { zone: format!("{REGION}{letter}"), ..self }
    }

    pub fn launch(self, launch: Launch) -> Self {
        Self { launch, ..self }
    }

    pub fn spot(self) -> Self {
        Self { spot: true, launch: Launch::MixedPolicy, ..self }
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub fn taint(mut self, key: &str, value: &str) -> Self {
        self.taints.insert(key.into(), value.into());
        self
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
        if self.launch == Launch::ManagedNodeGroup {
            tags.insert("eks:cluster-name".into(), CLUSTER.into());
            tags.insert("eks:nodegroup-name".into(), self.name.clone());
            return tags;
        }
        let tag = |kind, key| format!("k8s.io/cluster-autoscaler/node-template/{kind}/{key}");
        tags.extend(self.labels.iter().map(|(key, value)| (tag("label", key), value.clone())));
        tags.extend(self.taints.iter().map(|(key, value)| (tag("taint", key), format!("{value}:NoSchedule"))));
        tags
    }
}
