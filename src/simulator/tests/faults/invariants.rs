//! What must hold, judged from the world alone and never from what the planner believes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tideline_core::model::{Key, Name, Time};
use tideline_core::planner::{Action, NodeEdit, Outcome};

use super::disruption::DisruptionChecker;
use super::random_cluster::{Features, TOLERANT};
use super::scale_ups::ScaleUpChecker;
use crate::START;
use crate::cloud::ScalingGroup;
use crate::kube::Kubelet;
use crate::ledger::{Loss, TerminationCause};
use crate::world::World;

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
    UpgradesAreLeftAlone,
    OwedCapacityIsGivenBack,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub invariant: Invariant,
    at: Time,
    detail: String,
}

impl Invariant {
    pub fn violated_by(self, offence: Option<impl fmt::Debug>, world: &World) -> Result<(), Violation> {
        offence.map_or(Ok(()), |it| Err(Violation { invariant: self, at: world.now(), detail: format!("{it:?}") }))
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}: {}", self.invariant, self.at - START, self.detail)
    }
}

#[derive(Default)]
pub struct InvariantChecker {
    violation: Option<Violation>,
    /// Of the autoscaler's latest resize, termination, eviction or mark.
    pub last_move: Option<(Time, Action)>,
    pub scale_ups: ScaleUpChecker,
    /// By node: the pods that the last read of it showed.
    last_read: BTreeMap<Name, BTreeSet<Key>>,
    losses_seen: usize,
    pub features: Features,
    pub disruption: DisruptionChecker,
}

impl InvariantChecker {
    pub fn perform(&mut self, action: Action, world: &mut World) -> Outcome {
        let disrupts = matches!(action, Action::Terminate { .. } | Action::Evict { .. });
        let before = if disrupts { healthy_pods(world) } else { BTreeMap::new() };
        let verdict = check_bounds(&action, world).and_then(|()| self.scale_ups.check(&action, &self.features, world));
        let verdict = verdict.and_then(|()| check_ownership(&action, world));
        let verdict = verdict.and_then(|()| self.disruption.check(&action, &self.features, world));
        if disrupts
            || matches!(
                action,
                Action::SetDesired { .. } | Action::EditNode { edit: NodeEdit::Mark { .. } | NodeEdit::Cordon, .. }
            )
        {
            self.last_move = Some((world.now(), action.clone()));
        }
        let outcome = world.perform(action);
        if let Outcome::NodeRead { node, result: Ok(Some((_, pods))), .. } = &outcome {
            self.last_read.insert(node.clone(), pods.iter().map(|pod| pod.key()).collect());
        }
        let verdict = verdict.and_then(|()| if disrupts { check_budgets(&before, world) } else { Ok(()) });
        self.violation = self.violation.take().or(verdict.err());
        outcome
    }

    /// The successor starts at `down_until`, and does not know of the evictions since `forgets_from`.
    pub fn on_restart(&mut self, forgets_from: Time, down_until: Time) {
        self.disruption.on_restart(forgets_from, down_until);
        self.scale_ups.restarts.push(down_until);
    }

    /// Must follow every step.
    pub fn check(&mut self, world: &World) -> Result<(), Violation> {
        self.violation.take().map_or(Ok(()), Err)?;
        self.scale_ups.observe(world);
        let ledger = &world.kube.ledger;
        self.disruption.observe(&self.features, world)?;
        let seen = std::mem::replace(&mut self.losses_seen, ledger.losses.len());
        Invariant::NoPodIsLost.violated_by(ledger.losses[seen..].iter().find(|loss| self.is_ours(loss)), world)?;
        Invariant::NoGracePeriodIsCutShort.violated_by(ledger.cut_short.iter().find(|loss| self.is_ours(loss)), world)
    }

    /// No read can show a pod that binds after it, and no taint keeps off one that tolerates everything.
    fn is_ours(&self, loss: &Loss) -> bool {
        let came_after_the_last_read = self.last_read.get(&loss.node).is_some_and(|seen| !seen.contains(&loss.pod));
        loss.cause != TerminationCause::Interruption
            && !(loss.pod.name.starts_with(TOLERANT) && came_after_the_last_read)
    }
}

/// Another cluster's instances are taken to be busy.
fn check_ownership(action: &Action, world: &World) -> Result<(), Violation> {
    let (Action::SetDesired { group, .. } | Action::Terminate { group, .. }) = action else { return Ok(()) };
    let group = &world.cloud.groups[group];
    let kills = !matches!(action, Action::SetDesired { desired, .. } if *desired >= group.filled());
    Invariant::NoPodIsLost.violated_by((kills && !group.joins_this_cluster()).then_some(action), world)
}

pub fn bounds(group: &ScalingGroup) -> (u32, u32) {
    group.flagged_bounds.unwrap_or((group.spec.min, group.spec.max))
}

/// A size that somebody else has put out of bounds may stay there.
fn check_bounds(action: &Action, world: &World) -> Result<(), Violation> {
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
    Invariant::BoundsAreRespected
        .violated_by((to > max.max(from) || to < min.min(from)).then_some((action, from)), world)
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
fn check_budgets(before: &BTreeMap<Key, (u32, u32)>, world: &World) -> Result<(), Violation> {
    let overspent = healthy_pods(world).into_iter().find(|(key, (_, running))| {
        let (healthy_before, running_before) = before[key];
        running_before - running > healthy_before.saturating_sub(world.kube.budget_status(key).needed)
    });
    Invariant::NoBudgetIsOverspent.violated_by(overspent, world)
}
