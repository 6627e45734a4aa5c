//! The kinds of object that Tideline reads, their keys, and the decoded form in which they enter a cluster.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use tideline_expanders::{Priorities, PrioritiesError};

use super::{
    Attachment, Buffer, Claim, ClaimSpec, Controls, CsiDriver, DeviceClaim, DeviceClass, Labels, Name, NamespaceQuota,
    Node, Overlay, Pod, PodGroup, PodSelector, PodTemplate, ProvisioningRequest, Quota, Slice, StorageCapacity,
    StorageClass, Volume, VolumeLimits,
};

/// The kinds of Kubernetes object that decisions read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Pod,
    Node,
    Namespace,
    Service,
    DaemonSet,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    Job,
    PodDisruptionBudget,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CsiNode,
    CsiDriver,
    CsiStorageCapacity,
    VolumeAttachment,
    /// The priority expander's ConfigMap.
    Priorities,
    /// The ConfigMap of the operator's controls.
    Controls,
    NodeOverlay,
    PodTemplate,
    ProvisioningRequest,
    CapacityBuffer,
    CapacityQuota,
    ResourceQuota,
    PodGroup,
    ResourceSlice,
    ResourceClaim,
    ResourceClaimTemplate,
    DeviceClass,
}

/// An object's namespace, which is empty for a cluster-wide one, and its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-wide object.
    pub fn global(name: &Name) -> Self {
        Self { namespace: Name::default(), name: name.clone() }
    }

    /// A hash that stands in for the key where a whole listing must be remembered.
    pub fn digest(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(self)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// A decoded object, ready for [`Cluster::insert`](super::Cluster::insert).
#[derive(Clone, Debug)]
pub enum Object {
    Pod(Pod),
    Node(Box<Node>),
    Namespace(Labels),
    /// A Service through which a load balancer may send traffic to any node.
    BalancedService,
    DaemonSet(DaemonSet),
    Owner(Kind, Owner),
    Budget(Budget),
    Claim(Claim),
    Volume(Volume),
    StorageClass(StorageClass),
    VolumeLimits(VolumeLimits),
    CsiDriver(CsiDriver),
    StorageCapacity(StorageCapacity),
    Attachment(Attachment),
    Priorities(Result<Priorities, PrioritiesError>),
    Controls(Controls),
    Overlay(Overlay),
    PodTemplate(Box<PodTemplate>),
    ProvisioningRequest(Box<ProvisioningRequest>),
    Buffer(Box<Buffer>),
    Quota(Quota),
    NamespaceQuota(NamespaceQuota),
    PodGroup(PodGroup),
    Slice(Box<Slice>),
    DeviceClaim(DeviceClaim),
    ClaimTemplate(Arc<ClaimSpec>),
    DeviceClass(DeviceClass),
}

impl Object {
    /// Whether this object is a reason to start reading a kind that is read only on demand.
    pub fn calls_for(&self, kind: Kind) -> bool {
        match (self, kind) {
            (Self::Pod(pod), Kind::PodGroup) => pod.gang().is_some(),
            (Self::Pod(pod), Kind::ResourceClaim | Kind::DeviceClass) => pod.needs.claims_devices,
            (Self::PodTemplate(template), Kind::ResourceClaim | Kind::DeviceClass | Kind::ResourceClaimTemplate) => {
                template.pod.needs.claims_devices
            }
            (Self::Buffer(_), Kind::ResourceQuota) => true,
            _ => false,
        }
    }
}

/// A controller that replaces evicted pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub replicas: u32,
    /// How many pods it wants and has not yet created.
    pub missing: u32,
    /// How many pods it is to have, while it is creating them all at once. At other times this is zero.
    pub growing_to: u32,
    /// How many of its pods are ready, if it is the ReplicaSet of a Deployment. Otherwise this is zero.
    pub ready_in_deployment: u32,
    /// The [`Scalable::digest`](super::Scalable::digest) of its own controller, or zero.
    pub parent: u64,
}

/// A DaemonSet, from which the pods of new nodes are predicted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DaemonSet {
    /// The pod that it would create, with the defaults and tolerations that it would get.
    pub pod: Pod,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub pods: PodSelector,
    pub disruptions_allowed: u32,
    /// The budget keeps the only replica of a workload, and would let a pod go if there were more.
    pub keeps_only_a_lone_replica: bool,
}
