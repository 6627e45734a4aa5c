//! Decodes nodes.

use serde::Deserialize;

use super::wire::{Amounts, Condition, Document, List, Meta, OrDefault};
use crate::model::{self, Effect, Kind, Name, Object, Readiness, keys};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Node {
    metadata: Meta,
    spec: OrDefault<Spec>,
    status: OrDefault<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<Name>,
    unschedulable: OrDefault<bool>,
    taints: List<Taint>,
}

#[derive(Deserialize)]
struct Taint {
    key: Name,
    #[serde(default)]
    value: OrDefault<Name>,
    effect: Effect,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    capacity: OrDefault<Amounts>,
    allocatable: OrDefault<Amounts>,
    conditions: List<Condition>,
    #[serde(rename = "declaredFeatures")]
    declared_features: List<Name>,
}

impl Status {
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    fn is_true(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }

    fn readiness(&self) -> Readiness {
        if self.condition("Ready").is_some_and(|condition| condition.status == "Unknown") {
            Readiness::Unreachable
        } else if self.is_true("Ready") && !self.is_true("DiskPressure") && !self.is_true("NetworkUnavailable") {
            Readiness::Ready
        } else {
            Readiness::NotReady
        }
    }

    /// When one of the conditions that decide readiness last changed.
    fn last_readiness_change(&self) -> Option<jiff::Timestamp> {
        let kinds = ["Ready", "DiskPressure", "NetworkUnavailable"];
        kinds.into_iter().filter_map(|kind| self.condition(kind)?.last_transition_time).max()
    }
}

impl Document for Node {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let Self { metadata: mut meta, spec: OrDefault(spec), status: OrDefault(status) } = self;
        let taints = spec.taints.0.into_iter();
        let labels = std::mem::take(&mut meta.labels);
        let is_set = |annotation| meta.annotation(annotation) == Some("true");
        let provider_id = spec.provider_id.unwrap_or_default();
        let node = model::Node {
            name: meta.name.clone(),
            annotated_machine: if provider_id.is_empty() { annotated_machine(&meta) } else { Name::default() },
            provider_id,
            instance: Name::default(),
            gpu_type: None,
            created: meta.created(),
            labels,
            taints: taints.map(|Taint { key, value, effect }| model::Taint { key, value: value.0, effect }).collect(),
            unschedulable: *spec.unschedulable,
            capacity: status.capacity.rounded(),
            allocatable: status.allocatable.rounded(),
            features: status.declared_features.iter().collect(),
            readiness: status.readiness(),
            readiness_since: status.last_readiness_change().map_or(meta.created(), Into::into),
            suspended: status.is_true("Suspended"),
            scale_down_disabled: is_set(keys::SCALE_DOWN_DISABLED) || is_set(keys::DO_NOT_DISRUPT),
            replacement_requested: is_set(keys::REPLACE),
            deletion_delayed: meta
                .all_annotations()
                .any(|(key, _)| key.starts_with("delay-deletion.cluster-autoscaler.kubernetes.io/")),
            disowned: meta.annotation("k8s.io/cluster-autoscaler-enabled") == Some("false"),
            removal_record: meta.annotation(keys::REMOVAL_RECORD).map(super::node_edit::read_record),
            unreadable: false,
            expected_storage: Box::default(),
        };
        (meta, Some(Object::Node(Box::new(node))))
    }
}

fn annotated_machine(meta: &Meta) -> Name {
    match keys::MACHINE.map(|key| meta.annotation(key)) {
        [Some(namespace), Some(name)] => format!("{namespace}/{name}").into(),
        _ => Name::default(),
    }
}

/// The stand-in for a node that cannot be decoded.
pub(super) fn unreadable(meta: &Meta, provider_id: Option<Name>) -> Object {
    Object::Node(Box::new(model::Node {
        name: meta.name.clone(),
        provider_id: provider_id.unwrap_or_default(),
        unreadable: true,
        ..model::Node::default()
    }))
}
