//! Placing pods about as the default scheduler does: on the emptiest node, and replicas apart from one another.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::score::{crowding, crowding_score, is_kept_apart};
use super::tally::Obstacle;
use super::{Query, Sandbox, resource_score};
use crate::model::{Name, NodeId, Pod, keys};

/// For pods of one query. Returns where each went, up to the first that fits nowhere.
pub fn place_as_scheduler<'a>(
    sandbox: &mut Sandbox<'a>,
    query: Query,
    pods: &[&'a Pod],
    nodes: &[NodeId],
) -> Vec<NodeId> {
    let Some(first) = pods.first().filter(|_| sandbox.failure_on_every_node(query).is_none()) else {
        return Vec::new();
    };
    let mut field = Field { query, keeps_apart: is_kept_apart(first), piles: Vec::new(), zones: Vec::new(), hosts: 0 };
    for node in nodes.iter().filter(|node| sandbox.has_room(query, **node)) {
        field.admit(sandbox, *node);
    }
    pods.iter().map_while(|pod| field.place(sandbox, pod)).collect()
}

/// The nodes that may still take one of the pods.
struct Field {
    query: Query,
    keeps_apart: bool,
    piles: Vec<Pile>,
    /// Each with how many of the pods it has been given.
    zones: Vec<(Option<Name>, u32)>,
    hosts: usize,
}

/// Nodes of one zone. While its obstacle stands, the best of them speaks for all.
struct Pile {
    zone: usize,
    obstacle: Option<Obstacle>,
    nodes: BinaryHeap<Entry>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    siblings: Reverse<u32>,
    score: i64,
    node: NodeId,
}

impl Field {
    fn admit(&mut self, sandbox: &Sandbox, id: NodeId) {
        let Some(node) = sandbox.node(id).filter(|_| sandbox.check_rules(self.query, id).is_ok()) else { return };
        let name = node.labels.get(keys::ZONE).filter(|_| self.keeps_apart);
        let zone = self.zones.iter().position(|(known, _)| known.as_ref() == name).unwrap_or_else(|| {
            self.zones.push((name.cloned(), 0));
            self.zones.len() - 1
        });
        self.hosts += 1;
        self.file(zone, None, self.entry(sandbox, id, 0));
    }

    fn place<'a>(&mut self, sandbox: &mut Sandbox<'a>, pod: &'a Pod) -> Option<NodeId> {
        loop {
            let best = self.best_pile(sandbox)?;
            let (zone, entry) = (self.piles[best].zone, self.piles[best].nodes.pop()?);
            if let Some(obstacle) = sandbox.obstacle(self.query, entry.node) {
                self.file(zone, Some(obstacle), entry);
            } else if sandbox.check_beyond_rules(self.query, entry.node).is_ok() {
                sandbox.place(pod, entry.node);
                self.zones[zone].1 += 1;
                if sandbox.has_room(self.query, entry.node) {
                    let siblings = entry.siblings.0 + u32::from(self.keeps_apart);
                    self.file(zone, None, self.entry(sandbox, entry.node, siblings));
                }
                return Some(entry.node);
            }
        }
    }

    fn best_pile(&self, sandbox: &Sandbox) -> Option<usize> {
        let open = self.piles.iter().enumerate().filter_map(|(at, pile)| {
            let best = pile.nodes.peek()?;
            let is_open = pile.obstacle.is_none() || sandbox.obstacle(self.query, best.node) != pile.obstacle;
            let crowd = crowding((best.siblings.0, self.hosts), (self.zones[pile.zone].1, self.zones.len()));
            is_open.then_some((at, best, crowd))
        });
        let open: smallvec::SmallVec<[_; 4]> = open.collect();
        let range = (open.iter().map(|it| it.2).min()?, open.iter().map(|it| it.2).max()?);
        let best = open.iter().max_by_key(|(_, best, crowd)| (best.score + crowding_score(*crowd, range), best.node));
        best.map(|(at, ..)| *at)
    }

    fn entry(&self, sandbox: &Sandbox, node: NodeId, siblings: u32) -> Entry {
        let score = sandbox
            .node(node)
            .map(|it| resource_score(&it.allocatable, sandbox.free(node), sandbox.requests(self.query)));
        Entry { siblings: Reverse(siblings), score: score.unwrap_or(0), node }
    }

    fn file(&mut self, zone: usize, obstacle: Option<Obstacle>, entry: Entry) {
        match self.piles.iter_mut().find(|pile| (pile.zone, pile.obstacle) == (zone, obstacle)) {
            Some(pile) => pile.nodes.push(entry),
            None => self.piles.push(Pile { zone, obstacle, nodes: BinaryHeap::from([entry]) }),
        }
    }
}
