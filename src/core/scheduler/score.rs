//! Mirrors the scores of kube-scheduler that decide where replicas land: PodTopologySpread with its default
//! constraints, NodeResourcesFit, and NodeResourcesBalancedAllocation.

use crate::model::{Kind, Pod, ResourceScoring, Resources};

/// The default weight of PodTopologySpread's score.
const SPREAD_WEIGHT: i64 = 2;
/// The skews that the scheduler assumes for pods without a spread of their own.
pub const DEFAULT_HOST_SKEW: u32 = 3;
pub const DEFAULT_ZONE_SKEW: u32 = 5;

/// Whether the scheduler's default constraints spread the pod from its siblings, which are its controller's other pods.
pub fn has_default_spread(pod: &Pod) -> bool {
    let kind = pod.traits.owner.as_ref().and_then(|owner| owner.built_in);
    matches!(kind, Some(Kind::ReplicaSet | Kind::StatefulSet)) && pod.needs.spread.is_empty()
}

/// The other pods of a pod's controller in one host or zone.
#[derive(Clone, Copy)]
pub struct Siblings {
    pub count: u32,
    /// How many hosts or zones the scheduler can choose from.
    pub domains: usize,
}

/// PodTopologySpread's raw score for a node, where lower is better.
pub fn crowding(on_host: Siblings, in_zone: Siblings) -> i64 {
    let weighted = |siblings: Siblings| f64::from(siblings.count) * (siblings.domains as f64 + 2.0).ln();
    (weighted(on_host) + f64::from(DEFAULT_HOST_SKEW - 1) + weighted(in_zone) + f64::from(DEFAULT_ZONE_SKEW - 1))
        .round() as i64
}

/// Normalises and weights [`crowding`] to between 0 and 200, where higher is better, given the least and the most among
/// the nodes.
pub fn spread_score(crowding: i64, least: i64, most: i64) -> i64 {
    SPREAD_WEIGHT * (100 * (most.max(1) + least - crowding) / most.max(1))
}

/// How much the scheduler likes a node for its resources alone, from 0 to 200. Half is for how much of it would be left
/// free, or with MostAllocated would be requested, and half for how evenly its CPU and its memory would be used.
pub(super) fn resource_score(
    scoring: &ResourceScoring,
    allocatable: &Resources,
    free: &Resources,
    requests: &Resources,
) -> i64 {
    let share_left = |allocatable: i64, free: i64, requested: i64| {
        (free.saturating_sub(requested) as f64 / allocatable.max(1) as f64).clamp(0.0, 1.0)
    };
    let cpu = share_left(allocatable.cpu, free.cpu, requests.cpu);
    let memory = share_left(allocatable.memory, free.memory, requests.memory);
    let percent_left = if scoring.weights.is_empty() {
        (cpu + memory) * 50.0
    } else {
        let mut sum = 0.0;
        let mut total_weight = 0.0;
        for (name, weight) in &scoring.weights {
            // An extended resource counts only for the pods that request it.
            if allocatable.get(name) > 0 && (!name.contains('/') || requests.get(name) > 0) {
                sum += f64::from(*weight) * share_left(allocatable.get(name), free.get(name), requests.get(name));
                total_weight += f64::from(*weight);
            }
        }
        100.0 * sum / total_weight.max(1.0)
    };
    let fit = if scoring.prefers_full_nodes { 100.0 - percent_left } else { percent_left };
    let balanced_allocation = 100.0 - (cpu - memory).abs() * 50.0;
    fit as i64 + balanced_allocation as i64
}
