//! First-fit placement of many pods, which remembers its failures so that equivalent pods do not repeat them.

use std::collections::VecDeque;

use super::tally::Obstacle;
use super::{Query, RuleCache, Sandbox};
use crate::model::{HashMap, NodeId, Pod, Resources};

/// Nodes are skipped this many at a time where none of them has room.
const BLOCK_SIZE: usize = 32;

/// Places each pod on the first node that fits it, among a growing list of nodes.
///
/// It relies on nodes only filling up. Whoever frees room on one must [`Self::offer`] it again.
#[derive(Default)]
pub struct Packer {
    offered: Vec<NodeId>,
    /// The key is [`Sandbox::rules_of`].
    candidates: HashMap<usize, Candidates>,
    searches: HashMap<Query, Search>,
}

/// The offered nodes that pass one set of node selectors and tolerations. The list grows only as far as it is read.
struct Candidates {
    /// How many of the offered nodes have been tested.
    tested: usize,
    nodes: Vec<u32>,
    /// There is one bound for each full block of `nodes`.
    block_bounds: Vec<FreeBound>,
    rule_cache: RuleCache,
}

/// No node of a block has more free than this.
#[derive(Clone, Copy)]
struct FreeBound {
    cpu: i64,
    memory: i64,
}

/// How far the search for one query has got.
#[derive(Default)]
struct Search {
    /// The position among the [`Candidates`] of the first node that has not been tried.
    cursor: usize,
    /// The node that took the previous pod.
    last_node: Option<NodeId>,
    /// Nodes that failed only because of where other pods were. While the first node of a queue still has the queue's
    /// obstacle, the others are not tried.
    blocked: Vec<(Obstacle, VecDeque<NodeId>)>,
    /// Nodes whose failure may also end, but which share no obstacle. Each is tried again.
    to_retry: VecDeque<NodeId>,
}

/// Adds a node to one end of a queue.
type Enqueue = fn(&mut VecDeque<NodeId>, NodeId);

impl Packer {
    /// Starts with these nodes on offer, in this order.
    pub fn over(nodes: Vec<NodeId>) -> Self {
        Self { offered: nodes, ..Self::default() }
    }

    /// Adds a node to the end of the list.
    pub fn offer(&mut self, node: NodeId) {
        self.offered.push(node);
    }

    /// The nodes that have room for the query, and have failed only because of where other pods are.
    pub fn undecided(&self, query: Query) -> impl Iterator<Item = NodeId> {
        self.searches.get(&query).into_iter().flat_map(Search::undecided)
    }

    /// Places the pod in the sandbox and returns its node, or returns `None` if no offered node fits it.
    pub fn place<'a>(&mut self, sandbox: &mut Sandbox<'a>, pod: &'a Pod, query: Query) -> Option<NodeId> {
        if self.offered.is_empty() || sandbox.failure_on_every_node(query).is_some() {
            return None;
        }
        let search = self.searches.entry(query).or_default();
        let node = search.retry(sandbox, query).or_else(|| {
            let rules = sandbox.rules_of(query);
            let candidates = self.candidates.entry(rules).or_insert_with(|| Candidates::new(sandbox, query));
            loop {
                let node = candidates.next(&mut search.cursor, &self.offered, sandbox, query)?;
                if search.try_node(sandbox, query, node, VecDeque::push_back) {
                    return Some(node);
                }
            }
        })?;
        search.last_node = Some(node);
        sandbox.place(pod, node);
        Some(node)
    }
}

impl Candidates {
    fn new(sandbox: &Sandbox, query: Query) -> Self {
        Self { tested: 0, nodes: Vec::new(), block_bounds: Vec::new(), rule_cache: sandbox.rule_cache(query) }
    }

    /// Returns the next node that is worth trying, and moves the cursor past it.
    fn next(&mut self, cursor: &mut usize, offered: &[NodeId], sandbox: &Sandbox, query: Query) -> Option<NodeId> {
        self.skip_blocks_without_room(cursor, sandbox, sandbox.requests(query));
        while *cursor == self.nodes.len() {
            let node = *offered.get(self.tested)?;
            self.tested += 1;
            if sandbox.passes_rules(query, node, &mut self.rule_cache) {
                self.nodes.push(node as u32);
                self.block_bounds.resize(self.nodes.len() / BLOCK_SIZE, FreeBound::UNKNOWN);
            }
        }
        let node = self.nodes[*cursor] as NodeId;
        *cursor += 1;
        Some(node)
    }

    fn skip_blocks_without_room(&mut self, cursor: &mut usize, sandbox: &Sandbox, requests: &Resources) {
        while cursor.is_multiple_of(BLOCK_SIZE)
            && let Some(bound) = self.block_bounds.get_mut(*cursor / BLOCK_SIZE)
        {
            if bound.may_hold(requests) {
                // The nodes may have filled up since the bound was taken.
                *bound = FreeBound::of(&self.nodes[*cursor..][..BLOCK_SIZE], sandbox);
                if bound.may_hold(requests) {
                    return;
                }
            }
            *cursor += BLOCK_SIZE;
        }
    }
}

impl FreeBound {
    const UNKNOWN: Self = Self { cpu: i64::MAX, memory: i64::MAX };

    fn of(nodes: &[u32], sandbox: &Sandbox) -> Self {
        let mut bound = Self { cpu: 0, memory: 0 };
        for node in nodes {
            let free = sandbox.free(*node as NodeId);
            bound.cpu = bound.cpu.max(free.cpu);
            bound.memory = bound.memory.max(free.memory);
        }
        bound
    }

    fn may_hold(self, requests: &Resources) -> bool {
        requests.cpu <= self.cpu && requests.memory <= self.memory
    }
}

impl Search {
    fn undecided(&self) -> impl Iterator<Item = NodeId> {
        self.blocked.iter().flat_map(|(_, nodes)| nodes).chain(&self.to_retry).copied()
    }

    /// Looks among the nodes that the cursor has passed, and that may still fit.
    fn retry(&mut self, sandbox: &Sandbox, query: Query) -> Option<NodeId> {
        if let Some(node) = self.last_node.take()
            && self.try_node(sandbox, query, node, VecDeque::push_front)
        {
            return Some(node);
        }
        for index in 0..self.blocked.len() {
            let obstacle = self.blocked[index].0;
            let is_unblocked = |node: &mut NodeId| sandbox.obstacle(query, *node) != Some(obstacle);
            while let Some(node) = self.blocked[index].1.pop_front_if(is_unblocked) {
                if self.try_node(sandbox, query, node, VecDeque::push_back) {
                    return Some(node);
                }
            }
        }
        for _ in 0..self.to_retry.len() {
            let node = self.to_retry.pop_front()?;
            if self.try_node(sandbox, query, node, VecDeque::push_back) {
                return Some(node);
            }
        }
        None
    }

    /// Whether the query fits a node that passes its rules. A node that fails now but may fit later is queued.
    fn try_node(&mut self, sandbox: &Sandbox, query: Query, node: NodeId, enqueue: Enqueue) -> bool {
        if !sandbox.has_room(query, node) {
            return false;
        }
        if let Some(obstacle) = sandbox.obstacle(query, node) {
            enqueue(self.blocked_by(obstacle), node);
            return false;
        }
        let Err(failure) = sandbox.check_beyond_rules(query, node) else { return true };
        if !failure.is_lasting() {
            enqueue(&mut self.to_retry, node);
        }
        false
    }

    fn blocked_by(&mut self, obstacle: Obstacle) -> &mut VecDeque<NodeId> {
        let index = self.blocked.iter().position(|(known, _)| *known == obstacle).unwrap_or_else(|| {
            self.blocked.push((obstacle, VecDeque::new()));
            self.blocked.len() - 1
        });
        &mut self.blocked[index].1
    }
}
