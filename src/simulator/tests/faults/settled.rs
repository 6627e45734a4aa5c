//! Checks the invariants that hold once a run has settled. `docs/safety.md` lists each exception made here.

use std::collections::BTreeMap;

use tideline_core::model::{DeletionCost, Name, Node, NodeId, Pod, Spread};

use super::invariants::{Invariant, Violation, bounds};
use super::random_cluster::{Features, GANG, ODD, TOLERANT};
use crate::cloud::{Membership, ScalingGroup, Server};
use crate::kube::Kubelet;
use crate::world::World;

/// No pod of a buffer or a gang requests more.
const MAX_BATCH_POD_MILLICORES: i64 = 1500;

pub fn check(features: &Features, world: &World) -> Result<(), Violation> {
    let kube = &world.kube;
    let marked = kube.model.nodes().map(|(_, node)| node).find(|node| {
        let running = kube.nodes[&node.name].kubelet != Kubelet::Off;
        running && (node.is_marked_for_removal() || node.unschedulable || node.removal_record.is_some())
    });
    Invariant::NoRemovalIsLeftHalfDone.violated_by(marked.map(|node| &node.name), world)?;
    let surge_pod = kube.model.surge_pods().find(|pod| pod.deleted.is_none());
    Invariant::NoRemovalIsLeftHalfDone.violated_by(surge_pod.map(|pod| &pod.name), world)?;

    // A mark stays in a group that is not known to be this cluster's, where it is on a Machine without a node.
    let has_a_node = |group: &&ScalingGroup| group.active().any(|server| kube.nodes.contains_key(&server.node));
    let mut instances = world.cloud.groups.values().filter(has_a_node).flat_map(ScalingGroup::active);
    let with_mark = instances.find(|server| server.has_delete_mark);
    Invariant::NoRemovalIsLeftHalfDone.violated_by(with_mark.map(|server| &server.node), world)?;

    Invariant::ScaleInKeepsSpread.violated_by(spread_that_marks_could_skew(world), world)?;

    let ours = || world.cloud.groups.values().filter(|group| group.membership == Membership::ThisCluster);
    let owed = ours().find(|group| could_cancel_owed_capacity(group, features, world));
    Invariant::OwedCapacityIsGivenBack.violated_by(owed.map(|group| &group.spec.name), world)?;

    // An unready node that cannot go uses up a budget for good.
    if features.budget.is_some() && kube.nodes.values().any(|node| !node.ready && !node.group.is_empty()) {
        return Ok(());
    }
    let idle =
        ours().flat_map(|group| group.active().filter(|server| could_be_removed(server, group, features, world)));
    let idle = Vec::from_iter(idle.map(|server| &server.node));
    Invariant::NothingIdleIsKept.violated_by((idle.len() > pods_that_hold_room(features, world)).then_some(idle), world)
}

/// Returns a spread, with its pods and its marked pods in each domain, whose skew grows past its limit if all the marked
/// pods of one domain are deleted. That is the worst that a scale-in can do with them.
fn spread_that_marks_could_skew(world: &World) -> Option<(&Spread, Vec<(u32, u32)>)> {
    let model = &world.kube.model;
    let is_marked = |pod: &Pod| pod.deleted.is_none() && pod.traits.deletion_cost != DeletionCost::Unset;
    model.pods().filter(|pod| is_marked(pod)).flat_map(|pod| &pod.needs.spread).find_map(|spread| {
        let mut by_domain = BTreeMap::<_, (u32, u32)>::new();
        for pod in model.pods().filter(|pod| pod.deleted.is_none() && model.selects(&spread.term.pods, &pod.identity)) {
            let Some(node) = pod.node().and_then(|node| model.node(node)) else { continue };
            let (pods, marked) = by_domain.entry(node.labels.get(&spread.term.topology_key)).or_default();
            *pods += 1;
            *marked += u32::from(is_marked(pod));
        }
        let counts = Vec::from_iter(by_domain.into_values());
        let fullest = counts.iter().map(|(pods, _)| *pods).max()?;
        let skew = fullest - counts.iter().map(|(pods, _)| *pods).min()?;
        let grows_too_far = counts.iter().any(|(pods, marked)| fullest - (pods - marked) > skew.max(spread.max_skew));
        grows_too_far.then_some((spread, counts))
    })
}

/// Counts the pods of a buffer, and of a gang that waits for a failing group. Each may keep an empty node.
fn pods_that_hold_room(features: &Features, world: &World) -> usize {
    features.buffer_pods + world.kube.pending().filter(|pod| pod.name.starts_with(GANG)).count()
}

fn is_idle(node: &Name, world: &World) -> bool {
    world.kube.pods_on(node).iter().all(|uid| world.kube.model.pod(*uid).unwrap().belongs_to_node())
}

/// Whether the group asks for more than it has launched, and could safely be lowered.
fn could_cancel_owed_capacity(group: &ScalingGroup, features: &Features, world: &World) -> bool {
    let kube = &world.kube;
    let may_be_wanted =
        kube.pending().any(|pod| !pod.name.starts_with(ODD)) || features.headroom.is_some() || features.buffer_pods > 0;
    let is_to_be_replaced = |server: &Server| {
        let node = kube.model.node_id(&server.node).and_then(|id| kube.model.slots()[id].node.as_deref());
        server.instance.drifted
            || server.warned
            || server.is_at_risk
            || node.is_some_and(|node| node.replacement_requested)
    };
    let awaits_a_replacement = group.active().any(is_to_be_replaced);
    let cordons_hold = !kube.model.pods().any(|pod| pod.name.starts_with(TOLERANT));
    let is_safe = |server: &Server| {
        let is_ready = kube.nodes.get(&server.node).is_some_and(|node| node.ready);
        server.instance.protected || cordons_hold && is_ready && is_idle(&server.node, world)
    };
    group.spec.size > group.filled().max(bounds(group).0)
        && !may_be_wanted
        && !awaits_a_replacement
        && group.active().all(is_safe)
}

/// Whether the instance is idle and nothing keeps the autoscaler from removing it.
fn could_be_removed(server: &Server, group: &ScalingGroup, features: &Features, world: &World) -> bool {
    let (min, max) = bounds(group);
    let is_spare = group.filled() >= min + server.instance.weight && group.filled() <= max;
    let risks_a_rebalance = group.spec.az_rebalance && could_provoke_a_rebalance(server, group);
    if !is_spare || !is_idle(&server.node, world) || risks_a_rebalance {
        return false;
    }
    match world.kube.model.node_id(&server.node) {
        Some(id) => features.headroom.is_none_or(|percent| headroom_holds_without(id, percent, features, world)),
        None => is_known_to_have_no_node(group, world),
    }
}

fn could_provoke_a_rebalance(server: &Server, group: &ScalingGroup) -> bool {
    let count = |zone: &str| group.active().filter(|other| other.instance.zone == zone).count();
    let is_in_a_fullest_zone = group.active().all(|other| count(&other.instance.zone) <= count(&server.instance.zone));
    !is_in_a_fullest_zone || group.spec.size > group.filled()
}

/// Whether the cluster as it is now proves that an instance of this group without a node is unregistered, and not
/// another cluster's. The autoscaler may have forgotten any earlier evidence in a crash.
fn is_known_to_have_no_node(group: &ScalingGroup, world: &World) -> bool {
    let has_nodes = |group: &ScalingGroup| group.active().any(|server| world.kube.nodes.contains_key(&server.node));
    let mut groups = world.cloud.groups.values();
    let is_vouched_for = |other: &ScalingGroup| group.cluster_tag.is_some() && other.cluster_tag == group.cluster_tag;
    groups.clone().all(|other| other.membership != Membership::ForeignProviderIds)
        && (has_nodes(group) || groups.any(|other| is_vouched_for(other) && has_nodes(other)))
}

fn headroom_holds_without(removed: NodeId, percent: u32, features: &Features, world: &World) -> bool {
    let model = &world.kube.model;
    let counts = |node: &Node| {
        let live = &world.kube.nodes[&node.name];
        let is_listed = world.cloud.groups.values().any(|group| group.position(&node.instance).is_some());
        live.ready && is_listed && !node.taints.iter().any(|taint| taint.blocks_scheduling())
    };
    let reserved = pods_that_hold_room(features, world) as i64 * MAX_BATCH_POD_MILLICORES;
    let mut allocatable = 0;
    let mut requested = reserved;
    let mut is_counted = false;
    for (id, node) in model.nodes().filter(|(_, node)| counts(node)) {
        is_counted |= id == removed;
        if id != removed {
            allocatable += node.allocatable.cpu;
            requested += model.pods_on(id).map(|pod| pod.needs.requests.cpu).sum::<i64>();
        }
    }
    !is_counted || requested * 100 <= allocatable * i64::from(100 - percent)
}
