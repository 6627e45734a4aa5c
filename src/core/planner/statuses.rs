//! Writes the status of custom objects, such as ProvisioningRequests, and retries the writes that fail.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::{Key, Kind, Time};
use crate::planner::types::{Action, Notice, Outbox, Status};

const RETRY_DELAY: Duration = Duration::from_secs(15);
const MAX_WRITES_IN_FLIGHT: usize = 4;

/// The status that each custom object should have, and the writes that bring it about.
#[derive(Clone, Default)]
pub(super) struct Statuses {
    wanted: BTreeMap<Kind, BTreeMap<Key, Status>>,
    /// The objects whose status has yet to be sent, each with the earliest time for that.
    due: BTreeMap<(Kind, Key), Time>,
    in_flight: BTreeSet<(Kind, Key)>,
    /// The kinds whose last write failed. A failure is announced only when it is the first in a row.
    failing: BTreeSet<Kind>,
}

impl Statuses {
    /// Replaces the wanted statuses of one kind, and returns a notice for each object whose last condition is new.
    pub fn set(&mut self, kind: Kind, statuses: impl Iterator<Item = (Key, Status)>) -> Vec<Notice> {
        let before = self.wanted.insert(kind, statuses.collect()).unwrap_or_default();
        let mut notices = Vec::new();
        for (key, status) in self.wanted[&kind].iter().filter(|(key, status)| before.get(key) != Some(status)) {
            self.due.entry((kind, key.clone())).or_default();
            let previous = before.get(key).and_then(|status| status.conditions.last());
            if let Some(condition) = status.conditions.last()
                && Some(condition) != previous
            {
                notices.push(Notice::Verdict { kind, key: key.clone(), message: condition.message.clone() });
            }
        }
        self.due.retain(|(kind, key), _| self.wanted[kind].contains_key(key));
        notices
    }

    pub fn write_if_due(&mut self, out: &mut Outbox) {
        self.due.retain(|(kind, key), not_before| {
            let Some(status) = self.wanted[kind].get(key) else { return false };
            let may_send = self.in_flight.len() < MAX_WRITES_IN_FLIGHT && out.reached(*not_before);
            // An object whose last write is still in flight waits for that.
            let is_sent = may_send && self.in_flight.insert((*kind, key.clone()));
            if is_sent {
                out.act(Action::WriteStatus { kind: *kind, key: key.clone(), status: status.clone() });
            }
            !is_sent
        });
    }

    pub fn on_written(&mut self, kind: Kind, key: Key, result: Result<(), String>, out: &mut Outbox) {
        let object = (kind, key);
        self.in_flight.remove(&object);
        let Err(error) = result else {
            self.failing.remove(&kind);
            return;
        };
        self.due.insert(object, out.now + RETRY_DELAY);
        if self.failing.insert(kind) {
            out.note(Notice::StatusFailed { kind, error });
        }
    }
}
