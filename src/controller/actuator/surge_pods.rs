//! The calls that create, edit and delete surge pods.

use std::time::Duration;

use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tideline_core::decode::{Editable, SurgeWrite, edit_surge_pod, new_surge_pod};
use tideline_core::model::{Kind, Name, Resource, Scalable, workload_path};
use tideline_core::planner::{PodRef, SurgeEdit, SurgeError};

use super::{Actuator, MAX_CONFLICTS};
use crate::client::{ApiError, RequestClass, read_body};

impl Actuator {
    /// Creates the pod that is to replace `old`, and returns how long it must be ready before it counts as available.
    pub(super) async fn create_surge_pod(
        &self,
        old: &PodRef,
        replica_set: Name,
        name: &str,
    ) -> Result<Duration, SurgeError> {
        let namespace = &old.key.namespace;
        let replica_set =
            self.read_workload(namespace, Scalable { kind: "ReplicaSet".into(), name: replica_set }).await?;
        let owners = replica_set["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let deployment = owners.filter(|owner| owner["controller"] == true).find_map(|owner| owner["name"].as_str());
        let deployment = Scalable { kind: "Deployment".into(), name: deployment.unwrap_or_default().into() };
        let deployment = self.read_workload(namespace, deployment).await?;
        let (pod, min_ready) = new_surge_pod(&deployment, &replica_set, old, name).map_err(SurgeError::Refused)?;

        let holds_lease = || self.lease_guard.holds();
        let permit = self.api.permit(RequestClass::Action).await.only_while(&holds_lease);
        match permit.write::<IgnoredAny>(Method::POST, &Resource::of(Kind::Pod).path(Some(namespace)), &pod).await {
            // An earlier call has created it, and its answer was lost. Only the message tells this from the conflict
            // over a ResourceQuota's status.
            Err(error) if error.is(409) && error.message.contains("already exists") => Ok(min_ready),
            created => created.map(|_| min_ready).map_err(classify),
        }
    }

    async fn read_workload(&self, namespace: &str, workload: Scalable) -> Result<Value, SurgeError> {
        let path = workload_path(namespace, &workload).ok_or(SurgeError::Refused("it has no Deployment".into()))?;
        let body = self.api.get_raw(RequestClass::Action, &path).await.map_err(classify)?;
        let json = read_body(body).await.map_err(classify)?;
        let workload = Editable::parse(json.as_ref(), &[]).map_err(|error| SurgeError::Refused(error.to_string()))?;
        Ok(workload.object)
    }

    /// Reads the pod, and updates or deletes it unless it has changed since. It starts again if it has.
    pub(super) async fn edit_surge_pod(&self, pod: &PodRef, edit: SurgeEdit) -> Result<(), ApiError> {
        let path = Resource::of(Kind::Pod).path_of(&pod.key);
        let holds_lease = || self.lease_guard.holds();
        let mut conflicts = 0;
        loop {
            let permit = self.api.permit(RequestClass::Action).await.only_while(&holds_lease);
            let json = read_body(self.api.get_raw(RequestClass::Action, &path).await?).await?;
            let mut editable = Editable::parse(json.as_ref(), &["spec"]).map_err(ApiError::other)?;
            let written: Result<IgnoredAny, _> = match edit_surge_pod(&mut editable.object, edit)
                .map_err(ApiError::local)?
            {
                SurgeWrite::Nothing => return Ok(()),
                SurgeWrite::Update => permit.write(Method::PUT, &path, &editable).await,
                SurgeWrite::Delete => {
                    let version = &editable.object["metadata"]["resourceVersion"];
                    permit.write(Method::DELETE, &path, &json!({"preconditions": {"resourceVersion": version}})).await
                }
            };
            match written {
                Err(error) if error.is(409) && conflicts < MAX_CONFLICTS => conflicts += 1,
                written => return written.map(drop),
            }
        }
    }
}

fn classify(error: ApiError) -> SurgeError {
    if error.is_a_refusal() || error.is(404) {
        SurgeError::Refused(error.message)
    } else {
        SurgeError::Transient(error.message)
    }
}
