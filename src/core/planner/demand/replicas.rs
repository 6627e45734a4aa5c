//! Proactive scale-up: room for the replicas that a controller has yet to create.

use std::collections::BTreeMap;
use std::time::Duration;

use super::controller_pods::muster;
use super::fake_pods::Origin;
use super::{FakePodSets, Reach};
use crate::model::{Cluster, Key, Kind, Placement, Resource, Time, Traits, Uid};
use crate::planner::settings::DemandSettings;
use crate::planner::types::Purpose;

/// A controller that has made no pod for this long is held up by something that a node would not mend.
const STALLED: Duration = Duration::from_mins(2);

#[derive(Default)]
pub(super) struct Replicas {
    /// For each controller that lacks pods: how many it has and wants, and since when that has been so.
    progress: BTreeMap<(Kind, Key), ((u32, u32), Time)>,
}

impl Replicas {
    /// Returns how many pods were imagined, and how many more would have been without the limit.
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
        let controllers = growing.iter().map(|(kind, key, _)| (&*key.namespace, Resource::of(*kind).name, &*key.name));
        let crews = muster(cluster, controllers.clone());
        let (before, mut imagined, mut skipped) = (std::mem::take(&mut self.progress), 0, 0u32);
        for ((kind, key, owner), controller) in growing.iter().zip(controllers) {
            let Some(crew) = crews.get(&controller) else { continue };
            let (id, state, model) = ((*kind, Key::clone(key)), (crew.pods, owner.growing_to), crew.newest);
            let since = before.get(&id).filter(|(known, _)| *known == state).map_or(now, |(_, since)| *since);
            self.progress.insert(id, (state, since));
            let would_ask = settings.allows(&model.traits.scheduler)
                && settings.new_pod_delay.max(model.traits.scale_up_delay).is_zero()
                && model.placement != Placement::Held
                && model.traits.scheduler != Traits::FARGATE_SCHEDULER
                && model.gang().is_none()
                && !cluster.is_expendable(model)
                && !cluster.outages.affect(*kind);
            let missing = owner.growing_to.saturating_sub(crew.pods - crew.untried);
            if !would_ask || now >= since + STALLED || missing == 0 {
                continue;
            }
            let count = missing.min(room - imagined);
            (imagined, skipped) = (imagined + count, skipped.saturating_add(missing - count));
            let (uid, purpose) = (Uid::new(&format!("{kind:?}/{key}")), Purpose::Replicas);
            fake_pod_sets.add(
                Origin { key, uid, created: model.created, purpose },
                &[(model, count)],
                Reach::New,
                false,
            );
        }
        Some((imagined, skipped))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decode::fixtures::{cluster_of, manifest};

    /// With one pod that runs, and one that no scheduler has seen.
    fn cluster(kind: &str, fields: Value) -> Cluster {
        let owner = manifest(kind, "web", fields);
        let owners = [json!({"apiVersion": owner["apiVersion"], "kind": kind, "name": "web", "controller": true})];
        let pod = |name, node| {
            manifest("Pod", name, json!({"metadata": {"ownerReferences": owners}, "spec": {"nodeName": node}}))
        };
        cluster_of(&[pod("web-0", "node"), pod("web-1", ""), owner])
    }

    fn imagined(replicas: &mut Replicas, cluster: &Cluster, seconds: i64) -> usize {
        let settings = DemandSettings { pod_injection_limit: Some(5000), ..DemandSettings::default() };
        let mut fake_pod_sets = FakePodSets::default();
        replicas.inject(cluster, &settings, 0, &mut fake_pod_sets, Time::from_seconds(seconds));
        fake_pod_sets.all.iter().map(|wish| wish.pods.len()).sum()
    }

    #[test]
    fn only_pods_that_are_about_to_be_created_are_imagined() {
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
            assert_eq!(imagined(&mut Replicas::default(), &cluster, 0), expected, "{kind} {spec} {status}");
        }
    }

    #[test]
    fn a_controller_that_has_stalled_keeps_no_nodes() {
        let (cluster, mut replicas) = (cluster("Job", json!({"spec": {"parallelism": 5}})), Replicas::default());
        assert_eq!([0, 119, 120, 900].map(|seconds| imagined(&mut replicas, &cluster, seconds)), [4, 4, 0, 0]);
    }
}
