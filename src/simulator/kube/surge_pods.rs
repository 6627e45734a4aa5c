//! What the API server, the ReplicaSet controller and the garbage collector do with the autoscaler's surge pods.

use std::time::Duration;

use serde_json::json;
use tideline_core::decode::{SurgeWrite, TEMPLATE_HASH_LABEL, edit_surge_pod, new_surge_pod};
use tideline_core::model::{Key, Name, Uid};
use tideline_core::planner::{PodRef, SurgeEdit, SurgeError};

use super::Kube;
use crate::scenario::ObjectId;

impl Kube {
    /// Creates the pod unless it exists. A Deployment is simulated as its one ReplicaSet, under the same name.
    pub fn create_surge_pod(&mut self, old: &PodRef, replica_set: &Name, name: &Name) -> Result<Duration, SurgeError> {
        let id = ObjectId { kind: "Deployment", key: Key::new(old.key.namespace.clone(), replica_set.clone()) };
        let workload = self.workloads.get(&id).ok_or(SurgeError::Refused(format!("{id} does not exist")))?;
        let mut replica_set = json!({"spec": {"template": workload.json["spec"]["template"]}});
        replica_set["spec"]["template"]["metadata"]["labels"][TEMPLATE_HASH_LABEL] = id.key.name.as_str().into();
        let (pod, min_ready) = new_surge_pod(&workload.json, &replica_set, old, name).map_err(SurgeError::Refused)?;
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
                let deployment = Name::new(super::text(&json["metadata"]["labels"][TEMPLATE_HASH_LABEL]));
                self.edit_pod(pod.uid, |pod| pod.json = json);
                if edit == SurgeEdit::Join {
                    self.adopt(
                        &ObjectId { kind: "Deployment", key: Key::new(pod.key.namespace.clone(), deployment) },
                        pod.uid,
                    );
                }
            }
        }
        Ok(())
    }

    /// Deletes the surge pods that a pod which is gone still owns.
    pub(super) fn collect_surge_pods_of(&mut self, owner: Uid) {
        let owned = self.model.surge_pods().filter(|pod| pod.replaces() == Some(owner) && pod.traits.owner.is_none());
        for uid in Vec::from_iter(owned.map(|pod| pod.uid)) {
            self.delete_pod(uid, None);
        }
    }
}
