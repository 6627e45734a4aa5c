//! Putting a node back into service, after its removal was aborted or left unfinished.

use super::{Context, Removal, Step};
use crate::model::Name;
use crate::planner::groups::{Progress, retry_delay};
use crate::planner::types::{NodeEdit, Notice, Outbox};

/// Why a node is put back, which decides how that is done and announced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::planner::removal) enum UndoCause {
    /// This planner aborted its own removal.
    Aborted,
    /// See [`Step::Leftover`].
    Leftover,
    /// The leftover node's record is of version 0, so the node can be restored only in part.
    LeftoverWithOldRecord,
    /// The leftover node is cordoned, but not marked for removal.
    LeftoverCordon,
}

impl UndoCause {
    fn notice(self, node: Name) -> Notice {
        match self {
            Self::Aborted | Self::Leftover => Notice::NodeRestored { node },
            Self::LeftoverWithOldRecord => Notice::NodeRestoredInPart { node },
            Self::LeftoverCordon => Notice::NodeUncordoned { node },
        }
    }
}

impl Removal {
    /// Waits for a read of the group, and then undoes the removal unless the instance has been terminated.
    pub(super) fn check_leftover(&mut self, context: &mut Context, out: &mut Outbox) -> Option<Step> {
        let Some(group) = context.group.as_mut() else { return Some(Step::undo(UndoCause::Leftover)) };
        if !group.was_read_since(self.not_before) {
            group.read_soon(out.now);
            return None;
        }
        let cause = match context.cluster.node(&self.info.node) {
            Some(node) if node.removal_record.is_some_and(|record| record.version == 0) => {
                UndoCause::LeftoverWithOldRecord
            }
            Some(node) if !node.is_marked_for_removal() => UndoCause::LeftoverCordon,
            _ => UndoCause::Leftover,
        };
        let is_terminated = group.termination_progress(&self.info.instance, out) == Progress::Done;
        Some(if is_terminated { Step::Ended } else { Step::undo(cause) })
    }

    /// Unmarks the node, and retries until that succeeds. A node whose drain is still asked for stays cordoned.
    pub(super) fn undo(
        &mut self,
        cause: UndoCause,
        failures: u32,
        context: &Context,
        out: &mut Outbox,
    ) -> Option<Step> {
        let node = self.info.node.clone();
        // Only a leftover can be Cluster Autoscaler's. An aborted removal without a record cordoned nothing.
        let uncordon_unrecorded = context.settings.removal.cordon && cause != UndoCause::Aborted;
        let stays_cordoned = context.drains.contains_key(&node);
        let edit = if stays_cordoned { NodeEdit::UnmarkAndCordon } else { NodeEdit::Unmark { uncordon_unrecorded } };
        match self.edit(edit, out)? {
            Ok(()) if stays_cordoned => Some(Step::Ended),
            Ok(()) => {
                out.note(cause.notice(node));
                Some(Step::Ended)
            }
            Err(error) => {
                if failures == 0 {
                    out.note(Notice::NodeRestoreFailed { node, error });
                }
                self.not_before = out.now + retry_delay(failures + 1);
                Some(Step::Undo { cause, failures: failures + 1 })
            }
        }
    }
}
