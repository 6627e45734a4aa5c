//! Says what each drain that an operator has asked for is doing, or what blocks it.

use crate::model::Name;
use crate::planner::Planner;
use crate::planner::controls::DrainProgress;
use crate::planner::types::{Report, UnremovableReason};

impl Planner {
    /// `report` is that of the scan which has just ended.
    pub(super) fn drain_progress(&self, node: &Name, report: &Report) -> DrainProgress {
        use UnremovableReason::{AwaitsReplacement, BeingDeleted, NotManaged, Starting, Suspended, TooManyRemovals};
        if let Some(progress) = self.removals.progress(node) {
            return progress;
        }
        if let Some(halt) = report.halt {
            return DrainProgress { is_blocked: true, detail: format!("nothing is scaled: {halt}") };
        }
        let overdue = report.scale_down.overdue.iter().map(|(name, _, why)| (name, why));
        // The other reasons to keep a node, such as its utilization, do not hold a drain back.
        let not_yet_due = report.scale_down.kept.iter().map(|(name, why)| (name, why));
        let not_yet_due =
            not_yet_due.filter(|(_, why)| matches!(why, NotManaged | Starting | Suspended | BeingDeleted));
        let (is_blocked, detail) = match overdue.chain(not_yet_due).find(|(name, _)| *name == node) {
            None => (false, "making room for its pods".into()),
            Some((_, AwaitsReplacement)) => (false, "waiting for a new node to be ready".into()),
            Some((_, TooManyRemovals)) => (false, "waiting for other nodes' drains to end".into()),
            Some((_, BeingDeleted)) => (false, "waiting for the node to go".into()),
            Some((_, why)) => (true, why.to_string()),
        };
        DrainProgress { is_blocked, detail }
    }
}
