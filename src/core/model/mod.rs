//! The cluster as decisions see it: compact values, and the indexes over them.
//!
//! Objects arrive already reduced to the fields that matter. [`Cluster`] shares whatever they have in common, so a pod
//! is little more than a name and three pointers, and keeps its indexes current one change at a time.

mod accelerators;
mod capacity;
mod catalog;
mod cluster;
mod control_fields;
mod controls;
mod devices;
mod features;
mod group_names;
mod intern;
pub mod keys;
mod labels;
mod node;
mod object;
mod outages;
mod overlay;
mod pod;
mod pod_store;
mod profile;
#[cfg(any(test, feature = "testing"))]
pub mod random;
mod reservation;
mod resources;
mod revision;
mod selector;
mod selector_index;
mod signal;
mod skip;
mod slot;
mod storage;
#[cfg(test)]
mod tests;
mod time;
mod window;

pub use accelerators::{is_accelerator, is_default_accelerator};
pub use capacity::{
    Affiliation, Buffer, Capacity, NamespaceQuota, PodGroup, PodTemplate, ProvisioningRequest, Quota, ResourceLimits,
    Revision, Scalable, SubgroupPolicy,
};
pub use catalog::{
    CONTROLS_CONFIG_MAP, CONTROLS_REPORT_KEY, PRIORITIES_CONFIG_MAP, RESOURCES, Resource, SAVED_STATE_KEY,
    UNFINISHED_PODS, workload_path,
};
pub use cluster::{Cluster, ClusterOptions, ScanTrigger};
pub(crate) use control_fields::ControlFields;
pub use controls::{
    CONTROLS_VERSION, CONTROLS_VERSION_KEY, Control, ControlEntry, Controls, MAX_CONTROLS, Origin, PauseScope, Request,
};
pub use devices::{
    Allocation, Attribute, ClaimSpec, Device, DeviceClaim, DeviceClaimRef, DeviceClass, DeviceId, DeviceRequest,
    DeviceSelectors, Devices, Slice, Slices,
};
pub use features::Features;
pub use group_names::GroupNames;
pub use intern::address;
pub use labels::Labels;
pub use node::{Effect, Node, Readiness, RemovalRecord, Taint, Toleration, TolerationTest};
pub use object::{Budget, DaemonSet, Key, Kind, Object, Owner};
pub use outages::{Outage, Outages};
pub use overlay::{Overlay, OverlayRules, PriceChange};
pub use pod::{
    ClaimRef, DeletionCost, HostPort, Identity, InlineDisk, Needs, NodeRules, OwnerRef, Placement, Pod, PodTerm,
    PreferredSpread, SafeToEvict, Spread, Traits, Uid,
};
pub use profile::{Filter, ResourceScoring, SchedulerProfile};
pub use reservation::{MAX_RESERVED_REPLICAS, MainResource, Reservation, Room, Total};
pub use resources::Resources;
pub use revision::ClusterRevision;
pub use selector::{NodeSelector, NodeTerm, PodSelector, Requirement, Selector, Test};
pub use selector_index::SelectorIndex;
pub use signal::Signal;
pub use skip::{Excess, Skip};
pub use slot::{NodeId, PodId, Slot};
pub use storage::{
    AccessModes, Attachment, Claim, CsiDriver, Storage, StorageCapacity, StorageClass, Volume, VolumeLimits,
    VolumeOffer, ZoneRule, ebs_handle,
};
pub use time::{HOURS_PER_MONTH, Time, in_hours};
pub use window::{Window, time_zone};

/// Short text, stored inline, and cheap to clone at any length.
pub type Name = smol_str::SmolStr;

/// A fast hash map. Its iteration order is random, and must never reach a decision or an output.
pub type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
pub type HashSet<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;
