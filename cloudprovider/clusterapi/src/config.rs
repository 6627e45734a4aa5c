//! Which objects the provider manages, and under which API group it finds them.

use std::collections::BTreeMap;

use crate::objects::Object;

const DEFAULT_API_GROUP: &str = "cluster.x-k8s.io";
const ARCHITECTURES: [&str; 4] = ["amd64", "arm64", "ppc64le", "s390x"];

/// The provider's settings.
#[derive(Clone, Debug)]
pub struct ClusterApiConfig {
    /// A group is managed if any of these matches it, or if there are none.
    pub selectors: Vec<GroupSelector>,
    pub api_group: String,
    /// The version to use, or `None` for the one that the server prefers.
    pub api_version: Option<String>,
    /// The architecture of an empty group's nodes, unless the group says otherwise.
    pub default_architecture: String,
}

/// One `--node-group-auto-discovery` flag. A group must meet all of it.
#[derive(Clone, Debug, Default)]
pub struct GroupSelector {
    pub namespace: Option<String>,
    pub cluster_name: Option<String>,
    pub labels: BTreeMap<String, String>,
}

impl Default for ClusterApiConfig {
    fn default() -> Self {
        Self {
            selectors: Vec::new(),
            api_group: DEFAULT_API_GROUP.into(),
            api_version: None,
            default_architecture: ARCHITECTURES[0].into(),
        }
    }
}

impl ClusterApiConfig {
    /// Takes the other settings from the environment variables that Cluster Autoscaler reads.
    pub fn from_environment(selectors: Vec<GroupSelector>) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mut config = Self { selectors, api_version: variable("CAPI_VERSION"), ..Self::default() };
        if let Some(api_group) = variable("CAPI_GROUP") {
            config.api_group = api_group;
        }
        match variable("CAPI_SCALE_ZERO_DEFAULT_ARCH") {
            Some(name) if ARCHITECTURES.contains(&name.as_str()) => config.default_architecture = name,
            Some(name) => tracing::warn!(
                "CAPI_SCALE_ZERO_DEFAULT_ARCH is {name:?}, so amd64 is assumed; set it to one of {}",
                ARCHITECTURES.join(", ")
            ),
            None => {}
        }
        config
    }

    /// The only namespace that is read, or `None` for all. As in Cluster Autoscaler, it is the first that is named.
    pub fn namespace(&self) -> Option<&str> {
        self.selectors.iter().find_map(|selector| selector.namespace.as_deref())
    }

    /// The key of one of Cluster API's labels or annotations.
    pub(crate) fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.api_group)
    }

    pub(crate) fn cluster_of<'o>(&self, object: &'o Object) -> Option<&'o str> {
        let label = || object.metadata.labels.get(&self.key("cluster-name"));
        object.spec.cluster_name.as_ref().or_else(label).map(String::as_str)
    }

    pub(crate) fn selects(&self, object: &Object) -> bool {
        let matches = |GroupSelector { namespace, cluster_name, labels }: &GroupSelector| {
            namespace.as_ref().is_none_or(|namespace| *namespace == object.metadata.namespace)
                && cluster_name.as_deref().is_none_or(|name| self.cluster_of(object) == Some(name))
                && labels.iter().all(|(key, value)| object.metadata.labels.get(key) == Some(value))
        };
        self.selectors.is_empty() || self.selectors.iter().any(matches)
    }
}
