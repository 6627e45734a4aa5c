//! Says in words how far a removal has come, for an operator who waits for a drain.

use super::{Removal, Step};
use crate::planner::controls::DrainProgress;

impl Removal {
    /// Returns `None` unless the removal is in flight.
    pub fn progress(&self) -> Option<DrainProgress> {
        let detail = match &self.step {
            Step::Mark { .. } | Step::Confirm { .. } => "tainting it, and checking its pods".into(),
            Step::Surge { .. } => match self.surges.iter().find(|surge| !surge.is_over()) {
                Some(surge) => format!("waiting for the replacement of pod {} to be ready", surge.old.key()),
                None => "checking its pods".into(),
            },
            Step::Drain { .. } => {
                if let Some((pod, error)) = self.drain.as_ref().and_then(|drain| drain.refusal()) {
                    return Some(DrainProgress {
                        is_blocked: true,
                        detail: format!("pod {pod} cannot be evicted: {error}"),
                    });
                }
                "evicting its pods".into()
            }
            Step::Hold { .. } => "waiting for load balancers, and for delay-deletion annotations".into(),
            Step::Verify | Step::Terminate => "terminating its instance".into(),
            Step::Leftover | Step::Undo { .. } | Step::Ended => return None,
        };
        Some(DrainProgress { is_blocked: false, detail })
    }
}
