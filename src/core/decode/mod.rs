//! Decodes Kubernetes JSON into the model. Watches, files and the simulator all use this one decoder, and so
//! do the lists that come as [`protobuf`].
//!
//! Each kind has a wire form: a struct with Kubernetes' own field names, and only the fields that decisions read. The
//! rest is skipped without being stored. `reduce` turns a wire form into the model's type.
//!
//! An object that cannot be decoded is replaced by a stand-in that errs on the side of leaving nodes alone, and so is
//! one that is too large.
//!
//! The edits that Tideline makes to raw JSON are here too: [`apply_edit`], [`apply_status`], [`edit_surge_pod`] and
//! [`prune`].

mod budget_rule;
mod capacity;
mod controllers;
mod controls;
mod deletion_cost;
mod devices;
mod editable;
#[cfg(any(test, feature = "testing"))]
pub mod fixtures;
mod limits;
mod node;
mod node_edit;
mod overlay;
mod pod;
mod pod_constraints;
mod pod_volumes;
mod problem;
mod profile;
pub mod protobuf;
mod prune;
mod requests;
mod selectors;
mod status;
mod storage;
mod surge_pod;
#[cfg(test)]
pub(crate) mod tests;
mod wire;

use std::collections::BTreeMap;

pub use budget_rule::healthy_pods_needed;
pub use controllers::decode_template;
pub use controls::read_controls;
pub use deletion_cost::deletion_cost_annotations;
pub use editable::Editable;
pub use node_edit::apply_edit;
pub use overlay::read_rules as read_overlay_rules;
pub use problem::{json_error_cause, quoting_advice};
pub use profile::read_profile;
pub use prune::prune;
pub use requests::quantity_in;
use serde_json::value::RawValue;
pub use status::apply_status;
pub use surge_pod::{SurgeWrite, TEMPLATE_HASH_LABEL, edit_surge_pod, new_surge_pod};
use wire::{Document, Meta, OrDefault};

use crate::model::{Cluster, Excess, Key, Kind, Name, Object, ScanTrigger, Time, Uid};

/// One object, reduced to what decisions read.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub kind: Kind,
    pub key: Key,
    pub uid: Uid,
    pub resource_version: Name,
    /// This is `None` if no decision needs the object, as with a finished pod.
    pub object: Option<Object>,
    /// The decoding error, if there was one. `object` is then only a stand-in.
    pub problem: Option<String>,
    /// The size limit that the object exceeds, if any.
    pub excess: Option<Box<Excess>>,
    pub progress: Progress,
}

/// Whether a pod is unschedulable or ready.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Other,
    UnschedulableSince(Time),
    Ready,
}

impl Decoded {
    /// Turns the object into a record of its deletion.
    pub fn deleted(self) -> Self {
        Self { object: None, problem: None, excess: None, ..self }
    }

    /// Whether a decision about this object needs the objects of `kind`, which are watched only on demand.
    pub fn calls_for(&self, kind: Kind) -> bool {
        self.object.as_ref().is_some_and(|object| object.calls_for(kind))
    }

    /// Inserts the object into the cluster or removes it, and returns whether that change is a reason to scan.
    pub fn apply(self, cluster: &mut Cluster) -> Option<ScanTrigger> {
        cluster.note_excess(self.kind, &self.key, self.uid, self.excess.map(|excess| *excess));
        if matches!(self.object, Some(Object::Controls(_))) {
            cluster.controls_uid = Some(self.uid);
        }
        match self.object {
            Some(pod @ Object::Pod(_)) => {
                let trigger = cluster.insert(self.key, pod);
                cluster.note_readiness(self.uid, self.progress == Progress::Ready);
                trigger
            }
            Some(object) => cluster.insert(self.key, object),
            None => cluster.remove(self.kind, &self.key, self.uid),
        }
    }
}

/// Decodes one object. It fails only if not even the object's name can be read; see [`Decoded::problem`].
pub fn decode(kind: Kind, json: &[u8]) -> Result<Decoded, serde_json::Error> {
    let (meta, mut object, problem) = match decode_whole(kind, json) {
        Ok((meta, object)) => (meta, object, None),
        Err(problem) => {
            let (meta, object) = stand_in(kind, json)?;
            (meta, object, Some(problem.to_string()))
        }
    };
    let excess = limits::enforce(&mut object).map(Box::new);
    Ok(Decoded {
        kind,
        key: meta.key(),
        uid: meta.uid(),
        resource_version: meta.resource_version.0,
        object,
        problem,
        excess,
        progress: meta.progress,
    })
}

/// If an object in one line of JSON cannot be decoded, returns the cause with the path of the field at fault.
pub fn locate_problem(kind: Kind, json: &str) -> Option<String> {
    let error = decode_whole(kind, json.as_bytes()).err()?;
    Some(problem::describe_with_path(&error, json))
}

fn decode_whole(kind: Kind, json: &[u8]) -> Result<(Meta, Option<Object>), serde_json::Error> {
    fn read<D: Document>(kind: Kind, json: &[u8]) -> Result<(Meta, Option<Object>), serde_json::Error> {
        Ok(serde_json::from_slice::<D>(json)?.reduce(kind))
    }
    let read = match kind {
        Kind::Pod => read::<pod::Pod>,
        Kind::Node => read::<node::Node>,
        Kind::Namespace => read::<controllers::Namespace>,
        Kind::Service => read::<controllers::Service>,
        Kind::DaemonSet => read::<controllers::DaemonSet>,
        Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job => read::<controllers::Owner>,
        Kind::PodDisruptionBudget => read::<controllers::Budget>,
        Kind::Priorities => read::<controllers::Priorities>,
        Kind::Controls => read::<controls::ConfigMap>,
        Kind::PersistentVolumeClaim => read::<storage::Claim>,
        Kind::PersistentVolume => read::<storage::Volume>,
        Kind::StorageClass => read::<storage::StorageClass>,
        Kind::CsiNode => read::<storage::CsiNode>,
        Kind::CsiDriver => read::<storage::CsiDriver>,
        Kind::CsiStorageCapacity => read::<storage::Capacity>,
        Kind::VolumeAttachment => read::<storage::Attachment>,
        Kind::NodeOverlay => read::<overlay::Overlay>,
        Kind::PodTemplate => read::<capacity::PodTemplate>,
        Kind::ProvisioningRequest => read::<capacity::Request>,
        Kind::CapacityBuffer => read::<capacity::Buffer>,
        Kind::CapacityQuota => read::<capacity::Quota>,
        Kind::ResourceQuota => read::<capacity::NamespaceQuota>,
        Kind::PodGroup => read::<capacity::PodGroup>,
        Kind::ResourceSlice => read::<devices::Slice>,
        Kind::ResourceClaim => read::<devices::Claim>,
        Kind::ResourceClaimTemplate => read::<devices::ClaimTemplate>,
        Kind::DeviceClass => read::<devices::Class>,
    };
    read(kind, json)
}

/// Builds a cautious replacement for an object that cannot be decoded. A pod still blocks the removal of its node, a
/// node still accounts for its instance, and a PodDisruptionBudget blocks every eviction in its namespace.
fn stand_in(kind: Kind, json: &[u8]) -> Result<(Meta, Option<Object>), serde_json::Error> {
    // The fields stay text, as they may be nested more deeply than a JSON tree can be built.
    type Fields<'j> = BTreeMap<Name, &'j RawValue>;
    let whole: Fields = serde_json::from_slice(json)?;
    let text = |part: &str, field: &str| {
        let fields: Fields = serde_json::from_str(whole.get(part)?.get()).ok()?;
        serde_json::from_str::<Name>(fields.get(field)?.get()).ok().filter(|text| !text.is_empty())
    };
    let meta = Meta {
        name: text("metadata", "name").ok_or_else(|| serde::de::Error::missing_field("metadata.name"))?,
        namespace: OrDefault(text("metadata", "namespace").unwrap_or_default()),
        uid: text("metadata", "uid"),
        resource_version: OrDefault(text("metadata", "resourceVersion").unwrap_or_default()),
        ..Meta::default()
    };
    let object = match kind {
        Kind::Pod => text("spec", "nodeName").map(|node| pod::unreadable(&meta, node)),
        Kind::Node => Some(node::unreadable(&meta, text("spec", "providerID"))),
        Kind::PodDisruptionBudget => Some(controllers::unreadable_budget(&meta)),
        _ => None,
    };
    Ok((meta, object))
}
