//! Keeping the status of custom objects as the planner sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::{Key, Kind, Time};
use crate::planner::types::{Action, Notice, Outbox, Status};

const RETRY: Duration = Duration::from_secs(15);
const MAX_IN_FLIGHT: usize = 4;

#[derive(Default)]
pub(super) struct Statuses {
    wanted: BTreeMap<Kind, BTreeMap<Key, Status>>,
    /// Those that have yet to be sent, and from when they may be.
    due: BTreeMap<(Kind, Key), Time>,
    in_flight: BTreeSet<(Kind, Key)>,
    failing: BTreeSet<Kind>,
}

impl Statuses {
    /// Takes all that are wanted of one kind, and returns the objects whose last condition is new.
    pub fn set(&mut self, kind: Kind, statuses: impl Iterator<Item = (Key, Status)>) -> Vec<Notice> {
        let (before, mut news) = (self.wanted.insert(kind, statuses.collect()).unwrap_or_default(), Vec::new());
        for (key, status) in self.wanted[&kind].iter().filter(|(key, status)| before.get(key) != Some(status)) {
            self.due.entry((kind, key.clone())).or_default();
            let known = before.get(key).and_then(|known| known.conditions.last());
            let verdict = status.conditions.last().filter(|verdict| Some(*verdict) != known);
            news.extend(verdict.map(|it| Notice::Verdict { kind, key: key.clone(), message: it.message.clone() }));
        }
        self.due.retain(|(kind, key), _| self.wanted[kind].contains_key(key));
        news
    }

    pub fn write_if_due(&mut self, out: &mut Outbox) {
        self.due.retain(|(kind, key), at| {
            let Some(status) = self.wanted[kind].get(key) else { return false };
            let goes =
                self.in_flight.len() < MAX_IN_FLIGHT && out.reached(*at) && self.in_flight.insert((*kind, key.clone()));
            if goes {
                out.act(Action::WriteStatus { kind: *kind, key: key.clone(), status: status.clone() });
            }
            !goes
        });
    }

    pub fn on_written(&mut self, object: (Kind, Key), result: Result<(), String>, out: &mut Outbox) {
        self.in_flight.remove(&object);
        let kind = object.0;
        let Err(error) = result else {
            self.failing.remove(&kind);
            return;
        };
        self.due.insert(object, out.now + RETRY);
        if self.failing.insert(kind) {
            out.note(Notice::StatusFailed { kind, error });
        }
    }
}
