//! What an operator's pauses and retries do to a group.

use std::sync::Arc;

use super::{Group, Groups};
use crate::model::Control;
use crate::planner::types::RemovalReason;

/// The pauses that cover a group now.
#[derive(Clone, Default)]
pub(in crate::planner) struct Pauses {
    /// While this is set, no instance is terminated other than for an interruption, and the size is not lowered.
    pub scale_down: Option<Arc<Control>>,
    /// While this is set, no instance is ordered.
    pub scale_up: Option<Arc<Control>>,
}

impl Pauses {
    /// The pause that stops a removal for this reason. None stops one that AWS would make anyway.
    pub fn stopping(&self, reason: RemovalReason) -> Option<&Arc<Control>> {
        self.scale_down.as_ref().filter(|_| !matches!(reason, RemovalReason::Maintenance | RemovalReason::Interrupted))
    }
}

impl Group {
    /// Ends the backoff, and forgets the failures that would lengthen the next one or keep the group from being asked.
    pub fn retry(&mut self, relearn: bool) {
        self.backoff = None;
        self.zone_launches = Default::default();
        self.trials.retain(|trial| !trial.has_missed());
        if relearn {
            self.learned = None;
        }
    }
}

impl Groups {
    /// The index of the one group that has this name, or `None` for all groups if there is no name.
    pub fn scope_called(&self, name: Option<&str>) -> Result<Option<usize>, String> {
        let Some(name) = name else { return Ok(None) };
        match self.called(name)[..] {
            [index] => Ok(Some(index)),
            [] => Err(format!("no managed group is named {name:?}")),
            _ => Err(format!("several groups have the short name {name:?}; give the full one")),
        }
    }

    /// The indexes of the groups that a control means by this name: the one that has it as its own, or else all that
    /// have it as their short name.
    pub fn called(&self, name: &str) -> Vec<usize> {
        if let Ok(index) = self.position(name) {
            return vec![index];
        }
        (0..self.all.len()).filter(|index| self.all[*index].details.short_name.as_deref() == Some(name)).collect()
    }
}
