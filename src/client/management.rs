//! The connection to Cluster API's management cluster.

use std::time::Instant;

use anyhow::{Context, Result};
use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::IgnoredAny;
use serde_json::Value;
use tideline_clusterapi::{ManagementApi, ManagementError};
use tideline_input::settings::{ApiSettings, Settings};

use super::{Api, ApiError, RequestClass, read_body};
use crate::cloud::CallObserver;

impl Api {
    /// Connects as Cluster Autoscaler does: by `--cloud-config`, or else to this same cluster, unless
    /// `--clusterapi-cloud-config-authoritative` asks for the one that the pod runs in.
    pub async fn management_cluster(&self, settings: &Settings) -> Result<Self> {
        let config = match &settings.cloud.cloud_config {
            Some(path) => {
                let unusable =
                    || format!("cannot use --cloud-config {} as the management cluster's kubeconfig", path.display());
                let file = Kubeconfig::read_from(path).with_context(unusable)?;
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                    .await
                    .with_context(unusable)?
            }
            None if settings.cloud.cloud_config_is_authoritative => kube::Config::incluster().context(
                "--clusterapi-cloud-config-authoritative needs --cloud-config, or a pod in the management cluster",
            )?,
            None => self.connection.config.clone(),
        };
        // The provider makes one call after another, and a delay would age the read that a write is based on.
        let unlimited = ApiSettings { qps: None, ..settings.controller.api.clone() };
        Ok(Self { read_only: self.read_only, ..Self::from_config(config, &unlimited)? })
    }
}

/// Makes the provider's calls, and reports each.
pub(super) struct Management {
    pub api: Api,
    pub on_call: CallObserver,
}

impl Management {
    async fn observed<T>(
        &self,
        verb: &str,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ManagementError> {
        let began = Instant::now();
        let result = call.await;
        let failure = |error: &ApiError| error.status.map_or("unreachable".into(), |status| status.to_string());
        (self.on_call)(verb, &result.as_ref().map_or_else(failure, |_| "success".into()), began.elapsed());
        result.map_err(|error| ManagementError { status: error.status, message: error.message })
    }
}

#[async_trait::async_trait]
impl ManagementApi for Management {
    async fn get(&self, path: &str) -> Result<Vec<u8>, ManagementError> {
        let get = async { Ok(read_body(self.api.get_raw(RequestClass::Action, path).await?).await?.as_ref().into()) };
        self.observed("get", get).await
    }

    async fn put(&self, path: &str, object: &Value) -> Result<(), ManagementError> {
        let put = self.api.write::<IgnoredAny>(RequestClass::Action, Method::PUT, path, object);
        self.observed("update", put).await.map(drop)
    }
}
