//! Mirrors kube-scheduler's NodePorts plugin: two pods on one node cannot use the same host port.

use super::FilterFailure;
use crate::model::{HostPort, Needs, Pod};

pub(super) fn check<'a>(needs: &Needs, pods_on_node: impl Iterator<Item = &'a Pod>) -> Result<(), FilterFailure> {
    if needs.ports.is_empty() {
        return Ok(());
    }
    match pods_on_node.flat_map(|pod| &pod.needs.ports).find(|used| conflicts(used, &needs.ports)) {
        Some(used) => Err(FilterFailure::HostPort(used.port)),
        None => Ok(()),
    }
}

/// `wanted` is sorted, so of the entries for one port, one that takes every address comes first.
fn conflicts(used: &HostPort, wanted: &[HostPort]) -> bool {
    let index = wanted.partition_point(|port| (port.port, &port.protocol) < (used.port, &used.protocol));
    let Some(first) = wanted.get(index) else { return false };
    let is_same_port = first.port == used.port && first.protocol == used.protocol;
    is_same_port && (first.ip.is_none() || used.ip.is_none() || wanted.binary_search(used).is_ok())
}
