//! Learning from drains that could not empty their node.
//!
//! A pod that tolerates every taint, or whose template names a node, is recreated on the very node that it was evicted
//! from. The removal is then aborted, and would be tried again for ever. So the pod's workload is remembered, and
//! blocks the removal of its nodes for as long as it has such pods.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Cluster, Name, Pod, Taint, Time, keys};

/// Beyond this, the workload that was learned first is forgotten.
const MAX_WORKLOADS: usize = 100;
/// How often the cluster is searched for each workload's pods.
const RECHECK_INTERVAL: Duration = Duration::from_mins(10);
/// A StatefulSet keeps its name when its template changes, and changes this label on its pods.
const REVISION_LABEL: &str = "controller-revision-hash";

/// The workloads whose pods come back to a node that is being drained, oldest first. This is part of the saved state.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(in crate::planner) struct FutileDrains(Vec<Workload>);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Workload {
    namespace: Name,
    /// The name of the pods' controller, or of the pod if it has none.
    name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<Name>,
    /// The node that its pods are pinned to. `None` if they tolerate the removal taint, and so may return to any node.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Name>,
    last_seen: Time,
}

impl FutileDrains {
    /// Remembers the workload of `pod`, which was bound to `node` while that was being drained.
    pub fn learn(&mut self, pod: &Pod, node: &Name, now: Time) {
        self.0.retain(|workload| !workload.includes(pod));
        self.0.push(Workload {
            namespace: pod.namespace().clone(),
            name: workload_name(pod).clone(),
            revision: pod.identity.labels.get(REVISION_LABEL).cloned(),
            node: (!tolerates_removal(pod)).then(|| node.clone()),
            last_seen: now,
        });
        self.keep_within_bounds(now);
    }

    /// Whether evicting the pod would only bring it back to its node.
    pub fn would_return(&self, pod: &Pod) -> bool {
        self.0.iter().any(|workload| workload.includes(pod))
    }

    /// Forgets the workloads that have changed or gone.
    pub fn review(&mut self, cluster: &Cluster, now: Time) {
        self.0.retain_mut(|workload| {
            if now < workload.last_seen + RECHECK_INTERVAL {
                return true;
            }
            workload.last_seen = now;
            cluster.pods().any(|pod| workload.includes(pod))
        });
    }

    /// Drops the oldest workloads beyond the limit, and moves times that lie in the future to `now`.
    pub fn keep_within_bounds(&mut self, now: Time) {
        self.0.drain(..self.0.len().saturating_sub(MAX_WORKLOADS));
        for workload in &mut self.0 {
            workload.last_seen = workload.last_seen.min(now);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Workload {
    fn includes(&self, pod: &Pod) -> bool {
        *workload_name(pod) == self.name
            && *pod.namespace() == self.namespace
            && pod.identity.labels.get(REVISION_LABEL) == self.revision.as_ref()
            && pod.deleted.is_none()
            && !pod.belongs_to_node()
            && self.node.as_ref().map_or_else(|| tolerates_removal(pod), |node| pod.node() == Some(node))
    }
}

fn workload_name(pod: &Pod) -> &Name {
    pod.traits.owner.as_ref().map_or(&pod.name, |owner| &owner.name)
}

fn tolerates_removal(pod: &Pod) -> bool {
    pod.needs.rules.tolerates(&Taint::no_schedule(keys::TO_BE_DELETED_TAINT))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Placement;

    fn pinned(number: usize) -> Pod {
        Pod { name: format!("pod-{number}").into(), placement: Placement::Bound("node".into()), ..Pod::default() }
    }

    #[test]
    fn the_oldest_workload_gives_way_and_those_without_pods_are_forgotten() {
        let (mut drains, start) = (FutileDrains::default(), Time::from_seconds(0));
        (0..=MAX_WORKLOADS).for_each(|number| drains.learn(&pinned(number), &"node".into(), start));
        assert_eq!([0, 1, MAX_WORKLOADS].map(|number| drains.would_return(&pinned(number))), [false, true, true]);
        drains.review(&Cluster::default(), start + RECHECK_INTERVAL / 2);
        assert_eq!(drains.0.len(), MAX_WORKLOADS, "the watch may not show the pod yet");
        drains.review(&Cluster::default(), start + RECHECK_INTERVAL);
        assert!(drains.is_empty());
    }
}
