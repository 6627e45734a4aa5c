//! Sums up a run: its cost, its nodes, and how its pods fared.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use tideline_core::explain::rounded;
use tideline_core::model::{HashMap, Placement, Pod};
use tideline_core::planner::Report;

use super::{Seconds, no_scale_up_reason};
use crate::clock::START;
use crate::cloud::ScalingGroup;
use crate::idle_cost::IdleCost;
use crate::ledger::{Loss, TerminationCause};
use crate::samples::Sample;
use crate::world::World;

/// The figures that end a run's output, and by which two runs are compared.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub node_hours: f64,
    /// This is `None` if an instance had no price.
    pub cost: Option<f64>,
    /// The least that the pods could have cost. See [`crate::lower_bound`].
    pub lower_bound: Option<f64>,
    /// The part of the cost that went into unrequested room, as the samples show it.
    pub idle_cost: Option<IdleCost>,
    pub requested_core_hours: f64,
    /// The part of those that went into jobs which had to start again.
    pub redone_core_hours: f64,
    /// Redone work does not count as requested here, so that evicting jobs cannot improve the figure.
    pub cost_per_requested_core_hour: Option<f64>,
    pub peak_nodes: usize,
    pub final_nodes: usize,
    pub groups: Vec<GroupSummary>,
    pub pod_wait: Waits,
    pub evictions: usize,
    /// The share of the time for which a ReplicaSet of three or more pods had over half of them on one node.
    pub concentrated_share: f64,
    pub exit_taint_writes: usize,
    pub deletion_cost_writes: usize,
    pub pods_lost: Vec<LostPod>,
    pub pods_pending: Vec<PendingPods>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupSummary {
    pub name: String,
    pub node_hours: f64,
    pub cost: Option<f64>,
    pub final_instances: usize,
}

/// How long new pods waited for a node, including those that still wait.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waits {
    pub pods: usize,
    /// The share of them that did not get a node at once.
    pub waited_share: f64,
    pub p50_seconds: Seconds,
    pub p95_seconds: Seconds,
    pub max_seconds: Seconds,
}

/// A pod that died with its instance, without an eviction.
#[derive(Serialize)]
pub struct LostPod {
    pub pod: String,
    pub node: String,
    pub cause: TerminationCause,
}

/// The pods that are pending at the end for the same reason.
#[derive(Serialize)]
pub struct PendingPods {
    pub reason: String,
    pub pods: Vec<String>,
}

impl Summary {
    pub fn of(world: &World, report: &Report, samples: &[Sample]) -> Self {
        let kube = &world.kube;
        let now = world.now();
        let groups = || world.cloud.groups.values();
        let ledger = &kube.ledger;
        let of_group = |group: &ScalingGroup| GroupSummary {
            name: group.spec.name.to_string(),
            node_hours: hours(group.running_time(now)),
            cost: group.cost(&world.cloud.prices, now).map(rounded),
            final_instances: group.active().count(),
        };
        let still_waiting = kube.pending().map(|pod| now - kube.pods.get(&pod.uid).map_or(START, |pod| pod.created));
        let final_nodes = kube.gauges().nodes;
        let lost_pod =
            |loss: &Loss| LostPod { pod: loss.pod.to_string(), node: loss.node.to_string(), cause: loss.cause };
        let cost: Option<f64> = groups().map(|group| group.cost(&world.cloud.prices, now)).sum();
        let core_hours = kube.requested_core_hours();
        let useful_core_hours = core_hours - ledger.redone_core_hours;
        let total = |count: fn(&Sample) -> usize| samples.iter().map(count).sum();
        Self {
            node_hours: hours(groups().map(|group| group.running_time(now)).sum()),
            cost: cost.map(rounded),
            lower_bound: cost.and(samples.last()).and_then(|sample| sample.lower_bound).map(rounded),
            idle_cost: cost.and(samples.last()).map(|sample| sample.idle_cost.rounded()),
            requested_core_hours: rounded(core_hours),
            redone_core_hours: rounded(ledger.redone_core_hours),
            cost_per_requested_core_hour: if useful_core_hours > 0.0 {
                cost.map(|cost| rounded(cost / useful_core_hours))
            } else {
                None
            },
            peak_nodes: ledger.entries.iter().map(|entry| entry.gauges.nodes).fold(final_nodes, usize::max),
            final_nodes,
            groups: groups().map(of_group).collect(),
            pod_wait: Waits::of(ledger.waits.iter().copied().chain(still_waiting).collect()),
            evictions: ledger.evictions.iter().filter(|eviction| !eviction.daemon).count(),
            concentrated_share: share(total(|sample| sample.concentrated_services), total(|sample| sample.services)),
            exit_taint_writes: ledger.exit_taint_writes,
            deletion_cost_writes: ledger.deletion_cost_writes,
            pods_lost: ledger.losses.iter().map(lost_pod).collect(),
            pods_pending: pending(world, report),
        }
    }
}

impl Waits {
    fn of(mut waits: Vec<Duration>) -> Self {
        waits.sort_unstable();
        let rank = |percent: usize| (waits.len() * percent).div_ceil(100).saturating_sub(1);
        let percentile = |percent| Seconds(waits.get(rank(percent)).copied().unwrap_or_default());
        Self {
            pods: waits.len(),
            waited_share: share(waits.iter().filter(|wait| !wait.is_zero()).count(), waits.len()),
            p50_seconds: percentile(50),
            p95_seconds: percentile(95),
            max_seconds: percentile(100),
        }
    }
}

fn share(part: usize, whole: usize) -> f64 {
    rounded(part as f64 / whole.max(1) as f64)
}

/// Converts to hours, rounded to three decimals.
fn hours(time: Duration) -> f64 {
    (time.as_secs_f64() / 3.6).round() / 1000.0
}

/// Groups the pending pods by the reason that they are pending.
fn pending(world: &World, report: &Report) -> Vec<PendingPods> {
    let mut no_scale_up = HashMap::default();
    for info in &report.no_scale_ups {
        let reason = no_scale_up_reason(info, report);
        no_scale_up.extend(info.pods.iter().map(|pod| (pod.uid, reason.clone())));
    }
    let reason = |pod: &Pod| match (no_scale_up.get(&pod.uid), &pod.placement) {
        (Some(reason), _) => reason.clone(),
        (_, Placement::Held) => "held by a scheduling gate".into(),
        (_, Placement::Untried) => format!("its scheduler, {}, is not simulated", pod.traits.scheduler),
        (_, Placement::Nominated(_)) => "waiting for the pods that it preempted to stop".into(),
        _ if report.halt.is_some() => "scaling is halted".into(),
        _ if report.groups.iter().any(|group| group.scaling_up) => "nodes are on their way".into(),
        _ => "no node was asked for; see --expendable-pods-priority-cutoff and --new-pod-scale-up-delay".into(),
    };
    let mut pods: Vec<_> = world.kube.pending().collect();
    pods.sort_unstable_by_key(|pod| pod.uid);
    let mut by_reason = BTreeMap::<String, Vec<String>>::new();
    for pod in pods {
        by_reason.entry(reason(pod)).or_default().push(pod.key().to_string());
    }
    by_reason.into_iter().map(|(reason, pods)| PendingPods { reason, pods }).collect()
}
