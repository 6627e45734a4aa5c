use std::collections::VecDeque;

use super::tally::Obstacle;
use super::{Query, Sandbox};
use crate::model::{HashMap, NodeId, Pod, Resources};

/// Nodes are passed over this many at a time where none of them has room.
const BLOCK: usize = 32;

/// First fit over a growing list of nodes.
///
/// It relies on nodes only filling up. Whoever frees room on one must [`Self::offer`] it again.
#[derive(Default)]
pub struct Packer {
    offered: Vec<NodeId>,
    /// By [`Sandbox::rules_of`].
    shelves: HashMap<usize, Shelf>,
    searches: HashMap<Query, Search>,
}

/// The offered nodes that one set of selectors and tolerations admits.
#[derive(Default)]
struct Shelf {
    next_offer: usize,
    nodes: Vec<u32>,
    /// By full block: no node there has more CPU or memory free than this.
    ceilings: Vec<(i64, i64)>,
    /// By [`Sandbox::profile_id`], unless the rules can tell like nodes apart.
    verdicts: Option<HashMap<usize, bool>>,
}

/// How far one query has got.
#[derive(Default)]
struct Search {
    next_on_shelf: usize,
    last_taker: Option<NodeId>,
    /// Nodes that refused only because of where other pods were. While an obstacle stands, one node speaks for all.
    blocked: Vec<(Obstacle, VecDeque<NodeId>)>,
    hopeful: VecDeque<NodeId>,
}

impl Packer {
    pub fn over(nodes: Vec<NodeId>) -> Self {
        Self { offered: nodes, ..Self::default() }
    }

    pub fn offer(&mut self, node: NodeId) {
        self.offered.push(node);
    }

    /// The nodes that have room for the query, and have refused it only because of where other pods are.
    pub fn undecided(&self, query: Query) -> impl Iterator<Item = NodeId> {
        let search = self.searches.get(&query).into_iter();
        search.flat_map(|it| it.blocked.iter().flat_map(|(_, nodes)| nodes).chain(&it.hopeful)).copied()
    }

    pub fn place<'a>(&mut self, sandbox: &mut Sandbox<'a>, pod: &'a Pod, query: Query) -> Option<NodeId> {
        if self.offered.is_empty() || sandbox.failure_on_every_node(query).is_some() {
            return None;
        }
        let search = self.searches.entry(query).or_default();
        let node = search.retry(sandbox, query).or_else(|| {
            let shelf = self.shelves.entry(sandbox.rules_of(query)).or_insert_with(|| Shelf {
                verdicts: (!sandbox.singles_out_nodes(query)).then(HashMap::default),
                ..Shelf::default()
            });
            loop {
                let node = shelf.next(&mut search.next_on_shelf, &self.offered, sandbox, query)?;
                if search.takes(sandbox, query, node, VecDeque::push_back) {
                    return Some(node);
                }
            }
        })?;
        search.last_taker = Some(node);
        sandbox.place(pod, node);
        Some(node)
    }
}

impl Shelf {
    fn next(&mut self, cursor: &mut usize, offered: &[NodeId], sandbox: &Sandbox, query: Query) -> Option<NodeId> {
        let Resources { cpu, memory, .. } = *sandbox.requests(query);
        while let Some(ceiling) = self.ceilings.get_mut(*cursor / BLOCK).filter(|_| cursor.is_multiple_of(BLOCK)) {
            let may_hold = |(most_cpu, most_memory): (i64, i64)| cpu <= most_cpu && memory <= most_memory;
            if may_hold(*ceiling) {
                let free = self.nodes[*cursor..][..BLOCK].iter().map(|node| sandbox.free(*node as NodeId));
                *ceiling = free.fold((0, 0), |most, free| (most.0.max(free.cpu), most.1.max(free.memory)));
                if may_hold(*ceiling) {
                    break;
                }
            }
            *cursor += BLOCK;
        }
        while *cursor == self.nodes.len() {
            let node = *offered.get(self.next_offer)?;
            self.next_offer += 1;
            let admits = || sandbox.check_rules(query, node).is_ok();
            let known =
                self.verdicts.as_mut().map(|known| *known.entry(sandbox.profile_id(node)).or_insert_with(admits));
            if known.unwrap_or_else(admits) {
                self.nodes.push(node as u32);
                self.ceilings.resize(self.nodes.len() / BLOCK, (i64::MAX, i64::MAX));
            }
        }
        *cursor += 1;
        Some(self.nodes[*cursor - 1] as NodeId)
    }
}

impl Search {
    fn retry(&mut self, sandbox: &Sandbox, query: Query) -> Option<NodeId> {
        if let Some(node) =
            self.last_taker.take().filter(|node| self.takes(sandbox, query, *node, VecDeque::push_front))
        {
            return Some(node);
        }
        for at in 0..self.blocked.len() {
            let obstacle = Some(self.blocked[at].0);
            while let Some(node) = self.blocked[at].1.pop_front_if(|node| sandbox.obstacle(query, *node) != obstacle) {
                if self.takes(sandbox, query, node, VecDeque::push_back) {
                    return Some(node);
                }
            }
        }
        for _ in 0..self.hopeful.len() {
            let node = self.hopeful.pop_front()?;
            if self.takes(sandbox, query, node, VecDeque::push_back) {
                return Some(node);
            }
        }
        None
    }

    /// For a node that the query's rules admit. One that may yet change its mind is filed.
    fn takes(
        &mut self,
        sandbox: &Sandbox,
        query: Query,
        node: NodeId,
        file: fn(&mut VecDeque<NodeId>, NodeId),
    ) -> bool {
        if !sandbox.has_room(query, node) {
            return false;
        }
        if let Some(obstacle) = sandbox.obstacle(query, node) {
            let at = self.blocked.iter().position(|(known, _)| *known == obstacle).unwrap_or_else(|| {
                self.blocked.push((obstacle, VecDeque::new()));
                self.blocked.len() - 1
            });
            file(&mut self.blocked[at].1, node);
            return false;
        }
        let verdict = sandbox.check_beyond_rules(query, node);
        if verdict.as_ref().is_err_and(|filter_failure| !filter_failure.is_lasting()) {
            file(&mut self.hopeful, node);
        }
        verdict.is_ok()
    }
}
