//! The `most-pods` expander.

use std::cmp::Reverse;

use super::{Shortlist, Strategy, keep_lowest};
use crate::Context;

/// Prefers the candidates that place the most pods.
pub(super) struct MostPods;

impl Strategy for MostPods {
    fn name(&self) -> &'static str {
        "most-pods"
    }

    fn narrow(&self, shortlist: &mut Shortlist, _: &mut Context) {
        keep_lowest(shortlist, |candidate| Reverse(candidate.pods));
    }
}
