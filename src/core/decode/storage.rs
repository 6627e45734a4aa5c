//! Decodes PersistentVolumeClaims, PersistentVolumes, StorageClasses, and the CSI objects that limit volumes.

use std::sync::Arc;

use serde::Deserialize;

use super::requests::Requirements;
use super::selectors::{Expression, LabelSelector, NodeSelector, distinct};
use super::wire::{Amount, Amounts, Document, List, Meta, OrDefault};
use crate::model::{
    self, AccessModes, Key, Kind, Labels, Name, NodeTerm, Object, Requirement, Selector, Test, Uid, VolumeOffer,
    ZoneRule, keys,
};

const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

/// The spec of a claim or of a volume. One struct serves both, because they share many fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    storage_class_name: OrDefault<Name>,
    volume_attributes_class_name: OrDefault<Name>,
    access_modes: List<Name>,
    volume_mode: OrDefault<Name>,
    volume_name: OrDefault<Name>,
    resources: OrDefault<Requirements>,
    selector: OrDefault<LabelSelector>,
    capacity: OrDefault<Amounts>,
    claim_ref: Option<Reference>,
    node_affinity: OrDefault<VolumeAffinity>,
    csi: Option<Source>,
    aws_elastic_block_store: Option<Source>,
}

impl Spec {
    fn class(&self, meta: &Meta) -> Name {
        meta.annotation(CLASS_ANNOTATION).map_or_else(|| self.storage_class_name.0.clone(), Name::new)
    }

    /// An in-tree EBS volume counts as a volume of the EBS CSI driver.
    fn driver_and_handle(&self) -> Option<(Name, Name)> {
        if let Some(csi) = &self.csi {
            return Some((csi.driver.clone(), csi.volume_handle.clone()));
        }
        let disk = self.aws_elastic_block_store.as_ref()?;
        Some((keys::EBS_DRIVER.into(), model::ebs_handle(&disk.volume_handle).into()))
    }

    fn modes(&self) -> AccessModes {
        const MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];
        let bits = self.access_modes.iter().filter_map(|mode| MODES.iter().position(|known| known == mode));
        AccessModes(bits.fold(0, |modes, bit| modes | 1 << bit))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    namespace: Name,
    name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    driver: Name,
    #[serde(alias = "volumeID")]
    volume_handle: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: OrDefault<Name>,
}

fn storage_bytes(amounts: &Amounts) -> i64 {
    amounts.get("storage").unwrap_or_default().units()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Claim {
    metadata: Meta,
    spec: OrDefault<Spec>,
    status: OrDefault<Status>,
}

impl Document for Claim {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let Self { metadata: meta, spec: OrDefault(spec), status } = self;
        let claim = model::Claim {
            class: spec.class(&meta),
            attributes_class: spec.volume_attributes_class_name.0.clone(),
            volume: spec.volume_name.0.clone(),
            bind_completed: meta.annotation("pv.kubernetes.io/bind-completed").is_some(),
            lost: *status.phase == "Lost",
            deleting: meta.deletion_timestamp.is_some(),
            selected_node: meta.annotation("volume.kubernetes.io/selected-node").map(Name::new),
            controller: meta.controller().map(|owner| Uid::new(&owner.uid)),
            size: storage_bytes(&spec.resources.requests),
            modes: spec.modes(),
            block: *spec.volume_mode == "Block",
            selector: spec.selector.reduce(),
        };
        (meta, Some(Object::Claim(claim)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Volume {
    metadata: Meta,
    spec: OrDefault<Spec>,
    status: OrDefault<Status>,
}

impl Document for Volume {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let Self { metadata: meta, spec: OrDefault(spec), status } = self;
        let zones = [keys::ZONE, keys::REGION, keys::BETA_ZONE, keys::BETA_REGION].into_iter().filter_map(|key| {
            let values = Vec::from_iter(meta.labels.get(key)?.split("__").map(Name::new));
            // The scheduler ignores a label that it cannot parse.
            values.iter().all(|value| !value.is_empty()).then_some(ZoneRule { key, values })
        });
        let phase = status.phase.as_str();
        let is_bindable = phase == "Available" || (phase == "Pending" && spec.claim_ref.is_some());
        let is_in_tree = spec.aws_elastic_block_store.is_some();
        let mut affinity = spec.node_affinity.required.as_ref().map(NodeSelector::reduce);
        if is_in_tree && !is_bindable {
            migrate_topology(&mut affinity, &meta.labels);
        }
        let volume = model::Volume {
            affinity: affinity.map(Arc::new),
            zones: zones.collect(),
            handle: spec.driver_and_handle(),
            migrated: is_in_tree,
            offer: (is_bindable && meta.deletion_timestamp.is_none()).then(|| {
                Box::new(VolumeOffer {
                    class: spec.class(&meta),
                    attributes_class: spec.volume_attributes_class_name.0.clone(),
                    size: storage_bytes(&spec.capacity),
                    modes: spec.modes(),
                    block: *spec.volume_mode == "Block",
                    labels: meta.labels.clone(),
                    reserved_for: spec
                        .claim_ref
                        .as_ref()
                        .map(|claim| Key::new(claim.namespace.clone(), claim.name.clone())),
                })
            }),
        };
        (meta, Some(Object::Volume(volume)))
    }
}

/// A bound in-tree volume needs the EBS driver's own zone label on the node, whether the volume gives its zone in its
/// affinity or only in a label.
fn migrate_topology(affinity: &mut Option<model::NodeSelector>, labels: &Labels) {
    const ZONE_KEYS: [&str; 2] = [keys::ZONE, keys::BETA_ZONE];
    let requirements = || affinity.iter().flat_map(|affinity| &affinity.0).flat_map(|term| &term.labels.0);
    let required = ZONE_KEYS.into_iter().find(|key| requirements().any(|requirement| requirement.key == *key));
    let labelled = ZONE_KEYS.into_iter().find_map(|key| Some((key, labels.get(key)?)));
    let Some(zone_key) = required.or(labelled.map(|(key, _)| key)) else { return };
    let anywhere = NodeTerm { labels: Selector::default(), name: Vec::new() };
    for term in &mut affinity.get_or_insert(model::NodeSelector(vec![anywhere])).0 {
        for requirement in &mut term.labels.0 {
            if requirement.key == zone_key {
                requirement.key = keys::EBS_ZONE.into();
            } else if requirement.key == keys::BETA_REGION && zone_key == keys::BETA_ZONE {
                requirement.key = keys::REGION.into();
            }
        }
        if let Some((_, zones)) = labelled
            && required.is_none()
        {
            let test = Test::In(distinct(&Vec::from_iter(zones.split("__").map(Name::new))));
            term.labels.0.push(Requirement { key: keys::EBS_ZONE.into(), test });
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StorageClass {
    metadata: Meta,
    provisioner: Name,
    volume_binding_mode: OrDefault<Name>,
    allowed_topologies: List<Topology>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: List<Expression>,
}

impl Topology {
    fn reduce(&self) -> NodeTerm {
        let requirements = self.match_label_expressions.iter().map(|expression| Requirement {
            key: expression.key.clone(),
            test: Test::In(distinct(&expression.values)),
        });
        NodeTerm { labels: Selector(requirements.collect()), name: Vec::new() }
    }
}

impl Document for StorageClass {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let terms = self
            .allowed_topologies
            .iter()
            .filter(|term| !term.match_label_expressions.is_empty())
            .map(Topology::reduce);
        let class = model::StorageClass {
            name: self.metadata.name.clone(),
            driver: match self.provisioner.as_str() {
                "" | "kubernetes.io/no-provisioner" => None,
                "kubernetes.io/aws-ebs" => Some(keys::EBS_DRIVER.into()),
                _ => Some(self.provisioner.clone()),
            },
            waits_for_consumer: *self.volume_binding_mode == "WaitForFirstConsumer",
            topologies: (!self.allowed_topologies.is_empty()).then(|| model::NodeSelector(terms.collect())),
        };
        (self.metadata, Some(Object::StorageClass(class)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CsiNode {
    metadata: Meta,
    spec: OrDefault<CsiNodeSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsiNodeSpec {
    drivers: List<NodeDriver>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeDriver {
    name: Name,
    allocatable: OrDefault<AttachLimit>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AttachLimit {
    count: Option<u32>,
}

impl Document for CsiNode {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let limits =
            self.spec.drivers.iter().filter_map(|driver| Some((driver.name.clone(), driver.allocatable.count?)));
        (self.metadata, Some(Object::VolumeLimits(limits.collect())))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CsiDriver {
    metadata: Meta,
    spec: OrDefault<CsiDriverSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiDriverSpec {
    storage_capacity: OrDefault<bool>,
}

impl Document for CsiDriver {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        (self.metadata, Some(Object::CsiDriver(model::CsiDriver { tracks_capacity: *self.spec.storage_capacity })))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Capacity {
    metadata: Meta,
    storage_class_name: Name,
    node_topology: Option<LabelSelector>,
    capacity: Option<Amount>,
    maximum_volume_size: Option<Amount>,
}

impl Document for Capacity {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let capacity = self.maximum_volume_size.or(self.capacity).map(|largest| model::StorageCapacity {
            class: self.storage_class_name,
            nodes: LabelSelector::reduce_nullable(self.node_topology.as_ref()),
            largest_volume: largest.0.units(),
        });
        (self.metadata, capacity.map(Object::StorageCapacity))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Attachment {
    metadata: Meta,
    spec: OrDefault<AttachmentSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: Name,
    source: OrDefault<AttachmentSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Name>,
}

impl Document for Attachment {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let AttachmentSpec { node_name: node, source } = self.spec.0;
        let attachment = source.0.persistent_volume_name.map(|volume| model::Attachment { node, volume });
        (self.metadata, attachment.map(Object::Attachment))
    }
}
