//! Where a pod's claims let it run: the zones of bound volumes, and where unbound claims can be served.

use std::cell::OnceCell;
use std::sync::Arc;

use super::FilterFailure;
use super::filter_failure::ClaimProblem;
use crate::model::{
    Claim, ClaimRef, Filter, Key, Name, Node, NodeSelector, Pod, SchedulerProfile, Storage, StorageClass, Volume,
    VolumeOffer, ZoneRule, keys,
};

/// The volumes that no claim is bound to, smallest first. Most scans never ask.
#[derive(Default)]
pub(super) struct AvailableVolumes<'a>(OnceCell<Vec<(&'a Volume, &'a VolumeOffer, &'a Name)>>);

impl<'a> AvailableVolumes<'a> {
    fn matching(&self, storage: &'a Storage, key: &Key, claim: &Claim) -> Vec<(&'a Name, &'a Volume)> {
        let offers = self.0.get_or_init(|| {
            let unbound = storage.volumes.iter().filter_map(|(key, v)| Some((&**v, v.offer.as_deref()?, &key.name)));
            let mut offers: Vec<_> = unbound.collect();
            offers.sort_by_key(|(_, offer, name)| (offer.size, *name));
            offers
        });
        let usable = offers.iter().filter(|(_, offer, _)| {
            (&offer.class, &offer.attributes_class) == (&claim.class, &claim.attributes_class)
                && offer.size >= claim.size
                && offer.block == claim.block
        });
        if let Some((volume, _, name)) = usable.clone().find(|(_, offer, _)| offer.reserved_for.as_ref() == Some(key)) {
            return vec![(name, volume)];
        }
        let free = usable.filter(|(_, offer, _)| {
            offer.reserved_for.is_none() && offer.modes.include(claim.modes) && claim.selector.matches(&offer.labels)
        });
        free.map(|(volume, _, name)| (*name, *volume)).collect()
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct BindingQuery<'a> {
    affinities: Vec<&'a Arc<NodeSelector>>,
    zones: Vec<&'a ZoneRule>,
    /// Smallest first.
    unbound: Vec<UnboundClaim<'a>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct UnboundClaim<'a> {
    size: i64,
    class: &'a StorageClass,
    selected_node: Option<&'a Name>,
    volumes: Vec<(&'a Name, &'a Volume)>,
}

impl<'a> BindingQuery<'a> {
    /// Fails if no node can help.
    pub fn new(pod: &Pod, storage: &'a Storage, offers: &AvailableVolumes<'a>) -> Result<Self, FilterFailure> {
        let mut query = Self::default();
        for reference in &pod.claims {
            query
                .add(pod, reference, storage, offers)
                .map_err(|problem| FilterFailure::Claim(reference.name.clone(), problem))?;
        }
        query.unbound.sort_by_key(|claim| claim.size);
        Ok(query)
    }

    /// Without what no filter of the profile looks at.
    pub fn under(self, profile: &SchedulerProfile) -> Self {
        let (affinities, unbound) = profile.if_enabled(Filter::VolumeBinding, || (self.affinities, self.unbound));
        Self { affinities, unbound, zones: profile.if_enabled(Filter::VolumeZone, || self.zones) }
    }

    fn add(
        &mut self,
        pod: &Pod,
        reference: &ClaimRef,
        storage: &'a Storage,
        offers: &AvailableVolumes<'a>,
    ) -> Result<(), ClaimProblem> {
        let key = Key::new(pod.namespace().clone(), reference.name.clone());
        let claim = storage.claims.get(&key).ok_or(ClaimProblem::Missing)?;
        let class = storage.classes.get(&Key::global(&claim.class)).filter(|class| class.waits_for_consumer);
        if reference.ephemeral && pod.node().is_some() {
            // Its replacement gets a new claim, so this one's volume does not bind it.
            let volumes = offers.matching(storage, &Key::default(), claim);
            self.unbound.extend(class.map(|class| UnboundClaim {
                size: claim.size,
                class,
                selected_node: None,
                volumes,
            }));
            return Ok(());
        }
        if claim.lost {
            Err(ClaimProblem::VolumeMissing)
        } else if claim.deleting {
            Err(ClaimProblem::Deleting)
        } else if reference.ephemeral && claim.controller != Some(pod.uid) {
            Err(ClaimProblem::WronglyOwned)
        } else if !claim.volume.is_empty() && claim.bind_completed {
            let volume = storage.volumes.get(&Key::global(&claim.volume)).ok_or(ClaimProblem::VolumeMissing)?;
            self.affinities.extend(&volume.affinity);
            self.zones.extend(volume.zones.iter().filter(|_| !reference.ephemeral));
            Ok(())
        } else {
            let class = class.filter(|_| claim.volume.is_empty()).ok_or(ClaimProblem::UnboundImmediate)?;
            let selected_node = claim.selected_node.as_ref();
            let volumes = if selected_node.is_some() { Vec::new() } else { offers.matching(storage, &key, claim) };
            self.unbound.push(UnboundClaim { size: claim.size, class, selected_node, volumes });
            Ok(())
        }
    }

    pub fn check(&self, storage: &Storage, node: &Node) -> Result<(), FilterFailure> {
        if !self.affinities.iter().all(|affinity| affinity.matches_labels(&node.labels)) {
            return Err(FilterFailure::VolumeAffinity);
        }
        let mut taken = Vec::new();
        for claim in &self.unbound {
            let reachable = |volume: &Volume| volume.affinity.as_ref().is_none_or(|a| a.matches_labels(&node.labels));
            match claim.volumes.iter().find(|(name, volume)| !taken.contains(name) && reachable(volume)) {
                Some((name, _)) => taken.push(*name),
                None => claim.check_provisioning(storage, node)?,
            }
        }
        if self.zones.iter().all(|rule| in_zone(rule, node)) { Ok(()) } else { Err(FilterFailure::VolumeZone) }
    }
}

impl UnboundClaim<'_> {
    fn check_provisioning(&self, storage: &Storage, node: &Node) -> Result<(), FilterFailure> {
        let class = self.class;
        let allowed = self.selected_node.is_none_or(|selected| *selected == node.name)
            && class.topologies.as_ref().is_none_or(|topologies| topologies.matches_labels(&node.labels));
        let driver = class
            .driver
            .as_ref()
            .filter(|_| allowed)
            .ok_or_else(|| FilterFailure::NoVolumeToBind(class.name.clone()))?;
        let tracked = storage.drivers.get(&Key::global(driver)).is_some_and(|driver| driver.tracks_capacity)
            && !node.expected_storage.contains(&class.name);
        let mut capacities = storage.capacities.values().filter(|capacity| capacity.class == class.name);
        if tracked && !capacities.any(|offer| offer.largest_volume >= self.size && offer.nodes.matches(&node.labels)) {
            return Err(FilterFailure::NoStorageCapacity(class.name.clone()));
        }
        Ok(())
    }
}

fn in_zone(rule: &ZoneRule, node: &Node) -> bool {
    let current_key = match rule.key {
        keys::BETA_ZONE => keys::ZONE,
        keys::BETA_REGION => keys::REGION,
        key => key,
    };
    match node.labels.get(rule.key).or_else(|| node.labels.get(current_key)) {
        Some(value) => rule.values.contains(value),
        None => {
            [keys::ZONE, keys::REGION, keys::BETA_ZONE, keys::BETA_REGION].iter().all(|k| node.labels.get(k).is_none())
        }
    }
}
