//! What the flags come to. [`flags`](crate::flags) fills these in and holds their defaults.

use std::path::PathBuf;
use std::time::Duration;

use tideline_core::planner::settings::PlannerSettings;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub planner: PlannerSettings,
    pub controller: ControllerSettings,
    pub cloud: CloudSettings,
    pub logging: LogSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ControllerSettings {
    /// `host:port` in Go's style: an empty host means every interface.
    pub address: String,
    pub page: Option<PageSettings>,
    pub api: ApiSettings,
    pub namespace: String,
    /// The status ConfigMap's name, unless it is not to be written.
    pub status_config_map: Option<String>,
    pub record_duplicated_events: bool,
    pub per_group_metrics: bool,
    pub removal_latency_metric: bool,
    pub serves_snapshots: bool,
    pub grpc_expander: Option<GrpcSettings>,
    pub liveness: LivenessSettings,
    /// Present with `--leader-elect`.
    pub lease: Option<LeaseSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GrpcSettings {
    /// `host:port`.
    pub address: String,
    pub certificate: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PageSettings {
    pub address: String,
    /// It was asked for, so a port that is taken stops the start.
    pub is_required: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApiSettings {
    pub server: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Requests a second; `None` for no limit.
    pub qps: Option<f64>,
    pub burst: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LivenessSettings {
    pub max_inactivity: Duration,
    pub max_failing_time: Duration,
    /// Already raised to the largest of the three.
    pub max_startup_time: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseSettings {
    pub name: String,
    pub duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CloudSettings {
    pub cloud_config: Option<PathBuf>,
    pub named_groups: Vec<NamedGroup>,
    /// Tags that a discovered group must all carry; `None` matches any value. Empty turns discovery off.
    pub discovery_tags: Vec<(String, Option<String>)>,
    pub static_instance_list: bool,
    /// Its name or its URL.
    pub interruption_queue: Option<String>,
}

impl CloudSettings {
    pub fn names_groups(&self) -> bool {
        !self.named_groups.is_empty() || !self.discovery_tags.is_empty()
    }
}

/// One `--nodes`.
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
