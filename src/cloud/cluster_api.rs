//! The Cluster API provider's settings.

use std::sync::Arc;

use tideline_cloudprovider::CloudProvider;
use tideline_clusterapi::{ClusterApiConfig, ClusterApiProvider, GroupSelector, ManagementApi};
use tideline_input::settings::CloudSettings;

pub fn connect(settings: &CloudSettings, api: Arc<dyn ManagementApi>) -> Arc<dyn CloudProvider> {
    Arc::new(ClusterApiProvider::new(api, config(settings)))
}

pub fn config(settings: &CloudSettings) -> ClusterApiConfig {
    let selectors = settings.group_selectors.iter().cloned().map(|selector| GroupSelector {
        namespace: selector.namespace,
        cluster_name: selector.cluster_name,
        labels: selector.labels,
    });
    ClusterApiConfig::from_environment(selectors.collect())
}
