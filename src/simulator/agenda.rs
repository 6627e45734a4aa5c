//! A queue of things that are due at a simulated time. The simulation, the cluster and the cloud each have one.

use std::collections::BTreeMap;

use tideline_core::model::Time;

/// Items come out in order of time. Those due at the same time come out in the order that they were added.
pub struct Agenda<T> {
    items: BTreeMap<(Time, u64), T>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, at: Time, item: T) {
        self.added += 1;
        self.items.insert((at, self.added), item);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.items.retain(|_, item| keep(item));
    }

    /// Returns when the first item is due.
    pub fn next(&self) -> Option<Time> {
        self.items.first_key_value().map(|((at, _), _)| *at)
    }

    /// Removes and returns the first item, if it is due by `now`.
    pub fn take_due(&mut self, now: Time) -> Option<T> {
        self.items.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
