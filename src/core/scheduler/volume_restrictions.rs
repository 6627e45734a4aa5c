//! Mirrors kube-scheduler's VolumeRestrictions plugin: two pods on one node cannot mount the same inline disk, and only
//! one pod in the cluster can use a `ReadWriteOncePod` claim.

use super::FilterFailure;
use crate::model::{AccessModes, Cluster, InlineDisk, Key, Needs, Pod, Storage};

pub(super) fn check_disks<'a>(needs: &Needs, pods_on_node: impl Iterator<Item = &'a Pod>) -> Result<(), FilterFailure> {
    if needs.disks.is_empty() {
        return Ok(());
    }
    let mut mounted = pods_on_node.flat_map(|pod| &pod.needs.disks);
    if mounted.any(|mounted| needs.disks.iter().any(|wanted| conflicts(wanted, mounted))) {
        return Err(FilterFailure::DiskInUse);
    }
    Ok(())
}

fn conflicts(a: &InlineDisk, b: &InlineDisk) -> bool {
    a.driver == b.driver && a.id == b.id && !(a.shareable && b.shareable)
}

/// The pod's `ReadWriteOncePod` claims.
pub(super) fn exclusive_claims<'a>(pod: &'a Pod, storage: &'a Storage) -> impl Iterator<Item = Key> {
    let keys = pod.claims.iter().map(|claim| Key::new(pod.namespace().clone(), claim.name.clone()));
    keys.filter(|key| storage.claims.get(key).is_some_and(|claim| claim.modes.include(AccessModes::ONCE_POD)))
}

/// The pod's `ReadWriteOncePod` claims that another pod names too.
pub(super) fn contested_claims(pod: &Pod, cluster: &Cluster) -> Vec<Key> {
    exclusive_claims(pod, &cluster.storage).filter(|claim| cluster.is_claim_shared(claim, pod)).collect()
}
