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
    pub fn quote(&self, strategy: Strategy, classes: &[PodEquivalenceGroup]) -> Estimate {
        match strategy {
            Strategy::WholeEstimate => Estimate {
                nodes: self.purchases.len() as u32,
                pods: self.places.len() as u32,
                requested: self.requested,
            },
            Strategy::FullestNodes => self.best_nodes(classes).0,
        }
    }

    /// Also how many pods of each class are on them.
    pub fn best_nodes(&self, classes: &[PodEquivalenceGroup]) -> (Estimate, HashMap<usize, usize>) {
        let size = |class: usize| classes[class].pods[0].needs.requests.size();
        let mut work = HashMap::default();
        self.places.iter().for_each(|(class, node)| *work.entry(*node).or_insert(0.0) += size(*class).work());
        let fullest = work.values().copied().fold(0.0, f64::max);
        // Those that were opened only to let a zone catch up are paid for all the same.
        let empty = self.purchases.len().saturating_sub(work.len());
        work.retain(|_, work| *work >= fullest * NEARLY_AS_FULL);

        let (mut quote, mut shares) =
            (Estimate { nodes: (work.len() + empty) as u32, ..Estimate::default() }, HashMap::default());
        for (class, _) in self.places.iter().filter(|(_, node)| work.contains_key(node)) {
            *shares.entry(*class).or_default() += 1;
            quote.pods += 1;
            quote.requested = quote.requested.plus(size(*class));
        }
        (quote, shares)
    }
}
