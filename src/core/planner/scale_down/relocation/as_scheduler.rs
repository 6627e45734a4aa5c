//! Predicts where kube-scheduler, rather than a packer, would put evicted pods.
//!
//! It gives each pod the emptiest node, in whatever order the pods are recreated, so small pods can spoil the one gap
//! that a large one needs. Evicting them counts as safe only if all find a node even when the smallest come first.

use std::cmp::Reverse;

use crate::model::{HashSet, Name, NodeId, Pod, Resources, keys};
use crate::scheduler::{FilterFailure, Sandbox};

/// The nodes that accept pods, with those that kube-scheduler scores highest first.
pub(in crate::planner::scale_down) struct RankedNodes(Vec<NodeId>);

impl RankedNodes {
    pub fn over(sandbox: &Sandbox, nodes: impl Iterator<Item = NodeId>) -> Self {
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by_cached_key(|id| (Reverse(score(sandbox, *id, &Resources::default())), name(sandbox, *id)));
        Self(nodes)
    }

    /// Returns the few nodes that these pods could be scheduled on, however large the cluster is.
    pub fn destinations<'a>(&self, sandbox: &mut Sandbox<'a>, pods: &[&'a Pod]) -> Vec<NodeId> {
        let mut destinations = Vec::new();
        let mut seen = HashSet::default();
        for query in Vec::from_iter(pods.iter().map(|pod| sandbox.query(pod))) {
            if !seen.insert(query) {
                continue;
            }
            // A node that fails a filter only because of where other pods are may pass it later.
            let mut fit_now = 0;
            let mut may_fit_later = 0;
            for node in self.0.iter().filter(|node| sandbox.has_room(query, **node)) {
                let verdict = sandbox.check(query, *node);
                let count = if verdict.is_ok() { &mut fit_now } else { &mut may_fit_later };
                if !verdict.as_ref().is_err_and(FilterFailure::is_lasting) && *count < pods.len() {
                    *count += 1;
                    destinations.push(*node);
                }
                if fit_now == pods.len() {
                    break;
                }
            }
        }
        destinations.sort_by_key(|id| name(sandbox, *id));
        destinations.dedup();
        destinations
    }
}

/// Checks that all pods find a node with the largest first, and again with the smallest first. If so they stay placed.
/// Otherwise the sandbox is left as it was, and the error is a pod without room.
pub(in crate::planner::scale_down) fn schedule_in_both_orders<'a>(
    sandbox: &mut Sandbox<'a>,
    pods: &[&'a Pod],
    destinations: &[NodeId],
) -> Result<(), &'a Pod> {
    let start = sandbox.mark();
    let mut pods = largest_first(pods);
    for _ in 0..2 {
        sandbox.revert(start);
        if let Some(without_room) = schedule_pods(sandbox, pods.clone(), destinations).first() {
            sandbox.revert(start);
            return Err(without_room);
        }
        pods.reverse();
    }
    Ok(())
}

/// Returns the pods that find no room when the largest go first. The sandbox is left as it was.
pub(in crate::planner::scale_down) fn unschedulable_pods<'a>(
    sandbox: &mut Sandbox<'a>,
    pods: &[&'a Pod],
    destinations: &[NodeId],
) -> Vec<&'a Pod> {
    let start = sandbox.mark();
    let left = schedule_pods(sandbox, largest_first(pods), destinations);
    sandbox.revert(start);
    left
}

fn largest_first<'a>(pods: &[&'a Pod]) -> Vec<&'a Pod> {
    let mut pods = pods.to_vec();
    super::sort_largest_first(&mut pods);
    pods
}

/// Places each pod on the best node that it fits, in rounds until no more can be placed. Returns the rest.
fn schedule_pods<'a>(sandbox: &mut Sandbox<'a>, mut waiting: Vec<&'a Pod>, destinations: &[NodeId]) -> Vec<&'a Pod> {
    loop {
        let before = waiting.len();
        waiting.retain(|pod| {
            let query = sandbox.query(pod);
            let fits = |node: &&NodeId| sandbox.has_room(query, **node) && sandbox.check(query, **node).is_ok();
            let best = destinations.iter().filter(fits).max_by_key(|node| score(sandbox, **node, &pod.needs.requests));
            let Some(node) = best else { return true };
            sandbox.place(pod, *node);
            false
        });
        if waiting.is_empty() || waiting.len() == before {
            return waiting;
        }
    }
}

/// Names break every tie, since a node's id differs between the controller and a command.
fn name<'s>(sandbox: &'s Sandbox, id: NodeId) -> Option<&'s Name> {
    sandbox.node(id).map(|node| &node.name)
}

/// Scores a node for a pod with these requests, higher being better. A soft taint outweighs any resource score.
fn score(sandbox: &Sandbox, id: NodeId, requests: &Resources) -> Option<(Reverse<u8>, i64)> {
    let node = sandbox.node(id)?;
    let soft_taints = node.exit_taints() + u8::from(node.taint(keys::DELETION_CANDIDATE_TAINT).is_some());
    Some((Reverse(soft_taints), sandbox.resource_score(id, requests)))
}
