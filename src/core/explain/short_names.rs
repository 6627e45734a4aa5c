//! Puts groups' short names into what the planner says. The planner itself knows a group only by its full name.

use crate::model::{GroupNames, Name};
use crate::planner::{Concern, Notice, RemovalInfo, Resize};

impl Notice {
    /// Returns a copy to show to people. Whatever a program matches on must come from the original.
    pub fn with_short_name(&self, names: &GroupNames) -> Self {
        let mut notice = self.clone();
        if let Some(group) = notice.group_mut() {
            *group = names.short(group).into();
        }
        notice
    }

    /// A control's group is left out, because it is shown as it was typed.
    fn group_mut(&mut self) -> Option<&mut Name> {
        match self {
            Self::GroupFound { group, .. }
            | Self::GroupLost { group }
            | Self::GroupWarning { group, .. }
            | Self::ReplyIncomplete { group, .. }
            | Self::WriteRefused { group, .. }
            | Self::ScalingUp(Resize { group, .. })
            | Self::ScaledUp { resize: Resize { group, .. }, .. }
            | Self::ScaleUpFailed { group, .. }
            | Self::CapacityCancelled { group, .. }
            | Self::CordonedToCancel { group, .. }
            | Self::CapacityOwed { group, .. }
            | Self::TerminationsAbandoned { group, .. }
            | Self::UnregisteredRemoved { group, .. }
            | Self::UnregisteredRemovalFailed { group, .. }
            | Self::RemovalStarted { removal: RemovalInfo { group, .. }, .. }
            | Self::NodeRemoved { removal: RemovalInfo { group, .. }, .. }
            | Self::RemovalFailed { removal: RemovalInfo { group, .. }, .. }
            | Self::Consolidating { new_nodes: Some((group, _)), .. } => Some(group),
            _ => None,
        }
    }
}

impl Concern {
    /// Returns a copy to show to people.
    pub fn with_short_name(&self, names: &GroupNames) -> Self {
        Self { group: names.short(&self.group).into(), kind: self.kind.clone() }
    }
}
