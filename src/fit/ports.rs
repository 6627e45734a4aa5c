//! What two pods on one node cannot both hold: host ports and inline disks.

use super::Misfit;
use crate::model::{HostPort, InlineDisk, Needs, Pod};

pub(super) fn check_ports<'a>(needs: &Needs, residents: impl Iterator<Item = &'a Pod>) -> Result<(), Misfit> {
    if needs.ports.is_empty() {
        return Ok(());
    }
    let clash = |a: &HostPort, b: &HostPort| {
        a.port == b.port && a.protocol == b.protocol && (a.ip == b.ip || a.ip.is_none() || b.ip.is_none())
    };
    let mut taken = residents.flat_map(|pod| &pod.needs.ports);
    let clashing = taken.find(|taken| needs.ports.iter().any(|wanted| clash(wanted, taken)));
    clashing.map_or(Ok(()), |taken| Err(Misfit::HostPort(taken.port)))
}

pub(super) fn check_disks<'a>(needs: &Needs, residents: impl Iterator<Item = &'a Pod>) -> Result<(), Misfit> {
    let clash = |a: &InlineDisk, b: &InlineDisk| a.driver == b.driver && a.id == b.id && !(a.shareable && b.shareable);
    let mut mounted = residents.flat_map(|pod| &pod.needs.disks);
    if !needs.disks.is_empty() && mounted.any(|mounted| needs.disks.iter().any(|wanted| clash(wanted, mounted))) {
        return Err(Misfit::DiskInUse);
    }
    Ok(())
}
