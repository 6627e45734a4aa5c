//! Scores the feasible nodes as kube-scheduler's default plugins do: by free resources, taints and spread.

use std::collections::BTreeMap;

use tideline_core::model::{Effect, Name, Node, NodeId, Pod, keys};
use tideline_core::scheduler::{Sandbox, Siblings, crowding, has_default_spread, resource_score, spread_score};

const TAINT_WEIGHT: i64 = 3;

/// Returns one score for each of the `feasible` nodes. Higher is better.
pub(super) fn scores(sandbox: &Sandbox, pod: &Pod, all: &[(NodeId, &Node)], feasible: &[(NodeId, &Node)]) -> Vec<i64> {
    let untolerated_taints = |node: &Node| {
        let tolerated = |taint| pod.needs.rules.tolerations.iter().any(|toleration| toleration.tolerates(taint));
        node.taints.iter().filter(|taint| taint.effect == Effect::PreferNoSchedule && !tolerated(taint)).count() as i64
    };
    let max_untolerated = feasible.iter().map(|(_, node)| untolerated_taints(node)).max().unwrap_or(0).max(1);
    let crowding = crowding_of_each(sandbox, pod, all, feasible);
    let least = crowding.iter().copied().min().unwrap_or(0);
    let most = crowding.iter().copied().max().unwrap_or(0);
    let score = |((id, node), crowding): (&(NodeId, &Node), &i64)| {
        resource_score(&node.allocatable, sandbox.free(*id), &pod.needs.requests)
            + TAINT_WEIGHT * (100 - 100 * untolerated_taints(node) / max_untolerated)
            + spread_score(*crowding, least, most)
    };
    feasible.iter().zip(&crowding).map(score).collect()
}

/// Measures, for each feasible node, how many pods of the same controller are on it and in its zone.
fn crowding_of_each(sandbox: &Sandbox, pod: &Pod, all: &[(NodeId, &Node)], feasible: &[(NodeId, &Node)]) -> Vec<i64> {
    if !has_default_spread(pod) || feasible.len() < 2 {
        return vec![0; feasible.len()];
    }
    let is_sibling = |other: &&Pod| {
        other.traits.owner == pod.traits.owner && other.namespace() == pod.namespace() && other.deleted.is_none()
    };
    let mut by_host = BTreeMap::new();
    let mut by_zone = BTreeMap::<Option<&Name>, u32>::new();
    for (id, node) in all.iter().filter(|(_, node)| pod.needs.rules.selects(node)) {
        let siblings = sandbox.pods_on_node(*id).filter(is_sibling).count() as u32;
        by_host.insert(*id, siblings);
        *by_zone.entry(node.labels.get(keys::ZONE)).or_default() += siblings;
    }
    let zones =
        by_zone.keys().filter(|zone| feasible.iter().any(|(_, node)| node.labels.get(keys::ZONE) == **zone)).count();
    let crowding_of = |(id, node): &(NodeId, &Node)| {
        let on_host = Siblings { count: by_host[id], domains: feasible.len() };
        let in_zone = Siblings { count: by_zone[&node.labels.get(keys::ZONE)], domains: zones };
        crowding(on_host, in_zone)
    };
    feasible.iter().map(crowding_of).collect()
}
