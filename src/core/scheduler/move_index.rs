//! Finds the few moves, among all that a sandbox has made, that a new tally must count.
//!
//! Moves are filed only when a tally asks, so those that are tried and taken back in between cost nothing.

use std::hash::Hash;

use super::sandbox::Step;
use crate::model::{HashMap, Name, Pod, PodSelector, PodTerm};

#[derive(Default)]
pub(super) struct MoveIndex<'a> {
    by_label: HashMap<&'a Name, PositionIndex<&'a Name>>,
    by_anti_affinity: PositionIndex<&'a PodTerm>,
}

/// Positions in the journal. Some are of moves that have been taken back, so the caller tests what it finds there.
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
    fn catch_up<'a, I: IntoIterator<Item = K>>(&mut self, journal: &[Step<'a>], keys: impl Fn(&'a Pod) -> I) {
        for (at, step) in journal.iter().enumerate().skip(self.indexed_up_to) {
            for key in step.pod_change().into_iter().flat_map(|(pod, ..)| keys(pod)) {
                self.positions.entry(key).or_default().push(at as u32);
            }
        }
        self.indexed_up_to = journal.len();
    }
}

impl<'a> MoveIndex<'a> {
    pub fn rewind(&mut self, length: usize) {
        let labels = self.by_label.values_mut().map(|index| &mut index.indexed_up_to);
        labels.chain([&mut self.by_anti_affinity.indexed_up_to]).for_each(|filed| *filed = length.min(*filed));
    }

    pub fn selected(&mut self, journal: &[Step<'a>], selector: &'a PodSelector) -> Vec<u32> {
        let anchored = selector.labels.anchors().map(|(key, values)| {
            let index = self.by_label.entry(key).or_default();
            index.catch_up(journal, |pod| pod.identity.labels.get(key));
            Vec::from_iter(values.iter().filter_map(|value| index.positions.get(value)).flatten().copied())
        });
        anchored.min_by_key(Vec::len).map_or_else(|| (0..journal.len() as u32).collect(), distinct)
    }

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
