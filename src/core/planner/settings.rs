//! The planner's settings, grouped by the part that reads them. `tideline-input` builds them from the flags, and its
//! table of flags has the defaults.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::Capabilities;

use crate::model::{ClusterOptions, Kind, Signal, Window};
use crate::planner::types::RemovalReason;

/// Everything that configures the planner.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannerSettings {
    /// What the `--cloud-provider` can do.
    pub provider: Arc<Capabilities>,
    /// `--scan-interval`: the longest wait from one scan to the next.
    pub scan_interval: Duration,
    /// `--frequent-loops-enabled`: also scan as soon as there is something to act on.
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
    pub exit_order: ExitOrderSettings,
    pub recycling: RecyclingSettings,
    pub budgets: BudgetSettings,
    /// One rule for each `--headroom`.
    pub headroom: Vec<HeadroomRule>,
    pub ahead: AheadSettings,
    /// Present with `--enable-provisioning-requests`.
    pub requests: Option<RequestSettings>,
    pub buffers: BufferSettings,
    /// `--capacity-quotas-enabled`: add no node that would exceed a CapacityQuota.
    pub capacity_quotas: bool,
    /// `--enable-dynamic-resource-allocation`: simulate ResourceClaims.
    pub device_claims: bool,
    /// `--scheduler-config-file`: the KubeSchedulerConfiguration whose filters are simulated.
    pub scheduler_config_file: Option<PathBuf>,
    /// Whether `--interruption-queue` is given. A dry run never reads the queue.
    pub reads_interruptions: bool,
    /// `--lifecycle-hook`: the hooks to complete even if their actions only come through EventBridge.
    pub lifecycle_hooks: Vec<String>,
    /// `--protect-instances`: give scale-in protection to every instance that has a node.
    pub protects_instances: bool,
    /// `--dry-run`: report decisions, and do not carry them out.
    pub dry_run: bool,
}

impl PlannerSettings {
    pub fn cluster_options(&self) -> ClusterOptions {
        ClusterOptions {
            provider: Arc::clone(&self.provider),
            expendable_priority_cutoff: self.demand.expendable_priority_cutoff,
            bypassed_schedulers: self.demand.bypassed_schedulers.clone(),
            anticipates_replicas: self.demand.pod_injection_limit.is_some(),
        }
    }

    /// Whether the caller must watch this kind of object. A kind that serves one feature is watched only while that is
    /// on.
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
    /// `--new-pod-scale-up-delay`: add no node for a pod that is younger than this.
    pub new_pod_delay: Duration,
    /// `--expendable-pods-priority-cutoff`: neither add nor keep a node for a pod of lower priority.
    pub expendable_priority_cutoff: i64,
    /// `--bypassed-scheduler-names`: their pods need not be marked unschedulable first.
    pub bypassed_schedulers: Vec<String>,
    /// `--allowed-scheduler-names`: only their pods get new nodes. An empty list allows all.
    pub allowed_schedulers: Vec<String>,
    /// `--pod-injection-limit`, if `--enable-proactive-scaleup` is on.
    pub pod_injection_limit: Option<u32>,
}

impl DemandSettings {
    pub fn allows(&self, scheduler: &str) -> bool {
        self.allowed_schedulers.is_empty() || self.allowed_schedulers.iter().any(|name| name == scheduler)
    }
}

/// How ProvisioningRequests are served.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestSettings {
    /// `--provisioning-request-initial-backoff-time`: the wait before the first retry.
    pub initial_backoff: Duration,
    /// `--provisioning-request-max-backoff-time`: the longest wait before a retry.
    pub max_backoff: Duration,
    /// `--check-capacity-processor-instance`: unless it is empty, only the check-capacity requests that name it are
    /// served.
    pub processor_instance: String,
}

/// How CapacityBuffers are served.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BufferSettings {
    /// `--capacity-buffer-controller-enabled`: work out each buffer's size. Otherwise the size is the one that some
    /// other controller has put in its status.
    pub sized: bool,
    /// `--capacity-buffer-pod-injection-enabled`: keep room free for each buffer.
    pub held: bool,
}

/// How a group's template node is built.
#[derive(Clone, Debug, PartialEq)]
pub struct TemplateSettings {
    /// `--scale-from-unschedulable`: expect new nodes to take pods even if the template is copied from a cordoned node.
    pub scale_from_unschedulable: bool,
    /// `--force-ds`: expect a DaemonSet's pod on new nodes even if the group's nodes do not run one.
    pub force_daemon_sets: bool,
    /// `--node-info-cache-expire-time`: how long a template from a real node outlives the group's last node.
    pub cache_expiry: Duration,
    /// `--startup-taint` and `--ignore-taint`: taints that new nodes lose once they are set up.
    pub startup_taints: Vec<String>,
    /// `--startup-taint-prefix`: every taint whose key starts with one of these is a startup taint.
    pub startup_taint_prefixes: Vec<String>,
    /// `--status-taint`: taints that mark a temporary state, which new nodes are not expected to have.
    pub status_taints: Vec<String>,
}

/// Which group is scaled up, and when.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaleUpSettings {
    /// `--expander`: how to choose among the groups that could help.
    pub expanders: tideline_expanders::Chain,
    /// `--max-nodes-per-scaleup`, or `None` for no limit.
    pub max_nodes_per_scale_up: Option<u32>,
    /// `--enforce-node-group-min-size`: scale a group up to its minimum even when no pod is pending.
    pub enforce_min_size: bool,
    /// `--scale-up-from-zero`: keep working when the cluster has no ready node.
    pub from_zero: bool,
}

/// Which groups count as similar. Each ratio is a share of the larger of the two values.
#[derive(Clone, Debug, PartialEq)]
pub struct BalancingSettings {
    /// `--balancing-ignore-label`: labels in which similar groups may differ.
    pub ignored_labels: Vec<String>,
    /// `--balancing-label`: if there are any, these labels are compared and nothing else is.
    pub only_labels: Vec<String>,
    /// `--memory-difference-ratio`: how far memory capacity may differ.
    pub memory_ratio: f64,
    /// `--max-allocatable-difference-ratio`: how far each allocatable resource may differ.
    pub allocatable_ratio: f64,
    /// `--max-free-difference-ratio`: how far what DaemonSets leave free may differ.
    pub free_ratio: f64,
}

/// The limits on the whole cluster, unmanaged nodes included.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitSettings {
    /// `--max-nodes-total`, or `None` for no limit.
    pub max_nodes: Option<u32>,
    /// `--cores-total`.
    pub cores: Bounds,
    /// `--memory-total`.
    pub memory_gib: Bounds,
    /// `--gpu-total`, by the value of the accelerator label.
    pub gpus: Vec<(String, Bounds)>,
}

/// Tideline does not scale down below `min`, or up beyond `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub min: i64,
    pub max: i64,
}

/// How failed scale-ups and unready nodes are treated.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(test, derive(Default))]
pub struct HealthSettings {
    /// `--max-node-provision-time`: give up on a new node that has not registered after this long.
    pub max_node_provision_time: Duration,
    /// `--max-node-startup-time`: a node that is not ready counts as starting until it is this old.
    pub max_node_startup_time: Duration,
    /// `--max-total-unready-percentage`: above this, the cluster or a group is unhealthy.
    pub max_unready_percentage: f64,
    /// `--ok-total-unready-count`: this many unready nodes are allowed whatever their percentage.
    pub ok_unready_count: u32,
    /// `--initial-node-group-backoff-duration`: a group's first backoff. Each further failure doubles it.
    pub initial_backoff: Duration,
    /// `--max-node-group-backoff-duration`: a group's longest backoff.
    pub max_backoff: Duration,
    /// `--node-group-backoff-reset-timeout`: the doubling starts over this long after the last failure.
    pub backoff_reset: Duration,
    /// `--force-delete-unregistered-nodes`: terminate unregistered instances even at their group's minimum.
    pub force_delete_unregistered: bool,
}

/// Which nodes are unneeded, and when they may go.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaleDownSettings {
    /// `--scale-down-enabled`.
    pub enabled: bool,
    /// `--scale-down-unready-enabled`: also remove unneeded nodes that are not ready.
    pub unready_enabled: bool,
    /// `--scale-down-utilization-threshold`: the share of CPU or memory above which a node is needed.
    pub utilization_threshold: f64,
    /// `--scale-down-gpu-utilization-threshold`: the same for a GPU node, of which only the GPUs count.
    pub gpu_utilization_threshold: f64,
    /// `--ignore-daemonsets-utilization`.
    pub ignore_daemonsets_utilization: bool,
    /// `--ignore-mirror-pods-utilization`.
    pub ignore_mirror_pods_utilization: bool,
    /// `--scale-down-unneeded-time`: how long a ready node must stay unneeded before it is removed.
    pub unneeded_time: Duration,
    /// `--scale-down-unready-time`: the same for a node that is not ready.
    pub unready_time: Duration,
    /// `--scale-down-delay-after-add`: the cooldown after a scale-up.
    pub delay_after_add: Duration,
    /// `--scale-down-delay-after-delete`: the cooldown after the start of a removal.
    pub delay_after_delete: Duration,
    /// `--scale-down-delay-after-failure`: the cooldown after a failed removal.
    pub delay_after_failure: Duration,
    /// `--scale-down-delay-type-local`: each cooldown applies only to the group that was scaled.
    pub delays_are_local: bool,
    /// `--unremovable-node-recheck-timeout`: the wait before a node whose pods could not move is tried again.
    pub recheck_timeout: Duration,
    /// `--max-scale-down-parallelism`: how many removals may be in flight.
    pub max_parallelism: u32,
    /// `--max-drain-parallelism`: how many of those may be of nodes that are not empty.
    pub max_drain_parallelism: u32,
    /// `--max-bulk-soft-taint-count`: how many nodes may gain or lose the soft taint in one scan.
    pub max_soft_taint_changes: u32,
    /// `--node-deletion-candidate-ttl`: after a restart, a soft taint up to this old says since when its node has been
    /// unneeded.
    pub candidate_ttl: Duration,
}

/// Which pods block the removal of their node.
#[derive(Clone, Debug, PartialEq)]
pub struct DrainabilitySettings {
    /// `--skip-nodes-with-system-pods`: a `kube-system` pod without a PodDisruptionBudget blocks.
    pub skip_system_pods: bool,
    /// `--blocking-system-pod-distruption-timeout` (Cluster Autoscaler's spelling): the age at which such a pod stops
    /// blocking.
    pub system_pod_timeout: Duration,
    /// `--skip-nodes-with-local-storage`: a pod with a `hostPath` volume, or an `emptyDir` on disk, blocks.
    pub skip_local_storage: bool,
    /// `--skip-nodes-with-custom-controller-pods`: a pod whose controller is gone or not built in blocks.
    pub skip_custom_controllers: bool,
    /// `--min-replica-count`: with the flag above, a pod whose controller wants fewer replicas blocks.
    pub min_replica_count: u32,
    /// `--surge-timeout`. It is present with `--surge-lone-replicas`.
    pub surge_timeout: Option<Duration>,
}

/// How a node is drained and terminated.
#[derive(Clone, Debug, PartialEq)]
pub struct RemovalSettings {
    /// `--cordon-node-before-terminating`: cordon a node as well as tainting it.
    pub cordon: bool,
    /// `--node-delete-delay-after-taint`: the scheduler's time to see the taint before anything is evicted.
    pub delay_after_taint: Duration,
    /// `--max-graceful-termination-sec`: the cap on an evicted pod's grace period, or `None` for no cap. It is unused
    /// when there are `drain_tiers`.
    pub max_grace: Option<Duration>,
    /// `--drain-priority-config`, with the lowest priority first.
    pub drain_tiers: Vec<DrainTier>,
    /// `--max-pod-eviction-time`: abort a drain whose evictions have been refused for this long.
    pub max_eviction_time: Duration,
    /// `--daemonset-eviction-for-empty-nodes`.
    pub evict_daemons_from_empty_nodes: bool,
    /// `--daemonset-eviction-for-occupied-nodes`.
    pub evict_daemons_from_occupied_nodes: bool,
    /// `--node-deletion-delay-timeout`: how long a `delay-deletion` annotation can hold up a termination.
    pub deletion_delay_timeout: Duration,
    /// `--node-deletion-batcher-interval`: how long a group's drained nodes are collected to be terminated together.
    pub batch_interval: Duration,
    /// `--load-balancer-drain-time`: the least time between taking a node out of load balancers and terminating it.
    pub load_balancer_drain_time: Duration,
}

/// One round of a drain. It evicts the pods from `priority` up to the next tier's, and caps their grace periods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrainTier {
    pub priority: i32,
    pub max_grace: Duration,
}

/// Where prices come from.
#[derive(Clone, Debug, PartialEq)]
pub struct PricingSettings {
    /// Whether decisions depend on prices, and not only metrics. `--expander=price`, `--consolidate` and
    /// `--exit-order` make it so.
    pub decides: bool,
    /// Whether `--price-source` is `aws`, or is `auto` while decisions depend on prices.
    pub asks_the_cloud: bool,
    /// `--overlay-file`: NodeOverlay manifests that correct prices and resources.
    pub overlay_file: Option<PathBuf>,
    /// `--enable-node-overlays`: also read NodeOverlays from the cluster.
    pub cluster_overlays: bool,
    /// `--discount`: the share that is taken off on-demand prices.
    pub discount: f64,
}

/// When nodes are removed or replaced to save money.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConsolidationSettings {
    /// `--consolidate-min-saving`: a price per hour, or a share of what the nodes cost.
    pub min_saving: Amount,
    /// `--consolidate-after`: how long the saving must have been possible.
    pub after: Duration,
    /// `--consolidate-empty-after`: how long a node must have been empty.
    pub empty_after: Duration,
    /// `--eviction-price`, or `None` if evictions are taken to be free.
    pub eviction_price: Option<EvictionPrice>,
}

/// What the eviction of one pod is taken to cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EvictionPrice {
    /// The same amount of money for every pod.
    Fixed(f64),
    /// As much as the pod's share of its node costs in this time.
    RunningTime(Duration),
}

/// How nodes are helped to empty by themselves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExitOrderSettings {
    /// `--exit-order`.
    pub enabled: bool,
    /// `--pod-deletion-cost`. It is off while there is no exit order.
    pub sets_deletion_costs: bool,
    /// `--max-deletion-cost-writes-per-minute`. It also paces the removal of costs that are left from before.
    pub deletion_cost_writes_per_minute: u32,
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

/// Which nodes are replaced although they are needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RecyclingSettings {
    /// `--max-node-age`, or `None` for no limit.
    pub max_age: Option<Duration>,
    /// `--replace-drifted`: replace a node whose launch template is no longer its group's.
    pub drifted: bool,
}

/// Tideline's own limits on disruption. PodDisruptionBudgets apply as well.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetSettings {
    /// One rule for each `--disruption-budget`.
    pub rules: Vec<BudgetRule>,
    /// `--max-evictions-per-hour`, or `None` for no limit.
    pub evictions_per_hour: Option<u32>,
}

/// How many nodes may be on their way out at once.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetRule {
    pub nodes: Amount,
    /// The removals that the rule applies to. An empty list means all.
    pub reasons: Vec<RemovalReason>,
    /// When the rule applies, or `None` for always.
    pub window: Option<Window>,
}

/// A share of CPU and memory to keep unrequested.
#[derive(Clone, Debug, PartialEq)]
pub struct HeadroomRule {
    pub share: f64,
    /// The group whose nodes the share is of, or `None` for the whole cluster.
    pub group: Option<String>,
    /// When the rule applies, or `None` for always.
    pub window: Option<Window>,
}

/// The ways of having a node before its pods have to wait for it.
#[derive(Clone, Debug, PartialEq)]
pub struct AheadSettings {
    pub signals: Vec<Arc<Signal>>,
    /// `--forecast`: hold room for the rise in requests that the last week predicts.
    pub forecast: bool,
    /// `--spot-risk`: go by the cloud's warnings and scores when choosing among Spot groups.
    pub spot_risk: bool,
    /// `--launch-in-zone`: choose the zone of a node whose pods need a certain one.
    pub launches_in_zone: bool,
}
