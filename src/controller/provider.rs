//! The one place that knows which cloud this build has.

use std::sync::Arc;

use tideline_cloudprovider::CloudProvider;

use super::metrics::Metrics;
use crate::settings::CloudSettings;

#[cfg(feature = "aws")]
pub async fn connect(settings: &CloudSettings, metrics: &Arc<Metrics>) -> anyhow::Result<Arc<dyn CloudProvider>> {
    use tideline_aws::{AwsConfig, AwsProvider, NamedGroup};

    let metrics = Arc::clone(metrics);
    let named = settings.named_groups.iter().map(|group| NamedGroup {
        name: group.name.clone(),
        min: group.min,
        max: group.max,
    });
    let config = AwsConfig {
        cloud_config: settings.cloud_config.clone(),
        named_groups: named.collect(),
        discovery_tags: settings.discovery_tags.clone(),
        static_instance_list: settings.static_instance_list,
        interruption_queue: settings.interruption_queue.clone(),
        on_call: Some(Arc::new(move |endpoint, status, took| metrics.time_cloud_call(endpoint, status, took))),
    };
    Ok(Arc::new(AwsProvider::connect(config).await?))
}

#[cfg(not(feature = "aws"))]
pub async fn connect(_: &CloudSettings, _: &Arc<Metrics>) -> anyhow::Result<Arc<dyn CloudProvider>> {
    anyhow::bail!("this build has no cloud provider; build it with the default `aws` feature to run the controller")
}
