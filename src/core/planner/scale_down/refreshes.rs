//! Tracks whether the cloud is itself replacing a group's nodes, in an instance refresh or an EKS upgrade.
//!
//! The cloud is asked only about groups in which a node is to be replaced, so this costs no calls at rest.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind};

use crate::model::{Name, Time};
use crate::planner::types::{Action, Notice, Outbox, UnremovableReason};

/// An answer that is older than this is asked for again.
pub(super) const MAX_ANSWER_AGE: Duration = Duration::from_secs(30);

/// What the cloud last said about each group's instance refresh.
#[derive(Clone, Default)]
pub(in crate::planner) struct Refreshes {
    by_group: BTreeMap<Name, Status>,
    has_warned: bool,
}

#[derive(Clone, Default)]
struct Status {
    is_running: bool,
    /// When the question behind `is_running` was asked.
    as_of: Option<Time>,
    /// When the question that has no answer yet was asked.
    asking_since: Option<Time>,
}

impl Refreshes {
    /// Passes if the cloud, when asked at `not_before` or later, said that it is leaving the group alone.
    pub(super) fn check(&mut self, group: &Name, not_before: Time, out: &mut Outbox) -> Result<(), UnremovableReason> {
        let status = self.by_group.entry(group.clone()).or_default();
        if status.asking_since.is_none() && status.as_of < Some(not_before.max(out.now - MAX_ANSWER_AGE)) {
            status.asking_since = Some(out.now);
            out.act(Action::ReadRefresh { group: group.clone() });
        }
        if status.is_running {
            Err(UnremovableReason::InstanceRefresh)
        } else if status.as_of < Some(not_before) {
            Err(UnremovableReason::RefreshUnknown)
        } else {
            Ok(())
        }
    }

    /// Whether a refresh was running according to the last answer, however old that is.
    pub fn was_running(&self, group: &Name) -> bool {
        self.by_group.get(group).is_some_and(|status| status.is_running)
    }

    /// Records the cloud's answer. Without the permission to ask, Tideline warns once and assumes that no refresh runs.
    pub fn on_read(&mut self, group: Name, result: Result<bool, CloudError>, out: &mut Outbox) {
        let status = self.by_group.entry(group.clone()).or_default();
        let asked = status.asking_since.take().unwrap_or(out.now);
        status.is_running = match result {
            Ok(is_running) => is_running,
            Err(error) if error.kind == CloudErrorKind::Denied => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    let warning =
                        format!("nodes are replaced without regard to an instance refresh or an EKS upgrade: {error}");
                    out.note(Notice::GroupWarning { group, warning });
                }
                false
            }
            Err(_) => return,
        };
        status.as_of = Some(asked);
    }
}
