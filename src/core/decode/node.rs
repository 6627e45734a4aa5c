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

impl Document for Node {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let Self { metadata: mut meta, spec: OrDefault(spec), status: OrDefault(status) } = self;
        let condition = |kind: &str| status.conditions.iter().find(|condition| condition.kind == kind);
        let holds = |kind: &str| condition(kind).is_some_and(|condition| condition.status == "True");
        let readiness = if condition("Ready").is_some_and(|condition| condition.status == "Unknown") {
            Readiness::Unreachable
        } else if holds("Ready") && !holds("DiskPressure") && !holds("NetworkUnavailable") {
            Readiness::Ready
        } else {
            Readiness::NotReady
        };
        let transitions =
            ["Ready", "DiskPressure", "NetworkUnavailable"].map(|kind| condition(kind)?.last_transition_time);
        let (taints, labels) = (spec.taints.0.into_iter(), std::mem::take(&mut meta.labels));
        let is_set = |annotation| meta.annotation(annotation) == Some("true");
        let node = model::Node {
            name: meta.name.clone(),
            instance: instance_id(spec.provider_id),
            created: meta.created(),
            labels,
            taints: taints.map(|Taint { key, value, effect }| model::Taint { key, value: value.0, effect }).collect(),
            unschedulable: *spec.unschedulable,
            capacity: status.capacity.rounded(),
            allocatable: status.allocatable.rounded(),
            features: status.declared_features.iter().collect(),
            readiness,
            readiness_since: transitions.into_iter().flatten().max().map_or(meta.created(), Into::into),
            suspended: holds("Suspended"),
            scale_down_disabled: is_set("cluster-autoscaler.kubernetes.io/scale-down-disabled")
                || is_set(keys::DO_NOT_DISRUPT),
            replacement_requested: is_set(keys::REPLACE),
            deletion_delayed: (meta.annotations.0.0.iter())
                .any(|(key, _)| key.starts_with("delay-deletion.cluster-autoscaler.kubernetes.io/")),
            disowned: meta.annotation("k8s.io/cluster-autoscaler-enabled") == Some("false"),
            removal_record: meta.annotation(keys::REMOVAL_RECORD).map(super::node_edit::read_record),
            unreadable: false,
            expected_storage: Box::default(),
        };
        (meta, Some(Object::Node(Box::new(node))))
    }
}

/// The zone in a provider id is left out, as it is sometimes missing or wrong.
fn instance_id(provider_id: Option<Name>) -> Name {
    provider_id.and_then(|id| id.trim_end_matches('/').rsplit('/').next().map(Name::new)).unwrap_or_default()
}

pub(super) fn unreadable(meta: &Meta, provider_id: Option<Name>) -> Object {
    let (name, instance) = (meta.name.clone(), instance_id(provider_id));
    Object::Node(Box::new(model::Node { name, instance, unreadable: true, ..model::Node::default() }))
}
