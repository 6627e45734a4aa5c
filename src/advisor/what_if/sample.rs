//! Cuts a large cluster down to a part that can be played many times, and that has the same mix of nodes and pods.
//!
//! The part has every so many of each group's nodes, with the pods that run on them. Replicas, minima and budgets shrink
//! by the same share.

use tideline_core::model::{HashSet, Key, Kind, Name, in_hours};
use tideline_simulator::{Change, Group, Manifest, Role, Scenario};

use super::edits::set_max_unavailable;
use super::{Demand, Workloads};
use crate::inventory::{Inventory, Machine};

/// The time that a run takes goes with its nodes times its days.
const MAX_NODE_DAYS: f64 = 300.0;
const MAX_NODES: f64 = 100.0;
/// Fewer nodes would not stand for a cluster, so fewer days are played instead.
const MIN_NODES: f64 = 40.0;
/// Each group after so many takes as much time as a node does.
const FREE_GROUPS: usize = 16;
/// A cluster with more pods than this on a node counts as so much larger.
const PODS_PER_NODE: f64 = 25.0;

pub(super) struct Sample {
    pub scenario: Scenario,
    pub share: f64,
    /// What its figures are multiplied by, to stand for the whole.
    pub weight: f64,
}

/// How many days of demand can be played with this many groups.
pub(super) fn max_days(groups: usize) -> u32 {
    ((MAX_NODE_DAYS / (MIN_NODES + groups.saturating_sub(FREE_GROUPS) as f64)) as u32).max(1)
}

impl Sample {
    pub fn of(whole: &Scenario, workloads: &Workloads, inventory: &Inventory, demand: Demand) -> Self {
        let days = if demand == Demand::Flat { 1.0 } else { in_hours(whole.duration) / 24.0 };
        let max_nodes =
            (MAX_NODE_DAYS / days - whole.groups.len().saturating_sub(FREE_GROUPS) as f64).clamp(MIN_NODES, MAX_NODES);
        let cluster = inventory.cluster();
        let pods = cluster.pods().filter(|pod| !pod.belongs_to_node()).count();
        let size = (inventory.machines.len() as f64).max(pods as f64 / PODS_PER_NODE);
        let share = max_nodes / size;
        // A cluster that is only a little too large is played whole, as a sample adds an error of its own.
        if share > 0.8 {
            return Self { scenario: whole.clone(), share: 1.0, weight: 1.0 };
        }

        let mut machines = Vec::from_iter(&inventory.machines);
        let requested = |machine: &Machine| machine.node.map(|id| cluster.slots()[id].requested.cpu);
        machines.sort_by_key(|machine| (&machine.group, &machine.instance_type, &machine.zone, requested(machine)));
        let is_picked =
            |index: usize| ((index + 1) as f64 * share + 0.5).floor() > (index as f64 * share + 0.5).floor();
        let picked = Vec::from_iter((0..machines.len()).filter(|index| is_picked(*index)).map(|index| machines[index]));

        let price = |machines: &[&Machine]| -> f64 {
            let in_groups = machines.iter().filter(|machine| machine.group.is_some());
            in_groups.filter_map(|machine| machine.price_per_hour).sum()
        };
        let is_priced_by_its_nodes = demand == Demand::Flat && price(&picked) > 0.0;
        let weight = if is_priced_by_its_nodes { price(&machines) / price(&picked) } else { 1.0 / share };
        let cut = Cut { share, nodes: picked.iter().map(|machine| machine.name.clone()).collect() };
        Self { scenario: cut.of(whole.clone(), workloads), share, weight }
    }
}

/// What is kept: these nodes, and this share of everything that is on no node at the start.
struct Cut {
    share: f64,
    nodes: HashSet<Name>,
}

impl Cut {
    fn of(&self, mut scenario: Scenario, workloads: &Workloads) -> Scenario {
        scenario.groups.iter_mut().for_each(|group| self.shrink_group(group));
        scenario.other_nodes.retain(|node| self.nodes.contains(node["metadata"]["name"].as_str().unwrap_or_default()));

        for (id, placements) in &mut scenario.initial_placements {
            let pending = self.scaled(placements.iter().filter(|node| node.is_none()).count() as u32, &id.key);
            placements.retain(|node| node.as_ref().is_some_and(|node| self.nodes.contains(node)));
            placements.extend((0..pending).map(|_| None));
        }
        scenario.workloads.retain_mut(|manifest| match scenario.initial_placements.get(&manifest.id) {
            Some(placements) => {
                manifest.set_replicas(placements.len() as u32);
                true
            }
            None => self.shrink(manifest),
        });
        for step in &mut scenario.timeline {
            step.changes.retain_mut(|change| match change {
                Change::Apply(manifest) => self.shrink(manifest),
                Change::Scale(id, replicas) => {
                    *replicas = self.scaled(*replicas, &id.key);
                    true
                }
                _ => true,
            });
        }
        drop_what_has_no_pods(&mut scenario, workloads);
        for budget in &mut scenario.workloads {
            let is_a_count = |field| budget.role == BUDGET && budget.json["spec"][field].is_number();
            if (is_a_count("minAvailable") || is_a_count("maxUnavailable"))
                && let Some((allowed, _)) = workloads.budgets.get(&budget.id.key)
            {
                set_max_unavailable(budget, (f64::from(*allowed) * self.share).ceil() as u32);
            }
        }
        scenario
    }

    /// Rounds up or down by the object's name, so that many small counts keep their sum.
    fn scaled(&self, count: u32, of: &Key) -> u32 {
        let offset = (of.digest() % 1024) as f64 / 1024.0;
        (f64::from(count) * self.share + offset) as u32
    }

    fn shrink_group(&self, group: &mut Group) {
        let key = Key::global(&group.name);
        let was_at_minimum = group.size == group.min;
        let had_nodes = !group.running.is_empty();
        group.running.retain(|instance| self.nodes.contains(&instance.name()));
        let filled = group.running.iter().map(|instance| instance.machine.weight).sum();
        group.size = if had_nodes { filled } else { self.scaled(group.size, &key) };
        group.min = if was_at_minimum { group.size } else { self.scaled(group.min, &key).min(group.size) };
        group.max = ((f64::from(group.max) * self.share).ceil() as u32).max(group.size);
    }

    /// Returns whether the manifest is kept.
    fn shrink(&self, manifest: &mut Manifest) -> bool {
        let key = manifest.id.key.clone();
        match manifest.role {
            Role::Pod => match manifest.json["spec"]["nodeName"].as_str() {
                Some(node) => self.nodes.contains(node),
                None => self.scaled(1, &key) > 0,
            },
            Role::Plain(Kind::CsiNode) => self.nodes.contains(&key.name),
            role => {
                if role.has_replicas() {
                    manifest.set_replicas(self.scaled(manifest.replicas(), &key));
                }
                true
            }
        }
    }
}

const BUDGET: Role = Role::Plain(Kind::PodDisruptionBudget);

/// Most small workloads are left without a pod. They and their budgets would still cost time in every scan.
fn drop_what_has_no_pods(scenario: &mut Scenario, workloads: &Workloads) {
    let has_pods = |manifest: &Manifest| manifest.pod().is_some() && manifest.replicas() > 0;
    let mut with_pods = std::collections::BTreeSet::from_iter(
        scenario.workloads.iter().filter(|manifest| has_pods(manifest)).map(|manifest| manifest.id.clone()),
    );
    for change in scenario.timeline.iter().flat_map(|step| &step.changes) {
        with_pods.extend(match change {
            Change::Apply(manifest) if has_pods(manifest) => Some(manifest.id.clone()),
            Change::Scale(id, 1..) => Some(id.clone()),
            _ => None,
        });
    }
    let is_needed =
        |manifest: &Manifest| match workloads.budgets.get(&manifest.id.key).filter(|_| manifest.role == BUDGET) {
            Some((_, selected)) => selected.iter().any(|id| with_pods.contains(id)),
            None => manifest.pod().is_none() || with_pods.contains(&manifest.id),
        };
    scenario.workloads.retain(is_needed);
    let mut replicas = std::collections::BTreeMap::new();
    scenario.timeline.sort_by_key(|step| step.at);
    let is_repeated = scenario.timeline.iter().any(|step| step.every.is_some());
    for step in &mut scenario.timeline {
        step.changes.retain(|change| match change {
            Change::Apply(manifest) => {
                replicas.remove(&manifest.id);
                is_needed(manifest)
            }
            Change::Scale(id, to) => {
                with_pods.contains(id) && (replicas.insert(id.clone(), *to) != Some(*to) || is_repeated)
            }
            Change::Restart(id) => with_pods.contains(id),
            _ => true,
        });
    }
    scenario.timeline.retain(|step| !step.changes.is_empty());
}
