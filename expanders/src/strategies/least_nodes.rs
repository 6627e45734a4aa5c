//! The `least-nodes` expander.

use super::{Shortlist, Strategy, keep_lowest};
use crate::Context;

/// Prefers the candidates that add the fewest nodes.
pub(super) struct LeastNodes;

impl Strategy for LeastNodes {
    fn name(&self) -> &'static str {
        "least-nodes"
    }

    fn narrow(&self, shortlist: &mut Shortlist, _: &mut Context) {
        keep_lowest(shortlist, |candidate| candidate.nodes);
    }
}
