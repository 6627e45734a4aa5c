//! The one place that knows which providers this build has. Each module turns the settings into one provider's own.

#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "clusterapi")]
mod cluster_api;
#[cfg(feature = "controller")]
mod connect;
#[cfg(feature = "externalgrpc")]
mod external_grpc;

use tideline_input::settings::Provider;

#[cfg(feature = "aws")]
pub use self::aws::read;
#[cfg(feature = "clusterapi")]
pub use self::cluster_api::config as cluster_api_config;
#[cfg(feature = "controller")]
pub use self::connect::{CallObserver, Clusters, NodeSampler, connect};

#[cfg(not(feature = "aws"))]
pub fn read(
    _: &tideline_input::capture::Description,
    _: &tideline_input::settings::CloudSettings,
) -> anyhow::Result<tideline_input::capture::DescribedGroups> {
    Err(not_built_in(Provider::Aws))
}

#[cfg_attr(all(feature = "aws", feature = "clusterapi", feature = "externalgrpc"), expect(dead_code))]
fn not_built_in(provider: Provider) -> anyhow::Error {
    let name = provider.name();
    anyhow::anyhow!("this build lacks the cloud provider {name}; build it with the default `{name}` feature")
}
