//! How things stood at a scan, with a reason for everything that was left as it is.

use std::fmt;
use std::sync::Arc;

use tideline_expanders::Size;

use super::{Concern, DryRunDecisions, Failure, PodRef, RemovalReason};
use crate::model::{Key, Kind, Name, Needs, Node, Resources, Skip, Time};
use crate::scheduler::FilterFailure;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub at: Time,
    /// Why nothing was scaled.
    pub halt: Option<Halt>,
    pub nodes: NodeCounts,
    /// Millicores and bytes, without the nodes being removed.
    pub cpu_capacity: i64,
    pub memory_capacity: i64,
    /// In name order.
    pub groups: Vec<GroupReport>,
    pub concerns: Vec<Concern>,
    /// Pods that their scheduler found no node for, and those of bypassed schedulers, before any filtering.
    pub unschedulable_pods: usize,
    pub unprocessed_pods: usize,
    /// With `--enable-proactive-scaleup`: how many, and how many more there would be without the limit.
    pub injected_replicas: Option<(u32, u32)>,
    pub unhelped: Vec<NoScaleUpInfo>,
    /// Shared with earlier reports while scans only serve new demand.
    pub scale_down: Arc<ScaleDownReport>,
    pub removals_in_flight: usize,
    /// Left out by a scan that only serves new demand.
    pub spend: Option<Spend>,
    /// By group: each kind of node that it may launch. Only in a dry run, or while pods are unhelped.
    pub next_nodes: Vec<Vec<NextNode>>,
    /// Only in a dry run.
    pub dry_run: DryRunDecisions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NextNode {
    pub node: Arc<Node>,
    /// What its daemons leave.
    pub free: Resources,
    pub daemons: Arc<[Daemon]>,
}

/// A daemon that selects a group's next node.
#[derive(Clone, Debug, PartialEq)]
pub struct Daemon {
    /// The kind and the name of its controller, or of the pod itself if it has none.
    pub kind: Name,
    pub key: Key,
    pub needs: Arc<Needs>,
    /// Why it is not charged to the node. `None` if it is.
    pub absence: Option<Absence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    /// Its pod does not fit beside the node's other daemons.
    TooLarge,
    /// Nodes that should run its pod do not, and not for want of room.
    GetsNoPods,
}

/// What the managed groups cost an hour.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spend {
    /// In the order of [`Report::groups`].
    pub by_group: Vec<f64>,
    /// The part that pays for what no pod requests, nodes that are starting included.
    pub unrequested: f64,
    /// Of the nodes that have a price.
    pub requested: Size,
    pub unpriced_instances: usize,
    /// On demand, and Spot.
    pub sources: [PriceSource; 2],
}

/// Where prices are from, and since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PriceSource {
    Cloud(Time),
    BuiltIn(Time),
    /// A fixed share of the on-demand price.
    Estimate(Time),
}

impl Default for PriceSource {
    fn default() -> Self {
        Self::BuiltIn(Time::default())
    }
}

impl PriceSource {
    pub fn dated(self) -> Time {
        let (Self::Cloud(at) | Self::BuiltIn(at) | Self::Estimate(at)) = self;
        at
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cloud(_) => "aws",
            Self::BuiltIn(_) => "built-in",
            Self::Estimate(_) => "estimate",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    TooManyUnready,
    NoNodes,
    NoReadyNodes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCounts {
    pub ready: u32,
    pub not_started: u32,
    pub unready: u32,
    /// Those of `unready` that only lack their devices.
    pub resource_unready: u32,
    pub suspended: u32,
    pub being_deleted: u32,
    pub unregistered: u32,
    pub long_unregistered: u32,
}

impl NodeCounts {
    pub fn registered(&self) -> u32 {
        self.ready + self.not_started + self.unready + self.suspended + self.being_deleted
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupReport {
    pub name: Name,
    /// In capacity units.
    pub min: u32,
    pub max: u32,
    pub target: u32,
    pub nodes: NodeCounts,
    pub healthy: bool,
    /// Nodes are on their way.
    pub scaling_up: bool,
    pub backoff: Option<(Failure, Time)>,
    pub unneeded: usize,
}

/// Like pods that wait for a node and get none.
#[derive(Clone, Debug, PartialEq)]
pub struct NoScaleUpInfo {
    pub pods: Vec<PodRef>,
    /// Each distinct reason, with the positions in [`Report::groups`] of those that give it.
    pub refusals: Vec<(NoScaleUpReason, Vec<u32>)>,
    /// Set if they are the members of a gang, which may differ. The refusals are then for the one that is stuck.
    pub gang: Option<GangShortfall>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GangShortfall {
    pub name: Name,
    pub needed: usize,
    pub fitting: usize,
    /// A member that finds no room. `None` if too few members exist.
    pub stuck: Option<Name>,
}

/// Why a group does not grow for a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoScaleUpReason {
    FilterFailure(FilterFailure),
    NoTemplate,
    Unhealthy,
    CannotLaunch(String),
    BackedOff(Failure),
    AtMaximum,
    MaxNodesTotal,
    /// The cluster-wide limits that one more node would exceed.
    OverLimit(Vec<Name>),
    OverQuota {
        quota: Name,
        resources: Vec<Name>,
    },
    /// The gRPC expander chose none of the groups that could help.
    Declined,
    /// The nodes that it delivered for such pods could not hold them.
    DeliveredNodesDidNotFit {
        tries: u32,
    },
    /// The pod needs a zone that the cloud will not launch in next.
    ZoneNotNext,
}

impl NoScaleUpReason {
    /// In Cluster Autoscaler's words where it has any.
    pub fn reasons(&self) -> Vec<String> {
        vec![match self {
            Self::FilterFailure(filter_failure) => return filter_failure.reasons(),
            Self::NoTemplate | Self::Unhealthy => "not ready for scale-up".into(),
            Self::CannotLaunch(why) => format!("not ready for scale-up ({why})"),
            Self::BackedOff(_) => "in backoff after failed scale-up".into(),
            Self::AtMaximum => "max node group size reached".into(),
            Self::MaxNodesTotal => "max total nodes in cluster reached".into(),
            Self::OverLimit(resources) => {
                format!("exceeded quota: \"cluster-wide\", resources: {}", resources.join(", "))
            }
            Self::OverQuota { quota, resources } => {
                format!("exceeded quota: \"CapacityQuota/{quota}\", resources: {}", resources.join(", "))
            }
            Self::Declined => "declined by the gRPC expander".into(),
            Self::DeliveredNodesDidNotFit { .. } => {
                "already launched node(s) for this pod that could not hold it".into()
            }
            Self::ZoneNotNext => "would launch in another zone than the pod needs".into(),
        }]
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScaleDownReport {
    pub in_cooldown: bool,
    /// Nodes that could go, each with the time since when.
    pub unneeded: Vec<(Name, Time)>,
    /// Every node that is not being removed now, unneeded ones included.
    pub kept: Vec<(Name, UnremovableReason)>,
    /// Nodes that are due for replacement or worth consolidating, with why, and what holds each back.
    pub overdue: Vec<(Name, RemovalReason, UnremovableReason)>,
    pub examined: Option<Examined>,
}

/// The node that the scan was asked about, with every test that it fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Examined {
    pub node: Name,
    pub utilization: Utilization,
    pub failed: Vec<UnremovableReason>,
}

/// Why a node stays.
#[derive(Clone, Debug, PartialEq)]
pub enum UnremovableReason {
    NotManaged,
    Annotated,
    Unreadable,
    Starting,
    Suspended,
    UnreadyRemovalDisabled,
    BeingDeleted,
    GroupAtMinimum,
    /// Its weight cannot be taken off the desired size without the cloud terminating a lighter instance too.
    GroupOverMaximum,
    ResourceMinimum(Name),
    /// The cloud would even the zones out again by terminating another node undrained.
    ZonesWouldBeUneven,
    Utilized {
        utilization: Utilization,
        threshold: f64,
    },
    /// It does not say how much it has of this resource, so its utilisation cannot be known.
    NoAllocatable(Name),
    Blocked(Key, BlockingPodReason),
    NoRoomFor(Key),
    Cooldown,
    /// The cloud has not been readable for too long.
    CloudViewStale,
    NotUnneededLongEnough {
        until: Time,
        ready: bool,
    },
    AwaitsCompletion(Key),
    TooManyRemovals,
    DisruptionBudget(RemovalReason),
    EvictionCap {
        evictions: usize,
    },
    Headroom,
    BeingReplaced(RemovalReason),
    AwaitsReplacement,
    ReplacementFailed,
    SavesTooLittle,
    NoLongerDue,
    InstanceRefresh,
    RefreshUnknown,
    /// Objects of this kind may hold room on it, and cannot be read.
    KindUnavailable(Kind),
    DeviceUseUnknown,
    /// One more node of its group would mend `need`, and the group cannot give one.
    CannotGrow {
        need: Box<UnremovableReason>,
        refusal: Box<NoScaleUpReason>,
    },
    /// The scan has no more nodes to give for its replacement.
    ScaleUpLimit,
    /// Its last replacement was given up. `why` is the text of the reason, since it is stored in the cluster.
    Postponed {
        until: Time,
        why: String,
    },
    NotWorthwhileLongEnough {
        until: Time,
    },
    /// No consolidation begins while nodes are being added, drained or replaced.
    OtherChangesFirst,
    /// The running controller could not empty it a moment ago. Its saved state does not say why.
    RecentlyUnremovable {
        until: Time,
    },
}

/// Requests as a share of allocatable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Utilization {
    pub cpu: f64,
    pub memory: f64,
    pub gpu: f64,
    /// The resource that decides, and its share.
    pub resource: Name,
    pub value: f64,
}

/// Why a pod keeps its node. Its text follows the pod's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlockingPodReason {
    Unreadable,
    OwnerMissing,
    TooFewReplicas,
    NoController,
    CustomController(Name),
    /// A custom controller whose kind has the name of a built-in one.
    ForeignController(Name),
    Skipped(Skip),
    YoungSystemPod,
    NotSafeToEvict,
    DoNotDisrupt,
    LocalStorage(Name),
    Budget(Key),
    /// The budget allows disruptions, and other nodes that are going need them all.
    BudgetSetAside(Key),
    /// The Eviction API refuses a pod that more than one budget selects.
    SeveralBudgets,
    StillRunning,
    /// A pod of its workload was recreated on a node that was being drained.
    ComesBack,
}

impl fmt::Display for BlockingPodReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable => f.write_str("could not be decoded"),
            Self::OwnerMissing => f.write_str("has a controller that no longer exists"),
            Self::TooFewReplicas => f.write_str("has fewer replicas than --min-replica-count"),
            Self::NoController => f.write_str("has no controller to replace it"),
            Self::CustomController(kind) => write!(f, "belongs to a {kind}, which may not replace it"),
            Self::ForeignController(kind) => write!(f, "belongs to a custom {kind}, which may not replace it"),
            Self::Skipped(skip) => skip.fmt(f),
            Self::YoungSystemPod => f.write_str("is a recent kube-system pod without a PodDisruptionBudget"),
            Self::NotSafeToEvict => f.write_str("is annotated safe-to-evict=false"),
            Self::DoNotDisrupt => f.write_str("is annotated karpenter.sh/do-not-disrupt"),
            Self::LocalStorage(volume) => write!(f, "has local storage in volume {volume}"),
            Self::Budget(budget) => write!(f, "is guarded by PodDisruptionBudget {budget}, which allows no disruption"),
            Self::BudgetSetAside(budget) => {
                write!(f, "is guarded by PodDisruptionBudget {budget}, whose disruptions are set aside for other nodes")
            }
            Self::ComesBack => f.write_str("would come back if evicted, as its workload did during an earlier drain"),
            Self::SeveralBudgets => f.write_str("is selected by more than one PodDisruptionBudget"),
            Self::StillRunning => f.write_str("is annotated safe-to-evict=on-completion and has not finished"),
        }
    }
}

/// The parts of a scan, announced as each begins so that the shell can time them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Census,
    FitPending,
    ScaleUp,
    FindUnneeded,
    ScaleDown,
}
