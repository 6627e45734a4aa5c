//! What the planner has to say, until the next poll returns it.

use super::{Action, Notice};
use crate::model::Time;

/// Where the parts of the planner put what the next poll returns.
#[derive(Default)]
pub(in crate::planner) struct Outbox {
    pub now: Time,
    pub actions: Vec<Action>,
    pub notices: Vec<Notice>,
    pub wake: Option<Time>,
    /// Something changed that a scan would act on.
    pub rescan: bool,
}

impl Outbox {
    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn note(&mut self, notice: Notice) {
        self.notices.push(notice);
    }

    /// Whether `at` has come. If not, the planner is woken when it does.
    pub fn reached(&mut self, at: Time) -> bool {
        if at > self.now {
            self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
        }
        at <= self.now
    }
}
