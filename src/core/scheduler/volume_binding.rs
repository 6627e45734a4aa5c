//! Mirrors kube-scheduler's VolumeBinding and VolumeZone plugins: a node must be able to reach a pod's bound volumes,
//! and each unbound claim must find a volume there or be able to provision one.

use std::cell::OnceCell;
use std::sync::Arc;

use super::FilterFailure;
use super::filter_failure::ClaimProblem;
use crate::model::{
    Claim, ClaimRef, Filter, Key, Name, Node, NodeSelector, Pod, SchedulerProfile, Storage, StorageClass, Volume,
    VolumeOffer, ZoneRule, keys,
};

/// The PersistentVolumes that no claim is bound to, smallest first. They are listed on first use, as most scans never
/// need them.
#[derive(Default)]
pub(super) struct AvailableVolumes<'a>(OnceCell<Vec<AvailableVolume<'a>>>);

struct AvailableVolume<'a> {
    name: &'a Name,
    volume: &'a Volume,
    offer: &'a VolumeOffer,
}

impl<'a> AvailableVolumes<'a> {
    /// The volumes that the claim could be bound to, with their names. A volume reserved for it rules out all others.
    fn matching(&self, storage: &'a Storage, claim_key: &Key, claim: &Claim) -> Vec<(&'a Name, &'a Volume)> {
        let compatible = self.all(storage).iter().filter(|AvailableVolume { offer, .. }| {
            offer.class == claim.class
                && offer.attributes_class == claim.attributes_class
                && offer.size >= claim.size
                && offer.block == claim.block
        });
        let reserved = compatible.clone().find(|available| available.offer.reserved_for.as_ref() == Some(claim_key));
        if let Some(reserved) = reserved {
            return vec![(reserved.name, reserved.volume)];
        }
        let unreserved = compatible.filter(|AvailableVolume { offer, .. }| {
            offer.reserved_for.is_none() && offer.modes.include(claim.modes) && claim.selector.matches(&offer.labels)
        });
        unreserved.map(|available| (available.name, available.volume)).collect()
    }

    fn all(&self, storage: &'a Storage) -> &[AvailableVolume<'a>] {
        self.0.get_or_init(|| {
            let mut volumes = Vec::new();
            for (key, volume) in &storage.volumes {
                if let Some(offer) = &volume.offer {
                    volumes.push(AvailableVolume { name: &key.name, volume, offer });
                }
            }
            volumes.sort_by_key(|available| (available.offer.size, available.name));
            volumes
        })
    }
}

/// What a pod's PersistentVolumeClaims ask of a node.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct BindingQuery<'a> {
    /// The node affinities of its bound volumes.
    affinities: Vec<&'a Arc<NodeSelector>>,
    /// The zone and region labels of its bound volumes.
    zones: Vec<&'a ZoneRule>,
    /// These are sorted by size, the smallest first.
    unbound: Vec<UnboundClaim<'a>>,
}

/// A claim of a `WaitForFirstConsumer` class that has no volume yet.
#[derive(Clone, PartialEq, Eq, Hash)]
struct UnboundClaim<'a> {
    size: i64,
    class: &'a StorageClass,
    /// The node for which the scheduler has already asked to provision it.
    selected_node: Option<&'a Name>,
    /// The existing volumes that it could be bound to, with their names.
    volumes: Vec<(&'a Name, &'a Volume)>,
}

impl<'a> BindingQuery<'a> {
    /// Fails if a claim keeps the pod off every node.
    pub fn new(pod: &Pod, storage: &'a Storage, available: &AvailableVolumes<'a>) -> Result<Self, FilterFailure> {
        let mut query = Self::default();
        for reference in &pod.claims {
            query
                .add_claim(pod, reference, storage, available)
                .map_err(|problem| FilterFailure::Claim(reference.name.clone(), problem))?;
        }
        query.unbound.sort_by_key(|claim| claim.size);
        Ok(query)
    }

    /// Drops the parts whose filters the profile disables.
    pub fn for_profile(mut self, profile: &SchedulerProfile) -> Self {
        if !profile.runs(Filter::VolumeBinding) {
            self.affinities = Vec::new();
            self.unbound = Vec::new();
        }
        if !profile.runs(Filter::VolumeZone) {
            self.zones = Vec::new();
        }
        self
    }

    fn add_claim(
        &mut self,
        pod: &Pod,
        reference: &ClaimRef,
        storage: &'a Storage,
        available: &AvailableVolumes<'a>,
    ) -> Result<(), ClaimProblem> {
        let key = Key::new(pod.namespace().clone(), reference.name.clone());
        let claim = storage.claims.get(&key).ok_or(ClaimProblem::Missing)?;
        let waiting_class = storage.classes.get(&Key::global(&claim.class)).filter(|class| class.waits_for_consumer);
        if reference.ephemeral && pod.node().is_some() {
            // The pod's replacement gets a new claim, so this claim's volume does not tie it to any node.
            let volumes = available.matching(storage, &Key::default(), claim);
            if let Some(class) = waiting_class {
                self.unbound.push(UnboundClaim { size: claim.size, class, selected_node: None, volumes });
            }
            return Ok(());
        }
        if claim.lost {
            return Err(ClaimProblem::VolumeMissing);
        }
        if claim.deleting {
            return Err(ClaimProblem::Deleting);
        }
        if reference.ephemeral && claim.controller != Some(pod.uid) {
            return Err(ClaimProblem::WronglyOwned);
        }

        let names_a_volume = !claim.volume.is_empty();
        if names_a_volume && claim.bind_completed {
            let volume = storage.volumes.get(&Key::global(&claim.volume)).ok_or(ClaimProblem::VolumeMissing)?;
            self.affinities.extend(&volume.affinity);
            if !reference.ephemeral {
                self.zones.extend(&volume.zones);
            }
            return Ok(());
        }
        if names_a_volume {
            return Err(ClaimProblem::UnboundImmediate);
        }
        let class = waiting_class.ok_or(ClaimProblem::UnboundImmediate)?;
        let selected_node = claim.selected_node.as_ref();
        let volumes = if selected_node.is_some() { Vec::new() } else { available.matching(storage, &key, claim) };
        self.unbound.push(UnboundClaim { size: claim.size, class, selected_node, volumes });
        Ok(())
    }

    pub fn check(&self, storage: &Storage, node: &Node) -> Result<(), FilterFailure> {
        if !self.affinities.iter().all(|affinity| affinity.matches_labels(&node.labels)) {
            return Err(FilterFailure::VolumeAffinity);
        }
        let is_reachable =
            |volume: &Volume| volume.affinity.as_ref().is_none_or(|affinity| affinity.matches_labels(&node.labels));
        let mut taken = Vec::new();
        for claim in &self.unbound {
            match claim.volumes.iter().find(|(name, volume)| !taken.contains(name) && is_reachable(volume)) {
                Some((name, _)) => taken.push(*name),
                None => claim.check_provisioning(storage, node)?,
            }
        }
        if self.zones.iter().all(|rule| is_in_zone(rule, node)) { Ok(()) } else { Err(FilterFailure::VolumeZone) }
    }
}

impl UnboundClaim<'_> {
    /// Checks that the claim's class can make a volume for this node.
    fn check_provisioning(&self, storage: &Storage, node: &Node) -> Result<(), FilterFailure> {
        let class = self.class;
        let is_allowed = self.selected_node.is_none_or(|selected| *selected == node.name)
            && class.topologies.as_ref().is_none_or(|topologies| topologies.matches_labels(&node.labels));
        let driver = match &class.driver {
            Some(driver) if is_allowed => driver,
            _ => return Err(FilterFailure::NoVolumeToBind(class.name.clone())),
        };
        let tracks_capacity = storage.drivers.get(&Key::global(driver)).is_some_and(|driver| driver.tracks_capacity);
        if !tracks_capacity || node.expected_storage.contains(&class.name) {
            return Ok(());
        }
        let has_capacity = storage.capacities.values().any(|capacity| {
            capacity.class == class.name && capacity.largest_volume >= self.size && capacity.nodes.matches(&node.labels)
        });
        if has_capacity { Ok(()) } else { Err(FilterFailure::NoStorageCapacity(class.name.clone())) }
    }
}

/// A volume's beta label also matches the node's current one. A node with no zone or region label matches any volume.
fn is_in_zone(rule: &ZoneRule, node: &Node) -> bool {
    const TOPOLOGY_KEYS: [&str; 4] = [keys::ZONE, keys::REGION, keys::BETA_ZONE, keys::BETA_REGION];
    let current_key = match rule.key {
        keys::BETA_ZONE => keys::ZONE,
        keys::BETA_REGION => keys::REGION,
        key => key,
    };
    match node.labels.get(rule.key).or_else(|| node.labels.get(current_key)) {
        Some(value) => rule.values.contains(value),
        None => TOPOLOGY_KEYS.iter().all(|key| node.labels.get(key).is_none()),
    }
}
