use std::hash::BuildHasher;

use super::{HashMap, Identity, PodSelector};

/// Finds the few selectors, among thousands, that may match a pod. The caller tests those.
///
/// Each is filed under one namespace and label that a match must have, or under as much of that as it names.
#[derive(Default)]
pub struct SelectorIndex {
    filed: HashMap<u64, Vec<usize>>,
}

impl SelectorIndex {
    pub fn insert(&mut self, selector: &PodSelector, id: usize) {
        if selector.labels.selects_nothing() {
            return;
        }
        let namespace = match (&selector.namespaces[..], &selector.namespace_selector) {
            ([only], None) => only.as_str(),
            _ => "",
        };
        let drawers = |(key, values): (&super::Name, &[super::Name])| -> Vec<u64> {
            values.iter().map(|value| self.drawer(namespace, key, value)).collect()
        };
        let crowding =
            |drawers: &Vec<u64>| drawers.iter().filter_map(|d| self.filed.get(d)).map(Vec::len).sum::<usize>();
        let emptiest = selector.labels.anchors().map(drawers).min_by_key(crowding);
        for drawer in emptiest.unwrap_or_else(|| vec![self.drawer(namespace, "", "")]) {
            self.filed.entry(drawer).or_default().push(id);
        }
    }

    /// In ascending order, each once.
    pub fn candidates(&self, pod: &Identity) -> Vec<usize> {
        let mut found = Vec::new();
        if self.filed.is_empty() {
            return found;
        }
        for (key, value) in pod.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain([("", "")]) {
            for namespace in [pod.namespace.as_str(), ""] {
                found.extend(self.filed.get(&self.drawer(namespace, key, value)).into_iter().flatten());
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    fn drawer(&self, namespace: &str, key: &str, value: &str) -> u64 {
        self.filed.hasher().hash_one((namespace, key, value))
    }
}
