//! What must hold, judged from the world alone and never from what the planner believes.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use super::cast::Thrift;
use super::disruption::Disruption;
use crate::model::{Key, Name, Time};
use crate::planner::{Action, NodeEdit, Outcome};
use crate::simulator::START;
use crate::simulator::cloud::ScalingGroup;
use crate::simulator::kube::Kubelet;
use crate::simulator::ledger::Killer;
use crate::simulator::world::World;

/// How long demand that has gone may still explain a purchase, given lagging watches and throttled writes.
const DEMAND_LINGERS: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    NoPodIsLost,
    NoGracePeriodIsCutShort,
    NoGuardedPodIsEvicted,
    NoBudgetIsOverspent,
    BoundsAreRespected,
    NothingIsBoughtTwice,
    EveryPodThatCanRunDoes,
    NoRemovalIsLeftHalfDone,
    NothingIdleIsKept,
    SteadyDemandSettles,
    DisruptionIsWithinBudget,
    ReplacementsComeFirst,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Breach {
    pub invariant: Invariant,
    at: Time,
    detail: String,
}

impl Invariant {
    pub fn unless(self, offence: Option<impl fmt::Debug>, world: &World) -> Result<(), Breach> {
        offence.map_or(Ok(()), |it| Err(Breach { invariant: self, at: world.now(), detail: format!("{it:?}") }))
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}: {}", self.invariant, self.at - START, self.detail)
    }
}

#[derive(Default)]
pub struct Referee {
    breach: Option<Breach>,
    /// Of the autoscaler's latest resize, termination, eviction or mark.
    pub last_move: Option<(Time, Action)>,
    /// The number of pods without a home for good, from each moment on.
    demand: VecDeque<(Time, usize)>,
    losses_seen: usize,
    pub thrift: Thrift,
    pub disruption: Disruption,
}

impl Referee {
    pub fn perform(&mut self, action: Action, world: &mut World) -> Outcome {
        let disrupts = matches!(action, Action::Terminate { .. } | Action::Evict { .. });
        let before = if disrupts { healthy_pods(world) } else { BTreeMap::new() };
        let verdict = check_bounds(&action, world).and_then(|()| self.check_purchase(&action, world));
        let verdict = verdict.and_then(|()| self.disruption.check(&action, &self.thrift, world));
        if disrupts
            || matches!(action, Action::SetDesired { .. } | Action::EditNode { edit: NodeEdit::Mark { .. }, .. })
        {
            self.last_move = Some((world.now(), action.clone()));
        }
        let outcome = world.perform(action);
        let verdict = verdict.and_then(|()| if disrupts { check_budgets(&before, world) } else { Ok(()) });
        self.breach = self.breach.take().or(verdict.err());
        outcome
    }

    /// Must follow every step.
    pub fn check(&mut self, world: &World) -> Result<(), Breach> {
        self.breach.take().map_or(Ok(()), Err)?;
        self.record_demand(world);
        let ledger = &world.kube.ledger;
        self.disruption.observe(&self.thrift, world)?;
        let ours = |killer| killer != Killer::Interruption;
        let seen = std::mem::replace(&mut self.losses_seen, ledger.losses.len());
        Invariant::NoPodIsLost.unless(ledger.losses[seen..].iter().find(|loss| ours(loss.killer)), world)?;
        Invariant::NoGracePeriodIsCutShort.unless(ledger.cut_short.iter().find(|loss| ours(loss.killer)), world)
    }

    fn record_demand(&mut self, world: &World) {
        let (model, now) = (&world.kube.model, world.now());
        // Any node may be about to be replaced.
        let leaving = model.nodes().filter(|(_, node)| node.is_marked_for_removal() || self.thrift.any);
        let homeless = world.kube.pending().count() + leaving.map(|(id, _)| model.pods_on(id).count()).sum::<usize>();
        if self.demand.back().is_none_or(|(_, known)| *known != homeless) {
            self.demand.push_back((now, homeless));
        }
        while self.demand.get(1).is_some_and(|(since, _)| *since + DEMAND_LINGERS < now) {
            self.demand.pop_front();
        }
    }

    /// In a group that delivers what it is asked for, no pod has more than one node on its way in each zone.
    fn check_purchase(&self, action: &Action, world: &World) -> Result<(), Breach> {
        let Action::SetDesired { group, desired } = action else { return Ok(()) };
        let group = &world.cloud.groups[group];
        let template = &group.spec.template;
        if !group.spec.outages.is_empty() || *desired <= group.spec.size || template.machines.len() > 1 {
            return Ok(());
        }
        let young = |launched: Time| launched > START && world.now() < launched + group.spec.boot_time / 2;
        let coming = (desired - group.filled().min(*desired)) as usize
            + group.active().filter(|server| young(server.launched)).count();
        let homeless = self.demand.iter().map(|(_, homeless)| *homeless).max().unwrap_or(0);
        // Somebody else may have asked for a few.
        let explained = homeless * template.zones.len() + super::storm::MOST_ADDED_BY_OTHERS;
        Invariant::NothingIsBoughtTwice.unless((coming > explained).then_some((action, coming, homeless)), world)
    }
}

pub fn bounds(group: &ScalingGroup) -> (u32, u32) {
    group.flagged_bounds.unwrap_or((group.spec.min, group.spec.max))
}

/// A size that somebody else has put out of bounds may stay there.
fn check_bounds(action: &Action, world: &World) -> Result<(), Breach> {
    let (Action::SetDesired { group, .. } | Action::Terminate { group, .. }) = action else { return Ok(()) };
    let group = &world.cloud.groups[group];
    let ((min, max), from) = (bounds(group), group.spec.size);
    let to = match action {
        Action::SetDesired { desired, .. } => *desired,
        Action::Terminate { instance, decrement: true, .. } => {
            let server = group.active().find(|server| server.instance.id == *instance);
            from.saturating_sub(server.map_or(0, |server| server.instance.weight))
        }
        _ => from,
    };
    Invariant::BoundsAreRespected.unless((to > max.max(from) || to < min.min(from)).then_some((action, from)), world)
}

/// By budget: its pods that the API server takes for healthy, and those of them whose machine still runs.
fn healthy_pods(world: &World) -> BTreeMap<Key, (u32, u32)> {
    let (kube, model) = (&world.kube, &world.kube.model);
    let runs = |node: &Name| kube.nodes.get(node).is_some_and(|node| node.kubelet != Kubelet::Off);
    let count = |selector| {
        let ready = kube.pods.keys().filter(|uid| kube.is_ready(**uid)).filter_map(|uid| model.pod(*uid));
        let selected = Vec::from_iter(ready.filter(|pod| model.selects(selector, &pod.identity)));
        (selected.len() as u32, selected.iter().filter(|pod| pod.node().is_some_and(runs)).count() as u32)
    };
    model.budgets.iter().map(|(key, budget)| (key.clone(), count(&budget.pods))).collect()
}

/// No call may take more pods than their budget had to spare.
fn check_budgets(before: &BTreeMap<Key, (u32, u32)>, world: &World) -> Result<(), Breach> {
    let overspent = healthy_pods(world).into_iter().find(|(key, (_, running))| {
        let (healthy_before, running_before) = before[key];
        running_before - running > healthy_before.saturating_sub(world.kube.standing(key).needed)
    });
    Invariant::NoBudgetIsOverspent.unless(overspent, world)
}

impl Referee {
    /// For a world that has settled.
    pub fn check_tidy(&self, world: &World) -> Result<(), Breach> {
        let kube = &world.kube;
        let marked = kube.model.nodes().map(|(_, node)| node).find(|node| {
            let running = kube.nodes[&node.name].kubelet != Kubelet::Off;
            running && (node.is_marked_for_removal() || node.unschedulable || node.removal_record.is_some())
        });
        Invariant::NoRemovalIsLeftHalfDone.unless(marked.map(|node| &node.name), world)?;

        // An unready node that cannot go uses up a budget for good.
        if self.thrift.headroom || self.thrift.budget.is_some() && kube.nodes.values().any(|node| !node.ready) {
            return Ok(());
        }
        let is_idle =
            |node: &Name| kube.pods_on(node).iter().all(|uid| kube.model.pod(*uid).unwrap().belongs_to_node());
        // In the others, a removal can provoke AWS into one of its own.
        let is_free = |group: &&ScalingGroup| !group.spec.az_rebalance && group.filled() <= bounds(group).1;
        let mut idle = world.cloud.groups.values().filter(is_free).flat_map(|group| {
            let spare = group.filled().saturating_sub(bounds(group).0);
            group.active().filter(move |server| server.instance.weight <= spare && is_idle(&server.node))
        });
        Invariant::NothingIdleIsKept.unless(idle.next().map(|server| &server.node), world)
    }
}
