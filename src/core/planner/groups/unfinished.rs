//! Has the provider take back what a termination has left behind when it was cut short.
//!
//! Cluster API's termination has two steps: a mark on the Machine, and a lower size. A mark that stays would decide
//! which Machine goes at the next scale-down, busy or not. But while the second step may still land, the mark is what
//! keeps it from taking another Machine. So the mark is taken off only once no write can still be on its way.

use tideline_cloudprovider::CloudError;

use super::{Group, Ownership};
use crate::model::Time;
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{Action, Notice, Outbox};

/// The state of the clean-up in one group.
#[derive(Clone, Default)]
pub(super) struct Unfinished {
    /// Since when reads have shown the same unfinished terminations.
    pub since: Time,
    pub in_flight: bool,
}

impl Group {
    pub(super) fn abandon_unfinished_terminations(&mut self, out: &mut Outbox) {
        // In another cluster's group, they are that cluster's autoscaler's.
        if self.details.unfinished_terminations.is_empty()
            || self.ownership != Ownership::ThisCluster
            || self.is_writing()
            || !Safeguard::AbandonUnfinishedTerminations.holds()
        {
            return;
        }
        let calls = self.details.unfinished_terminations.iter().filter_map(|id| self.terminating.last_activity(id));
        let cannot_land_from = calls.fold(self.unfinished.since, Time::max) + self.provider.write_lag;
        if self.read_asked < cannot_land_from {
            self.read_soon(cannot_land_from);
        } else if self.is_fresh(out.now) {
            self.unfinished.in_flight = true;
            out.act(Action::AbandonTerminations { group: self.name.clone() });
        }
    }

    pub(super) fn on_abandoned(&mut self, result: Result<(), CloudError>, out: &mut Outbox) {
        self.unfinished = Unfinished { since: out.now, in_flight: false };
        self.fresh_at = None;
        let group = self.name.clone();
        // After a failure, the next listing shows them again.
        let instances = std::mem::take(&mut self.details.unfinished_terminations);
        out.note(match result {
            Ok(()) => Notice::TerminationsAbandoned { group, instances: instances.iter().map(Into::into).collect() },
            Err(error) => {
                Notice::GroupWarning { group, warning: format!("cannot take back an unfinished termination: {error}") }
            }
        });
    }
}
