//! What cloud providers ask of Kubernetes.

use std::sync::Arc;

use serde_json::Value;
use tideline_core::model::keys::EKS_NODE_GROUP;

use super::{Api, RequestClass};
use crate::cloud::{Clusters, NodeSampler};

/// One node is enough, unless its instance has just left its group.
const SAMPLE_SIZE: usize = 10;

impl Clusters for Api {
    fn node_sampler(&self) -> NodeSampler {
        let api = self.clone();
        Arc::new(move || Box::pin(sample(api.clone())))
    }

    #[cfg(feature = "clusterapi")]
    async fn management_api(
        &self,
        settings: &tideline_input::settings::Settings,
        on_call: crate::cloud::CallObserver,
    ) -> anyhow::Result<Arc<dyn tideline_clusterapi::ManagementApi>> {
        Ok(Arc::new(super::management::Management { api: self.management_cluster(settings).await?, on_call }))
    }
}

/// Reads a few nodes, from which the AWS provider tells which EKS cluster it serves.
async fn sample(api: Api) -> Result<Vec<String>, String> {
    let path = format!("/api/v1/nodes?labelSelector={EKS_NODE_GROUP}&limit={SAMPLE_SIZE}");
    let nodes: Value = api.get(RequestClass::Action, &path).await.map_err(|error| error.to_string())?;
    let instance_id = |node: &Value| Some(node["spec"]["providerID"].as_str()?.rsplit('/').next()?.to_owned());
    Ok(nodes["items"].as_array().into_iter().flatten().filter_map(instance_id).collect())
}
