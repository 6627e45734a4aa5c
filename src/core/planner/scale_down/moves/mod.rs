//! Runs the *moves*. A move is a plan to take the pods off some nodes that are still needed, and remove those nodes. It
//! either recycles one node or consolidates a few. Any replacement nodes come first, then one more check, and only then
//! the removals.
//!
//! Until its removal starts, a node is only *retiring*: nothing on it is touched, and its pods hold room elsewhere as
//! pending ones do. So a move can be dropped at any time, and a new controller finds the same one again.
//!
//! One move must not hold up the others, so a move begins only if it can be expected to end. If it then waits for
//! anything but its replacement or the limit on parallel removals, it is *stalled*: it no longer counts against that
//! limit or the disruption budgets, and is soon given up.

mod progress;
mod replacement;
mod room;
mod state;

use std::time::Duration;

use self::progress::Unfinished;
use self::replacement::own_group_must_grow;
use self::room::RoomCheck;
pub(super) use self::state::{Move, MoveKind};
use super::drain_penalties::DrainPenalties;
use super::eligibility::Candidate;
use super::node_states::{NodeStates, Postponement};
use super::recycling::Recycling;
use super::scan_state::ScanState;
use crate::model::{Cluster, HashMap, HashSet, Name, NodeId, Time, Uid};
use crate::planner::census::{Census, Member};
use crate::planner::demand::LeavingNode;
use crate::planner::groups::{Group, Groups};
use crate::planner::removal::{InFlight, Removals};
use crate::planner::settings::PlannerSettings;
use crate::planner::types::{FailureKind, Notice, Outbox, RemovalReason, UnremovableReason};

/// A node whose move was given up is left alone for a time that doubles from this up to [`MAX_POSTPONEMENT`].
const MIN_POSTPONEMENT: Duration = Duration::from_mins(10);
const MAX_POSTPONEMENT: Duration = Duration::from_hours(12);
/// The first postponement where the same cause would also keep a new move from beginning. It is short, so that a node
/// which was added for the move is still there when the cause has passed.
const BRIEF_POSTPONEMENT: Duration = Duration::from_mins(1);

/// Somebody is waiting for a drain that they have asked for, and its node takes no pods meanwhile.
const MAX_POSTPONEMENT_OF_A_DRAIN: Duration = Duration::from_mins(2);

/// The moves that have begun and have not ended.
#[derive(Clone, Default)]
pub(in crate::planner) struct Moves {
    pub(super) all: Vec<Move>,
    pub recycling: Recycling,
}

/// A node that is due for replacement.
struct DueNode<'p> {
    reason: RemovalReason,
    group: usize,
    member: &'p Member,
}

impl Moves {
    /// The nodes of all moves. Scale-up adds nodes for the pods of a recycled node, while a consolidation orders its
    /// own.
    pub fn retiring<'m>(&'m self, cluster: &'m Cluster) -> impl Iterator<Item = LeavingNode> + 'm {
        self.all.iter().flat_map(move |node_move| {
            let nodes = node_move.nodes.iter().filter_map(move |node| cluster.node_id(node));
            nodes.map(move |node| LeavingNode { node, may_scale_up: node_move.kind.is_recycling() })
        })
    }

    /// Returns the nodes that are due, while any node is being recycled. No pods are planned onto them, since they are
    /// about to be recycled too.
    pub fn due_for_replacement(
        &self,
        groups: &[Group],
        census: &Census,
        settings: &PlannerSettings,
        now: Time,
    ) -> HashSet<NodeId> {
        if !self.all.iter().any(|node_move| node_move.kind.is_recycling()) {
            return HashSet::default();
        }
        self.recycling.due(groups, census, settings, now).collect()
    }

    pub(super) fn are_under_way(&self) -> bool {
        self.under_way().next().is_some()
    }

    pub(super) fn are_between_batches(&self, in_flight: InFlight) -> bool {
        !self.are_under_way() && in_flight.draining == 0
    }

    /// The moves that are not stalled.
    pub(super) fn under_way(&self) -> impl Iterator<Item = &Move> {
        self.all.iter().filter(|node_move| !node_move.is_stalled)
    }

    /// The nodes of all moves, each with the time at which its move began.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (&Name, Time)> {
        self.all.iter().flat_map(|node_move| node_move.nodes.iter().map(|node| (node, node_move.begun)))
    }

    pub(super) fn involve(&self, node: &Name) -> bool {
        self.all.iter().any(|node_move| node_move.nodes.contains(node))
    }

    pub(super) fn clear(&mut self) {
        self.all.clear();
    }

    /// Drops the nodes that have gone some other way, and the moves whose own order has failed.
    pub fn review(
        &mut self,
        cluster: &Cluster,
        groups: &Groups,
        removals: &Removals,
        nodes: &mut NodeStates,
        out: &mut Outbox,
    ) {
        nodes.drop_postponements_of_deleted_nodes(cluster);
        for mut node_move in std::mem::take(&mut self.all) {
            node_move.nodes.retain(|node| cluster.node(node).is_some() && !removals.involve(node));
            if node_move.nodes.is_empty() {
                continue;
            }
            match node_move.order_failure(groups) {
                None => self.all.push(node_move),
                Some(failure) => Self::on_order_failed(node_move, failure, nodes, out),
            }
        }
    }

    fn on_order_failed(node_move: Move, failure: FailureKind, nodes: &mut NodeStates, out: &mut Outbox) {
        let why = UnremovableReason::ReplacementFailed;
        // Instances that launch and never work cost money. So do the nodes that other groups add for some of a
        // recycled node's pods, so after one immediate retry a recycling is postponed too.
        if failure == FailureKind::Timeout || Self::has_failed_before(&node_move, nodes) {
            return Self::give_up(node_move, why, nodes, out);
        }
        if node_move.kind.is_recycling() {
            // This postpones nothing, and only records that the immediate retry has been used.
            for node in &node_move.nodes {
                nodes.entry(node).postponed =
                    Some(Postponement { since: out.now, until: out.now, why: why.to_string() });
            }
        }
        out.note(Notice::ReplacementDropped { nodes: node_move.nodes, why });
    }

    fn has_failed_before(node_move: &Move, nodes: &NodeStates) -> bool {
        node_move.kind.is_recycling() && node_move.nodes.iter().any(|node| nodes.postponement(node).is_some())
    }

    /// Drops the move, and postpones the next move of each of its nodes for twice as long as the last time.
    fn give_up(node_move: Move, why: UnremovableReason, nodes: &mut NodeStates, out: &mut Outbox) {
        use UnremovableReason::{
            AwaitsCompletion, Blocked, DisruptionBudget, EvictionCap, InstanceRefresh, NoLongerDue,
        };
        let also_prevents_new_move = matches!(
            why,
            AwaitsCompletion(_)
                | Blocked(..)
                | DisruptionBudget(_)
                | EvictionCap { .. }
                | InstanceRefresh
                | NoLongerDue
        );
        let shortest =
            if also_prevents_new_move && node_move.kind.is_recycling() { BRIEF_POSTPONEMENT } else { MIN_POSTPONEMENT };
        // Nothing was wrong with a move that a pause has stopped.
        for node in node_move.nodes.iter().filter(|_| !matches!(why, UnremovableReason::Paused(_))) {
            let last = nodes.postponement(node).map_or(Duration::ZERO, |last| last.until - last.since);
            let until = out.now + last.saturating_mul(2).clamp(shortest, MAX_POSTPONEMENT);
            nodes.entry(node).postponed = Some(Postponement { since: out.now, until, why: why.to_string() });
        }
        out.note(Notice::ReplacementDropped { nodes: node_move.nodes, why });
    }

    /// Takes every move as far as it can go in this scan, and counts the nodes that remain against the limits.
    /// `placements` are where scale-up has put the retiring nodes' pods.
    pub(super) fn advance(
        &mut self,
        scan: &mut ScanState,
        placements: &HashMap<Uid, NodeId>,
        drain_penalties: &mut DrainPenalties,
    ) {
        for mut node_move in std::mem::take(&mut self.all) {
            match node_move.advance(scan, placements, &self.recycling, drain_penalties) {
                Ok(()) => {}
                Err(Unfinished::Wait(why)) if node_move.may_wait_for(&why, scan) => {
                    for (group, member) in Vec::from_iter(node_move.nodes.iter().filter_map(|node| scan.find(node))) {
                        scan.report_overdue(group, member, node_move.kind.reason(), why.clone());
                    }
                    self.all.push(node_move);
                }
                Err(Unfinished::Wait(why) | Unfinished::GiveUp(why)) => {
                    Self::give_up(node_move, why, &mut scan.nodes, scan.out)
                }
            }
        }
        for node_move in &self.all {
            for (group, member) in Vec::from_iter(node_move.nodes.iter().filter_map(|node| scan.find(node))) {
                match scan.examine_for(node_move.kind.reason(), group, member) {
                    // A stalled move leaves the disruption budgets to others, but still counts against the minima.
                    Ok(candidate) if node_move.is_stalled => scan.limits.take(&candidate),
                    Ok(candidate) => scan.reserve(&candidate),
                    Err(_) => {}
                }
                let reason = UnremovableReason::BeingReplaced(node_move.kind.reason());
                scan.report.kept.push((member.node.name.clone(), reason));
            }
        }
    }

    /// Begins to replace the nodes that are due, as many at a time as may be drained. They are taken by reason and then
    /// oldest first, but a requested drain comes before the others, and a node whose move has been given up after them.
    pub(super) fn recycle(&mut self, scan: &mut ScanState) {
        let settings = scan.context.settings;
        let now = scan.context.now;
        let due = scan.staying.iter().filter_map(|&(group, member)| {
            Some(DueNode { reason: self.recycling.reason(&scan.groups[group], member, settings, now)?, group, member })
        });
        let mut due: Vec<_> = due.filter(|due| !scan.removals.involve(&due.member.node.name)).collect();
        due.sort_by_key(|&DueNode { reason, member, .. }| {
            let node = &member.node;
            let is_drained = scan.context.drains.contains_key(&node.name);
            (
                !is_drained,
                scan.nodes.postponement(&node.name).is_some(),
                std::cmp::Reverse(reason),
                node.created,
                &node.name,
            )
        });
        scan.nodes.set_due(&due.iter().map(|due| &due.member.node.name).collect(), now);
        due.retain(|due| !self.involve(&due.member.node.name));
        if due.is_empty() {
            return;
        }
        let start = scan.sandbox.mark();
        let mut room = RoomCheck::new(scan);
        for node in due {
            // The pods of an unneeded node are known to have room.
            let room = if scan.nodes.is_unneeded(&node.member.node.name) { None } else { Some(&mut room) };
            if let Err(why) = self.try_to_recycle(scan, &node, room) {
                scan.report_overdue(node.group, node.member, node.reason, why);
            }
        }
        scan.sandbox.revert(start);
    }

    fn try_to_recycle<'p>(
        &mut self,
        scan: &mut ScanState<'p, '_>,
        &DueNode { reason, group, member }: &DueNode<'p>,
        room: Option<&mut RoomCheck>,
    ) -> Result<(), UnremovableReason> {
        let candidate = scan.examine_for(reason, group, member)?;
        scan.budgets.check(reason, 1, scan.evictions(&candidate))?;
        let recycled = self.under_way().filter(|node_move| node_move.kind.is_recycling()).count();
        if reason != RemovalReason::Maintenance
            && recycled >= scan.context.settings.scale_down.max_drain_parallelism as usize
        {
            return Err(UnremovableReason::TooManyRemovals);
        }
        let pods_to_move = scan.pods_to_move(&candidate)?;
        let need = own_group_must_grow(scan, &candidate);
        if let Some(need) = &need
            && scan.replacements.growable_group(group).is_err()
        {
            return Err(scan.explain_no_growth(group, need.clone()));
        }
        // A node that was retiring as this scan began has just had its move given up, and needs no check for room.
        if let Some(room) = room
            && !scan.context.supply.retiring.contains(&member.id)
        {
            room.check(scan, &candidate, pods_to_move)?;
        }
        if scan.context.drains.contains_key(&member.node.name) {
            scan.nodes.shorten_postponement(&member.node.name, MAX_POSTPONEMENT_OF_A_DRAIN);
        }
        scan.nodes.check_not_postponed(&member.node.name, scan.context.now)?;
        if !scan.is_urgent(&member.node.name, reason) {
            scan.check_refreshes([group], scan.refresh_cutoff())?;
        }
        let mut node_move = Move::new(scan, MoveKind::Recycling(reason), &[&candidate]);
        // This comes first, so that no other group grows for the pods of a node that may never be able to go.
        if let Some(need) = need {
            node_move.grow_own_group(scan, &candidate, need)?;
        }
        scan.new_moves.push(Notice::Recycling { node: member.node.name.clone(), reason });
        self.begin(scan, node_move, &[&candidate]);
        Ok(())
    }

    /// Records a new move of these candidates, and counts them against the limits.
    pub(super) fn begin(&mut self, scan: &mut ScanState, node_move: Move, candidates: &[&Candidate]) {
        for candidate in candidates {
            scan.reserve(candidate);
            scan.preview_removal(candidate.group, candidate.member, node_move.kind.reason(), None);
        }
        // The answer is for the next scan, in which the first removal may start.
        let _ = node_move.check_refreshes(scan, candidates.iter().copied());
        self.all.push(node_move);
        scan.out.rescan = true;
    }
}
