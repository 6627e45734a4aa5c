//! The optional kinds that the API server fails to deliver, and which decisions have to wait for each.
//!
//! A kind that is forbidden or not installed has no outage: its feature is off. Kinds that change seldom, such as
//! storage classes and quotas, are used as they were last seen, and hold a decision up only until their first listing.

use std::collections::BTreeMap;

use super::{Cluster, Key, Kind, Pod};

/// How the API server fails to deliver a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    NeverListed,
    /// The objects are as they were when the watch broke.
    Stale,
}

/// The current outage of each kind. It is empty while every watch works.
#[derive(Clone, Default, PartialEq)]
pub struct Outages(BTreeMap<Kind, Outage>);

impl Outages {
    pub fn set(&mut self, kind: Kind, outage: Option<Outage>) {
        match outage {
            Some(outage) => self.0.insert(kind, outage),
            None => self.0.remove(&kind),
        };
    }

    /// Whether the kind has an outage of either sort.
    pub fn affect(&self, kind: Kind) -> bool {
        self.0.contains_key(&kind)
    }

    pub fn never_listed(&self, kind: Kind) -> bool {
        self.0.get(&kind) == Some(&Outage::NeverListed)
    }
}

impl Cluster {
    /// A kind whose outage means that nobody can say where the pod fits.
    pub fn kind_awaited_by(&self, pod: &Pod) -> Option<Kind> {
        let has_unbound_claim = || {
            pod.claims.iter().any(|reference| {
                let claim = self.storage.claims.get(&Key::new(pod.namespace().clone(), reference.name.clone()));
                reference.ephemeral || claim.is_some_and(|claim| claim.volume.is_empty())
            })
        };
        let is_needed = |kind: Kind, outage: Outage| match (kind, outage) {
            (Kind::Namespace, Outage::NeverListed) => {
                let mut terms = pod.needs.affinity.iter().chain(&pod.needs.anti_affinity);
                terms.any(|term| term.pods.namespace_selector.as_ref().is_some_and(|selector| !selector.0.is_empty()))
            }
            (Kind::StorageClass | Kind::CsiDriver, Outage::NeverListed) => has_unbound_claim(),
            (Kind::CsiStorageCapacity, _) => {
                self.storage.drivers.values().any(|driver| driver.tracks_capacity) && has_unbound_claim()
            }
            (Kind::CsiNode | Kind::VolumeAttachment, _) => !pod.claims.is_empty() || !pod.needs.disks.is_empty(),
            (Kind::ResourceSlice | Kind::ResourceClaim, _) | (Kind::DeviceClass, Outage::NeverListed) => {
                pod.needs.claims_devices
            }
            (Kind::ResourceClaimTemplate, Outage::NeverListed) => pod.needs.claims_devices && pod.is_fake(),
            (Kind::PodGroup, _) => pod.gang().is_some() && pod.node().is_none(),
            _ => false,
        };
        self.outages.0.iter().find(|(kind, outage)| is_needed(**kind, **outage)).map(|(kind, _)| *kind)
    }

    /// A kind whose objects may hold room on any node, and that has not been listed. Controls count whenever their watch
    /// is down, since a pause may have been asked for.
    pub fn kind_awaited_by_scale_down(&self) -> Option<Kind> {
        if self.outages.affect(Kind::Controls) {
            return Some(Kind::Controls);
        }
        let has_requests = !self.capacity.requests.is_empty();
        let has_buffers = !self.capacity.buffers.is_empty();
        let kinds = [
            (Kind::ProvisioningRequest, true),
            (Kind::CapacityBuffer, true),
            (Kind::PodTemplate, has_requests || has_buffers),
            (Kind::ResourceQuota, has_buffers),
        ];
        kinds.into_iter().find(|(kind, is_needed)| *is_needed && self.outages.never_listed(*kind)).map(|(kind, _)| kind)
    }
}
