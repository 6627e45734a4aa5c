//! The invariants of the fault simulation, and their checker. They are judged from the world, and never from what the
//! planner believes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tideline_core::model::{Key, Name, Time};
use tideline_core::planner::{Action, NodeEdit, Outcome};

use super::disruption::DisruptionChecker;
use super::lone_replicas::LoneReplicaChecker;
use super::operator::Operator;
use super::random_cluster::{Features, TOLERANT};
use super::scale_ups::ScaleUpChecker;
use crate::START;
use crate::cloud::ScalingGroup;
use crate::kube::Kubelet;
use crate::ledger::{Loss, TerminationCause};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// No running pod dies by the autoscaler's doing without an eviction.
    NoPodIsLost,
    NoGracePeriodIsCutShort,
    /// No pod with `safe-to-evict: false` is evicted, unless the cloud is taking its node away.
    NoGuardedPodIsEvicted,
    /// No call takes more pods than their PodDisruptionBudget has to spare.
    NoBudgetIsOverspent,
    /// No call takes a group's size beyond its minimum or maximum.
    BoundsAreRespected,
    /// No scale-up asks for more nodes than recent demand explains.
    NoDuplicateScaleUp,
    /// In the end, no pod is pending that one more node of some group would help.
    EveryPodThatCanRunDoes,
    /// In the end, no running node is still tainted or cordoned for removal, and no surge pod or delete mark is left.
    NoRemovalIsLeftHalfDone,
    /// In the end, no empty node is left that could be removed.
    NothingIdleIsKept,
    /// Once demand is steady, the autoscaler stops adding and removing nodes.
    SteadyDemandSettles,
    /// `--disruption-budget` and `--max-evictions-per-hour` hold.
    DisruptionIsWithinBudget,
    /// Consolidation evicts no pod before the replacement node can be ready.
    ReplacementsComeFirst,
    /// No node is consolidated or replaced for drift while its group is being upgraded.
    UpgradesAreLeftAlone,
    /// In the end, no group still asks for capacity that has failed to launch and that nothing needs.
    OwedCapacityIsGivenBack,
    /// No call adds or removes a node against a pause, other than to finish a removal that has evicted a pod.
    PausesAreObeyed,
    /// With surges on, a Deployment's only ready replica is evicted only after a surge has failed.
    LoneReplicasStayUp,
    /// In the end, no scale-in that deletes only pods with a deletion cost could skew their spread.
    ScaleInKeepsSpread,
}

/// The first time that a run broke an invariant.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub invariant: Invariant,
    at: Time,
    detail: String,
}

impl Invariant {
    /// Fails if there is any `evidence`, which the violation then shows.
    pub fn violated_by(self, evidence: Option<impl fmt::Debug>, world: &World) -> Result<(), Violation> {
        match evidence {
            Some(evidence) => Err(Violation { invariant: self, at: world.now(), detail: format!("{evidence:?}") }),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}: {}", self.invariant, self.at - START, self.detail)
    }
}

/// Checks each call as it is carried out, and the world after each step.
#[derive(Default)]
pub struct InvariantChecker {
    /// The first violation by a call, which the next [`Self::check`] returns.
    violation: Option<Violation>,
    /// The autoscaler's latest resize, termination, eviction, taint, cordon or deletion cost, and its time.
    pub last_move: Option<(Time, Action)>,
    pub scale_ups: ScaleUpChecker,
    /// The pods that the last read of each node showed.
    last_read: BTreeMap<Name, BTreeSet<Key>>,
    losses_seen: usize,
    pub features: Features,
    pub disruption: DisruptionChecker,
    pub operator: Operator,
    lone_replicas: LoneReplicaChecker,
}

impl InvariantChecker {
    /// Carries out a call, and keeps the first violation that it finds for [`Self::check`].
    pub fn perform(&mut self, action: Action, world: &mut World) -> Outcome {
        let disrupts = matches!(action, Action::Terminate { .. } | Action::Evict { .. });
        let resizes = matches!(action, Action::SetDesired { .. } | Action::Launch { .. });
        let marks = matches!(action, Action::EditNode { edit: NodeEdit::Mark { .. } | NodeEdit::Cordon, .. });
        let steers = matches!(
            action,
            Action::EditNode { edit: NodeEdit::SetExitTaints(_), .. } | Action::SetDeletionCost { .. }
        );
        if disrupts || resizes || marks || steers {
            self.last_move = Some((world.now(), action.clone()));
        }
        let before = if disrupts { healthy_pods(world) } else { BTreeMap::new() };
        let mut verdict = self.check_call(&action, world);
        let outcome = world.perform(action.clone());
        verdict = verdict.and(self.lone_replicas.check_release(&action, world));
        if let Outcome::Evicted { node, result: Ok(()), .. } = &outcome {
            self.operator.on_evicted(node);
        }
        // A lifecycle hook can keep a terminated node around. No termination is based on the reads of that time.
        let is_in_service = |node: &Name| {
            world.cloud.groups.values().flat_map(|group| group.active()).any(|server| server.node == *node)
        };
        if let Outcome::NodeRead { node, result: Ok(Some((_, pods))), .. } = &outcome
            && is_in_service(node)
        {
            self.last_read.insert(node.clone(), pods.iter().map(|pod| pod.key()).collect());
        }
        if disrupts && verdict.is_ok() {
            verdict = check_budgets(&before, world);
        }
        self.violation = self.violation.take().or(verdict.err());
        outcome
    }

    fn check_call(&mut self, action: &Action, world: &World) -> Result<(), Violation> {
        // A launch is judged by the size that it would leave.
        if let Action::Launch { group, instances, .. } = action {
            let from = world.cloud.groups[group].spec.size;
            return self
                .check_call(&Action::SetDesired { group: group.clone(), from, desired: from + instances }, world);
        }
        check_bounds(action, world)?;
        self.scale_ups.check(action, &self.features, world)?;
        check_ownership(action, world)?;
        self.operator.check(action, &self.features, world)?;
        self.lone_replicas.check(action, &self.features, world)?;
        self.disruption.check(action, &self.features, world)
    }

    /// The successor starts at `down_until`, and does not know of the evictions since `forgets_from`.
    pub fn on_restart(&mut self, forgets_from: Time, down_until: Time) {
        self.disruption.on_restart(forgets_from, down_until);
        self.scale_ups.restarts.push(down_until);
    }

    /// Checks what has happened since the last call. It must be called after every step.
    pub fn check(&mut self, world: &World) -> Result<(), Violation> {
        if let Some(violation) = self.violation.take() {
            return Err(violation);
        }
        self.scale_ups.observe(world);
        if self.features.surges {
            self.lone_replicas.observe(world);
        }
        let ledger = &world.kube.ledger;
        self.disruption.observe(&self.features, world)?;
        let seen = std::mem::replace(&mut self.losses_seen, ledger.losses.len());
        Invariant::NoPodIsLost.violated_by(ledger.losses[seen..].iter().find(|loss| self.is_ours(loss)), world)?;
        Invariant::NoGracePeriodIsCutShort.violated_by(ledger.cut_short.iter().find(|loss| self.is_ours(loss)), world)
    }

    /// Whether the autoscaler is to blame for a lost pod. It is not for one that tolerates everything and bound after
    /// the last read of its node, since no taint keeps that pod off and no read shows it.
    fn is_ours(&self, loss: &Loss) -> bool {
        let came_after_the_last_read = self.last_read.get(&loss.node).is_some_and(|seen| !seen.contains(&loss.pod));
        loss.cause != TerminationCause::Interruption
            && !(loss.pod.name.starts_with(TOLERANT) && came_after_the_last_read)
    }
}

/// Fails on a call that would terminate an instance of another cluster, which is assumed to run pods.
fn check_ownership(action: &Action, world: &World) -> Result<(), Violation> {
    let (Action::SetDesired { group, .. } | Action::Terminate { group, .. }) = action else { return Ok(()) };
    let group = &world.cloud.groups[group];
    let kills = !matches!(action, Action::SetDesired { desired, .. } if *desired >= group.filled());
    Invariant::NoPodIsLost.violated_by((kills && !group.joins_this_cluster()).then_some(action), world)
}

/// Returns the minimum and the maximum that the autoscaler must respect.
pub fn bounds(group: &ScalingGroup) -> (u32, u32) {
    group.flagged_bounds.unwrap_or((group.spec.min, group.spec.max))
}

/// A size that somebody else has put out of bounds may stay there.
fn check_bounds(action: &Action, world: &World) -> Result<(), Violation> {
    let (Action::SetDesired { group, .. } | Action::Terminate { group, .. }) = action else { return Ok(()) };
    let group = &world.cloud.groups[group];
    let (min, max) = bounds(group);
    let from = group.spec.size;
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

/// The pods of one PodDisruptionBudget.
#[derive(Debug)]
struct BudgetPods {
    /// Those that the API server takes for healthy.
    healthy: u32,
    /// Those of the healthy ones whose instance still runs.
    running: u32,
}

fn healthy_pods(world: &World) -> BTreeMap<Key, BudgetPods> {
    let kube = &world.kube;
    let model = &kube.model;
    let runs = |node: &Name| kube.nodes.get(node).is_some_and(|node| node.kubelet != Kubelet::Off);
    let count = |selector| {
        let ready = kube.pods.keys().filter(|uid| kube.is_ready(**uid)).filter_map(|uid| model.pod(*uid));
        let selected = Vec::from_iter(ready.filter(|pod| model.selects(selector, &pod.identity)));
        let running = selected.iter().filter(|pod| pod.node().is_some_and(runs)).count();
        BudgetPods { healthy: selected.len() as u32, running: running as u32 }
    };
    model.budgets.iter().map(|(key, budget)| (key.clone(), count(&budget.pods))).collect()
}

/// No call may take more pods than their budget had to spare.
fn check_budgets(before: &BTreeMap<Key, BudgetPods>, world: &World) -> Result<(), Violation> {
    let overspent = healthy_pods(world).into_iter().find(|(key, after)| {
        let taken = before[key].running - after.running;
        let spare = before[key].healthy.saturating_sub(world.kube.budget_status(key).needed);
        taken > spare
    });
    Invariant::NoBudgetIsOverspent.violated_by(overspent, world)
}
