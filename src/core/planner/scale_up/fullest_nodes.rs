//! Mixing groups by price: each round takes only the nodes that a group fills best, and leaves the other pods to groups
//! that suit them better.

use super::PodEquivalenceGroup;
use super::binpacker::Binpacker;
use super::options::Estimate;
use super::strategies::Strategy;
use crate::model::{HashMap, NodeId};

/// Nodes with at least this share of the fullest one's work are taken along with it.
const NEARLY_AS_FULL: f64 = 0.9;

/// The part of a packing that is on its fullest nodes.
pub(super) struct FullestNodes {
    pub estimate: Estimate,
    pub nodes: Vec<NodeId>,
    /// How many pods of each pod group are on them.
    pub pod_counts: HashMap<usize, usize>,
}

impl Binpacker<'_> {
    /// Sums up as much of the packing as the strategy would take, and returns that with its nodes.
    pub fn estimate(&self, strategy: Strategy, pod_groups: &[PodEquivalenceGroup]) -> (Estimate, Vec<NodeId>) {
        if strategy == Strategy::FullestNodes {
            let FullestNodes { estimate, nodes, .. } = self.fullest_nodes(pod_groups);
            return (estimate, nodes);
        }
        let estimate = Estimate {
            nodes: self.new_nodes.len() as u32,
            pods: self.assignments.len() as u32,
            requested: self.requested,
            expected_work: None,
        };
        (estimate, self.new_nodes.iter().map(|new_node| new_node.upcoming.node).collect())
    }

    pub fn fullest_nodes(&self, pod_groups: &[PodEquivalenceGroup]) -> FullestNodes {
        let size = |index: usize| pod_groups[index].pods[0].needs.requests.size();
        let mut work = HashMap::default();
        for (index, node) in &self.assignments {
            *work.entry(*node).or_insert(0.0) += size(*index).work();
        }
        let fullest = work.values().copied().fold(0.0, f64::max);
        // Nodes that were added only to let a zone catch up are paid for all the same.
        let empty = self.new_nodes.len().saturating_sub(work.len());
        work.retain(|_, work| *work >= fullest * NEARLY_AS_FULL);

        let mut estimate = Estimate { nodes: (work.len() + empty) as u32, ..Estimate::default() };
        let mut pod_counts = HashMap::default();
        for (index, _) in self.assignments.iter().filter(|(_, node)| work.contains_key(node)) {
            *pod_counts.entry(*index).or_default() += 1;
            estimate.pods += 1;
            estimate.requested = estimate.requested.plus(size(*index));
        }
        let nodes = self.new_nodes.iter().map(|new_node| new_node.upcoming.node).filter(|node| work.contains_key(node));
        FullestNodes { estimate, nodes: nodes.collect(), pod_counts }
    }
}
