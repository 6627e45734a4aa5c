//! The orders in which pods are packed.
//!
//! Largest first is usually the tighter, but it fills whole nodes with pods of one proportion, so that some run out of
//! CPU and others of memory. The scheduler fills each node that joins with pods as they were queued. Where that needs
//! fewer nodes, the rest would be paid for and not needed.

use super::PodEquivalenceGroup;
use crate::model::Pod;
use crate::scheduler::Sandbox;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sequence {
    LargestFirst,
    AsQueued,
}

/// The unserved pods of these classes in the order of the queue, each as its class and its position among those.
pub(super) fn queue(classes: &[PodEquivalenceGroup], among: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
    let mut pods: Vec<_> = among.flat_map(|at| (0..classes[at].unserved().len()).map(move |nth| (at, nth))).collect();
    pods.sort_by_cached_key(|(at, nth)| classes[*at].unserved()[*nth].queue_order());
    pods
}

/// These classes in the order in which their first unserved pods were queued.
pub(super) fn by_seniority(classes: &[PodEquivalenceGroup], among: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut order = Vec::from_iter(among);
    order.sort_by_key(|at| classes[*at].unserved().first().copied().map(Pod::queue_order));
    order
}

/// Leaves the sandbox as the attempt that it returns left it. Largest first wins unless the other `beats` it.
pub(super) fn better_of_both<'a, T>(
    sandbox: &mut Sandbox<'a>,
    attempt: impl Fn(&mut Sandbox<'a>, Sequence) -> T,
    beats: impl Fn(&T, &T) -> bool,
) -> T {
    let start = sandbox.mark();
    let as_queued = attempt(sandbox, Sequence::AsQueued);
    sandbox.revert(start);
    let largest_first = attempt(sandbox, Sequence::LargestFirst);
    if !beats(&as_queued, &largest_first) {
        return largest_first;
    }
    sandbox.revert(start);
    attempt(sandbox, Sequence::AsQueued)
}
