//! Counts the pods of each PodDisruptionBudget as they change, so that no budget's status needs a pass over all pods.

use std::collections::{BTreeMap, BTreeSet};

use tideline_core::model::{Cluster, HashMap, Key, Pod, SelectorIndex, Uid};

use super::Kube;
use crate::scenario::ObjectId;

#[derive(Default)]
pub(super) struct BudgetCounts {
    counts: BTreeMap<Key, PodCounts>,
    /// What each pod that some budget selects has been counted as.
    counted: HashMap<Uid, CountedPod>,
    /// Every selector that a budget has ever had. Its ids are positions in `selector_owners`.
    selectors: SelectorIndex,
    selector_owners: Vec<Key>,
    /// The budgets that have ever selected a pod of each controller.
    by_owner: BTreeMap<ObjectId, BTreeSet<Key>>,
    /// The budgets whose status may no longer be what was last written.
    pub outdated: BTreeSet<Key>,
}

/// The pods that one budget selects.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PodCounts {
    pub selected: u32,
    pub healthy: u32,
    /// No count is zero.
    pub by_owner: BTreeMap<ObjectId, u32>,
}

struct CountedPod {
    budgets: Vec<Key>,
    is_healthy: bool,
    owner: Option<ObjectId>,
}

impl PodCounts {
    fn add(&mut self, pod: &CountedPod, delta: i32) {
        self.selected = self.selected.strict_add_signed(delta);
        self.healthy = self.healthy.strict_add_signed(if pod.is_healthy { delta } else { 0 });
        if let Some(owner) = &pod.owner {
            let count = self.by_owner.entry(owner.clone()).or_default();
            *count = count.strict_add_signed(delta);
            if *count == 0 {
                self.by_owner.remove(owner);
            }
        }
    }
}

impl BudgetCounts {
    pub fn of(&self, budget: &Key) -> Option<&PodCounts> {
        self.counts.get(budget)
    }

    /// The budgets that select the pod, in order.
    pub fn selecting(&self, pod: &Pod, cluster: &Cluster) -> Vec<Key> {
        let selects =
            |key: &&Key| cluster.budgets.get(key).is_some_and(|budget| cluster.selects(&budget.pods, &pod.identity));
        let candidates = self.selectors.candidates(&pod.identity).into_iter().map(|id| &self.selector_owners[id]);
        BTreeSet::from_iter(candidates.filter(selects).cloned()).into_iter().collect()
    }

    /// Notes that the number of replicas that a controller wants has changed.
    pub fn on_scaled(&mut self, owner: &ObjectId) {
        self.outdated.extend(self.by_owner.get(owner).into_iter().flatten().cloned());
    }

    fn add(&mut self, pod: &CountedPod, delta: i32) {
        for key in &pod.budgets {
            self.counts.entry(key.clone()).or_default().add(pod, delta);
            self.outdated.insert(key.clone());
            if let Some(owner) = &pod.owner {
                self.by_owner.entry(owner.clone()).or_default().insert(key.clone());
            }
        }
    }
}

impl Kube {
    /// Brings the counts up to date with a pod that has come, gone, or changed in its labels, owner or health.
    pub(super) fn count_for_budgets(&mut self, uid: Uid) {
        if let Some(before) = self.budget_counts.counted.remove(&uid) {
            self.budget_counts.add(&before, -1);
        }
        let Some(pod) = self.model.pod(uid) else { return };
        let budgets = self.budget_counts.selecting(pod, &self.model);
        if !budgets.is_empty() {
            let owner = self.pods.get(&uid).and_then(|pod| pod.owner.clone());
            let counted = CountedPod { budgets, is_healthy: self.is_ready(uid), owner };
            self.budget_counts.add(&counted, 1);
            self.budget_counts.counted.insert(uid, counted);
        }
    }

    /// Counts all pods again for a budget that has been created, or has a new selector.
    pub(super) fn on_new_budget_selector(&mut self, key: &Key) {
        let Some(budget) = self.model.budgets.get(key) else { return };
        self.budget_counts.selectors.insert(&budget.pods, self.budget_counts.selector_owners.len());
        self.budget_counts.selector_owners.push(key.clone());
        let was_counted = |uid: &Uid| self.budget_counts.counted.get(uid).is_some_and(|pod| pod.budgets.contains(key));
        let affected =
            self.model.pods().filter(|pod| was_counted(&pod.uid) || self.model.selects(&budget.pods, &pod.identity));
        for uid in Vec::from_iter(affected.map(|pod| pod.uid)) {
            self.count_for_budgets(uid);
        }
    }

    /// Counts a budget's pods from scratch, for the test that holds the kept counts against that.
    #[cfg(test)]
    pub fn assert_budgets_are_current(&self) {
        for (key, budget) in &self.model.budgets {
            let mut counts = PodCounts::default();
            for pod in self.model.pods().filter(|pod| self.model.selects(&budget.pods, &pod.identity)) {
                let owner = self.pods[&pod.uid].owner.clone();
                counts.add(&CountedPod { budgets: Vec::new(), is_healthy: self.is_ready(pod.uid), owner }, 1);
            }
            assert_eq!(self.budget_counts.of(key).cloned().unwrap_or_default(), counts, "{key}");
            let is_written = budget.disruptions_allowed == self.budget_status(key).allowed;
            assert!(is_written || self.budget_counts.outdated.contains(key), "the status of {key} stays wrong");
        }
    }
}
