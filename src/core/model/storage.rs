use std::collections::BTreeMap;
use std::sync::Arc;

use super::{HashMap, Key, Labels, Name, NodeSelector, Selector, Uid};

/// Volumes that a node can attach, by CSI driver. A driver without a count has no limit.
pub type VolumeLimits = BTreeMap<Name, u32>;

/// The CSI handle of an in-tree EBS volume, whose id may be written as `aws://zone/vol-1`.
pub fn ebs_handle(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

#[derive(Default)]
pub struct Storage {
    pub claims: HashMap<Key, Claim>,
    pub volumes: HashMap<Key, Arc<Volume>>,
    pub classes: HashMap<Key, Arc<StorageClass>>,
    /// By node name.
    pub limits: HashMap<Key, Arc<VolumeLimits>>,
    pub drivers: HashMap<Key, CsiDriver>,
    pub capacities: HashMap<Key, StorageCapacity>,
    pub attachments: HashMap<Key, Attachment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessModes(pub u8);

impl AccessModes {
    pub const ONCE_POD: Self = Self(8);

    pub fn include(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub class: Name,
    pub attributes_class: Name,
    /// `spec.volumeName`, or empty.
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Volume {
    pub affinity: Option<Arc<NodeSelector>>,
    pub zones: Vec<ZoneRule>,
    /// The CSI driver and its handle, for a volume that counts against attach limits.
    pub handle: Option<(Name, Name)>,
    /// Written as an in-tree EBS volume, which the CSI driver serves.
    pub migrated: bool,
    /// Kept only until it is bound.
    pub offer: Option<Box<VolumeOffer>>,
}

/// What a claim is matched against.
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StorageClass {
    pub name: Name,
    /// `None` if it cannot provision.
    pub driver: Option<Name>,
    pub waits_for_consumer: bool,
    pub topologies: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsiDriver {
    pub tracks_capacity: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageCapacity {
    pub class: Name,
    pub nodes: Selector,
    pub largest_volume: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub node: Name,
    pub volume: Name,
}
