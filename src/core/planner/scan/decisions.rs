//! What a scan has decided, and how the controller's planner applies it.

use crate::planner::Planner;
use crate::planner::scale_down::ScaleDownDecisions;
use crate::planner::scale_up::{Hints, Orders};

/// The result of one scan, as plain data.
#[derive(Clone, Default)]
pub(in crate::planner) struct Decisions {
    /// The nodes to add, both for pods and as replacements.
    pub orders: Orders,
    /// Where the pending pods are to go. This is `None` if scaling has halted.
    pub hints: Option<Hints>,
    /// This is `None` if scaling has halted, or the scan was for pending pods alone.
    pub scale_down: Option<ScaleDownDecisions>,
}

impl Planner {
    /// Queues the orders, and starts the removals and moves. The polls that follow carry them out.
    pub(in crate::planner) fn apply(&mut self, decisions: Decisions) {
        decisions.orders.queue(&mut self.groups.all, self.outbox.now);
        if let Some(hints) = decisions.hints {
            self.hints = hints;
        }
        if let Some(decisions) = decisions.scale_down {
            // Somebody may be waiting for a requested drain, whose removal can start in the next full scan.
            if decisions.begins_recycling() && !self.controls.drains.is_empty() {
                self.schedule.make_full_scan_due_soon(self.outbox.now);
            }
            self.scale_down.apply(decisions, &mut self.removals, &mut self.outbox);
        }
    }
}
