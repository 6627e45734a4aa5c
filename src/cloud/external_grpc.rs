//! The external gRPC provider's settings.

use std::sync::Arc;

use anyhow::{Context, Result};
use tideline_cloudprovider::{CloudProvider, GroupOverrides};
use tideline_core::planner::settings::PlannerSettings;
use tideline_externalgrpc::{ExternalGrpcConfig, ExternalGrpcProvider, TlsFiles};
use tideline_input::files::grpc_provider::GrpcProviderConfig;
use tideline_input::settings::Settings;

use super::CallObserver;

/// Also returns the warnings about `--cloud-config`.
pub fn connect(settings: &Settings, on_call: CallObserver) -> Result<(Arc<dyn CloudProvider>, Vec<String>)> {
    let GrpcProviderConfig { address, tls, timeout, warnings } =
        GrpcProviderConfig::read(settings.cloud.cloud_config.as_deref())?;
    let PlannerSettings { scale_down, health, limits, .. } = &settings.planner;
    let config = ExternalGrpcConfig {
        address,
        tls: tls.map(|[certificate, key, authorities]| TlsFiles { certificate, key, authorities }),
        timeout,
        default_options: GroupOverrides {
            utilization_threshold: Some(scale_down.utilization_threshold),
            gpu_utilization_threshold: Some(scale_down.gpu_utilization_threshold),
            unneeded_time: Some(scale_down.unneeded_time),
            unready_time: Some(scale_down.unready_time),
            ignore_daemonsets_utilization: Some(scale_down.ignore_daemonsets_utilization),
            max_node_provision_time: Some(health.max_node_provision_time),
            ..GroupOverrides::default()
        },
        limited_gpu_types: limits.gpus.iter().map(|(name, _)| name.clone()).collect(),
    };
    Ok((Arc::new(ExternalGrpcProvider::new(config, on_call).context("--cloud-config")?), warnings))
}
