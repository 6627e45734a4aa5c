//! PersistentVolumes, their claims, and the CSI objects that the scheduler's volume filters read.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{HashMap, Key, Labels, Name, NodeSelector, Selector, Uid};

/// How many volumes a node can attach, by CSI driver. A driver without a count has no limit.
pub type VolumeLimits = BTreeMap<Name, u32>;

/// The CSI handle of an in-tree EBS volume, whose id may be written as `aws://zone/vol-1`.
pub fn ebs_handle(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

/// All of a cluster's storage objects.
#[derive(Default)]
pub struct Storage {
    pub claims: HashMap<Key, Claim>,
    pub volumes: HashMap<Key, Arc<Volume>>,
    pub classes: HashMap<Key, Arc<StorageClass>>,
    /// The limits of each CSINode, by node name.
    pub limits: HashMap<Key, Arc<VolumeLimits>>,
    pub drivers: HashMap<Key, CsiDriver>,
    pub capacities: HashMap<Key, StorageCapacity>,
    pub attachments: HashMap<Key, Attachment>,
}

/// A set of access modes, one bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessModes(pub u8);

impl AccessModes {
    /// `ReadOnlyMany`.
    pub const READ_MANY: Self = Self(2);
    /// `ReadWriteMany`.
    pub const WRITE_MANY: Self = Self(4);
    /// `ReadWriteOncePod`.
    pub const ONCE_POD: Self = Self(8);

    pub fn include(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub class: Name,
    pub attributes_class: Name,
    /// Its `spec.volumeName`, which is empty until a volume is chosen.
    pub volume: Name,
    pub bind_completed: bool,
    pub lost: bool,
    pub deleting: bool,
    pub selected_node: Option<Name>,
    pub controller: Option<Uid>,
    pub size: i64,
    pub modes: AccessModes,
    pub block: bool,
    pub selector: Selector,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Volume {
    pub affinity: Option<Arc<NodeSelector>>,
    pub zones: Vec<ZoneRule>,
    /// The CSI driver and its handle, for a volume that counts against attach limits.
    pub handle: Option<(Name, Name)>,
    /// It is written as an in-tree EBS volume, which the CSI driver serves.
    pub migrated: bool,
    /// This is kept only until the volume is bound.
    pub offer: Option<Box<VolumeOffer>>,
}

/// The fields of an unbound volume that a claim is matched against.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeOffer {
    pub class: Name,
    pub attributes_class: Name,
    pub size: i64,
    pub modes: AccessModes,
    pub block: bool,
    pub labels: Labels,
    pub reserved_for: Option<Key>,
}

/// One zone or region label of a volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ZoneRule {
    pub key: &'static str,
    pub values: Vec<Name>,
}

/// How and where volumes of one class are provisioned.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StorageClass {
    pub name: Name,
    /// This is `None` if the class cannot provision volumes.
    pub driver: Option<Name>,
    pub waits_for_consumer: bool,
    pub topologies: Option<NodeSelector>,
}

/// A CSIDriver.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsiDriver {
    pub tracks_capacity: bool,
}

/// A CSIStorageCapacity: the largest volume of a class that can be made for some nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageCapacity {
    pub class: Name,
    pub nodes: Selector,
    pub largest_volume: i64,
}

/// A VolumeAttachment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub node: Name,
    pub volume: Name,
}
