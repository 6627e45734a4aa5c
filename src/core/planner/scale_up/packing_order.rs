//! The orders in which pods are packed.
//!
//! Largest first is usually the tighter, but it fills whole nodes with pods of one proportion, so that some run out of
//! CPU and others of memory. The scheduler fills each node that joins with pods as they were queued. Where that needs
//! fewer nodes, the extra ones would be paid for and not needed.

use super::PodEquivalenceGroup;
use crate::model::Pod;
use crate::scheduler::Sandbox;

/// The order in which pods are offered to the nodes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PackingOrder {
    LargestFirst,
    AsQueued,
}

/// Returns the unplaced pods of the pod groups at `indexes`, in the order of the scheduler's queue. Each is given as
/// the index of its pod group, and its index among that group's unplaced pods.
pub(super) fn pods_as_queued(
    pod_groups: &[PodEquivalenceGroup],
    indexes: impl Iterator<Item = usize>,
) -> Vec<(usize, usize)> {
    let pods_of = |index: usize| (0..pod_groups[index].unplaced().len()).map(move |pod_index| (index, pod_index));
    let mut pods: Vec<_> = indexes.flat_map(pods_of).collect();
    pods.sort_by_cached_key(|(index, pod_index)| pod_groups[*index].unplaced()[*pod_index].queue_order());
    pods
}

/// Sorts the `indexes` of pod groups by when their first unplaced pods were queued.
pub(super) fn pod_groups_as_queued(
    pod_groups: &[PodEquivalenceGroup],
    indexes: impl Iterator<Item = usize>,
) -> Vec<usize> {
    let mut order = Vec::from_iter(indexes);
    order.sort_by_key(|index| pod_groups[*index].unplaced().first().copied().map(Pod::queue_order));
    order
}

/// Makes an attempt in each order, and returns largest first unless the other `beats` it. The sandbox is left as the
/// returned attempt left it.
pub(super) fn better_of_both<'a, T>(
    sandbox: &mut Sandbox<'a>,
    attempt: impl Fn(&mut Sandbox<'a>, PackingOrder) -> T,
    beats: impl Fn(&T, &T) -> bool,
) -> T {
    let start = sandbox.mark();
    let as_queued = attempt(sandbox, PackingOrder::AsQueued);
    sandbox.revert(start);
    let largest_first = attempt(sandbox, PackingOrder::LargestFirst);
    if !beats(&as_queued, &largest_first) {
        return largest_first;
    }
    sandbox.revert(start);
    attempt(sandbox, PackingOrder::AsQueued)
}
