//! Mixing groups by price: each round takes only the nodes that a group fills best, and leaves the other pods to groups
//! that suit them better.

use super::PodEquivalenceGroup;
use super::binpacker::Binpacker;
use super::options::Estimate;
use super::strategies::Strategy;
use crate::model::HashMap;

/// Nodes with at least this share of the fullest one's work are taken along with it.
const NEARLY_AS_FULL: f64 = 0.9;

impl Binpacker<'_> {
    /// Sums up as much of the packing as the strategy would take.
    pub fn estimate(&self, strategy: Strategy, pod_groups: &[PodEquivalenceGroup]) -> Estimate {
        match strategy {
            Strategy::WholeEstimate => Estimate {
                nodes: self.new_nodes.len() as u32,
                pods: self.assignments.len() as u32,
                requested: self.requested,
            },
            Strategy::FullestNodes => self.fullest_nodes(pod_groups).0,
        }
    }

    /// Returns the estimate for the fullest nodes alone, and how many pods of each pod group are on them.
    pub fn fullest_nodes(&self, pod_groups: &[PodEquivalenceGroup]) -> (Estimate, HashMap<usize, usize>) {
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
        (estimate, pod_counts)
    }
}
