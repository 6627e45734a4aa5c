use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Which groups to manage, and how to reach them. The region and credentials come from the environment.
#[derive(Clone, Default)]
pub struct AwsConfig {
    /// `--cloud-config`: an INI file of endpoint overrides.
    pub cloud_config: Option<PathBuf>,
    /// `--nodes`. Of two entries for one name, the last holds.
    pub named_groups: Vec<NamedGroup>,
    /// `--node-group-auto-discovery`: a group must have every key, with the value if one is given. Of two entries for
    /// one key, the last holds.
    pub discovery_tags: Vec<(String, Option<String>)>,
    /// `--aws-use-static-instance-list`: take sizes from the built-in table, and never ask EC2 for them.
    pub static_instance_list: bool,
    /// `--interruption-queue`: an SQS queue's name or URL.
    pub interruption_queue: Option<String>,
    pub on_call: Option<CallObserver>,
}

/// A group that is managed by name, within bounds of the operator's choosing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedGroup {
    pub name: String,
    pub min: u32,
    pub max: u32,
}

/// Is told of each request: its `endpoint` and `status`, as `aws_request_duration_seconds` labels them, and how long
/// it took.
pub type CallObserver = Arc<dyn Fn(&str, &str, Duration) + Send + Sync>;
