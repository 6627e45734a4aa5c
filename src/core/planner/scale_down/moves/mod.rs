//! Replacing nodes: the replacement first, then one more check, and only then the removal.
//!
//! Until its removal starts, a node is only *retiring*: nothing on it is touched, and its pods hold room elsewhere as
//! pending ones do. So a move can be dropped at any time, and a successor finds the same one again.
//!
//! One move must not hold up the others. So a move begins only if it can be expected to end. If it then waits for
//! anything but its replacement or its turn, it is *stalled*: it no longer counts against the limits, and is soon given
//! up.

mod progress;
mod room;

use std::time::Duration;

use self::progress::{Hold, own_group_must_grow};
pub(super) use self::progress::{Motive, Move};
use self::room::Room;
use super::eligibility::Candidate;
use super::node_states::{NodeStates, Postponement};
use super::scan_state::Pass;
use super::recycling::Recycling;
use super::drain_penalties::DrainPenalties;
use crate::model::{Cluster, HashMap, HashSet, Name, NodeId, Time, Uid};
use crate::planner::census::{Census, Member};
use crate::planner::demand::LeavingNode;
use crate::planner::groups::{Group, Groups};
use crate::planner::removal::Removals;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::{FailureKind, Notice, Outbox, RemovalReason, UnremovableReason};

/// A node whose move was given up is left alone for a time that doubles between these.
const MIN_POSTPONEMENT: Duration = Duration::from_mins(10);
const MAX_POSTPONEMENT: Duration = Duration::from_hours(12);
/// The first postponement where the same cause would also keep a new move from beginning. It is short, so that a node
/// which was added for the move is still there when the cause has passed.
const BRIEF_POSTPONEMENT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(in crate::planner) struct Moves {
    pub(super) all: Vec<Move>,
    pub recycling: Recycling,
}

/// A node that is due for replacement.
struct Due<'p> {
    reason: RemovalReason,
    group: usize,
    member: &'p Member,
}

impl Moves {
    /// The nodes of all moves. Scale-up adds nodes for the pods of a recycled node, while a consolidation orders its
    /// own.
    pub fn retiring<'m>(&'m self, cluster: &'m Cluster) -> impl Iterator<Item = LeavingNode> + 'm {
        self.all.iter().flat_map(move |planned| {
            let nodes = planned.nodes.iter().filter_map(move |node| cluster.node_id(node));
            nodes.map(move |node| LeavingNode { node, may_scale_up: planned.motive.is_recycling() })
        })
    }

    /// While nodes are being recycled, their pods are not planned onto others that are about to be.
    pub fn due_for_replacement(
        &self,
        groups: &[Group],
        census: &Census,
        settings: &PlannerSettings,
        now: Time,
    ) -> HashSet<NodeId> {
        if !self.all.iter().any(|it| it.motive.is_recycling()) {
            return HashSet::default();
        }
        self.recycling.due(groups, census, settings, now).collect()
    }

    pub(super) fn are_under_way(&self) -> bool {
        self.under_way().next().is_some()
    }

    /// Those that are not stalled.
    pub(super) fn under_way(&self) -> impl Iterator<Item = &Move> {
        self.all.iter().filter(|it| !it.is_stalled)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = (&Name, Time)> {
        self.all.iter().flat_map(|it| it.nodes.iter().map(|node| (node, it.begun)))
    }

    pub(super) fn involve(&self, node: &Name) -> bool {
        self.all.iter().any(|it| it.nodes.contains(node))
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
        for mut it in std::mem::take(&mut self.all) {
            it.nodes.retain(|node| cluster.node(node).is_some() && !removals.involve(node));
            let supplier = it.supplier.as_ref().filter(|_| it.motive != Motive::Finishing);
            let failure = supplier.and_then(|supplier| {
                let backoff = groups.all[groups.position(&supplier.group).ok()?].backoff.as_ref();
                backoff.filter(|backoff| backoff.failed_at >= supplier.asked)
            });
            match failure {
                _ if it.nodes.is_empty() => {}
                None => self.all.push(it),
                // Instances that come and never work are paid for. So are nodes that other groups give for some of a
                // recycled node's pods, so after one free retry a recycling is postponed too.
                Some(backoff)
                    if backoff.failure.kind == FailureKind::Timeout || Self::has_failed_before(&it, nodes) =>
                {
                    Self::give_up(it, UnremovableReason::ReplacementFailed, nodes, out)
                }
                Some(_) => {
                    let why = UnremovableReason::ReplacementFailed;
                    if it.motive.is_recycling() {
                        // This postpones nothing, and only records that the free retry has been used.
                        for node in &it.nodes {
                            nodes.entry(node).postponed =
                                Some(Postponement { since: out.now, until: out.now, why: why.to_string() });
                        }
                    }
                    out.note(Notice::ReplacementDropped { nodes: it.nodes, why });
                }
            }
        }
    }

    fn has_failed_before(it: &Move, nodes: &NodeStates) -> bool {
        it.motive.is_recycling() && it.nodes.iter().any(|node| nodes.postponement(node).is_some())
    }

    fn give_up(it: Move, why: UnremovableReason, nodes: &mut NodeStates, out: &mut Outbox) {
        use UnremovableReason::{
            AwaitsCompletion, Blocked, DisruptionBudget, EvictionCap, InstanceRefresh, NoLongerDue,
        };
        let is_checked_first = matches!(
            why,
            AwaitsCompletion(_)
                | Blocked(..)
                | DisruptionBudget(_)
                | EvictionCap { .. }
                | InstanceRefresh
                | NoLongerDue
        );
        let shortest = if is_checked_first && it.motive.is_recycling() { BRIEF_POSTPONEMENT } else { MIN_POSTPONEMENT };
        for node in &it.nodes {
            let last = nodes.postponement(node).map_or(Duration::ZERO, |last| last.until - last.since);
            let until = out.now + last.saturating_mul(2).clamp(shortest, MAX_POSTPONEMENT);
            nodes.entry(node).postponed = Some(Postponement { since: out.now, until, why: why.to_string() });
        }
        out.note(Notice::ReplacementDropped { nodes: it.nodes, why });
    }

    /// `placements` are where scale-up has put the retiring nodes' pods.
    pub(super) fn proceed(
        &mut self,
        pass: &mut Pass,
        placements: &HashMap<Uid, NodeId>,
        drain_penalties: &mut DrainPenalties,
    ) {
        for mut it in std::mem::take(&mut self.all) {
            match it.advance(pass, placements, &self.recycling, drain_penalties) {
                Ok(()) => {}
                Err(Hold::Wait(why)) if it.may_wait_for(&why, pass) => {
                    for (group, member) in Vec::from_iter(it.nodes.iter().filter_map(|node| pass.find(node))) {
                        pass.hold_back(group, member, it.motive.reason(), why.clone());
                    }
                    self.all.push(it);
                }
                Err(Hold::Wait(why) | Hold::GiveUp(why)) => Self::give_up(it, why, &mut pass.nodes, pass.out),
            }
        }
        for it in &self.all {
            for (group, member) in Vec::from_iter(it.nodes.iter().filter_map(|node| pass.find(node))) {
                match pass.examine(group, member) {
                    // It leaves the disruption budgets to others, but must not lose its place above the minima.
                    Ok(candidate) if it.is_stalled => pass.limits.take(&candidate),
                    Ok(candidate) => pass.reserve(&candidate),
                    Err(_) => {}
                }
                pass.report.kept.push((member.node.name.clone(), UnremovableReason::BeingReplaced(it.motive.reason())));
            }
        }
    }

    /// Begins to replace the nodes that are due, as many at a time as may be drained. The oldest comes first, but one
    /// whose move has been given up before comes after the others.
    pub(super) fn recycle(&mut self, pass: &mut Pass) {
        let (settings, now) = (pass.context.settings, pass.context.now);
        let due = pass.staying.iter().filter_map(|&(group, member)| {
            Some(Due { reason: self.recycling.reason(&pass.groups[group], member, settings, now)?, group, member })
        });
        let mut due: Vec<_> = due.filter(|it| !pass.removals.involve(&it.member.node.name)).collect();
        due.sort_by_key(|&Due { reason, member, .. }| {
            let node = &member.node;
            (pass.nodes.postponement(&node.name).is_some(), std::cmp::Reverse(reason), node.created, &node.name)
        });
        pass.nodes.set_due(&due.iter().map(|due| &due.member.node.name).collect(), now);
        due.retain(|it| !self.involve(&it.member.node.name));
        if due.is_empty() {
            return;
        }
        let (start, mut room) = (pass.sandbox.mark(), Room::new(pass));
        for it in due {
            // The pods of an unneeded node are known to have room.
            let room = if pass.nodes.is_unneeded(&it.member.node.name) { None } else { Some(&mut room) };
            if let Err(why) = self.begin_recycling(pass, &it, room) {
                pass.hold_back(it.group, it.member, it.reason, why);
            }
        }
        pass.sandbox.revert(start);
    }

    fn begin_recycling<'p>(
        &mut self,
        pass: &mut Pass<'p, '_>,
        &Due { reason, group, member }: &Due<'p>,
        room: Option<&mut Room>,
    ) -> Result<(), UnremovableReason> {
        let candidate = pass.examine(group, member)?;
        pass.budgets.check(reason, 1, pass.evictions(&candidate))?;
        let recycled = self.under_way().filter(|it| it.motive.is_recycling()).count();
        if reason != RemovalReason::Maintenance
            && recycled >= pass.context.settings.scale_down.max_drain_parallelism as usize
        {
            return Err(UnremovableReason::TooManyRemovals);
        }
        let movers = pass.movers(&candidate)?;
        let need = own_group_must_grow(pass, &candidate);
        if let Some(need) = need.clone().filter(|_| pass.replacements.growable_group(group).is_err()) {
            return Err(pass.with_refusal(group, need));
        }
        // A node whose pods were taken to be leaving in this scan has just had its move given up.
        if let Some(room) = room.filter(|_| !pass.context.supply.retiring.contains(&member.id)) {
            room.check(pass, &candidate, movers)?;
        }
        pass.nodes.check_not_postponed(&member.node.name, pass.context.now)?;
        if reason != RemovalReason::Maintenance {
            pass.check_refreshes([group], pass.recently())?;
        }
        let mut it = Move::new(pass, Motive::Due(reason), &[&candidate]);
        // This comes first, so that nothing is bought elsewhere for the pods of a node that may never be able to go.
        if let Some(need) = need {
            it.grow_own_group(pass, &candidate, need)?;
        }
        pass.new_moves.push(Notice::Recycling { node: member.node.name.clone(), reason });
        self.begin(pass, it, &[&candidate]);
        Ok(())
    }

    pub(super) fn begin(&mut self, pass: &mut Pass, it: Move, leavers: &[&Candidate]) {
        for candidate in leavers {
            pass.reserve(candidate);
            pass.foresee(candidate.group, candidate.member, it.motive.reason(), None);
        }
        // The answer is for the next scan, in which the first removal may start.
        let _ = it.check_refreshes(pass, leavers.iter().copied());
        self.all.push(it);
        pass.out.rescan = true;
    }
}
