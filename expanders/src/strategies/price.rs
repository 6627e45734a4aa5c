//! The `price` expander.

use super::{Shortlist, Strategy, keep_lowest};
use crate::{Candidate, Context};

/// Prefers the candidates that cost the least for the [work](crate::Size::work) that they place. Those without a price
/// come last.
pub(super) struct Price;

impl Strategy for Price {
    fn name(&self) -> &'static str {
        "price"
    }

    fn narrow(&self, shortlist: &mut Shortlist, _: &mut Context) {
        keep_lowest(shortlist, |&Candidate { nodes, pods, requested, node_price, .. }| {
            // Pods that request nothing still count for something.
            let work = requested.work() + f64::from(pods.max(1)) / 1000.0;
            // The score is in single precision, so that rounding errors do not break a tie.
            node_price.map_or(f32::INFINITY, |price| (price * f64::from(nodes) / work) as f32)
        });
    }

    fn uses_prices(&self) -> bool {
        true
    }
}
