//! Placing pods as the default scheduler does: each on the node that it likes best, which is about the emptiest.

use std::collections::BinaryHeap;

use super::tally::Obstacle;
use super::{Query, Sandbox, resource_score};
use crate::model::{NodeId, Pod};

/// Nodes by their score.
type Pile = BinaryHeap<(i64, NodeId)>;

/// For pods of one query. Returns where each went, up to the first that fits nowhere.
pub fn scatter<'a>(sandbox: &mut Sandbox<'a>, query: Query, pods: &[&'a Pod], nodes: &[NodeId]) -> Vec<NodeId> {
    if pods.is_empty() || sandbox.hopeless(query).is_some() {
        return Vec::new();
    }
    let admits = |node: &&NodeId| sandbox.has_room(query, **node) && sandbox.check_rules(query, **node).is_ok();
    let unhindered = nodes.iter().filter(admits).filter_map(|node| scored(sandbox, query, *node)).collect();
    let mut piles = vec![(None, unhindered)];
    let place = |pod: &&'a Pod| {
        let node = take_best(&mut piles, sandbox, query)?;
        sandbox.place(pod, node);
        piles[0].1.extend(scored(sandbox, query, node));
        Some(node)
    };
    pods.iter().map_while(place).collect()
}

fn scored(sandbox: &Sandbox, query: Query, id: NodeId) -> Option<(i64, NodeId)> {
    Some((resource_score(&sandbox.node(id)?.allocatable, sandbox.free(id), sandbox.requests(query)), id))
}

/// While a pile's obstacle stands, its best node speaks for all.
fn take_best(piles: &mut Vec<(Option<Obstacle>, Pile)>, sandbox: &Sandbox, query: Query) -> Option<NodeId> {
    loop {
        let is_open = |(obstacle, pile): &&mut (Option<Obstacle>, Pile)| {
            pile.peek().is_some_and(|(_, node)| obstacle.is_none() || sandbox.obstacle(query, *node) != *obstacle)
        };
        let (score, node) = piles.iter_mut().filter(is_open).max_by_key(|(_, pile)| pile.peek().copied())?.1.pop()?;
        match sandbox.obstacle(query, node) {
            None if sandbox.check_beyond_rules(query, node).is_ok() => return Some(node),
            None => {}
            obstacle => match piles.iter_mut().find(|(known, _)| *known == obstacle) {
                Some((_, pile)) => pile.push((score, node)),
                None => piles.push((obstacle, Pile::from([(score, node)]))),
            },
        }
    }
}
