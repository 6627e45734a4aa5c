//! Starts and ends the controller's use of its cloud provider.

use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{Capabilities, CloudProvider};
use tideline_input::settings::Settings;
use tracing::warn;

use super::metrics::Metrics;
use crate::client::Api;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// What is left of a pod's default grace period after the hand-over.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn connect(settings: &Settings, api: &Api, metrics: Arc<Metrics>) -> anyhow::Result<Arc<dyn CloudProvider>> {
    let on_call = move |call: &str, status: &str, took| metrics.time_cloud_call(call, status, took);
    let (cloud, warnings) = crate::cloud::connect(settings, api, Arc::new(on_call)).await?;
    warnings.iter().for_each(|warning| warn!("{warning}"));
    Ok(cloud)
}

/// Waits until the provider answers. Its server may be a sidecar that starts later, so this never gives up.
pub async fn capabilities(cloud: &dyn CloudProvider, settings: &Settings) -> Capabilities {
    let mut last_error = None;
    loop {
        match cloud.capabilities().await {
            Ok(capabilities) => return capabilities,
            Err(error) if last_error.as_ref() == Some(&error) => {}
            Err(error) => {
                warn!(
                    "nothing is scaled until the provider answers: {error}; {}",
                    settings.planner.provider.words.fix_failed_read
                );
                last_error = Some(error);
            }
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

pub async fn close(cloud: &dyn CloudProvider) {
    if let Ok(Err(error)) = tokio::time::timeout(CLOSE_TIMEOUT, cloud.close()).await {
        warn!("cannot tell the provider to clean up: {error}");
    }
}
