//! The AWS provider's settings.

use std::sync::Arc;

use tideline_cloudprovider::CloudProvider;
use tideline_input::capture::{DescribedGroups, Description};
use tideline_input::settings::CloudSettings;

use super::{CallObserver, NodeSampler};

/// Sets up the provider that calls the real cloud.
pub async fn connect(
    settings: &CloudSettings,
    sample_nodes: NodeSampler,
    on_call: CallObserver,
) -> anyhow::Result<Arc<dyn CloudProvider>> {
    let config = tideline_aws::AwsConfig { on_call: Some(on_call), ..config(settings) };
    let mut own_cluster = tideline_aws::OwnCluster::default();
    own_cluster.name = settings.named_cluster().map(Into::into);
    own_cluster.sample_nodes = Some(sample_nodes);
    Ok(Arc::new(tideline_aws::AwsProvider::connect(config).await?.serving(own_cluster)))
}

/// Reads node groups from the saved output of the cloud's command-line tool. It makes no call.
pub fn read(description: &Description, settings: &CloudSettings) -> anyhow::Result<DescribedGroups> {
    let mut descriptions = tideline_aws::Descriptions::default();
    descriptions.groups = &description.groups;
    descriptions.launch_templates = &description.launch_templates;
    descriptions.launch_configurations = &description.launch_configurations;
    descriptions.images = &description.images;
    descriptions.nodegroups = &description.nodegroups;
    descriptions.own_instances = &description.own_instances;
    descriptions.cluster_name = settings.named_cluster();
    let tideline_aws::DescribedAccount {
        groups, other_groups, refused_names, details, refreshing_groups, notes, ..
    } = tideline_aws::read_descriptions(descriptions, config(settings))?;
    Ok(DescribedGroups { groups, other_groups, refused_names, details, refreshing_groups, notes })
}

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
