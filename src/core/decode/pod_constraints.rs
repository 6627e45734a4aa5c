//! The parts of a pod's spec that restrict where it may run: affinity, topology spread and tolerations.

use std::sync::Arc;

use serde::Deserialize;

use super::selectors::{LabelSelector, NodeSelector, distinct};
use super::wire::{List, Meta, OrDefault};
use crate::model::{
    self, Effect, HashSet, Labels, Name, PodSelector, PodTerm, PreferredSpread, Requirement, Selector, Spread, Test,
    TolerationTest,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    pub node_affinity: OrDefault<Required<Option<NodeSelector>>>,
    pub pod_affinity: OrDefault<Required<List<AffinityTerm>>>,
    pub pod_anti_affinity: OrDefault<Required<List<AffinityTerm>>>,
}

/// Only the required rules are read, because preferred ones never make a pod unschedulable.
#[derive(Default, Deserialize)]
pub(super) struct Required<T: Default> {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AffinityTerm {
    label_selector: Option<LabelSelector>,
    namespaces: List<Name>,
    namespace_selector: Option<LabelSelector>,
    topology_key: Name,
    match_label_keys: List<Name>,
    mismatch_label_keys: List<Name>,
}

impl AffinityTerm {
    pub fn reduce(&self, meta: &Meta) -> Arc<PodTerm> {
        let mut labels = LabelSelector::reduce_nullable(self.label_selector.as_ref());
        // The API server merges these keys into the selector once, and the scheduler ignores later label changes.
        if !meta.is_stored() {
            merge_label_keys(&mut labels, &self.match_label_keys, &meta.labels, Test::In);
            merge_label_keys(&mut labels, &self.mismatch_label_keys, &meta.labels, Test::NotIn);
        }
        let namespace_selector = self.namespace_selector.as_ref().map(LabelSelector::reduce);
        let pods = if self.namespaces.is_empty() && namespace_selector.is_none() {
            PodSelector::in_namespace(&meta.namespace, labels)
        } else {
            PodSelector { namespaces: distinct(&self.namespaces).into(), namespace_selector, labels }
        };
        Arc::new(PodTerm { pods, topology_key: self.topology_key.clone() })
    }
}

/// Narrows `selector` by the pod's own value of each key, unless the API server has done so already.
fn merge_label_keys(selector: &mut Selector, keys: &[Name], own: &Labels, test: fn(Box<[Name]>) -> Test) {
    if keys.is_empty() {
        return;
    }
    let mut present = HashSet::from_iter(selector.0.iter().cloned());
    for key in keys {
        if let Some(value) = own.get(key) {
            let requirement = Requirement { key: key.clone(), test: test([value.clone()].into()) };
            if present.insert(requirement.clone()) {
                selector.0.push(requirement);
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SpreadConstraint {
    max_skew: u32,
    min_domains: Option<u32>,
    topology_key: Name,
    when_unsatisfiable: OrDefault<Name>,
    label_selector: Option<LabelSelector>,
    match_label_keys: List<Name>,
    node_affinity_policy: OrDefault<Name>,
    node_taints_policy: OrDefault<Name>,
}

impl SpreadConstraint {
    /// Returns `None` for a constraint that is not only a preference.
    pub fn reduce_preference(&self) -> Option<PreferredSpread> {
        let preference = || PreferredSpread { topology_key: self.topology_key.clone(), max_skew: self.max_skew };
        (*self.when_unsatisfiable == "ScheduleAnyway").then(preference)
    }

    /// Returns `None` for a constraint that is only a preference.
    pub fn reduce(&self, meta: &Meta) -> Option<Spread> {
        if *self.when_unsatisfiable == "ScheduleAnyway" {
            return None;
        }
        let mut labels = LabelSelector::reduce_nullable(self.label_selector.as_ref());
        merge_label_keys(&mut labels, &self.match_label_keys, &meta.labels, Test::In);
        // Unlike in affinity, an empty selector counts no pod.
        let labels = if labels.0.is_empty() { Selector::nothing() } else { labels };
        let pods = PodSelector::in_namespace(&meta.namespace, labels);
        Some(Spread {
            term: Arc::new(PodTerm { pods, topology_key: self.topology_key.clone() }),
            max_skew: self.max_skew,
            min_domains: self.min_domains.unwrap_or(1),
            honors_affinity: *self.node_affinity_policy != "Ignore",
            honors_taints: *self.node_taints_policy == "Honor",
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Toleration {
    key: OrDefault<Name>,
    operator: OrDefault<Name>,
    value: OrDefault<Name>,
    effect: OrDefault<Name>,
}

impl Toleration {
    /// Returns `None` for a toleration that matches no taint that blocks scheduling.
    pub fn reduce(&self) -> Option<model::Toleration> {
        let test = match self.operator.as_str() {
            "" | "Equal" => TolerationTest::Equal(self.value.0.clone()),
            "Exists" => TolerationTest::Exists,
            "Gt" => TolerationTest::Greater(self.value.parse().ok()?),
            "Lt" => TolerationTest::Less(self.value.parse().ok()?),
            _ => return None,
        };
        let effect = match self.effect.as_str() {
            "" => None,
            "NoSchedule" => Some(Effect::NoSchedule),
            "NoExecute" => Some(Effect::NoExecute),
            _ => return None,
        };
        Some(model::Toleration { key: self.key.0.clone(), test, effect })
    }
}
