//! Checks that no scale-up is made twice: no resize may put more nodes on their way than recent demand explains.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tideline_core::model::{Name, Time};
use tideline_core::planner::{Action, Notice};

use super::ahead;
use super::invariants::{Invariant, Violation};
use super::random_cluster::{Features, ODD};
use crate::START;
use crate::cloud::ScalingGroup;
use crate::ledger::Event;
use crate::world::World;

/// How long demand that has gone may still explain a scale-up, given lagging watches and throttled writes.
const DEMAND_LINGERS: Duration = Duration::from_mins(2);

/// Tracks demand, and compares each scale-up with it.
#[derive(Default)]
pub struct ScaleUpChecker {
    /// The recent demand, as it was from each moment on.
    demand: VecDeque<(Time, Demand)>,
    /// Only the planner can say which nodes it means to replace.
    being_replaced: Vec<Name>,
    entries_seen: usize,
    /// The launches that no pod accounts for, by group: when they were asked for, and how many.
    allowed: BTreeMap<Name, Vec<(Time, usize)>>,
    /// When each group last had all of its desired size.
    last_filled: BTreeMap<Name, Time>,
    /// When each successor of the autoscaler started.
    pub restarts: Vec<Time>,
    /// The pods of all ProvisioningRequests so far.
    pub requested_pods: usize,
    /// The most replicas that a reservation has asked for.
    pub reserved_pods: usize,
    /// The highest total that a reservation or the signal has asked for.
    pub wanted_cores: usize,
}

#[derive(Clone, Copy, PartialEq)]
struct Demand {
    pending_pods: usize,
    /// The pods whose node is being removed.
    displaced_pods: usize,
    /// What all pods request.
    millicores: i64,
}

impl ScaleUpChecker {
    pub fn allow_launches(&mut self, group: &Name, count: usize, now: Time) {
        self.allowed.entry(group.clone()).or_default().push((now, count));
    }

    /// Records the current demand. It must be called after every step.
    pub fn observe(&mut self, world: &World) {
        self.track_replacements(world);
        let now = world.now();
        let filled = world.cloud.groups.iter().filter(|(_, group)| group.filled() >= group.spec.size);
        self.last_filled.extend(filled.map(|(name, _)| (name.clone(), now)));
        let demand = self.current_demand(world);
        if self.demand.back().is_none_or(|(_, known)| *known != demand) {
            self.demand.push_back((now, demand));
        }
        while self.demand.get(1).is_some_and(|(since, _)| *since + DEMAND_LINGERS < now) {
            self.demand.pop_front();
        }
    }

    fn track_replacements(&mut self, world: &World) {
        let entries = &world.kube.ledger.entries;
        for entry in &entries[std::mem::replace(&mut self.entries_seen, entries.len())..] {
            match &entry.event {
                Event::Notice(Notice::Recycling { node, .. }) => self.being_replaced.push(node.clone()),
                Event::Notice(Notice::Consolidating { nodes, new_nodes, .. }) => {
                    self.being_replaced.extend_from_slice(nodes);
                    // One node may be replaced by several smaller ones.
                    if let Some((group, count)) = new_nodes {
                        let extra = (*count as usize).saturating_sub(nodes.len());
                        self.allow_launches(group, extra, world.now());
                    }
                }
                Event::Notice(Notice::ReplacementDropped { nodes, .. }) => {
                    self.being_replaced.retain(|node| !nodes.contains(node));
                }
                _ => {}
            }
        }
    }

    fn current_demand(&self, world: &World) -> Demand {
        let kube = &world.kube;
        let leaving = kube.model.nodes().filter(|(_, node)| {
            node.is_marked_for_removal() || node.unschedulable || self.being_replaced.contains(&node.name)
        });
        // A node is replaced even if it is empty.
        let displaced_pods = leaving.map(|(id, _)| kube.model.evictions_to_empty(id).max(1)).sum::<usize>();
        let pending_pods = kube.pending().filter(|pod| !pod.name.starts_with(ODD)).count();
        let ordinary = kube.model.pods().filter(|pod| !pod.name.starts_with(ODD));
        Demand { pending_pods, displaced_pods, millicores: ordinary.map(|pod| pod.needs.requests.cpu).sum() }
    }

    /// Checks a call before it is carried out.
    pub fn check(&self, action: &Action, features: &Features, world: &World) -> Result<(), Violation> {
        let Action::SetDesired { group: name, desired, .. } = action else { return Ok(()) };
        let group = &world.cloud.groups[name];
        let now = world.now();
        let template = &group.spec.template;
        if *desired <= group.spec.size.max(group.filled()) {
            return Ok(());
        }
        let heaviest = template.machines.iter().map(|machine| machine.weight).max().unwrap();
        let is_young = |launched: Time| launched > START && now < launched + group.spec.boot_time / 2;
        let coming = ((desired - group.filled()) / heaviest) as usize
            + group.active().filter(|server| is_young(server.launched) && server.failure.is_none()).count();

        // Each watch lags by itself, so the planner can see pods that have gone beside a drain that began later.
        let peak = |count: fn(&Demand) -> usize| self.demand.iter().map(|(_, demand)| count(demand)).max().unwrap_or(0);
        let pods = peak(|demand| demand.pending_pods)
            + peak(|demand| demand.displaced_pods)
            + self.requested_pods
            + features.buffer_pods
            + self.reserved_pods
            + if features.looks_ahead { ahead::FORECAST_PODS } else { 0 };
        let millicores = self.demand.iter().map(|(_, demand)| demand.millicores).max().unwrap_or(0);
        let is_still_owed = |asked: Time| self.last_filled.get(name).is_none_or(|filled| *filled <= asked);
        let allowed = self.allowed.get(name).into_iter().flatten();
        let allowed = allowed.filter(|(at, _)| now < *at + DEMAND_LINGERS || is_still_owed(*at));
        // A successor does not know which types its predecessor has tried for a pod.
        let restarts = self.restarts.iter().filter(|started| now < **started + group.spec.boot_time).count();
        let tries = if template.machines.len() > 1 { 1 + restarts } else { 1 };
        // A pod may need one node in each of the group's zones before one lands in the right one.
        let explained = tries * pods * template.zones.len()
            + nodes_to_even_out_zones(group, |launched| !is_young(launched))
            + nodes_for_total(self.wanted_cores, group)
            + allowed.map(|(_, count)| count).sum::<usize>()
            + features.headroom.map_or(0, |percent| nodes_for_headroom(percent, millicores, group));
        Invariant::NoDuplicateScaleUp.violated_by((coming > explained).then_some((action, coming, explained)), world)
    }
}

/// The cloud fills the emptier zones first, so a pod that needs the fullest must wait for them to catch up.
fn nodes_to_even_out_zones(group: &ScalingGroup, counts: impl Fn(Time) -> bool) -> usize {
    let load = |zone: &str| -> u32 {
        let servers = group.active().filter(|server| server.instance.zone == zone && counts(server.launched));
        servers.map(|server| server.instance.weight).sum()
    };
    let loads = Vec::from_iter(group.spec.template.zones.iter().map(|zone| load(&zone.name)));
    let fullest = loads.iter().max().unwrap();
    loads.iter().map(|load| (fullest - load) as usize).sum()
}

/// The most nodes of this group that the headroom for all pods could take, if there were none.
fn nodes_for_headroom(percent: u32, requested: i64, group: &ScalingGroup) -> usize {
    let smallest = least_millicores(group);
    // Daemons take up to a quarter of each new node, and call for headroom themselves.
    2 + (2 * requested * i64::from(percent) / i64::from(100 - percent) / smallest) as usize
}

fn nodes_for_total(cores: usize, group: &ScalingGroup) -> usize {
    (1000 * cores).div_ceil(least_millicores(group) as usize)
}

fn least_millicores(group: &ScalingGroup) -> i64 {
    let machines = group.spec.template.machines.iter().map(|machine| machine.allocatable["cpu"]);
    machines.chain(group.spec.real.allocatable.get("cpu").copied()).min().unwrap()
}
