//! Replaces the pods of a Deployment or a StatefulSet whose template has changed, as its strategy says.

use serde_json::Value;
use tideline_core::model::{Kind, Uid};

use super::workloads::{PodSlot, Workload};
use super::{Kube, text};
use crate::scenario::ObjectId;

impl Workload {
    /// Makes every pod that exists outdated. The pods of other kinds of workload are never replaced.
    pub(super) fn begin_rollout(&mut self, id: &ObjectId) {
        if matches!(id.kind, "Deployment" | "StatefulSet") {
            for uid in self.pods.keys() {
                self.outdated.entry(*uid).or_insert(self.revision);
            }
            self.revision += 1;
        }
    }

    /// Returns a Deployment's `maxSurge` and `maxUnavailable` in pods.
    fn rollout_limits(&self) -> (usize, usize) {
        let replicas = f64::from(self.replicas);
        let in_pods = |limit: &Value| match limit.as_f64() {
            Some(pods) => pods,
            None => replicas * text(limit).trim_end_matches('%').parse().unwrap_or(25.0) / 100.0,
        };
        let limits = &self.json["spec"]["strategy"]["rollingUpdate"];
        let surge = in_pods(&limits["maxSurge"]).ceil() as usize;
        let unavailable = in_pods(&limits["maxUnavailable"]).floor() as usize;
        // With both at zero, the rollout could never begin.
        (surge, if surge == 0 { unavailable.max(1) } else { unavailable })
    }
}

impl Kube {
    /// Does what `kubectl rollout restart` does. Returns false if there is no such workload.
    pub fn restart(&mut self, id: &ObjectId) -> bool {
        self.dirty_workloads.insert(id.clone());
        self.workloads.get_mut(id).map(|workload| workload.begin_rollout(id)).is_some()
    }

    /// Takes the rollout of a Deployment that has outdated pods as far as it can go now.
    pub(super) fn roll_deployment(&mut self, id: &ObjectId, workload: &mut Workload) {
        let (old, new): (Vec<_>, Vec<_>) =
            self.active(workload).into_iter().partition(|uid| workload.outdated.contains_key(uid));
        if workload.json["spec"]["strategy"]["type"] == "Recreate" {
            // The new pods are created once the old ones have gone, and so none is outdated.
            return self.delete_first(old.len(), old, Kind::ReplicaSet);
        }
        let replicas = workload.replicas as usize;
        let (surge, unavailable) = workload.rollout_limits();
        let ready_new = new.iter().filter(|uid| self.is_ready(**uid)).count();
        let old_to_keep = replicas.saturating_sub(unavailable + ready_new).min(old.len());
        self.delete_first(old.len() - old_to_keep, old, Kind::ReplicaSet);

        let new_wanted = replicas.min((replicas + surge).saturating_sub(old_to_keep));
        for _ in new.len()..new_wanted {
            self.spawn(id, workload, PodSlot::Any, |_| {});
        }
        self.delete_first(new.len().saturating_sub(replicas), new, Kind::ReplicaSet);
    }

    /// Deletes the outdated pod with the highest ordinal, once all of a StatefulSet's pods are ready.
    pub(super) fn roll_stateful_set(&mut self, workload: &Workload) {
        let strategy = &workload.json["spec"]["updateStrategy"];
        if strategy["type"] == "OnDelete" || !workload.pods.keys().all(|uid| self.is_ready(*uid)) {
            return;
        }
        let partition = PodSlot::Ordinal(strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0) as u32);
        let is_due = |(uid, slot): &(&Uid, &PodSlot)| workload.outdated.contains_key(uid) && **slot >= partition;
        if let Some((uid, _)) = workload.pods.iter().filter(is_due).max_by_key(|(_, slot)| *slot) {
            self.delete_pod(*uid, None);
        }
    }
}
