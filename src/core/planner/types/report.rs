//! The state of the cluster at a scan, with a reason for everything that was left as it is. Metrics, the status
//! ConfigMap and the commands all show this report.

use std::sync::Arc;

use super::{
    Appraisal, Concern, ControlReport, DryRunDecisions, ExitOrder, Failure, ForecastReport, NextNode, NoScaleUpInfo,
    RemovalReason, SignalReport, Spend, SpotRisk, UnremovableReason,
};
use crate::model::{GroupNames, Name, Time};

/// What one scan found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub at: Time,
    /// Why the scan neither scaled up nor down, if it was halted.
    pub halt: Option<Halt>,
    pub nodes: NodeCounts,
    /// The cluster's capacity in millicores, without the nodes that are being removed.
    pub cpu_capacity: i64,
    /// The same for memory, in bytes.
    pub memory_capacity: i64,
    /// The managed groups, in name order.
    pub groups: Vec<GroupReport>,
    pub group_names: GroupNames,
    pub concerns: Vec<Concern>,
    /// What has become of each of the operator's controls, in the order of their keys.
    pub controls: Vec<ControlReport>,
    /// The state of each `--signal`, in the order of the flags.
    pub signals: Vec<SignalReport>,
    /// This is present with `--forecast`.
    pub forecast: Option<ForecastReport>,
    /// How many pods their scheduler has found no node for, before any filtering.
    pub unschedulable_pods: usize,
    /// How many pods of `--bypassed-scheduler-names` wait for their scheduler, before any filtering.
    pub unprocessed_pods: usize,
    /// With `--enable-proactive-scaleup`, how many fake pods were injected, and how many more there would be without
    /// `--pod-injection-limit`.
    pub injected_replicas: Option<(u32, u32)>,
    /// The pending pods for which no group could be scaled up.
    pub no_scale_ups: Vec<NoScaleUpInfo>,
    /// A scan that only places pending pods shares this with the report before it.
    pub scale_down: Arc<ScaleDownReport>,
    pub removals_in_flight: usize,
    /// A scan that only places pending pods leaves this out.
    pub spend: Option<Spend>,
    /// For each group, every kind of node that it may launch. This is filled only in a dry run, or while some pod gets
    /// no scale-up.
    pub next_nodes: Vec<Vec<NextNode>>,
    /// This is filled only in a dry run.
    pub dry_run: DryRunDecisions,
}

/// Why a scan does not scale at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// More nodes are unready than `--max-total-unready-percentage` and `--ok-total-unready-count` allow.
    TooManyUnready,
    /// The cluster has no node, and `--scale-up-from-zero` is off.
    NoNodes,
    /// The cluster has no ready node, and `--scale-up-from-zero` is off.
    NoReadyNodes,
}

/// How many nodes of a group or of the cluster are in each of Cluster Autoscaler's states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCounts {
    pub ready: u32,
    /// These are not ready, but are younger than `--max-node-startup-time`.
    pub not_started: u32,
    pub unready: u32,
    /// Those of `unready` that only lack their devices.
    pub resource_unready: u32,
    /// These have the condition `Suspended`.
    pub suspended: u32,
    pub being_deleted: u32,
    /// Instances that have no node yet.
    pub unregistered: u32,
    /// Instances that have had no node for longer than `--max-node-provision-time`.
    pub long_unregistered: u32,
}

impl NodeCounts {
    pub fn registered(&self) -> u32 {
        self.ready + self.not_started + self.unready + self.suspended + self.being_deleted
    }
}

/// The state of one managed group. `min`, `max` and `target` are in capacity units, which are instances unless the
/// group gives its instance types weights.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupReport {
    pub name: Name,
    pub min: u32,
    pub max: u32,
    /// The group's desired size.
    pub target: u32,
    pub nodes: NodeCounts,
    /// Few enough of its nodes are unready for it to be scaled up.
    pub healthy: bool,
    /// Nodes are on their way.
    pub scaling_up: bool,
    /// The failure that put the group in backoff, and when the backoff ends.
    pub backoff: Option<(Failure, Time)>,
    pub unneeded: usize,
    /// This is present with `--spot-risk`, if the group has Spot instances.
    pub spot_risk: Option<SpotRisk>,
}

/// Which nodes could be removed, and why each of the others stays.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScaleDownReport {
    /// A `--scale-down-delay-after-*` holds back the whole cluster.
    pub in_cooldown: bool,
    /// The nodes that could go, each with the time since when.
    pub unneeded: Vec<(Name, Time)>,
    /// Every node that is not being removed now, unneeded ones included, with the reason.
    pub kept: Vec<(Name, UnremovableReason)>,
    /// Nodes that are due for replacement or worth consolidating, with why, and what holds each back.
    pub overdue: Vec<(Name, RemovalReason, UnremovableReason)>,
    pub exit_order: Arc<ExitOrder>,
    pub examined: Option<Examined>,
}

/// The node that the scan was asked about, with every test that it fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Examined {
    pub node: Name,
    pub utilization: Utilization,
    pub failed: Vec<UnremovableReason>,
    /// With `--eviction-price`, the best move that the search for consolidations has found for the node.
    pub best_move: Option<Appraisal>,
}

/// Requests as a share of allocatable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Utilization {
    pub cpu: f64,
    pub memory: f64,
    pub gpu: f64,
    /// The resource that is compared with the threshold.
    pub resource: Name,
    /// The utilization of that resource.
    pub value: f64,
}

/// The parts of a scan. Each is announced as it begins, so that the caller can time them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Census,
    FitPending,
    ScaleUp,
    FindUnneeded,
    ScaleDown,
}
