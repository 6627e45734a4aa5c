//! Which of the feasible nodes the default scheduler prefers.

use std::collections::BTreeMap;

use crate::fit::{Sandbox, resource_score};
use crate::model::{Effect, Kind, Name, Node, NodeId, Pod, keys};

const TAINT_WEIGHT: i64 = 3;
const SPREAD_WEIGHT: i64 = 2;
/// The skews that the scheduler assumes for pods without a spread of their own.
const HOST_SKEW: f64 = 3.0;
const ZONE_SKEW: f64 = 5.0;

/// One score for each of the `feasible` nodes. Higher is better.
pub(super) fn scores(sandbox: &Sandbox, pod: &Pod, all: &[(NodeId, &Node)], feasible: &[(NodeId, &Node)]) -> Vec<i64> {
    let discouragement = |node: &Node| {
        let tolerated = |taint| pod.needs.rules.tolerations.iter().any(|toleration| toleration.tolerates(taint));
        node.taints.iter().filter(|taint| taint.effect == Effect::PreferNoSchedule && !tolerated(taint)).count() as i64
    };
    let most_discouraged = feasible.iter().map(|(_, node)| discouragement(node)).max().unwrap_or(0).max(1);
    let crowding = crowding(sandbox, pod, all, feasible);
    let (least, most) = (crowding.iter().min().unwrap_or(&0), crowding.iter().max().unwrap_or(&0).max(&1));
    let score = |((id, node), crowding): (&(NodeId, &Node), &i64)| {
        resource_score(&node.allocatable, sandbox.free(*id), &pod.needs.requests)
            + TAINT_WEIGHT * (100 - 100 * discouragement(node) / most_discouraged)
            + SPREAD_WEIGHT * (100 * (most + least - crowding) / most)
    };
    feasible.iter().zip(&crowding).map(score).collect()
}

/// How many of the same controller's pods each feasible node and its zone have, weighted by how many there are of each.
fn crowding(sandbox: &Sandbox, pod: &Pod, all: &[(NodeId, &Node)], feasible: &[(NodeId, &Node)]) -> Vec<i64> {
    let is_replica =
        pod.traits.owner.as_ref().is_some_and(|it| matches!(it.built_in, Some(Kind::ReplicaSet | Kind::StatefulSet)));
    if !is_replica || !pod.needs.spread.is_empty() || feasible.len() < 2 {
        return vec![0; feasible.len()];
    }
    let is_sibling = |other: &&Pod| {
        other.traits.owner == pod.traits.owner && other.namespace() == pod.namespace() && other.deleted.is_none()
    };
    let (mut by_host, mut by_zone) = (BTreeMap::new(), BTreeMap::<Option<&Name>, f64>::new());
    for (id, node) in all.iter().filter(|(_, node)| pod.needs.rules.selects(node)) {
        let siblings = sandbox.residents(*id).filter(is_sibling).count() as f64;
        by_host.insert(*id, siblings);
        *by_zone.entry(node.labels.get(keys::ZONE)).or_default() += siblings;
    }
    let zones =
        by_zone.keys().filter(|zone| feasible.iter().any(|(_, node)| node.labels.get(keys::ZONE) == **zone)).count();
    let weight = |domains: usize| (domains as f64 + 2.0).ln();
    let of = |(id, node): &(NodeId, &Node)| {
        let host = by_host[id] * weight(feasible.len()) + HOST_SKEW - 1.0;
        (host + by_zone[&node.labels.get(keys::ZONE)] * weight(zones) + ZONE_SKEW - 1.0).round() as i64
    };
    feasible.iter().map(of).collect()
}
