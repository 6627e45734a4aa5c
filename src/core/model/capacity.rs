//! The objects that ask for capacity ahead of any pod, for several pods at once, or that limit it.

use std::collections::BTreeMap;

use super::{HashMap, Key, Name, OwnerRef, Pod, Selector, Time, Uid};

/// All of a cluster's objects of these kinds. Each table is empty while its feature is off.
#[derive(Default)]
pub struct Capacity {
    pub pod_templates: HashMap<Key, PodTemplate>,
    pub requests: BTreeMap<Key, ProvisioningRequest>,
    pub buffers: BTreeMap<Key, Buffer>,
    pub quotas: BTreeMap<Key, Quota>,
    pub namespace_quotas: BTreeMap<Key, NamespaceQuota>,
    pub pod_groups: HashMap<Key, PodGroup>,
}

/// The version of an object that a status refers to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    pub uid: Uid,
    pub generation: i64,
}

/// Limits by resource. Unlike in [`Resources`](super::Resources), zero is not the same as absent.
pub type ResourceLimits = Vec<(Name, i64)>;

/// A PodTemplate that a ProvisioningRequest or a CapacityBuffer may name.
#[derive(Clone, Debug, PartialEq)]
pub struct PodTemplate {
    pub generation: i64,
    pub pod: Pod,
}

/// A request for room for a set of pods that do not exist yet.
#[derive(Clone, Debug, PartialEq)]
pub struct ProvisioningRequest {
    pub revision: Revision,
    pub created: Time,
    pub class: Name,
    /// Each entry is a PodTemplate's name, and how many such pods are wanted.
    pub pod_sets: Vec<(Name, u32)>,
    pub no_retry: bool,
    pub processor_instance: Name,
    pub provisioned: Option<Time>,
    /// It has failed, or its booking has expired.
    pub ended: bool,
}

/// A CapacityBuffer: spare room that is to be kept for pods like a template's or a workload's.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub revision: Revision,
    pub created: Time,
    pub strategy: Name,
    pub pod_template: Option<Name>,
    pub scalable: Option<Scalable>,
    pub replicas: Option<u32>,
    pub percentage: Option<u32>,
    pub limits: ResourceLimits,
    /// The PodTemplate and the size in its status, if that says that it is ready.
    pub resolved: Option<(Name, u32)>,
}

/// A workload in the namespace of whatever names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scalable {
    /// The kind, as [`OwnerRef::distinct_kind`] gives it.
    pub kind: Name,
    pub name: Name,
}

impl From<OwnerRef> for Scalable {
    fn from(owner: OwnerRef) -> Self {
        Self { kind: owner.distinct_kind().into(), name: owner.name }
    }
}

impl Scalable {
    /// A hash by which an [`Owner`](super::Owner) names its own controller.
    pub fn digest(&self) -> u64 {
        Key::new(self.kind.clone(), self.name.clone()).digest()
    }
}

/// A CapacityQuota: the most that the nodes which it selects may have in all.
#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    pub revision: Revision,
    pub nodes: Selector,
    pub limits: ResourceLimits,
}

/// What a ResourceQuota has left for pods to request.
#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceQuota(pub ResourceLimits);

/// How many of a Volcano gang's members must have a node before any is bound.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodGroup {
    pub min_members: u32,
    pub min_by_task: BTreeMap<Name, u32>,
    pub succeeded: u32,
    pub subgroups: Vec<SubgroupPolicy>,
}

/// One entry of a PodGroup's `subGroupPolicy`. It divides the members that it selects into subgroups.
#[derive(Clone, Debug, PartialEq)]
pub struct SubgroupPolicy {
    pub members: Selector,
    /// Members that agree in these labels form one subgroup.
    pub label_keys: Vec<Name>,
    /// A subgroup is complete with this many members.
    pub size: u32,
    /// The gang starts only with this many complete subgroups.
    pub min_subgroups: u32,
}

/// What a pod's annotations say that it is a part of, in its own namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affiliation {
    pub gang: Option<Name>,
    pub task: Name,
    /// The ProvisioningRequest that it consumes.
    pub request: Option<Name>,
}
