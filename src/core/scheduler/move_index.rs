//! Finds the few moves, among all that a sandbox has made, that a new tally must count.
//!
//! Moves are indexed only when a tally asks, so those that are tried and reverted in between cost nothing.

use std::hash::Hash;

use super::sandbox::Step;
use crate::model::{HashMap, Name, Pod, PodSelector, PodTerm};

/// Indexes the pod moves in a sandbox's journal by label and by anti-affinity term.
#[derive(Default)]
pub(super) struct MoveIndex<'a> {
    by_label: HashMap<&'a Name, PositionIndex<&'a Name>>,
    by_anti_affinity: PositionIndex<&'a PodTerm>,
}

/// Positions in the journal, by key. Some are of moves that have been reverted, so the caller tests what it finds
/// there.
struct PositionIndex<K> {
    indexed_up_to: usize,
    positions: HashMap<K, Vec<u32>>,
}

impl<K> Default for PositionIndex<K> {
    fn default() -> Self {
        Self { indexed_up_to: 0, positions: HashMap::default() }
    }
}

impl<K: Eq + Hash> PositionIndex<K> {
    /// Indexes the steps that have been added to the journal since the last call.
    fn catch_up<'a, I: IntoIterator<Item = K>>(&mut self, journal: &[Step<'a>], keys: impl Fn(&'a Pod) -> I) {
        for (position, step) in journal.iter().enumerate().skip(self.indexed_up_to) {
            let Some(change) = step.pod_change() else { continue };
            for key in keys(change.pod) {
                self.positions.entry(key).or_default().push(position as u32);
            }
        }
        self.indexed_up_to = journal.len();
    }

    fn rewind(&mut self, length: usize) {
        self.indexed_up_to = self.indexed_up_to.min(length);
    }
}

impl<'a> MoveIndex<'a> {
    /// Notes that the journal has been cut back to this length.
    pub fn rewind(&mut self, length: usize) {
        for index in self.by_label.values_mut() {
            index.rewind(length);
        }
        self.by_anti_affinity.rewind(length);
    }

    /// The positions of the moves of pods that the selector may match, in order.
    pub fn selected(&mut self, journal: &[Step<'a>], selector: &'a PodSelector) -> Vec<u32> {
        let per_requirement = selector.labels.anchors().map(|(key, values)| {
            let index = self.by_label.entry(key).or_default();
            index.catch_up(journal, |pod| pod.identity.labels.get(key));
            Vec::from_iter(values.iter().filter_map(|value| index.positions.get(value)).flatten().copied())
        });
        match per_requirement.min_by_key(Vec::len) {
            Some(fewest) => distinct(fewest),
            None => (0..journal.len() as u32).collect(),
        }
    }

    /// The positions of the moves of pods that may have this anti-affinity term, in order.
    pub fn carrying(&mut self, journal: &[Step<'a>], term: &PodTerm) -> Vec<u32> {
        self.by_anti_affinity.catch_up(journal, |pod| pod.needs.anti_affinity.iter().map(|term| &**term));
        distinct(self.by_anti_affinity.positions.get(term).cloned().unwrap_or_default())
    }
}

fn distinct(mut positions: Vec<u32>) -> Vec<u32> {
    positions.sort_unstable();
    positions.dedup();
    positions
}
