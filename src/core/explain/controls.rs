//! Finds the operator's pauses and drains that bear on a group or a node, and words the commands that act on those.

use super::Explainer;
use crate::model::{CONTROLS_CONFIG_MAP, Control, PauseScope, Request};
use crate::planner::{ControlReport, ControlState};
use crate::text::operand;

/// A pause that is in force, as one direction of scaling feels it.
pub(super) struct Pause {
    pub covers_all_groups: bool,
    /// This says who asked, why, and until when.
    pub message: String,
    pub fix: String,
}

impl<'a> Explainer<'a> {
    /// The pauses that stop `direction` in the group. Without a group, only those that cover all groups.
    pub(super) fn pauses(self, direction: PauseScope, group: Option<&str>) -> Vec<Pause> {
        let names = &self.report.group_names;
        let describe = |report: &ControlReport| {
            let Control { request: Request::Pause { scope, group: paused, until }, origin, .. } =
                report.control.as_ref()?
            else {
                return None;
            };
            let paused = paused.as_ref().map(|typed| names.resolve(typed));
            if report.state.is_over() || !scope.covers(direction) || (paused.is_some() && paused != group) {
                return None;
            }
            let paused = paused.map(|full| names.short(full));
            let what = if *scope == PauseScope::All { "all scaling" } else { scope.name() };
            let place = paused.map(|name| format!(" in group {name}")).unwrap_or_default();
            let end = until.map(|until| format!(" until {until}")).unwrap_or_default();
            let fix = if report.state == ControlState::Malformed {
                format!("mend or delete the malformed entry {:?} of ConfigMap {CONTROLS_CONFIG_MAP}", report.entry)
            } else {
                let flag = paused.map(|name| format!(" --group {}", operand(name))).unwrap_or_default();
                format!("if the pause is no longer needed, run `tideline resume {}{flag}`", scope.name())
            };
            let message = format!("{what} is paused{place}{end}{origin}");
            Some(Pause { covers_all_groups: paused.is_none(), message, fix })
        };
        self.report.controls.iter().filter_map(describe).collect()
    }

    /// The drain of this node that an operator has asked for, unless it is over.
    pub(super) fn requested_drain(self, node: &str) -> Option<&'a ControlReport> {
        self.report.controls.iter().filter(|report| !report.state.is_over()).find(|report| {
            let request = report.control.as_ref().map(|control| &control.request);
            matches!(request, Some(Request::Drain { node: drained, .. }) if drained == node)
        })
    }

    /// The command that ends a group's backoff, and with `relearn` forgets what its nodes have shown.
    pub(super) fn retry_command(self, group: &str, relearn: bool) -> String {
        let name = operand(self.report.group_names.short(group));
        format!("`tideline retry group/{name}{}`", if relearn { " --relearn" } else { "" })
    }
}
