//! Proactive scale-up: room for the replicas that a controller has yet to create.

use std::collections::BTreeMap;
use std::time::Duration;

use super::controller_pods::{Controller, pods_by_controller};
use super::fake_pods::{Fit, Origin};
use super::{FakePodSets, UsableNodes};
use crate::model::{Cluster, Key, Kind, Placement, Pod, Resource, Time, Traits, Uid};
use crate::planner::settings::DemandSettings;
use crate::planner::types::Purpose;

/// A controller that has made no pod for this long is held up by something that a node would not fix.
const STALL_TIMEOUT: Duration = Duration::from_mins(2);

/// Injects fake pods for the controllers that lack pods, for as long as those make progress.
#[derive(Clone, Default)]
pub(super) struct Replicas {
    progress: BTreeMap<(Kind, Key), Progress>,
}

/// How many pods a controller has and wants, and since when that has been so.
#[derive(Clone)]
struct Progress {
    pods: u32,
    wanted: u32,
    since: Time,
}

impl Replicas {
    /// Returns how many pods were injected, and how many more would have been without the limit, or `None` if proactive
    /// scale-up is off. The `pending` pods count against that limit.
    pub fn inject(
        &mut self,
        cluster: &Cluster,
        settings: &DemandSettings,
        pending: usize,
        fake_pod_sets: &mut FakePodSets,
        now: Time,
    ) -> Option<(u32, u32)> {
        let room = settings.pod_injection_limit?.saturating_sub(pending as u32);
        let mut growing = Vec::from_iter(cluster.owners().filter(|(.., owner)| owner.growing_to > 0));
        growing.sort_unstable_by_key(|(kind, key, _)| (*kind, *key));
        let controllers = growing.iter().map(|(kind, key, _)| Controller {
            namespace: &key.namespace,
            kind: Resource::of(*kind).name,
            name: &key.name,
        });
        let by_controller = pods_by_controller(cluster, controllers.clone());
        let last_progress = std::mem::take(&mut self.progress);
        let mut injected = 0;
        let mut skipped = 0u32;
        for ((kind, key, owner), controller) in growing.iter().zip(controllers) {
            let Some(existing) = by_controller.get(&controller) else { continue };
            let id = (*kind, Key::clone(key));
            let since = match last_progress.get(&id) {
                Some(last) if last.pods == existing.pods && last.wanted == owner.growing_to => last.since,
                _ => now,
            };
            self.progress.insert(id, Progress { pods: existing.pods, wanted: owner.growing_to, since });

            let model = existing.newest;
            let missing = owner.growing_to.saturating_sub(existing.pods - existing.untried);
            let has_stalled = now >= since + STALL_TIMEOUT;
            if missing == 0
                || has_stalled
                || cluster.outages.affect(*kind)
                || !would_scale_up_at_once(model, cluster, settings)
            {
                continue;
            }
            let count = missing.min(room - injected);
            injected += count;
            skipped = skipped.saturating_add(missing - count);
            let uid = Uid::new(&format!("{kind:?}/{key}"));
            let origin = Origin { key, uid, created: model.created, purpose: Purpose::Replicas };
            fake_pod_sets.add(origin, &[(model, count)], UsableNodes::New, Fit::AsManyAsPossible);
        }
        Some((injected, skipped))
    }
}

/// Whether another pod like `model` would cause a scale-up by itself, as soon as it was pending.
fn would_scale_up_at_once(model: &Pod, cluster: &Cluster, settings: &DemandSettings) -> bool {
    settings.allows(&model.traits.scheduler)
        && settings.new_pod_delay.max(model.traits.scale_up_delay).is_zero()
        && model.placement != Placement::Held
        && model.traits.scheduler != Traits::FARGATE_SCHEDULER
        && model.gang().is_none()
        && !cluster.is_expendable(model)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decode::fixtures::{cluster_of, manifest};

    /// Returns a cluster whose one controller has a pod that runs, and a pod that no scheduler has seen.
    fn cluster(kind: &str, fields: Value) -> Cluster {
        let owner = manifest(kind, "web", fields);
        let owners = [json!({"apiVersion": owner["apiVersion"], "kind": kind, "name": "web", "controller": true})];
        let pod = |name, node| {
            manifest("Pod", name, json!({"metadata": {"ownerReferences": owners}, "spec": {"nodeName": node}}))
        };
        cluster_of(&[pod("web-0", "node"), pod("web-1", ""), owner])
    }

    fn injected(replicas: &mut Replicas, cluster: &Cluster, seconds: i64) -> usize {
        let settings = DemandSettings { pod_injection_limit: Some(5000), ..DemandSettings::default() };
        let mut fake_pod_sets = FakePodSets::default();
        replicas.inject(cluster, &settings, 0, &mut fake_pod_sets, Time::from_seconds(seconds));
        fake_pod_sets.all.iter().map(|set| set.pods.len()).sum()
    }

    #[test]
    fn only_pods_that_are_about_to_be_created_are_injected() {
        let refused = [json!({"type": "ReplicaFailure", "status": "True"})];
        for (kind, spec, status, expected) in [
            ("ReplicaSet", json!({"replicas": 10}), json!({"replicas": 2}), 9),
            ("ReplicaSet", json!({"replicas": 10}), json!({"replicas": 2, "conditions": refused}), 0),
            ("StatefulSet", json!({"replicas": 10}), json!({"replicas": 2}), 0),
            ("StatefulSet", json!({"replicas": 10, "podManagementPolicy": "Parallel"}), json!({"replicas": 2}), 9),
            ("Job", json!({"parallelism": 10, "completions": 20}), json!({"active": 2, "succeeded": 15}), 4),
            ("Job", json!({"parallelism": 10}), json!({"active": 2, "succeeded": 1}), 0),
            ("Job", json!({"parallelism": 10, "suspend": true}), json!({"active": 2}), 0),
        ] {
            let cluster = cluster(kind, json!({"spec": spec, "status": status}));
            assert_eq!(injected(&mut Replicas::default(), &cluster, 0), expected, "{kind} {spec} {status}");
        }
    }

    #[test]
    fn a_controller_that_has_stalled_keeps_no_nodes() {
        let cluster = cluster("Job", json!({"spec": {"parallelism": 5}}));
        let mut replicas = Replicas::default();
        assert_eq!([0, 119, 120, 900].map(|seconds| injected(&mut replicas, &cluster, seconds)), [4, 4, 0, 0]);
    }
}
