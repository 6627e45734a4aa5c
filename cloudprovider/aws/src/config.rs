//! The settings from which an [`crate::AwsProvider`] is made.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

/// Which groups to manage, and how to reach them. The region and credentials come from the environment.
#[derive(Clone, Default)]
pub struct AwsConfig {
    /// `--cloud-config`: an INI file of endpoint overrides.
    pub cloud_config: Option<PathBuf>,
    /// `--nodes`: the groups to manage by name. If a name appears twice, the last entry wins.
    pub named_groups: Vec<NamedGroup>,
    /// `--node-group-auto-discovery`: a group must have every key, with the value if one is given. If a key appears
    /// twice, the last entry wins.
    pub discovery_tags: Vec<(String, Option<String>)>,
    /// `--aws-use-static-instance-list`: take sizes from the built-in table, and never ask EC2 for them.
    pub static_instance_list: bool,
    /// `--interruption-queue`: an SQS queue's name or URL.
    pub interruption_queue: Option<String>,
    /// Called after each request to AWS, to record metrics.
    pub on_call: Option<CallObserver>,
}

/// A group that is managed by name, within bounds of the operator's choosing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedGroup {
    /// The name of the Auto Scaling group, or else of a managed node group of the [`OwnCluster`].
    pub name: String,
    /// The minimum size. It is clamped to the group's own bounds.
    pub min: u32,
    /// The maximum size. It is clamped to the group's own bounds.
    pub max: u32,
}

/// What tells this cluster's managed node groups from other clusters' groups of the same short name. With neither
/// field, a [`NamedGroup`] must have its Auto Scaling group's name.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct OwnCluster {
    /// The EKS cluster's name. It counts only if the nodes do not show which cluster this is.
    pub name: Option<String>,
    /// This is called only while a [`NamedGroup`] has yet to be found, and could be a managed node group.
    pub sample_nodes: Option<NodeSampler>,
}

/// Returns the instance ids of some of the cluster's nodes that are in managed node groups, or why it cannot.
pub type NodeSampler = Arc<dyn Fn() -> Pin<Box<dyn Future<Output = Result<Vec<String>, String>> + Send>> + Send + Sync>;

/// A callback that receives each request's `endpoint` and `status`, as `aws_request_duration_seconds` labels them, and
/// how long the request took.
pub type CallObserver = Arc<dyn Fn(&str, &str, Duration) + Send + Sync>;
