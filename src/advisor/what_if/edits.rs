//! The changes that can be tried, and what each does to a scenario.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tideline_cloudprovider::{SpotShare, Taint, TaintEffect};
use tideline_core::model::{Key, Kind, Name, keys};
use tideline_simulator::{Change, Group, Manifest, Role, Scenario};

use super::Workloads;
use crate::inventory::Controller;
use crate::sizing::Resize;

/// The key and the value of the `NoSchedule` taint that keeps all but chosen workloads off a new Spot group.
const SPOT_TAINT: (&str, &str) = ("spot", "true");

/// A set of changes to the flags, the groups and the workloads. In JSON, it says what to try in a scenario.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edits {
    pub flags: Vec<String>,
    pub add_groups: Vec<NewGroup>,
    pub retire_groups: BTreeSet<Name>,
    /// The groups whose minimum size becomes zero.
    pub drop_minima: BTreeSet<Name>,
    /// The groups that start without their nodes, as they would after a migration.
    #[serde(skip)]
    pub repack_groups: BTreeSet<Name>,
    pub requests: Vec<Resize>,
    pub allow_eviction: BTreeSet<Controller>,
    /// The PodDisruptionBudgets that get a `maxUnavailable` of 1.
    #[serde(serialize_with = "as_names")]
    pub relax_budgets: BTreeSet<Key>,
    /// The nodes that lose the annotations which keep them.
    pub release_nodes: BTreeSet<Name>,
    pub tolerate_spot: BTreeSet<Controller>,
}

/// A group to add, which is like an existing one in its zones, labels, taints and disk.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewGroup {
    pub name: Name,
    pub like: Name,
    pub instance_types: Vec<&'static str>,
    pub min: u32,
    pub max: u32,
    pub spot: bool,
}

fn as_names<S: Serializer>(keys: &BTreeSet<Key>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(keys.iter().map(Key::to_string))
}

impl NewGroup {
    /// The scenario must have the group that this one is like.
    pub(super) fn made_from(&self, scenario: &Scenario) -> Result<Group> {
        let like = scenario.groups.iter().find(|group| group.name == self.like).context("a group has gone")?;
        let mut group = like.retyped(&self.instance_types)?;
        (group.name, group.min, group.max, group.size) = (self.name.clone(), self.min, self.max, self.min);
        if self.spot {
            group.spot = SpotShare { on_demand_base: 0, percent: 100 };
            let template = Arc::make_mut(&mut group.template);
            let (key, value) = SPOT_TAINT;
            template.taints.push(Taint { key: key.into(), value: value.into(), effect: TaintEffect::NoSchedule });
            for (key, value) in template.labels.iter_mut().chain(&mut group.real.labels) {
                if keys::CAPACITY_LABELS.contains(&key.as_str()) {
                    *value = if key == keys::EKS_CAPACITY_TYPE { "SPOT" } else { "spot" }.into();
                }
            }
        }
        Ok(group)
    }
}

impl Edits {
    /// Returns both sets of edits together. Where both give a flag, the other's value wins.
    pub fn and(mut self, other: &Self) -> Self {
        let name = |flag: &str| flag.split('=').next().map(String::from);
        self.flags.retain(|flag| !other.flags.iter().any(|later| name(later) == name(flag)));
        let Self {
            flags,
            add_groups,
            retire_groups,
            drop_minima,
            repack_groups,
            requests,
            allow_eviction,
            relax_budgets,
            release_nodes,
            tolerate_spot,
        } = other.clone();
        self.flags.extend(flags);
        self.add_groups.extend(add_groups);
        self.retire_groups.extend(retire_groups);
        self.drop_minima.extend(drop_minima);
        self.repack_groups.extend(repack_groups);
        self.requests.extend(requests);
        self.allow_eviction.extend(allow_eviction);
        self.relax_budgets.extend(relax_budgets);
        self.release_nodes.extend(release_nodes);
        self.tolerate_spot.extend(tolerate_spot);
        self
    }

    /// `share` is how much of the cluster the scenario has, by which the new groups' sizes are scaled.
    pub(super) fn applied_to(&self, original: &Scenario, share: f64, workloads: &Workloads) -> Result<Scenario> {
        let mut scenario = original.clone();
        self.edit_groups(&mut scenario, original, share)?;

        let mut resizes = BTreeMap::<_, Vec<_>>::new();
        self.requests.iter().for_each(|resize| resizes.entry(&resize.workload).or_default().push(resize));
        let changes = scenario.timeline.iter_mut().flat_map(|step| &mut step.changes);
        let applied =
            changes.filter_map(|change| if let Change::Apply(manifest) = change { Some(manifest) } else { None });
        for manifest in scenario.workloads.iter_mut().chain(applied) {
            if manifest.role == Role::Plain(Kind::PodDisruptionBudget) && self.relax_budgets.contains(&manifest.id.key)
            {
                set_max_unavailable(manifest, 1);
            }
            let Some(controller) = workloads.controller_of(&manifest.id) else { continue };
            let resizes = resizes.get(controller).map_or(&[][..], Vec::as_slice);
            // A pod that has grown may no longer fit where it ran.
            if resizes.iter().flat_map(|it| [it.cpu, it.memory]).flatten().any(|change| change.to > change.from) {
                scenario.initial_placements.remove(&manifest.id);
            }
            if let Some(pod) = manifest.pod_mut() {
                self.edit_pod(pod, controller, resizes);
            }
        }
        Ok(scenario)
    }

    fn edit_groups(&self, scenario: &mut Scenario, original: &Scenario, share: f64) -> Result<()> {
        for group in &mut scenario.groups {
            if self.drop_minima.contains(&group.name) {
                group.min = 0;
            }
            for instance in group.running.iter_mut().filter(|instance| self.release_nodes.contains(&instance.name())) {
                remove_annotations(&mut instance.node, [keys::SCALE_DOWN_DISABLED, keys::DO_NOT_DISRUPT]);
            }
        }
        scenario.empty_groups(|name| self.repack_groups.contains(name) || self.retire_groups.contains(name));
        scenario.groups.retain(|group| !self.retire_groups.contains(&group.name));
        for new in &self.add_groups {
            let [min, max] = [new.min, new.max].map(|size| f64::from(size) * share);
            let scaled = NewGroup { min: min.round() as u32, max: max.ceil() as u32, ..new.clone() };
            scenario.groups.push(scaled.made_from(original)?);
        }
        Ok(())
    }

    fn edit_pod(&self, pod: &mut Value, controller: &Controller, resizes: &[&Resize]) {
        for resize in resizes {
            let containers = pod["spec"].get_mut(resize.list).and_then(Value::as_array_mut).into_iter().flatten();
            for container in containers.filter(|container| container["name"] == resize.container.as_str()) {
                for adjustment in [resize.cpu, resize.memory].into_iter().flatten() {
                    container["resources"]["requests"][adjustment.resource] = adjustment.quantity().into();
                }
            }
        }
        if self.allow_eviction.contains(controller) {
            remove_annotations(pod, [keys::DO_NOT_DISRUPT]);
            pod["metadata"]["annotations"][keys::SAFE_TO_EVICT] = "true".into();
        }
        if self.tolerate_spot.contains(controller) {
            let mut tolerations = pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
            tolerations.push(spot_toleration());
            pod["spec"]["tolerations"] = tolerations.into();
        }
    }
}

pub fn spot_toleration() -> Value {
    json!({"key": SPOT_TAINT.0, "value": SPOT_TAINT.1, "effect": "NoSchedule"})
}

pub(super) fn set_max_unavailable(budget: &mut Manifest, pods: u32) {
    budget.json["spec"]["minAvailable"].take();
    budget.json["spec"]["maxUnavailable"] = pods.into();
}

fn remove_annotations<const N: usize>(object: &mut Value, keys: [&str; N]) {
    if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
        annotations.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
