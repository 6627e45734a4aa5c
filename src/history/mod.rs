//! The history: what Tideline has decided in the last week, and the last hours' nodes, pending pods and cost.
//!
//! The leader's [`Recorder`] makes entries from the planner's notices. The history is stored under one key of the
//! status ConfigMap, from which the next leader continues it, and from which the commands read it.

mod entry;
mod recorder;
mod search;
mod series;
mod stored;
#[cfg(test)]
mod tests;
mod wording;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tideline_core::model::{HashSet, Time};

pub use self::entry::{Entry, Facts, Kind};
pub use self::recorder::Recorder;
pub use self::search::Subject;
use self::series::Series;
pub use self::series::{POINT_PERIOD, Point, SERIES_SPAN};

/// The key in the `binaryData` of the status ConfigMap.
pub const HISTORY_KEY: &str = "tideline-history";
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_ENTRIES: usize = 1000;
/// Every write of the status carries the stored history.
const MAX_STORED_BYTES: usize = 48 * 1024;
/// An entry names this many pods at most. Old entries keep only [`FEW_PODS`] when room runs short.
const MAX_PODS_OF_AN_ENTRY: usize = 50;
pub const FEW_PODS: usize = 3;
const MAX_PODS_IN_ALL: usize = 3500;
/// So many of the newest entries keep all their pods, even if the oldest entries must go for that.
const ENTRIES_KEPT_WHOLE: usize = 10;

/// The entries and the series, within their limits.
#[derive(Debug, Default)]
pub struct History {
    since: Time,
    entries: Vec<Entry>,
    series: Series,
    /// The stored form, as of the last call of [`Self::encode`].
    encoded: Vec<u8>,
    has_changed: bool,
}

/// The history that the leader's loop adds to, and that the writer of the status stores.
#[derive(Clone)]
pub struct SharedHistory(Arc<Mutex<History>>);

impl SharedHistory {
    pub fn new(now: Time) -> Self {
        Self(Arc::new(Mutex::new(History::new(now))))
    }

    pub fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl History {
    pub fn new(now: Time) -> Self {
        Self { since: Time::from_seconds(now.seconds()), ..Self::default() }
    }

    /// Reads the stored form. The error's text is written to follow "cannot read the history:".
    pub fn decode(stored: &[u8]) -> Result<Self> {
        stored::decode(stored)
    }

    /// How far back the record goes. Anything older was never recorded, or has been dropped.
    pub fn since(&self) -> Time {
        self.since
    }

    /// The entries, the oldest first.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The points of the last [`SERIES_SPAN`], the oldest first. The last one still changes.
    pub fn series(&self) -> &[Point] {
        self.series.points()
    }

    /// The latest entry about the start or the end of an instance's removal.
    fn last_removal_of(&self, instance: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.kind().ends_a_removal() && entry.instance == instance)
    }

    pub fn add(&mut self, entry: Entry) {
        let mut entry = entry.bounded();
        keep_first_pods(&mut entry, MAX_PODS_OF_AN_ENTRY);
        self.share_parts(&mut entry);
        let now = entry.at;
        // The last leader's clock may have been ahead of ours.
        self.entries.insert(self.entries.partition_point(|earlier| earlier.at <= now), entry);
        self.tidy(now);
    }

    /// Counts a scan's figures toward the series. Only a new point is a reason to encode the history again.
    pub fn sample(&mut self, sample: Point) {
        if self.series.add(sample) {
            self.tidy(sample.at);
        }
    }

    /// Takes in whatever another copy has and this one lacks.
    pub fn merge(&mut self, mut other: Self, now: Time) {
        other.entries.retain(|theirs| !self.entries.iter().any(|ours| ours.is_same_event(theirs)));
        other.entries.append(&mut self.entries);
        other.entries.sort_by_key(|entry| entry.at);
        self.entries = other.entries;
        self.since = self.since.min(other.since);
        for point in other.series.points() {
            self.series.add(*point);
        }
        self.tidy(now);
    }

    /// Whether [`Self::encoded`] is out of date.
    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// Brings the stored form up to date, and drops what does not fit into it.
    pub fn encode(&mut self) {
        self.encoded = loop {
            match stored::encode(self) {
                Some(encoded) if encoded.len() <= MAX_STORED_BYTES => break encoded,
                _ if self.name_fewer_pods() => {}
                _ if self.entries.is_empty() => break Vec::new(),
                // Dropping more than is needed saves encoding twice for each of the next entries.
                Some(encoded) => {
                    let fitting = self.entries.len() * MAX_STORED_BYTES / encoded.len();
                    self.drop_oldest(self.entries.len() - fitting * 49 / 50);
                }
                None => self.drop_oldest(self.entries.len().div_ceil(4)),
            }
        };
        self.has_changed = false;
    }

    /// The stored form. It is empty until [`Self::encode`] has been called.
    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    /// Points the entry's parts at equal ones that are in memory already.
    fn share_parts(&self, entry: &mut Entry) {
        if let Some(earlier) = self.entries.iter().rev().find(|earlier| earlier.facts == entry.facts) {
            entry.facts = Arc::clone(&earlier.facts);
        }
        for index in 0..entry.pods.len() {
            let (before, [pod, ..]) = entry.pods.split_at_mut(index) else { break };
            let mut known = before.iter().chain(self.entries.iter().rev().flat_map(|earlier| &earlier.pods));
            if let Some(earlier) = known.find(|earlier| earlier.owner == pod.owner) {
                pod.owner = Arc::clone(&earlier.owner);
            }
        }
    }

    /// Applies every limit but that on the stored size.
    fn tidy(&mut self, now: Time) {
        self.has_changed = true;
        self.series.expire(now);
        self.drop_ended_removals();
        let oldest_kept = Time::from_seconds((now - MAX_AGE).seconds());
        let too_old = self.entries.partition_point(|entry| entry.at < oldest_kept);
        self.drop_oldest(too_old.max(self.entries.len().saturating_sub(MAX_ENTRIES)));
        self.since = self.since.max(oldest_kept);
        while self.entries.iter().map(|entry| entry.pods.len()).sum::<usize>() > MAX_PODS_IN_ALL
            && self.name_fewer_pods()
        {}
    }

    /// Drops the entry about the start of a removal once a later one says how it ended.
    fn drop_ended_removals(&mut self) {
        let Some(first) = self.entries.iter().position(|entry| entry.kind() == Kind::Removing) else { return };
        let mut ended = HashSet::default();
        for index in (first..self.entries.len()).rev() {
            let entry = &self.entries[index];
            if entry.kind().ends_a_removal() && !ended.insert(entry.instance.clone()) && entry.kind() == Kind::Removing
            {
                self.entries.remove(index);
            }
        }
    }

    fn drop_oldest(&mut self, count: usize) {
        if let Some(last) = self.entries.drain(..count).next_back() {
            self.since = self.since.max(last.at);
        }
    }

    /// Shortens the oldest quarter of the long lists of pods. Returns false if there is none to shorten.
    fn name_fewer_pods(&mut self) -> bool {
        let older = self.entries.len().saturating_sub(ENTRIES_KEPT_WHOLE);
        let mut long = Vec::from_iter(self.entries[..older].iter_mut().filter(|entry| entry.pods.len() > FEW_PODS));
        long.truncate(long.len().div_ceil(4).max(ENTRIES_KEPT_WHOLE));
        for entry in &mut long {
            keep_first_pods(entry, FEW_PODS);
        }
        !long.is_empty()
    }
}

fn keep_first_pods(entry: &mut Entry, count: usize) {
    if entry.pods.len() > count {
        entry.pods = entry.pods[..count].into();
    }
}
