//! The order in which Kubernetes' controllers delete a workload's pods when it has too many.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tideline_core::decode::deletion_cost_annotations;
use tideline_core::model::{Kind, Time, Uid, keys};

use super::{Kube, text};

impl Kube {
    /// Deletes so many of these pods, which belong to a controller of this kind.
    pub(super) fn delete_first(&mut self, count: usize, mut pods: Vec<Uid>, kind: Kind) {
        if count == 0 {
            return;
        }
        if kind == Kind::Job {
            // The Job controller takes the pods that have not started, and then the newest.
            pods.sort_by_key(|uid| (self.pods[uid].phase, self.is_ready(*uid), Reverse(self.pods[uid].started)));
        } else {
            self.sort_as_a_replica_set(&mut pods);
        }
        for uid in pods.into_iter().take(count) {
            self.delete_pod(uid, None);
        }
    }

    /// Applies the autoscaler's patch, if the pod exists and needs one.
    pub fn set_deletion_cost(&mut self, uid: Uid, cost: Option<i32>) {
        let Some(patch) = self.pods.get(&uid).and_then(|pod| deletion_cost_annotations(&pod.json, cost)) else {
            return;
        };
        self.ledger.deletion_cost_writes += 1;
        self.edit_pod(uid, |pod| {
            let mut annotations = pod.json["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
            annotations.extend(patch);
            annotations.retain(|_, value| !value.is_null());
            pod.json["metadata"]["annotations"] = annotations.into();
        });
    }

    /// Puts first the pods that have no node, do not run or are not ready, then those with the lowest deletion cost,
    /// then those on the nodes with the most replicas, and then the youngest. Spread and budgets play no part.
    fn sort_as_a_replica_set(&self, pods: &mut [Uid]) {
        let mut pods_per_node = BTreeMap::<_, u32>::new();
        for uid in pods.iter() {
            *pods_per_node.entry(&self.pods[uid].node).or_default() += 1;
        }
        pods.sort_by_cached_key(|uid| {
            let pod = &self.pods[uid];
            let cost = text(&pod.json["metadata"]["annotations"][keys::DELETION_COST]).parse().unwrap_or(0i32);
            let age = self.age_on_a_log_scale(pod.started.unwrap_or(pod.created));
            (pod.phase, self.is_ready(*uid), cost, Reverse(pods_per_node[&pod.node]), age, scrambled(*uid))
        });
    }

    /// Two ages count as equal unless a power of two, in nanoseconds, lies between them.
    fn age_on_a_log_scale(&self, since: Time) -> Option<u32> {
        (self.now - since).as_nanos().checked_ilog2()
    }
}

/// The controller breaks a tie by UID, which is random in a real cluster and given out in order here.
fn scrambled(uid: Uid) -> u64 {
    // This is the finaliser of the SplitMix64 generator.
    let mut bits = uid.low_bits();
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
