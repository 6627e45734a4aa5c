//! The `least-waste` expander.

use super::{Shortlist, Strategy, keep_lowest};
use crate::{Candidate, Context};

/// Prefers the candidates whose idle share of CPU and idle share of memory add up to the least.
///
/// Two nodes of 4 cores and 16 GiB, for pods that ask for 6 cores and 8 GiB, score 2/8 + 24/32 = 1.
pub(super) struct LeastWaste;

impl Strategy for LeastWaste {
    fn name(&self) -> &'static str {
        "least-waste"
    }

    fn narrow(&self, shortlist: &mut Shortlist, _: &mut Context) {
        keep_lowest(shortlist, |&Candidate { nodes, node_capacity, requested, .. }| {
            idle_share(nodes, node_capacity.cpu_millis, requested.cpu_millis)
                + idle_share(nodes, node_capacity.memory_bytes, requested.memory_bytes)
        });
    }
}

fn idle_share(nodes: u32, per_node: i64, requested: i64) -> f64 {
    let added = f64::from(nodes) * per_node as f64;
    // A template that lacks the resource must not look like a perfect fit.
    if added > 0.0 { (added - requested as f64) / added } else { 1.0 }
}
