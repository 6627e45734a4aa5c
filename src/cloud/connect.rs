//! Sets up the provider that `--cloud-provider` names.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use tideline_cloudprovider::CloudProvider;
use tideline_input::settings::{Provider, Settings};

/// Runs after each call to the cloud, with the call's name, `success` or the error's code, and the time that it took.
pub type CallObserver = Arc<dyn Fn(&str, &str, Duration) + Send + Sync>;

/// Returns the instance ids of some of the cluster's nodes, which tell the cloud's groups of this cluster from others.
pub type NodeSampler = Arc<dyn Fn() -> BoxFuture<'static, Result<Vec<String>, String>> + Send + Sync>;

/// What providers need of Kubernetes.
pub trait Clusters {
    #[cfg_attr(not(feature = "aws"), expect(dead_code))]
    fn node_sampler(&self) -> NodeSampler;

    /// Connects to the cluster that has Cluster API's objects.
    #[cfg(feature = "clusterapi")]
    async fn management_api(
        &self,
        settings: &Settings,
        on_call: CallObserver,
    ) -> Result<Arc<dyn tideline_clusterapi::ManagementApi>>;
}

/// Returns the provider, and warnings about its configuration. It may not have called its cloud yet.
#[cfg_attr(not(all(feature = "aws", feature = "clusterapi")), allow(unused_variables))]
pub async fn connect(
    settings: &Settings,
    clusters: &impl Clusters,
    on_call: CallObserver,
) -> Result<(Arc<dyn CloudProvider>, Vec<String>)> {
    match settings.cloud.provider {
        #[cfg(feature = "aws")]
        Provider::Aws => {
            Ok((super::aws::connect(&settings.cloud, clusters.node_sampler(), on_call).await?, Vec::new()))
        }
        #[cfg(not(feature = "aws"))]
        Provider::Aws => Err(super::not_built_in(Provider::Aws)),
        #[cfg(feature = "clusterapi")]
        Provider::ClusterApi => {
            let api = clusters.management_api(settings, on_call).await?;
            Ok((super::cluster_api::connect(&settings.cloud, api), Vec::new()))
        }
        #[cfg(not(feature = "clusterapi"))]
        Provider::ClusterApi => Err(super::not_built_in(Provider::ClusterApi)),
        #[cfg(feature = "externalgrpc")]
        Provider::ExternalGrpc => super::external_grpc::connect(settings, on_call),
        #[cfg(not(feature = "externalgrpc"))]
        Provider::ExternalGrpc => Err(super::not_built_in(Provider::ExternalGrpc)),
    }
}
