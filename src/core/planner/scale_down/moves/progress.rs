//! Takes one move forward, from the wait for its replacement to the start of its last removal.

use std::time::Duration;

use super::replacement::{max_new_nodes, own_group_must_grow};
use super::state::{Move, MoveKind, deadline};
use crate::model::{HashMap, NodeId, Pod, Uid};
use crate::planner::safeguard::Safeguard;
use crate::planner::scale_down::consolidation::saves_enough;
use crate::planner::scale_down::drain_penalties::DrainPenalties;
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::recycling::Recycling;
use crate::planner::scale_down::relocation::as_scheduler::{RankedNodes, schedule_in_both_orders};
use crate::planner::scale_down::scan_state::ScanState;
use crate::planner::types::{BlockingPodReason, UnremovableReason};

/// How long a stalled move holds its room, after the last drain that it may be waiting for has ended.
const STALL_TIMEOUT: Duration = Duration::from_mins(3);

/// Why a move has not started all of its removals, and what follows from that.
pub(super) enum Unfinished {
    Wait(UnremovableReason),
    GiveUp(UnremovableReason),
}

/// A move does not wait for what is unlikely to pass by itself.
impl From<UnremovableReason> for Unfinished {
    fn from(why: UnremovableReason) -> Self {
        match why {
            UnremovableReason::Blocked(_, BlockingPodReason::Budget(_) | BlockingPodReason::BudgetSetAside(_)) => {
                Self::Wait(why)
            }
            UnremovableReason::Blocked(..)
            | UnremovableReason::NoRoomFor(_)
            | UnremovableReason::CannotGrow { .. }
            | UnremovableReason::InstanceRefresh => Self::GiveUp(why),
            _ => Self::Wait(why),
        }
    }
}

impl Move {
    /// Starts as many of the move's removals as may start. It returns `Ok` once all have started.
    pub(super) fn advance(
        &mut self,
        scan: &mut ScanState,
        placements: &HashMap<Uid, NodeId>,
        recycling: &Recycling,
        drain_penalties: &mut DrainPenalties,
    ) -> Result<(), Unfinished> {
        let settings = scan.context.settings;
        let now = scan.context.now;
        let mut candidates = Vec::new();
        for node in &self.nodes {
            let (group, member) = scan.find(node).ok_or(Unfinished::GiveUp(UnremovableReason::NotManaged))?;
            if let MoveKind::Recycling(reason) = &mut self.kind {
                let due = recycling.reason(&scan.groups[group], member, settings, now);
                *reason = due.ok_or(Unfinished::GiveUp(UnremovableReason::NoLongerDue))?;
            }
            candidates.push(scan.examine_for(self.kind.reason(), group, member).map_err(Unfinished::GiveUp)?);
        }
        let replacement = self.check_replacement(scan, &candidates, placements);
        // A refresh ends the move at once, while an answer that is not in yet only matters when all else is ready.
        match self.check_refreshes(scan, candidates.iter()) {
            Err(UnremovableReason::InstanceRefresh) => Err(UnremovableReason::InstanceRefresh)?,
            refresh => replacement.and(refresh)?,
        }
        match self.kind {
            MoveKind::Recycling(_) => {
                candidates.iter().try_for_each(|candidate| self.recycle(scan, candidate, placements))
            }
            MoveKind::Consolidating { .. } | MoveKind::FinishingConsolidation => {
                self.consolidate(scan, &candidates, placements, drain_penalties)
            }
        }
    }

    /// Records what holds the move back in this scan, and returns whether it may go on waiting.
    pub(super) fn may_wait_for(&mut self, why: &UnremovableReason, scan: &ScanState) -> bool {
        let now = scan.context.now;
        let is_blocked = !matches!(why, UnremovableReason::AwaitsReplacement | UnremovableReason::TooManyRemovals);
        self.is_stalled = is_blocked && self.blocked_since.is_some();
        // The time does not run during a drain, which may be what the move is waiting for.
        let is_draining = scan.removals.in_flight().draining > 0;
        let since = if is_draining { now } else { self.blocked_since.unwrap_or(now) };
        self.blocked_since = is_blocked.then_some(since);
        let stalled_too_long = is_blocked && now >= since + STALL_TIMEOUT;
        // A half-done consolidation has pods on its replacement, so giving it up would free nothing.
        now < self.deadline && (!stalled_too_long || self.kind == MoveKind::FinishingConsolidation)
    }

    /// Checks that the cloud is not refreshing any group that the move involves, if the move waits for that.
    pub(super) fn check_refreshes<'c>(
        &self,
        scan: &mut ScanState,
        candidates: impl Iterator<Item = &'c Candidate<'c>>,
    ) -> Result<(), UnremovableReason> {
        if self.nodes.iter().any(|node| scan.is_urgent(node, self.kind.reason())) {
            return Ok(());
        }
        let groups = Vec::from_iter(candidates.map(|candidate| candidate.group).chain(self.ordered_group(scan)));
        scan.check_refreshes(groups, scan.refresh_cutoff().max(self.ready_since))
    }

    /// Starts the removals of a consolidation, if the pods still fit and it still saves enough.
    fn consolidate(
        &mut self,
        scan: &mut ScanState,
        candidates: &[Candidate],
        placements: &HashMap<Uid, NodeId>,
        drain_penalties: &mut DrainPenalties,
    ) -> Result<(), Unfinished> {
        check_pods_fit(scan, candidates, placements)?;
        self.check_saving(scan, candidates)?;
        for candidate in candidates {
            let pods_to_move = scan.pods_to_move(candidate)?;
            self.start_removal(scan, candidate, &pods_to_move)?;
            for pod in &pods_to_move {
                drain_penalties.on_pod_moved(pod, scan.context.now);
            }
            self.kind = MoveKind::FinishingConsolidation;
        }
        Ok(())
    }

    /// Starts the removal of a recycled node, or first adds a node to its group if that is needed.
    fn recycle(
        &mut self,
        scan: &mut ScanState,
        candidate: &Candidate,
        placements: &HashMap<Uid, NodeId>,
    ) -> Result<(), Unfinished> {
        let pods_fit = check_pods_fit(scan, std::slice::from_ref(candidate), placements);
        let pods_to_move = scan.pods_to_move(candidate)?;
        // kube-scheduler might not find the room that was planned for the pods. One more node makes sure that it does.
        let can_grow = scan.replacements.growable_group(candidate.group).is_ok();
        let lacks_room = if can_grow { pods_fit.clone().err() } else { None };
        if let Some(need) = own_group_must_grow(scan, candidate).or(lacks_room)
            && self.nodes_ordered() < max_new_nodes(&need, scan, candidate)
        {
            self.grow_own_group(scan, candidate, need)?;
            return Err(Unfinished::Wait(UnremovableReason::AwaitsReplacement));
        }
        let all_are_placed = pods_to_move.iter().all(|pod| pod.deleted.is_some() || placements.contains_key(&pod.uid));
        if !all_are_placed && let Err(why) = pods_fit {
            let why = if scan.replacements.are_used_up() {
                UnremovableReason::ScaleUpLimit
            } else {
                scan.explain_no_growth(candidate.group, why)
            };
            return Err(why.into());
        }
        Ok(self.start_removal(scan, candidate, &pods_to_move)?)
    }

    fn start_removal(
        &mut self,
        scan: &mut ScanState,
        candidate: &Candidate,
        pods_to_move: &[&Pod],
    ) -> Result<(), UnremovableReason> {
        scan.limits.check(candidate)?;
        let verdict = scan.check_start(candidate, self.kind.reason(), pods_to_move);
        if matches!(verdict, Ok(()) | Err(UnremovableReason::TooManyRemovals)) {
            self.deadline = deadline(scan);
        }
        verdict?;
        scan.decide_removal(candidate, self.kind.reason(), pods_to_move);
        for pod in pods_to_move {
            scan.drainability.spend(pod);
        }
        self.nodes.retain(|node| *node != candidate.member.node.name);
        Ok(())
    }

    /// Checks that a consolidation which has removed no node yet still saves enough at the current prices.
    fn check_saving(&self, scan: &ScanState, candidates: &[Candidate]) -> Result<(), Unfinished> {
        let (MoveKind::Consolidating { reused_cost }, Some(settings)) =
            (self.kind, scan.context.settings.consolidation)
        else {
            return Ok(());
        };
        let price = |candidate: &Candidate| {
            let group = &scan.groups[candidate.group];
            group.saving_without(&group.cloud.instances[candidate.member.instance])
        };
        let new_cost = self.order.as_ref().map_or(Some(0.0), |order| {
            Some(scan.price_of_next_node(self.ordered_group(scan)?)? * f64::from(order.nodes))
        });
        let prices = candidates.iter().map(price).sum::<Option<f64>>().zip(new_cost);
        let is_worthwhile =
            prices.is_some_and(|(before, new_cost)| saves_enough(&settings, before, new_cost + reused_cost));
        if is_worthwhile { Ok(()) } else { Err(Unfinished::GiveUp(UnremovableReason::SavesTooLittle)) }
    }
}

/// Checks that kube-scheduler would find room for all pods of these nodes on the nodes that are ready.
fn check_pods_fit(
    scan: &mut ScanState,
    candidates: &[Candidate],
    placements: &HashMap<Uid, NodeId>,
) -> Result<(), UnremovableReason> {
    let cluster = scan.context.cluster;
    let supply = scan.context.supply;
    let start = scan.sandbox.mark();
    let all_pods = candidates.iter().flat_map(|candidate| cluster.pods_on(candidate.member.id));
    let pods: Vec<_> = all_pods.filter(|pod| cluster.needs_rescheduling(pod)).collect();
    for pod in &pods {
        if let Some(node) = placements.get(&pod.uid) {
            scan.sandbox.remove_pod(pod, *node);
        }
    }
    // The scheduler sees no fake pods, and the scan has already found room for both them and these pods.
    for node in &supply.schedulable {
        let fake_pods = Vec::from_iter(scan.sandbox.added_pods(*node).iter().copied().filter(|pod| pod.is_fake()));
        for pod in fake_pods {
            scan.sandbox.remove_pod(pod, *node);
        }
    }
    let ranked_nodes =
        RankedNodes::over(scan.sandbox, supply.schedulable.iter().chain(&supply.due_for_replacement).copied());
    let destinations = ranked_nodes.destinations(scan.sandbox, &pods);
    let verdict = schedule_in_both_orders(scan.sandbox, &pods, &destinations)
        .map_err(|pod| UnremovableReason::NoRoomFor(pod.into()));
    scan.sandbox.revert(start);
    if Safeguard::ReplacementFirst.holds() { verdict } else { Ok(()) }
}
