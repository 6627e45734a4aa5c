//! Reads the pod template of a workload that has no pod, for its reservation or its CapacityBuffer.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use tideline_core::decode::decode_template;
use tideline_core::model::{Pod, Scalable, workload_path};

use super::{Api, ApiError, RequestClass};

const REVISION: &str = "deployment.kubernetes.io/revision";

impl Api {
    /// Returns the pod that the workload would create, or `None` if there is no such workload. This needs only the
    /// permission to list the kinds that Tideline watches.
    pub async fn pod_template(&self, namespace: &str, workload: &Scalable) -> Result<Option<Box<Pod>>, ApiError> {
        let Some(path) = workload_path(namespace, workload) else {
            return Err(ApiError::local("only those of Kubernetes' own workloads are read"));
        };
        let json = if workload.kind == "Deployment" {
            match self.get_if_exists(RequestClass::Background, &path).await {
                // The default role may not read Deployments, but a ReplicaSet has the template too.
                Err(error) if error.is(403) => self.newest_replica_set(namespace, &workload.name).await?,
                read => read?.map(|json| json.as_ref().to_vec()),
            }
        } else {
            self.find_by_listing(&path).await?
        };
        json.map(|json| decode_template(&json).map(Box::new).map_err(ApiError::other)).transpose()
    }

    async fn find_by_listing(&self, path: &str) -> Result<Option<Vec<u8>>, ApiError> {
        let (collection, name) = path.rsplit_once('/').unwrap_or_default();
        let mut listing = self.list(collection, &format!("metadata.name={name}"));
        while let Some(items) = listing.next().await? {
            if let Some(json) = items.into_iter().next() {
                return Ok(Some(json.to_vec()));
            }
        }
        Ok(None)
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

/// Returns the ReplicaSet's revision, if it belongs to the Deployment. Its age would not show which is the newest, as a
/// rollback reuses an old ReplicaSet.
fn revision_in(replica_set: &[u8], deployment: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct WithMetadata {
        metadata: ObjectMeta,
    }
    let WithMetadata { metadata } = serde_json::from_slice(replica_set).ok()?;
    metadata.owner_references?.iter().find(|owner| owner.kind == "Deployment" && owner.name == deployment)?;
    metadata.annotations?.get(REVISION)?.parse().ok()
}
