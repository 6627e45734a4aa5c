//! Reads the pod template of a workload that has no pod, for its reservation or its CapacityBuffer.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use tideline_core::decode::decode_template;
use tideline_core::model::{Pod, Scalable, workload_path};

use super::{Api, ApiError, RequestClass, read_body};

const REVISION: &str = "deployment.kubernetes.io/revision";

impl Api {
    /// Returns the pod that the workload would create, or `None` if there is no such workload.
    pub async fn pod_template(&self, namespace: &str, workload: &Scalable) -> Result<Option<Box<Pod>>, ApiError> {
        let Some(path) = workload_path(namespace, workload) else {
            return Err(ApiError::local("only those of Kubernetes' own workloads are read"));
        };
        let template = match self.get_raw(RequestClass::Background, &path).await {
            Ok(body) => decode_template(read_body(body).await?.as_ref()),
            Err(error) if error.is(404) => return Ok(None),
            // Cluster Autoscaler's role may read every other kind of workload, and the newest ReplicaSet has a copy.
            Err(error) if error.is(403) && workload.kind == "Deployment" => {
                let Some(json) = self.newest_replica_set(namespace, &workload.name).await? else { return Ok(None) };
                decode_template(&json)
            }
            Err(error) => return Err(error),
        };
        template.map(|pod| Some(Box::new(pod))).map_err(ApiError::other)
    }

    async fn newest_replica_set(&self, namespace: &str, deployment: &str) -> Result<Option<Vec<u8>>, ApiError> {
        let mut listing = self.list(&format!("/apis/apps/v1/namespaces/{namespace}/replicasets"), "");
        let mut newest = None;
        while let Some(items) = listing.next().await? {
            let revisions = items.into_iter().filter_map(|json| Some((revision_in(json, deployment)?, json.to_vec())));
            newest = newest.max(revisions.max());
        }
        Ok(newest.map(|(_, json)| json))
    }
}

/// The ReplicaSet's revision, if it is the Deployment's. Its age would mislead, as a rollback takes up an old one again.
fn revision_in(replica_set: &[u8], deployment: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct WithMetadata {
        metadata: ObjectMeta,
    }
    let WithMetadata { metadata } = serde_json::from_slice(replica_set).ok()?;
    metadata.owner_references?.iter().find(|owner| owner.kind == "Deployment" && owner.name == deployment)?;
    metadata.annotations?.get(REVISION)?.parse().ok()
}
