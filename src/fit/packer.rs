use std::collections::VecDeque;

use super::{Query, Sandbox};
use crate::model::{HashMap, NodeId, Pod};

/// First fit over a growing list of nodes.
///
/// It relies on nodes only filling up. Whoever frees room on one must [`Self::offer`] it again.
#[derive(Default)]
pub struct Packer {
    offered: Vec<NodeId>,
    searches: HashMap<Query, Search>,
}

/// How far one query has got.
#[derive(Default)]
struct Search {
    next_offer: usize,
    /// Nodes that took a pod last time, or that refused only because of where other pods were.
    hopeful: VecDeque<NodeId>,
}

impl Packer {
    pub fn over(nodes: Vec<NodeId>) -> Self {
        Self { offered: nodes, searches: HashMap::default() }
    }

    pub fn offer(&mut self, node: NodeId) {
        self.offered.push(node);
    }

    pub fn place<'a>(&mut self, sandbox: &mut Sandbox<'a>, pod: &'a Pod, query: Query) -> Option<NodeId> {
        let node = self.find(sandbox, query)?;
        sandbox.place(pod, node);
        Some(node)
    }

    fn find(&mut self, sandbox: &Sandbox, query: Query) -> Option<NodeId> {
        if self.offered.is_empty() || sandbox.hopeless(query).is_some() {
            return None;
        }
        let Search { next_offer, hopeful } = self.searches.entry(query).or_default();
        let mut retries = hopeful.len();
        loop {
            let node = if retries > 0 {
                retries -= 1;
                hopeful.pop_front()?
            } else {
                let node = *self.offered.get(*next_offer)?;
                *next_offer += 1;
                node
            };
            if !sandbox.has_room(query, node) {
                continue;
            }
            match sandbox.check(query, node) {
                Ok(()) => {
                    hopeful.push_front(node);
                    return Some(node);
                }
                Err(misfit) if misfit.is_lasting() => {}
                Err(_) => hopeful.push_back(node),
            }
        }
    }
}
