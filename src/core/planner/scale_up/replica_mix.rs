//! How much of a new node the cluster's replicas could use, in the proportions in which they request CPU and memory.
//!
//! A node outlives the pods that it was added for, and kube-scheduler then gives it replicas of every kind. A node whose
//! shape suits only the pending pods is left with CPU or memory that nothing can use.

use std::cmp::Reverse;

use crate::model::{Cluster, HashMap, Node, NodeRules, Resources, Uid, address};

/// Only this many sets of node rules are kept, those with the most requests, so that a large order stays quick.
const MAX_RULE_SETS: usize = 64;

/// What the replicas request in all, for each set of node selectors and tolerations.
pub(super) struct ReplicaMix<'a>(Vec<ReplicasWithRules<'a>>);

struct ReplicasWithRules<'a> {
    rules: &'a NodeRules,
    requested: Resources,
    /// This breaks ties in the same way in every process.
    lowest_uid: Uid,
}

impl<'a> ReplicaMix<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let mut by_rules = HashMap::default();
        for pod in cluster.pods().filter(|pod| pod.is_a_replica() && cluster.needs_rescheduling(pod)) {
            let rules = &pod.needs.rules;
            let replicas = by_rules.entry(address(rules)).or_insert_with(|| ReplicasWithRules {
                rules,
                requested: Resources::default(),
                lowest_uid: pod.uid,
            });
            replicas.requested.add(&pod.needs.requests);
            replicas.lowest_uid = replicas.lowest_uid.min(pod.uid);
        }
        let mut largest = Vec::from_iter(by_rules.into_values());
        largest.sort_unstable_by_key(|replicas| (Reverse(replicas.requested.cpu), replicas.lowest_uid));
        largest.truncate(MAX_RULE_SETS);
        Self(largest)
    }

    /// Returns the work that `room` on this node holds, once the replicas that may run there have used up one resource.
    pub fn work_that_fills(&self, node: &Node, room: &Resources) -> f64 {
        let mut requested = Resources::default();
        for replicas in &self.0 {
            if replicas.rules.selects(node) && replicas.rules.untolerated(node).is_none() {
                requested.add(&replicas.requested);
            }
        }
        // Replicas that ask for a device which the node lacks must not make it look useless to the others.
        let offered = requested.iter().filter(|(name, _)| room.get(name) > 0);
        let share_that_fits = offered.map(|(name, amount)| room.get(&name) as f64 / amount as f64).fold(1.0, f64::min);
        requested.work() * share_that_fits
    }
}
