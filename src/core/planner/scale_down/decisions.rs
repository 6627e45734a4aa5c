//! What a scale-down has decided, as plain data. The controller's planner applies it, and a dry run only reports it.

use super::ScaleDown;
use super::moves::Move;
use super::node_states::Stage;
use super::preview::ScaleDownPreview;
use super::scan_state::RemovalStart;
use crate::model::{HashSet, Key, Name, Uid};
use crate::planner::removal::{InFlight, Removals};
use crate::planner::types::{Notice, Outbox, RemovalInfo, RemovalReason, Utilization};

/// The result of one scale-down scan.
#[derive(Clone, Default)]
pub(in crate::planner) struct ScaleDownDecisions {
    /// The removals to start, in the order in which they were decided.
    pub(super) removals: Vec<NodeRemoval>,
    /// The moves that go on after the scan, and those that it begins.
    pub(super) moves: Vec<Move>,
    /// The notices that announce the new moves.
    pub(super) new_moves: Vec<Notice>,
    /// What a dry run reports, including the changes that have to wait. It is empty in the controller.
    pub preview: ScaleDownPreview,
}

/// The decision to remove one node.
#[derive(Clone)]
pub(super) struct NodeRemoval {
    pub info: RemovalInfo,
    pub utilization: Utilization,
    /// The pods to evict, all of which have room elsewhere.
    pub pods: Vec<(Uid, Key)>,
}

impl ScaleDownDecisions {
    /// Whether any of the new moves recycles a node.
    pub fn begins_recycling(&self) -> bool {
        self.new_moves.iter().any(|notice| matches!(notice, Notice::Recycling { .. }))
    }
}

impl ScaleDown {
    /// Starts the removals and the new moves, and announces them.
    pub fn apply(&mut self, decisions: ScaleDownDecisions, removals: &mut Removals, out: &mut Outbox) {
        for NodeRemoval { info, utilization, pods } in decisions.removals {
            self.nodes.entry(&info.node).stage =
                Stage::Removing(RemovalStart { reason: info.reason, empty: info.empty });
            // Only the removal of an unneeded node starts its group's `--scale-down-delay-after-delete`.
            if matches!(info.reason, RemovalReason::Empty | RemovalReason::Underutilized | RemovalReason::Unready) {
                self.last_started.insert(info.group.clone(), out.now);
            }
            let (uids, keys) = pods.into_iter().unzip();
            removals.start(info.clone(), uids, out.now);
            out.note(Notice::RemovalStarted { removal: info, utilization, pods: keys });
        }
        self.moves.all = decisions.moves;
        out.notices.extend(decisions.new_moves);
    }
}

/// The removals that a scale-down must count: those under way, and those that it has decided on so far.
pub(super) struct CountedRemovals<'r> {
    under_way: &'r Removals,
    decided: Vec<NodeRemoval>,
    decided_nodes: HashSet<Name>,
    in_flight: InFlight,
}

impl<'r> CountedRemovals<'r> {
    pub fn new(under_way: &'r Removals) -> Self {
        Self { under_way, decided: Vec::new(), decided_nodes: HashSet::default(), in_flight: under_way.in_flight() }
    }

    pub fn add(&mut self, removal: NodeRemoval) {
        self.in_flight.all += 1;
        self.in_flight.draining += usize::from(!removal.info.empty);
        self.decided_nodes.insert(removal.info.node.clone());
        self.decided.push(removal);
    }

    /// Whether [`Removals::involve`] holds for the node, or this scan has decided to remove it.
    pub fn involve(&self, node: &Name) -> bool {
        self.under_way.involve(node) || self.decided_nodes.contains(node)
    }

    /// Whether [`Removals::is_busy_with`] holds for the node, or this scan has decided to remove it.
    pub fn is_busy_with(&self, node: &Name) -> bool {
        self.under_way.is_busy_with(node) || self.decided_nodes.contains(node)
    }

    pub fn in_flight(&self) -> InFlight {
        self.in_flight
    }

    pub fn into_decided(self) -> Vec<NodeRemoval> {
        self.decided
    }
}
