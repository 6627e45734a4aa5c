//! What two pods on one node cannot both hold: host ports and inline disks.

use super::FilterFailure;
use crate::model::{HostPort, InlineDisk, Needs, Pod};

pub(super) fn check_ports<'a>(needs: &Needs, pods_on_node: impl Iterator<Item = &'a Pod>) -> Result<(), FilterFailure> {
    if needs.ports.is_empty() {
        return Ok(());
    }
    let mut taken = pods_on_node.flat_map(|pod| &pod.needs.ports);
    let clashing = taken.find(|taken| clashes(taken, &needs.ports));
    clashing.map_or(Ok(()), |taken| Err(FilterFailure::HostPort(taken.port)))
}

/// `wanted` is sorted, so of the entries for one port, one that takes every address comes first.
fn clashes(taken: &HostPort, wanted: &[HostPort]) -> bool {
    let first = wanted.partition_point(|it| (it.port, &it.protocol) < (taken.port, &taken.protocol));
    let same_port = wanted.get(first).filter(|it| it.port == taken.port && it.protocol == taken.protocol);
    same_port.is_some_and(|it| it.ip.is_none() || taken.ip.is_none() || wanted.binary_search(taken).is_ok())
}

pub(super) fn check_disks<'a>(needs: &Needs, pods_on_node: impl Iterator<Item = &'a Pod>) -> Result<(), FilterFailure> {
    let clash = |a: &InlineDisk, b: &InlineDisk| a.driver == b.driver && a.id == b.id && !(a.shareable && b.shareable);
    let mut mounted = pods_on_node.flat_map(|pod| &pod.needs.disks);
    if !needs.disks.is_empty() && mounted.any(|mounted| needs.disks.iter().any(|wanted| clash(wanted, mounted))) {
        return Err(FilterFailure::DiskInUse);
    }
    Ok(())
}
