//! The planner's settings, grouped by the part that reads them. Their defaults are in the table of flags.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::{ClusterOptions, Kind, Window};

#[derive(Clone, Debug, PartialEq)]
pub struct PlannerSettings {
    pub scan_interval: Duration,
    pub frequent_loops: bool,
    pub demand: DemandSettings,
    pub templates: TemplateSettings,
    pub scale_up: ScaleUpSettings,
    /// Present with `--balance-similar-node-groups`.
    pub balancing: Option<BalancingSettings>,
    pub limits: LimitSettings,
    pub health: HealthSettings,
    pub scale_down: ScaleDownSettings,
    pub drainability: DrainabilitySettings,
    pub removal: RemovalSettings,
    pub pricing: PricingSettings,
    /// Present with `--consolidate`.
    pub consolidation: Option<ConsolidationSettings>,
    pub recycling: RecyclingSettings,
    pub budgets: BudgetSettings,
    pub headroom: Vec<HeadroomRule>,
    /// Present with `--enable-provisioning-requests`.
    pub requests: Option<RequestSettings>,
    pub buffers: BufferSettings,
    pub capacity_quotas: bool,
    pub device_claims: bool,
    pub scheduler_config_file: Option<PathBuf>,
    pub reads_interruptions: bool,
    /// The lifecycle hooks to complete even if their actions only come through EventBridge.
    pub lifecycle_hooks: Vec<String>,
    pub protects_instances: bool,
    /// Decisions are reported, and not carried out.
    pub dry_run: bool,
}

impl PlannerSettings {
    /// A kind that serves a feature is read only while that is on.
    pub fn watches(&self, kind: Kind) -> bool {
        match kind {
            Kind::Priorities => self.scale_up.expanders.uses_priorities(),
            Kind::NodeOverlay => self.pricing.cluster_overlays,
            Kind::PodTemplate => self.requests.is_some() || self.watches(Kind::CapacityBuffer),
            Kind::ProvisioningRequest => self.requests.is_some(),
            Kind::CapacityBuffer => self.buffers.sized || self.buffers.held,
            Kind::ResourceQuota => self.buffers.sized,
            Kind::CapacityQuota => self.capacity_quotas,
            Kind::ResourceSlice | Kind::ResourceClaim | Kind::ResourceClaimTemplate | Kind::DeviceClass => {
                self.device_claims
            }
            _ => true,
        }
    }
}

/// Which pods ask for nodes.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(test, derive(Default))]
pub struct DemandSettings {
    pub new_pod_delay: Duration,
    pub expendable_priority_cutoff: i64,
    pub bypassed_schedulers: Vec<String>,
    /// Empty allows all.
    pub allowed_schedulers: Vec<String>,
    /// Present with `--enable-proactive-scaleup`.
    pub pod_injection_limit: Option<u32>,
}

impl DemandSettings {
    pub fn cluster_options(&self) -> ClusterOptions {
        ClusterOptions {
            expendable_priority_cutoff: self.expendable_priority_cutoff,
            bypassed_schedulers: self.bypassed_schedulers.clone(),
            anticipates_replicas: self.pod_injection_limit.is_some(),
        }
    }

    pub fn allows(&self, scheduler: &str) -> bool {
        self.allowed_schedulers.is_empty() || self.allowed_schedulers.iter().any(|name| name == scheduler)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestSettings {
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    /// Unless it is empty, only the check-capacity requests that name it are served.
    pub processor_instance: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BufferSettings {
    /// Otherwise their sizes are those that some other controller has put in their status.
    pub sized: bool,
    pub held: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TemplateSettings {
    pub scale_from_unschedulable: bool,
    pub force_daemon_sets: bool,
    pub cache_expiry: Duration,
    /// `--startup-taint` and `--ignore-taint`.
    pub startup_taints: Vec<String>,
    pub startup_taint_prefixes: Vec<String>,
    pub status_taints: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScaleUpSettings {
    pub expanders: tideline_expanders::Chain,
    /// `None` for no limit.
    pub max_nodes_per_scale_up: Option<u32>,
    pub enforce_min_size: bool,
    /// Keep working when the cluster has no ready node.
    pub from_zero: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BalancingSettings {
    pub ignored_labels: Vec<String>,
    /// When not empty, the only test.
    pub only_labels: Vec<String>,
    pub memory_ratio: f64,
    pub allocatable_ratio: f64,
    pub free_ratio: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LimitSettings {
    pub max_nodes: Option<u32>,
    pub cores: Bounds,
    pub memory_gib: Bounds,
    /// By the value of the accelerator label.
    pub gpus: Vec<(String, Bounds)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub min: i64,
    pub max: i64,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(test, derive(Default))]
pub struct HealthSettings {
    pub max_node_provision_time: Duration,
    pub max_node_startup_time: Duration,
    pub max_unready_percentage: f64,
    pub ok_unready_count: u32,
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    pub backoff_reset: Duration,
    pub force_delete_unregistered: bool,
}

/// Which nodes are unneeded, and when they may go.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaleDownSettings {
    pub enabled: bool,
    pub unready_enabled: bool,
    pub utilization_threshold: f64,
    pub gpu_utilization_threshold: f64,
    pub ignore_daemonsets_utilization: bool,
    pub ignore_mirror_pods_utilization: bool,
    pub unneeded_time: Duration,
    pub unready_time: Duration,
    pub delay_after_add: Duration,
    pub delay_after_delete: Duration,
    pub delay_after_failure: Duration,
    pub delays_are_local: bool,
    pub recheck_timeout: Duration,
    pub max_parallelism: u32,
    pub max_drain_parallelism: u32,
    pub max_soft_taint_changes: u32,
    pub candidate_ttl: Duration,
}

/// Which pods keep their node.
#[derive(Clone, Debug, PartialEq)]
pub struct DrainabilitySettings {
    pub skip_system_pods: bool,
    pub system_pod_timeout: Duration,
    pub skip_local_storage: bool,
    pub skip_custom_controllers: bool,
    pub min_replica_count: u32,
}

/// How a node is taken away.
#[derive(Clone, Debug, PartialEq)]
pub struct RemovalSettings {
    pub cordon: bool,
    pub delay_after_taint: Duration,
    /// Cap on an evicted pod's grace period; `None` for no cap. Unused when there are `drain_tiers`.
    pub max_grace: Option<Duration>,
    /// From `--drain-priority-config`, lowest priority first.
    pub drain_tiers: Vec<DrainTier>,
    pub max_eviction_time: Duration,
    pub evict_daemons_from_empty_nodes: bool,
    pub evict_daemons_from_occupied_nodes: bool,
    pub deletion_delay_timeout: Duration,
    pub batch_interval: Duration,
    /// Least time between taking a node out of load balancers and terminating it.
    pub load_balancer_drain_time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrainTier {
    pub priority: i32,
    pub max_grace: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PricingSettings {
    /// A decision depends on prices, and not only the metrics.
    pub decides: bool,
    pub asks_the_cloud: bool,
    pub overlay_file: Option<PathBuf>,
    pub cluster_overlays: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConsolidationSettings {
    pub min_saving: Amount,
    pub after: Duration,
    pub empty_after: Duration,
}

/// A number, or a share of some whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Absolute(f64),
    Percent(f64),
}

impl Amount {
    pub fn of(self, whole: f64) -> f64 {
        match self {
            Self::Absolute(number) => number,
            Self::Percent(percent) => whole * percent / 100.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RecyclingSettings {
    pub max_age: Option<Duration>,
    pub drifted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BudgetSettings {
    pub rules: Vec<BudgetRule>,
    pub evictions_per_hour: Option<u32>,
}

/// How many nodes may be on their way out at once.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetRule {
    pub nodes: Amount,
    /// Empty for all.
    pub reasons: Vec<crate::planner::types::RemovalReason>,
    /// `None` for always.
    pub window: Option<Window>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HeadroomRule {
    pub share: f64,
    /// `None` for the whole cluster.
    pub group: Option<String>,
    pub window: Option<Window>,
}
