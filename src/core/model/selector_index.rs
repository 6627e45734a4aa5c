//! An index of pod selectors, so that a pod need not be tested against all of them.

use std::hash::BuildHasher;

use super::{HashMap, Identity, Name, PodSelector};

/// Finds the few selectors, among thousands, that may match a pod. The caller tests those.
///
/// Each selector is in the bucket of one namespace and label that a match must have, or of as much of that as it names.
#[derive(Default)]
pub struct SelectorIndex {
    buckets: HashMap<u64, Vec<usize>>,
}

impl SelectorIndex {
    /// Adds a selector under an id of the caller's choosing.
    pub fn insert(&mut self, selector: &PodSelector, id: usize) {
        if selector.labels.selects_nothing() {
            return;
        }
        let namespace = match (&selector.namespaces[..], &selector.namespace_selector) {
            ([only], None) => only.as_str(),
            _ => "",
        };
        let buckets_for = |(key, values): (&Name, &[Name])| -> Vec<u64> {
            values.iter().map(|value| self.bucket(namespace, key, value)).collect()
        };
        let occupancy = |buckets: &Vec<u64>| {
            buckets.iter().filter_map(|bucket| self.buckets.get(bucket)).map(Vec::len).sum::<usize>()
        };
        let emptiest = selector.labels.anchors().map(buckets_for).min_by_key(occupancy);
        for bucket in emptiest.unwrap_or_else(|| vec![self.bucket(namespace, "", "")]) {
            self.buckets.entry(bucket).or_default().push(id);
        }
    }

    /// The ids of the selectors that may match the pod, in ascending order and each once.
    pub fn candidates(&self, pod: &Identity) -> Vec<usize> {
        let mut found = Vec::new();
        if self.buckets.is_empty() {
            return found;
        }
        for (key, value) in pod.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain([("", "")]) {
            for namespace in [pod.namespace.as_str(), ""] {
                found.extend(self.buckets.get(&self.bucket(namespace, key, value)).into_iter().flatten());
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    fn bucket(&self, namespace: &str, key: &str, value: &str) -> u64 {
        self.buckets.hasher().hash_one((namespace, key, value))
    }
}
