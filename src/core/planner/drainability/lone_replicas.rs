//! Finds the pods that get a replacement before they go, with `--surge-lone-replicas`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{AccessModes, Cluster, Key, Name, Pod, Time};

/// How long the usual rules apply to a ReplicaSet's pods after a surge of one has failed.
const RETRY_DELAY: Duration = Duration::from_hours(1);
/// The saved state is bounded. Beyond this many, the oldest failure is forgotten.
const MAX_FAILURES: usize = 200;

/// When a surge last failed, by the ReplicaSet's `namespace/name`. This is part of the saved state.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(in crate::planner) struct FailedSurges(BTreeMap<Name, Time>);

impl FailedSurges {
    pub fn record(&mut self, pod: &Pod, now: Time) {
        self.0.insert(replica_set_of(pod), now);
        self.keep_within_bounds(now);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets the failures that are over or too many, and moves those that another clock dated later back to `now`.
    pub fn keep_within_bounds(&mut self, now: Time) {
        let mut times = Vec::from_iter(self.0.values().copied());
        times.sort_unstable();
        let too_old = times.iter().rev().nth(MAX_FAILURES).copied().unwrap_or_default().max(now - RETRY_DELAY);
        self.0.retain(|_, failed_at| *failed_at > too_old);
        for failed_at in self.0.values_mut() {
            *failed_at = (*failed_at).min(now);
        }
    }

    pub(super) fn include(&self, pod: &Pod, now: Time) -> bool {
        !self.is_empty() && self.0.get(&replica_set_of(pod)).is_some_and(|failed_at| now < *failed_at + RETRY_DELAY)
    }
}

fn replica_set_of(pod: &Pod) -> Name {
    let name = pod.traits.owner.as_ref().map_or("", |owner| &owner.name);
    format!("{}/{name}", pod.namespace()).into()
}

/// Whether the drain of the pod's node would leave its Deployment without a ready replica. If the node has several
/// that are ready, this is true of one of them.
pub(super) fn is_last_ready_replica(pod: &Pod, cluster: &Cluster) -> bool {
    let ready = cluster.owner_of(pod).map_or(0, |owner| owner.ready_in_deployment) as usize;
    if ready == 0 || !cluster.is_ready(pod) {
        return false;
    }
    let neighbours = pod.node().and_then(|node| cluster.node_id(node)).into_iter().flat_map(|id| cluster.pods_on(id));
    let is_ready_replica = |other: &&Pod| {
        other.traits.owner == pod.traits.owner && other.namespace() == pod.namespace() && cluster.is_ready(other)
    };
    let ready_here = Vec::from_iter(neighbours.filter(is_ready_replica).map(|replica| replica.uid));
    ready_here.len() >= ready && ready_here.iter().min() == Some(&pod.uid)
}

/// Whether a second pod like this one could start on another node while the first still runs.
pub(super) fn can_run_twice(pod: &Pod, cluster: &Cluster) -> bool {
    let can_be_shared = |name: &Name| {
        let claim = cluster.storage.claims.get(&Key::new(pod.namespace().clone(), name.clone()));
        claim.is_some_and(|claim| {
            claim.modes.include(AccessModes::READ_MANY) || claim.modes.include(AccessModes::WRITE_MANY)
        })
    };
    pod.needs.disks.is_empty()
        && pod.gang().is_none()
        && pod.claims.iter().all(|claim| claim.ephemeral || can_be_shared(&claim.name))
}
