//! Orders the nodes that replace those of a move, and waits for them.

use super::state::{Move, MoveKind, ReplacementOrder};
use crate::model::{HashMap, NodeId, Pod, Uid};
use crate::planner::groups::Groups;
use crate::planner::safeguard::Safeguard;
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::scan_state::ScanState;
use crate::planner::types::{FailureKind, UnremovableReason};

impl Move {
    /// Orders this many more nodes for the move.
    pub fn order_nodes(&mut self, scan: &mut ScanState, group: usize, nodes: u32) -> Result<(), UnremovableReason> {
        scan.order_nodes(group, nodes)?;
        self.record_order(scan, group, nodes);
        Ok(())
    }

    /// Records that the move waits for the group's upcoming nodes, of which it has just ordered `more_nodes`.
    fn record_order(&mut self, scan: &ScanState, group: usize, more_nodes: u32) {
        let group = scan.groups[group].name.clone();
        let nodes = self.nodes_ordered().saturating_add(more_nodes);
        self.order = Some(ReplacementOrder { group, nodes, asked: scan.context.now });
    }

    pub(super) fn nodes_ordered(&self) -> u32 {
        self.order.as_ref().map_or(0, |order| order.nodes)
    }

    /// The index of the group that the move has asked for nodes.
    pub(super) fn ordered_group(&self, scan: &ScanState) -> Option<usize> {
        let order = self.order.as_ref()?;
        scan.groups.iter().position(|group| group.name == order.group)
    }

    /// Returns how the ordered group has failed since the order, if it has. A half-done consolidation ignores that.
    pub(super) fn order_failure(&self, groups: &Groups) -> Option<FailureKind> {
        if self.kind == MoveKind::FinishingConsolidation {
            return None;
        }
        let order = self.order.as_ref()?;
        let backoff = groups.all[groups.position(&order.group).ok()?].backoff.as_ref()?;
        (backoff.failed_at >= order.asked).then_some(backoff.failure.kind)
    }

    /// Fails while nodes are on their way for the move, and for one more scan so that their DaemonSet pods can appear.
    pub(super) fn check_replacement(
        &mut self,
        scan: &ScanState,
        candidates: &[Candidate],
        placements: &HashMap<Uid, NodeId>,
    ) -> Result<(), UnremovableReason> {
        let cluster = scan.context.cluster;
        let supply = scan.context.supply;
        let has_upcoming_nodes = self.ordered_group(scan).is_some_and(|group| scan.has_upcoming(group));
        let has_no_node_yet =
            |pod: &Pod| placements.get(&pod.uid).is_some_and(|node| supply.schedulable.binary_search(node).is_err());
        let is_waiting = match self.kind {
            MoveKind::Consolidating { .. } => has_upcoming_nodes,
            MoveKind::FinishingConsolidation => false,
            MoveKind::Recycling(_) => {
                has_upcoming_nodes
                    || candidates.iter().flat_map(|candidate| cluster.pods_on(candidate.member.id)).any(has_no_node_yet)
            }
        };
        let was_waiting = std::mem::replace(&mut self.was_waiting, is_waiting);
        if was_waiting && !is_waiting {
            self.ready_since = scan.context.now;
        }
        let waits = (is_waiting || was_waiting) && Safeguard::ReplacementFirst.holds();
        if waits { Err(UnremovableReason::AwaitsReplacement) } else { Ok(()) }
    }

    /// Makes sure that one more node is coming in the candidate's own group, to meet `need`.
    pub(super) fn grow_own_group(
        &mut self,
        scan: &mut ScanState,
        candidate: &Candidate,
        need: UnremovableReason,
    ) -> Result<(), UnremovableReason> {
        let group = candidate.group;
        let members = &scan.context.census.groups[group].members;
        // A launch changes which zone is the fullest, and would call off the removals that are under way.
        if scan.groups[group].cloud.rebalances_zones
            && members.iter().any(|member| scan.removals.is_busy_with(&member.node.name))
        {
            return Err(UnremovableReason::ZonesWouldBeUneven);
        }
        // A node that is already on its way will do, such as one that an earlier controller ordered.
        if scan.has_upcoming(group) {
            self.record_order(scan, group, 0);
        } else if scan.replacements.growable_group(group).is_ok() {
            self.order_nodes(scan, group, 1)?;
        } else {
            return Err(scan.explain_no_growth(group, need));
        }
        self.was_waiting = true;
        Ok(())
    }
}

/// Returns what keeps the node until its own group has grown: a minimum, or being outside the fullest zone.
pub(super) fn own_group_must_grow(scan: &ScanState, candidate: &Candidate) -> Option<UnremovableReason> {
    let reason = scan.limits.check(candidate).and_then(|()| scan.check_zones(candidate)).err();
    reason.filter(|reason| {
        matches!(
            reason,
            UnremovableReason::GroupAtMinimum
                | UnremovableReason::ResourceMinimum(_)
                | UnremovableReason::ZonesWouldBeUneven
        )
    })
}

/// How many nodes a move may add to its own group to meet `need`.
pub(super) fn max_new_nodes(need: &UnremovableReason, scan: &ScanState, candidate: &Candidate) -> u32 {
    let group = &scan.groups[candidate.group];
    match need {
        UnremovableReason::NoRoomFor(_) => 1,
        UnremovableReason::ZonesWouldBeUneven => group.zone_counts().len() as u32,
        _ => group.cloud.instances[candidate.member.instance].weight,
    }
}
