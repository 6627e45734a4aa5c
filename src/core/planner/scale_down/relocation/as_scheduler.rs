//! Where the scheduler, rather than a packer, would put evicted pods.
//!
//! It gives each pod the emptiest node, in whatever order their replacements appear, so small pods can spoil the one
//! gap that a large one needs. A move counts as safe only if all pods land even when the smallest come first.

use std::cmp::Reverse;

use crate::model::{HashSet, Name, NodeId, Pod, Resources, keys};
use crate::scheduler::{FilterFailure, Sandbox, resource_score};

/// The nodes that take pods, those that the scheduler likes best first.
pub(in crate::planner::scale_down) struct Landing(Vec<NodeId>);

impl Landing {
    pub fn over(sandbox: &Sandbox, nodes: impl Iterator<Item = NodeId>) -> Self {
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by_cached_key(|id| (Reverse(liking(sandbox, *id, &Resources::default())), name(sandbox, *id)));
        Self(nodes)
    }

    /// The few nodes that these pods could reach, however large the cluster.
    pub fn outlets<'a>(&self, sandbox: &mut Sandbox<'a>, pods: &[&'a Pod]) -> Vec<NodeId> {
        let (mut outlets, mut seen) = (Vec::new(), HashSet::default());
        for query in Vec::from_iter(pods.iter().map(|pod| sandbox.query(pod))) {
            if !seen.insert(query) {
                continue;
            }
            // Those that refuse only for where other pods are may yet change their mind.
            let (mut willing, mut hopeful) = (0, 0);
            for node in self.0.iter().filter(|node| sandbox.has_room(query, **node)) {
                let verdict = sandbox.check(query, *node);
                let count = if verdict.is_ok() { &mut willing } else { &mut hopeful };
                if !verdict.as_ref().is_err_and(FilterFailure::is_lasting) && *count < pods.len() {
                    *count += 1;
                    outlets.push(*node);
                }
                if willing == pods.len() {
                    break;
                }
            }
        }
        outlets.sort_by_key(|id| name(sandbox, *id));
        outlets.dedup();
        outlets
    }
}

/// Places them if all land, and otherwise names one that does not.
pub(in crate::planner::scale_down) fn land_in_any_order<'a>(
    sandbox: &mut Sandbox<'a>,
    pods: &[&'a Pod],
    outlets: &[NodeId],
) -> Result<(), &'a Pod> {
    let (start, mut pods) = (sandbox.mark(), largest_first(pods));
    for _ in 0..2 {
        sandbox.revert(start);
        if let Some(stranded) = land(sandbox, pods.clone(), outlets).first() {
            sandbox.revert(start);
            return Err(stranded);
        }
        pods.reverse();
    }
    Ok(())
}

/// Those that find no room when the largest go first. The sandbox is left as it was.
pub(in crate::planner::scale_down) fn left_over<'a>(
    sandbox: &mut Sandbox<'a>,
    pods: &[&'a Pod],
    outlets: &[NodeId],
) -> Vec<&'a Pod> {
    let start = sandbox.mark();
    let left = land(sandbox, largest_first(pods), outlets);
    sandbox.revert(start);
    left
}

fn largest_first<'a>(pods: &[&'a Pod]) -> Vec<&'a Pod> {
    let mut pods = pods.to_vec();
    pods.sort_by(|a, b| {
        b.needs.requests.size().work().total_cmp(&a.needs.requests.size().work()).then(a.uid.cmp(&b.uid))
    });
    pods
}

fn land<'a>(sandbox: &mut Sandbox<'a>, mut waiting: Vec<&'a Pod>, outlets: &[NodeId]) -> Vec<&'a Pod> {
    loop {
        let before = waiting.len();
        waiting.retain(|pod| {
            let query = sandbox.query(pod);
            let fits = |node: &&NodeId| sandbox.has_room(query, **node) && sandbox.check(query, **node).is_ok();
            let best = outlets.iter().filter(fits).max_by_key(|node| liking(sandbox, **node, &pod.needs.requests));
            best.map(|node| sandbox.place(pod, *node)).is_none()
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

/// A soft taint outweighs everything that the resources can say.
fn liking(sandbox: &Sandbox, id: NodeId, requests: &Resources) -> Option<(bool, i64)> {
    let node = sandbox.node(id)?;
    Some((
        node.taint(keys::DELETION_CANDIDATE_TAINT).is_none(),
        resource_score(&node.allocatable, sandbox.free(id), requests),
    ))
}
