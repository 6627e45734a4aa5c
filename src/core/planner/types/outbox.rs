//! The actions and notices that the planner has produced, held until the next poll returns them.

use super::{Action, Notice};
use crate::model::Time;

/// Where the parts of the planner put what the next poll returns.
#[derive(Clone, Default)]
pub(in crate::planner) struct Outbox {
    /// The time of the poll or the outcome that is being handled.
    pub now: Time,
    pub actions: Vec<Action>,
    pub notices: Vec<Notice>,
    /// The earliest time at which some part wants to be polled again.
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

    /// Asks for a poll at `time`, unless that has passed.
    pub fn wake_at(&mut self, time: Time) {
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
    }

    /// Whether `time` has come. If not, the planner is woken when it does.
    pub fn reached(&mut self, time: Time) -> bool {
        self.wake_at(time);
        time <= self.now
    }
}
