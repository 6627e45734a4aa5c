//! The data of one move. It is part of the saved state, so the serialised names must not change.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Name, Time};
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::scan_state::ScanState;
use crate::planner::types::RemovalReason;

/// How long a move may last, beyond the time that its replacement may take.
const MOVE_TIMEOUT: Duration = Duration::from_mins(10);

/// One recycling or consolidation that has begun.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::planner::scale_down) struct Move {
    #[serde(rename = "motive")]
    pub kind: MoveKind,
    /// The nodes whose removal has not started.
    pub nodes: Vec<Name>,
    /// This is `None` if the move has ordered nothing itself, and scale-up adds whatever its pods need.
    #[serde(rename = "supplier")]
    pub order: Option<ReplacementOrder>,
    pub begun: Time,
    pub(super) deadline: Time,
    /// Whether nodes were on their way at the last scan, so that their DaemonSet pods may not have appeared yet.
    pub(super) was_waiting: bool,
    /// When the move began, or its replacement came. What the cloud said about a refresh before that does not count.
    pub(super) ready_since: Time,
    /// Since when the move has waited for something other than its replacement or the limit on parallel removals.
    #[serde(rename = "hinderedSince")]
    pub(super) blocked_since: Option<Time>,
    /// Whether the move has been blocked for more than one scan.
    pub is_stalled: bool,
}

/// The nodes that a move has asked a group for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::planner::scale_down) struct ReplacementOrder {
    pub group: Name,
    pub nodes: u32,
    pub asked: Time,
}

/// Why a move removes its nodes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::planner::scale_down) enum MoveKind {
    /// A consolidation that has removed no node yet.
    #[serde(rename = "saving")]
    Consolidating {
        /// The price of the idle nodes that it puts to use.
        #[serde(rename = "spareCost")]
        reused_cost: f64,
    },
    /// A consolidation whose first removal has started. It is finished whatever it saves.
    #[serde(rename = "finishing")]
    FinishingConsolidation,
    /// The replacement of one node that is due.
    #[serde(rename = "due")]
    Recycling(RemovalReason),
}

impl MoveKind {
    pub fn reason(self) -> RemovalReason {
        match self {
            Self::Consolidating { .. } | Self::FinishingConsolidation => RemovalReason::Consolidated,
            Self::Recycling(reason) => reason,
        }
    }

    pub fn is_recycling(self) -> bool {
        matches!(self, Self::Recycling(_))
    }
}

impl Move {
    pub fn new(scan: &ScanState, kind: MoveKind, candidates: &[&Candidate]) -> Self {
        Self {
            kind,
            nodes: candidates.iter().map(|candidate| candidate.member.node.name.clone()).collect(),
            order: None,
            begun: scan.context.now,
            deadline: deadline(scan),
            was_waiting: false,
            ready_since: scan.context.now,
            blocked_since: None,
            is_stalled: false,
        }
    }
}

/// Returns when a move that makes progress in this scan times out.
pub(super) fn deadline(scan: &ScanState) -> Time {
    scan.context.now + scan.context.settings.health.max_node_provision_time + MOVE_TIMEOUT
}
