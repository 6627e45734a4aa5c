//! The one place that knows which cloud this build has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tideline_cloudprovider::{CloudProvider, GroupDetails, NodeGroup};

use crate::settings::CloudSettings;

/// Is told of each call: its name, `success` or the error's code, and how long it took.
pub type CallObserver = Arc<dyn Fn(&str, &str, Duration) + Send + Sync>;

/// What the cloud's own command line has printed.
#[derive(Default)]
pub struct Description {
    pub groups: Vec<Value>,
    pub launch_templates: Vec<Value>,
}

#[cfg(feature = "aws")]
pub async fn connect(settings: &CloudSettings, on_call: CallObserver) -> anyhow::Result<Arc<dyn CloudProvider>> {
    let config = tideline_aws::AwsConfig { on_call: Some(on_call), ..config(settings) };
    Ok(Arc::new(tideline_aws::AwsProvider::connect(config).await?))
}

/// The groups that are managed, and the names of the others.
#[cfg(feature = "aws")]
pub fn read(description: &Description, settings: &CloudSettings) -> anyhow::Result<(Vec<NodeGroup>, Vec<String>)> {
    Ok(tideline_aws::read_description(&description.groups, &description.launch_templates, config(settings))?)
}

/// Of every group that is described, by name. A description that [`read`] refuses has none.
#[cfg(feature = "aws")]
pub fn details(description: &Description) -> BTreeMap<String, GroupDetails> {
    let mut descriptions = tideline_aws::Descriptions::default();
    descriptions.groups = &description.groups;
    tideline_aws::read_descriptions(descriptions, Default::default()).map(|account| account.details).unwrap_or_default()
}

#[cfg(feature = "aws")]
fn config(settings: &CloudSettings) -> tideline_aws::AwsConfig {
    let named = settings.named_groups.iter().map(|group| tideline_aws::NamedGroup {
        name: group.name.clone(),
        min: group.min,
        max: group.max,
    });
    tideline_aws::AwsConfig {
        cloud_config: settings.cloud_config.clone(),
        named_groups: named.collect(),
        discovery_tags: settings.discovery_tags.clone(),
        static_instance_list: settings.static_instance_list,
        interruption_queue: settings.interruption_queue.clone(),
        on_call: None,
    }
}

#[cfg(not(feature = "aws"))]
const NO_CLOUD: &str = "this build has no cloud provider; build it with the default `aws` feature";

#[cfg(not(feature = "aws"))]
pub async fn connect(_: &CloudSettings, _: CallObserver) -> anyhow::Result<Arc<dyn CloudProvider>> {
    anyhow::bail!(NO_CLOUD)
}

#[cfg(not(feature = "aws"))]
pub fn read(_: &Description, _: &CloudSettings) -> anyhow::Result<(Vec<NodeGroup>, Vec<String>)> {
    anyhow::bail!(NO_CLOUD)
}

#[cfg(not(feature = "aws"))]
pub fn details(_: &Description) -> BTreeMap<String, GroupDetails> {
    BTreeMap::new()
}
