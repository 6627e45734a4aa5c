//! Mirrors kube-scheduler's NodeVolumeLimits plugin: a node can attach only so many volumes of each CSI driver.

use std::cell::OnceCell;

use super::FilterFailure;
use crate::model::{Cluster, HashMap, Key, Name, Pod, Storage, VolumeLimits, ebs_handle};

/// Identifies a volume by its driver and its handle, or by its claim's namespace and name until it has a handle.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct VolumeId<'a> {
    driver: &'a Name,
    namespace: Option<&'a Name>,
    name: &'a str,
}

/// The volumes of a pod that count against a limit, each with its claim if it has one.
fn volumes_of<'a>(pod: &'a Pod, storage: &'a Storage) -> impl Iterator<Item = (VolumeId<'a>, Option<Key>)> {
    let claimed = pod.claims.iter().filter_map(|reference| {
        let key = Key::new(pod.namespace().clone(), reference.name.clone());
        let claim = storage.claims.get(&key)?;
        let id = match storage.volumes.get(&Key::global(&claim.volume)) {
            Some(volume) => volume.handle.as_ref().map(|(driver, name)| VolumeId { driver, namespace: None, name })?,
            None => {
                let driver = storage.classes.get(&Key::global(&claim.class))?.driver.as_ref()?;
                VolumeId { driver, namespace: Some(pod.namespace()), name: &reference.name }
            }
        };
        Some((id, Some(key)))
    });
    let inline = pod.needs.disks.iter().map(|disk| VolumeId {
        driver: &disk.driver,
        namespace: None,
        name: ebs_handle(&disk.id),
    });
    claimed.chain(inline.map(|id| (id, None)))
}

/// The volumes that VolumeAttachments hold on each node, whether or not a pod still uses them. They are listed on first
/// use.
#[derive(Default)]
pub(super) struct AttachedVolumes<'a>(OnceCell<HashMap<&'a Name, Vec<VolumeId<'a>>>>);

impl<'a> AttachedVolumes<'a> {
    pub fn on(&self, storage: &'a Storage, node: &Name) -> &[VolumeId<'a>] {
        let by_node = self.0.get_or_init(|| {
            let mut by_node = HashMap::<_, Vec<_>>::default();
            for attachment in storage.attachments.values() {
                // The scheduler does not see the attachments of in-tree volumes.
                let volume = storage.volumes.get(&Key::global(&attachment.volume)).filter(|volume| !volume.migrated);
                if let Some((driver, name)) = volume.and_then(|volume| volume.handle.as_ref()) {
                    by_node.entry(&attachment.node).or_default().push(VolumeId { driver, namespace: None, name });
                }
            }
            by_node
        });
        by_node.get(node).map_or(&[], |volumes| volumes)
    }
}

/// The volumes that a pod would attach. A volume that no other pod uses is only counted, so that a StatefulSet's pods
/// share one query.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct LimitQuery<'a> {
    /// The driver of each volume that only this pod uses.
    private: Vec<&'a Name>,
    /// The volumes that another pod may have attached already.
    shared: Vec<VolumeId<'a>>,
}

impl<'a> LimitQuery<'a> {
    pub fn new(pod: &'a Pod, cluster: &'a Cluster) -> Self {
        let is_shared = |claim: &Key| cluster.is_claim_shared(claim, pod);
        let mut volumes: Vec<_> = volumes_of(pod, &cluster.storage).collect();
        volumes.sort();
        volumes.dedup_by(|a, b| a.0 == b.0);
        let (shared, private): (Vec<_>, Vec<_>) =
            volumes.into_iter().partition(|(_, claim)| claim.as_ref().is_none_or(is_shared));
        Self {
            private: private.into_iter().map(|(id, _)| id.driver).collect(),
            shared: shared.into_iter().map(|(id, _)| id).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.private.is_empty() && self.shared.is_empty()
    }

    /// Whether the limits would hold even if every volume counted against each. This needs no lookups.
    pub fn is_far_from(
        &self,
        limits: &VolumeLimits,
        pods_on_node: impl Iterator<Item = &'a Pod>,
        attached: &[VolumeId<'a>],
    ) -> bool {
        let in_use: usize = pods_on_node.map(|pod| pod.claims.len() + pod.needs.disks.len()).sum();
        let at_most = in_use + attached.len() + self.private.len() + self.shared.len();
        limits.iter().all(|(_, limit)| at_most <= *limit as usize)
    }

    pub fn check(
        &self,
        storage: &'a Storage,
        limits: &VolumeLimits,
        pods_on_node: impl Iterator<Item = &'a Pod>,
        attached: &[VolumeId<'a>],
    ) -> Result<(), FilterFailure> {
        let mut in_use: Vec<_> = pods_on_node.flat_map(|pod| volumes_of(pod, storage)).map(|(id, _)| id).collect();
        in_use.sort_unstable();
        let not_in_use = self.shared.iter().filter(|id| in_use.binary_search(id).is_err());
        let new_volume_drivers: Vec<&Name> =
            not_in_use.map(|id| id.driver).chain(self.private.iter().copied()).collect();
        in_use.extend_from_slice(attached);
        in_use.sort_unstable();
        in_use.dedup();
        for (driver, limit) in limits {
            let new = new_volume_drivers.iter().filter(|other| **other == driver).count();
            if new > 0 && new + in_use.iter().filter(|id| id.driver == driver).count() > *limit as usize {
                return Err(FilterFailure::VolumeLimit(driver.clone()));
            }
        }
        Ok(())
    }
}
