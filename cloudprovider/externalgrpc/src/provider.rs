//! The provider trait for an external gRPC server.

use std::collections::BTreeMap;

use tideline_cloudprovider::{
    Blocker, Capabilities, Check, CloudError, CloudProvider, GroupDetails, NodeGroup, ResizeRequest, TerminationRequest,
};

use crate::client::{CallObserver, Client};
use crate::config::ExternalGrpcConfig;
use crate::messages::{Empty, GpuLabel};
use crate::reader::Reader;
use crate::{checks, writes};

/// Scales the groups of a server that speaks Cluster Autoscaler's external gRPC protocol.
pub struct ExternalGrpcProvider(Reader);

impl ExternalGrpcProvider {
    /// Reads the certificates, and makes no call. This must run within a Tokio runtime.
    pub fn new(config: ExternalGrpcConfig, on_call: CallObserver) -> anyhow::Result<Self> {
        Ok(Self(Reader::new(Client::new(config, on_call)?)))
    }
}

#[async_trait::async_trait]
impl CloudProvider for ExternalGrpcProvider {
    async fn capabilities(&self) -> Result<Capabilities, CloudError> {
        let GpuLabel { label } = self.0.client.read_optional("GPULabel", Empty {}).await?.unwrap_or_default();
        let mut capabilities = Capabilities::external_grpc();
        capabilities.gpu_label = label;
        Ok(capabilities)
    }

    async fn groups(&self) -> Result<Vec<NodeGroup>, CloudError> {
        self.0.read(None).await
    }

    async fn groups_named(&self, names: &[String]) -> Result<Vec<NodeGroup>, CloudError> {
        self.0.read(Some(names)).await
    }

    fn details(&self, group: &str) -> GroupDetails {
        self.0.last_reads.details(group)
    }

    fn unreadable_groups(&self) -> BTreeMap<String, Blocker> {
        self.0.last_reads.unreadable()
    }

    async fn resize(&self, request: &ResizeRequest) -> Result<(), CloudError> {
        writes::resize(&self.0, request).await
    }

    async fn terminate_instance(&self, request: &TerminationRequest) -> Result<(), CloudError> {
        writes::terminate(&self.0, request).await
    }

    async fn checks(&self) -> Vec<Check> {
        checks::run(&self.0).await
    }

    async fn close(&self) -> Result<(), CloudError> {
        self.0.client.read_optional("Cleanup", Empty {}).await.map(|_: Option<Empty>| ())
    }
}
