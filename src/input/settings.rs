//! The settings that the flags produce. [`flags`](crate::flags) fills them in and holds their defaults.

use std::path::PathBuf;
use std::time::Duration;

use tideline_core::planner::settings::PlannerSettings;

/// All settings, grouped by the part of Tideline that reads them.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub planner: PlannerSettings,
    pub controller: ControllerSettings,
    pub cloud: CloudSettings,
    pub logging: LogSettings,
}

/// How the controller reaches Kubernetes, and what it serves and publishes.
#[derive(Clone, Debug, PartialEq)]
pub struct ControllerSettings {
    /// Where metrics and health checks are served, as `host:port`. As in Go, an empty host means every interface.
    pub address: String,
    pub page: Option<PageSettings>,
    pub api: ApiSettings,
    pub namespace: String,
    /// The status ConfigMap's name, or `None` if the controller does not write it.
    pub status_config_map: Option<String>,
    pub record_duplicated_events: bool,
    pub per_group_metrics: bool,
    pub removal_latency_metric: bool,
    pub serves_snapshots: bool,
    pub grpc_expander: Option<GrpcSettings>,
    pub liveness: LivenessSettings,
    /// This is `None` without `--leader-elect`, and in a dry run.
    pub lease: Option<LeaseSettings>,
}

/// How to reach the gRPC expander's server.
#[derive(Clone, Debug, PartialEq)]
pub struct GrpcSettings {
    /// The server's `host:port`.
    pub address: String,
    pub certificate: PathBuf,
}

/// Where the status page is served.
#[derive(Clone, Debug, PartialEq)]
pub struct PageSettings {
    pub address: String,
    /// The user gave `--ui-address`, so the controller fails to start if the port is taken.
    pub is_required: bool,
}

/// How to reach the Kubernetes API server.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiSettings {
    pub server: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The limit on requests per second, or `None` for no limit.
    pub qps: Option<f64>,
    pub burst: u32,
    pub lists_as_protobuf: bool,
}

/// When the health check fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LivenessSettings {
    pub max_inactivity: Duration,
    pub max_failing_time: Duration,
    /// This is never less than the other two limits.
    pub max_startup_time: Duration,
}

/// The Lease and the timing of leader election.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseSettings {
    pub name: String,
    pub duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// Which node groups the cloud provider manages, and how it reaches the cloud.
#[derive(Clone, Debug, PartialEq)]
pub struct CloudSettings {
    pub cloud_config: Option<PathBuf>,
    pub named_groups: Vec<NamedGroup>,
    /// A discovered group must have all of these tags. `None` matches any value. An empty list turns discovery off.
    pub discovery_tags: Vec<(String, Option<String>)>,
    pub cluster_name: Option<String>,
    pub static_instance_list: bool,
    /// The SQS queue's name or URL.
    pub interruption_queue: Option<String>,
}

impl CloudSettings {
    /// Whether any flag selects groups, by name or by tags.
    pub fn names_groups(&self) -> bool {
        !self.named_groups.is_empty() || !self.discovery_tags.is_empty()
    }

    /// The cluster's name as the flags give it: `--cluster-name`, or else the name in a discovery tag.
    pub fn named_cluster(&self) -> Option<&str> {
        let mut from_tags = self.discovery_tags.iter().filter_map(|(key, value)| match key.as_str() {
            "eks:cluster-name" => value.as_deref(),
            "k8s.io/cluster-autoscaler/enabled" => None,
            _ => key.strip_prefix("k8s.io/cluster-autoscaler/").or_else(|| key.strip_prefix("kubernetes.io/cluster/")),
        });
        // A longer path, such as `node-template/label/team`, is not a name.
        self.cluster_name.as_deref().or_else(|| from_tags.find(|name| !name.is_empty() && !name.contains('/')))
    }
}

/// The group and bounds in one `--nodes` flag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedGroup {
    pub name: String,
    pub min: u32,
    pub max: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogSettings {
    pub verbosity: i64,
    pub json: bool,
}
