//! Whether the pods of a node can move. Every part of scale-down asks that here, as one of two questions.
//!
//! - [`packed`]: is there room for them? This is cheap enough to ask of every node in every scan. It decides which
//!   nodes are unneeded, whether a replacement may begin, and what `explain` says.
//! - [`as_scheduler`]: would kube-scheduler find that room? This is stricter, and ranks every node. It is asked of the
//!   few nodes that are consolidated or replaced.

pub(super) mod as_scheduler;
pub(super) mod packed;

use std::cmp::Reverse;

use crate::model::Pod;

fn sort_largest_first(pods: &mut [&Pod]) {
    // The bits of a number that is not negative are in the same order as it is.
    pods.sort_by_cached_key(|pod| (Reverse(pod.needs.requests.size().work().to_bits()), pod.uid));
}
