//! Says what each drain that an operator has asked for is doing, or what blocks it.

use crate::model::Name;
use crate::planner::Planner;
use crate::planner::controls::DrainProgress;
use crate::planner::types::{Report, UnremovableReason};

impl Planner {
    /// `report` is that of the scan which has just ended.
    pub(super) fn drain_progress(&self, node: &Name, report: &Report) -> DrainProgress {
        if let Some(progress) = self.removals.progress(node) {
            return progress;
        }
        if let Some(halt) = report.halt {
            return DrainProgress { is_blocked: true, detail: format!("nothing is scaled: {halt}") };
        }
        let overdue = report.scale_down.overdue.iter().map(|(name, _, why)| (name, why));
        let kept = report.scale_down.kept.iter().map(|(name, why)| (name, why));
        let (is_blocked, detail) = match overdue.chain(kept).find(|(name, _)| *name == node).map(|(_, why)| why) {
            Some(UnremovableReason::BeingReplaced(_) | UnremovableReason::RefreshUnknown) => {
                (false, "making room for its pods".into())
            }
            Some(UnremovableReason::AwaitsReplacement) => (false, "waiting for a new node to be ready".into()),
            Some(UnremovableReason::TooManyRemovals) => (false, "waiting for other nodes' drains to end".into()),
            Some(UnremovableReason::BeingDeleted) => (false, "waiting for the node to go".into()),
            Some(why) => (true, why.to_string()),
            None => (true, "it is not ready yet".into()),
        };
        DrainProgress { is_blocked, detail }
    }
}
