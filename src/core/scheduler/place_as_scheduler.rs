//! Places pods roughly as kube-scheduler's scoring does: on the emptiest node, and replicas apart from one another.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::score::{Siblings, crowding, has_default_spread, spread_score};
use super::tally::Obstacle;
use super::{Query, Sandbox};
use crate::model::{Name, NodeId, Pod, keys};

/// Places pods that share `query` on `nodes`. Returns the node of each, up to the first pod that fits nowhere.
pub fn place_as_scheduler<'a>(
    sandbox: &mut Sandbox<'a>,
    query: Query,
    pods: &[&'a Pod],
    nodes: &[NodeId],
) -> Vec<NodeId> {
    if pods.is_empty() || sandbox.failure_on_every_node(query).is_some() {
        return Vec::new();
    }
    let has_default_spread = has_default_spread(pods[0]);
    let mut ranking = Ranking { query, has_default_spread, queues: Vec::new(), zones: Vec::new(), host_count: 0 };
    for node in nodes {
        ranking.add_if_feasible(sandbox, *node);
    }
    pods.iter().map_while(|pod| ranking.place(sandbox, pod)).collect()
}

/// The nodes that may still take one of the pods, by score.
struct Ranking {
    query: Query,
    /// The scheduler's default spread applies to the pods. Without it, all nodes are treated as one zone.
    has_default_spread: bool,
    queues: Vec<NodeQueue>,
    zones: Vec<Zone>,
    host_count: usize,
}

struct Zone {
    name: Option<Name>,
    pods_placed: u32,
}

/// Nodes with the same zone and obstacle. While the best of them still has the obstacle, the others are not tried.
struct NodeQueue {
    zone_index: usize,
    obstacle: Option<Obstacle>,
    nodes: BinaryHeap<ScoredNode>,
}

/// The order of the fields is the order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ScoredNode {
    /// How many of the pods are on the node, if the default spread applies.
    siblings: Reverse<u32>,
    resource_score: i64,
    id: NodeId,
}

/// The best node of a queue that is not blocked.
struct QueueHead<'r> {
    queue_index: usize,
    node: &'r ScoredNode,
    crowding: i64,
}

impl Ranking {
    fn add_if_feasible(&mut self, sandbox: &Sandbox, id: NodeId) {
        if !sandbox.has_room(self.query, id) || sandbox.check_rules(self.query, id).is_err() {
            return;
        }
        let Some(node) = sandbox.node(id) else { return };
        let zone_name = if self.has_default_spread { node.labels.get(keys::ZONE) } else { None };
        let zone_index = self.zones.iter().position(|zone| zone.name.as_ref() == zone_name).unwrap_or_else(|| {
            self.zones.push(Zone { name: zone_name.cloned(), pods_placed: 0 });
            self.zones.len() - 1
        });
        self.host_count += 1;
        self.enqueue(zone_index, None, self.score(sandbox, id, 0));
    }

    /// Places the pod on the best node that fits. A node that fails without an obstacle leaves the ranking.
    fn place<'a>(&mut self, sandbox: &mut Sandbox<'a>, pod: &'a Pod) -> Option<NodeId> {
        loop {
            let queue_index = self.best_queue(sandbox)?;
            let zone_index = self.queues[queue_index].zone_index;
            let node = self.queues[queue_index].nodes.pop()?;
            if let Some(obstacle) = sandbox.obstacle(self.query, node.id) {
                self.enqueue(zone_index, Some(obstacle), node);
            } else if sandbox.check_beyond_rules(self.query, node.id).is_ok() {
                sandbox.place(pod, node.id);
                self.zones[zone_index].pods_placed += 1;
                if sandbox.has_room(self.query, node.id) {
                    let siblings = node.siblings.0 + u32::from(self.has_default_spread);
                    self.enqueue(zone_index, None, self.score(sandbox, node.id, siblings));
                }
                return Some(node.id);
            }
        }
    }

    /// The index of the queue whose best node has the highest total score.
    fn best_queue(&self, sandbox: &Sandbox) -> Option<usize> {
        let heads: SmallVec<[_; 4]> = (0..self.queues.len()).filter_map(|index| self.head(sandbox, index)).collect();
        let least = heads.iter().map(|head| head.crowding).min()?;
        let most = heads.iter().map(|head| head.crowding).max()?;
        let total_score = |head: &QueueHead| head.node.resource_score + spread_score(head.crowding, least, most);
        heads.iter().max_by_key(|head| (total_score(head), head.node.id)).map(|head| head.queue_index)
    }

    fn head(&self, sandbox: &Sandbox, queue_index: usize) -> Option<QueueHead<'_>> {
        let queue = &self.queues[queue_index];
        let node = queue.nodes.peek()?;
        let is_blocked = queue.obstacle.is_some() && sandbox.obstacle(self.query, node.id) == queue.obstacle;
        if is_blocked {
            return None;
        }
        let on_host = Siblings { count: node.siblings.0, domains: self.host_count };
        let in_zone = Siblings { count: self.zones[queue.zone_index].pods_placed, domains: self.zones.len() };
        let crowding = crowding(on_host, in_zone);
        Some(QueueHead { queue_index, node, crowding })
    }

    fn score(&self, sandbox: &Sandbox, id: NodeId, siblings: u32) -> ScoredNode {
        let resource_score = sandbox.resource_score(id, sandbox.requests(self.query));
        ScoredNode { siblings: Reverse(siblings), resource_score, id }
    }

    fn enqueue(&mut self, zone_index: usize, obstacle: Option<Obstacle>, node: ScoredNode) {
        match self.queues.iter_mut().find(|queue| queue.zone_index == zone_index && queue.obstacle == obstacle) {
            Some(queue) => queue.nodes.push(node),
            None => self.queues.push(NodeQueue { zone_index, obstacle, nodes: BinaryHeap::from([node]) }),
        }
    }
}
