//! The settings that the flags produce. [`flags`](crate::flags) fills them in and holds their defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tideline_cloudprovider::Capabilities;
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

/// The value of `--cloud-provider`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provider {
    #[default]
    Aws,
    ClusterApi,
    ExternalGrpc,
}

impl Provider {
    pub const ALL: [Self; 3] = [Self::Aws, Self::ClusterApi, Self::ExternalGrpc];

    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "aws",
            Self::ClusterApi => "clusterapi",
            Self::ExternalGrpc => "externalgrpc",
        }
    }

    /// What the provider can do, as far as that is known without asking it.
    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::Aws => tideline_machines::aws_capabilities(),
            Self::ClusterApi => Capabilities::cluster_api(),
            Self::ExternalGrpc => Capabilities::external_grpc(),
        }
    }
}

/// Which node groups the cloud provider manages, and how it reaches the cloud.
#[derive(Clone, Debug, PartialEq)]
pub struct CloudSettings {
    pub provider: Provider,
    pub cloud_config: Option<PathBuf>,
    /// Without `cloud_config`, Cluster API's objects are in the pod's own cluster, whatever `--kubeconfig` says.
    pub cloud_config_is_authoritative: bool,
    pub named_groups: Vec<NamedGroup>,
    /// A discovered group must have all of these tags. `None` matches any value. An empty list turns discovery off.
    pub discovery_tags: Vec<(String, Option<String>)>,
    /// A Cluster API group must match one of these, unless there are none.
    pub group_selectors: Vec<GroupSelector>,
    pub cluster_name: Option<String>,
    pub static_instance_list: bool,
    /// The SQS queue's name or URL.
    pub interruption_queue: Option<String>,
}

impl CloudSettings {
    /// Whether the flags say which groups to manage. Only AWS needs a flag for that.
    pub fn names_groups(&self) -> bool {
        self.provider != Provider::Aws || self.filters_groups()
    }

    /// Whether any flag selects groups, by name, by tags or by a selector.
    pub fn filters_groups(&self) -> bool {
        !self.named_groups.is_empty() || !self.discovery_tags.is_empty() || !self.group_selectors.is_empty()
    }

    pub fn selects_the_same_groups(&self, other: &Self) -> bool {
        (&self.named_groups, &self.discovery_tags, &self.group_selectors)
            == (&other.named_groups, &other.discovery_tags, &other.group_selectors)
    }

    /// The cluster's name as the flags give it: `--cluster-name`, or else the name in a discovery flag.
    pub fn named_cluster(&self) -> Option<&str> {
        let mut from_tags = self.discovery_tags.iter().filter_map(|(key, value)| match key.as_str() {
            "eks:cluster-name" => value.as_deref(),
            "k8s.io/cluster-autoscaler/enabled" => None,
            _ => key.strip_prefix("k8s.io/cluster-autoscaler/").or_else(|| key.strip_prefix("kubernetes.io/cluster/")),
        });
        let from_selector = || self.group_selectors.iter().find_map(|selector| selector.cluster_name.as_deref());
        // A longer path, such as `node-template/label/team`, is not a name.
        self.cluster_name
            .as_deref()
            .or_else(|| from_tags.find(|name| !name.is_empty() && !name.contains('/')))
            .or_else(from_selector)
    }
}

/// One `--node-group-auto-discovery` flag for Cluster API.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupSelector {
    pub namespace: Option<String>,
    pub cluster_name: Option<String>,
    pub labels: BTreeMap<String, String>,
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
