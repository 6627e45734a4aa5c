//! What the API server, the ReplicaSet controller and the garbage collector do with the autoscaler's surge pods.

use std::time::Duration;

use serde_json::json;
use tideline_core::decode::{SurgeWrite, TEMPLATE_HASH_LABEL, edit_surge_pod, new_surge_pod};
use tideline_core::model::{Name, Uid};
use tideline_core::planner::{PodRef, SurgeEdit, SurgeError};

use super::Kube;
use super::workloads::controller_name;
use crate::scenario::ObjectId;

impl Kube {
    /// Creates the pod unless it exists.
    pub fn create_surge_pod(&mut self, old: &PodRef, replica_set: &Name, name: &Name) -> Result<Duration, SurgeError> {
        let id = self.deployment_of(&old.key.namespace, replica_set);
        let id = id.ok_or(SurgeError::Refused(format!("no Deployment's current ReplicaSet is {replica_set}")))?;
        let workload = &self.workloads[&id];
        let mut json = json!({"spec": {"template": workload.json["spec"]["template"]}});
        json["spec"]["template"]["metadata"]["labels"][TEMPLATE_HASH_LABEL] = replica_set.as_str().into();
        let (pod, min_ready) = new_surge_pod(&workload.json, &json, old, name).map_err(SurgeError::Refused)?;
        let exists = self.model.surge_pods().any(|pod| pod.name == *name && *pod.namespace() == id.key.namespace);
        // The garbage collector would at once delete a pod whose owner is gone.
        if !exists && self.pods.contains_key(&old.uid) {
            self.create_pod(pod, None, workload.timings);
        }
        Ok(min_ready)
    }

    pub fn edit_surge_pod(&mut self, pod: &PodRef, edit: SurgeEdit) -> Result<(), String> {
        let mut json = self.pods.get(&pod.uid).ok_or("the pod does not exist")?.json.clone();
        match edit_surge_pod(&mut json, edit)? {
            SurgeWrite::Nothing => {}
            SurgeWrite::Delete => self.delete_pod(pod.uid, None),
            SurgeWrite::Update => {
                let replica_set = super::text(&json["metadata"]["labels"][TEMPLATE_HASH_LABEL]);
                let deployment = self.deployment_of(&pod.key.namespace, replica_set);
                self.edit_pod(pod.uid, |pod| pod.json = json);
                match (edit, deployment) {
                    (SurgeEdit::Join, Some(deployment)) => self.adopt(&deployment, pod.uid),
                    // A ReplicaSet that a rollout has left behind deletes the pod that it adopts.
                    (SurgeEdit::Join, None) => self.delete_pod(pod.uid, None),
                    (SurgeEdit::Release, _) => {}
                }
            }
        }
        Ok(())
    }

    /// Returns the Deployment whose current ReplicaSet this is.
    fn deployment_of(&self, namespace: &str, replica_set: &str) -> Option<ObjectId> {
        let mut deployments = self.workloads.iter().filter(|(id, _)| id.kind == "Deployment");
        let found = deployments.find(|(id, workload)| {
            id.key.namespace == namespace && controller_name(id, workload.revision) == replica_set
        });
        found.map(|(id, _)| id.clone())
    }

    /// Deletes the surge pods that a pod which is gone still owns.
    pub(super) fn collect_surge_pods_of(&mut self, owner: Uid) {
        let owned = self.model.surge_pods().filter(|pod| pod.replaces() == Some(owner) && pod.traits.owner.is_none());
        for uid in Vec::from_iter(owned.map(|pod| pod.uid)) {
            self.delete_pod(uid, None);
        }
    }
}
