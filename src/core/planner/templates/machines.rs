//! The sizes that a group's next node may have.

use std::sync::Arc;

use tideline_cloudprovider::{GroupTemplate, Machine};
use tideline_machines::likely_memory;

use super::learned::{Learned, Size};
use super::twins::Twins;
use super::{Odds, fill_in};
use crate::model::{Device, Labels, Name, Resources, VolumeLimits, is_accelerator, keys};
use crate::planner::groups::Group;

/// A group selected by attributes can name hundreds of types. Beyond this many, only new sizes are worth a gamble.
const MAX_GAMBLES: usize = 24;

#[derive(Clone)]
pub(super) struct Offer {
    pub instance_type: Option<Name>,
    pub odds: Odds,
    pub weight: u32,
    pub labels: Labels,
    /// Label keys on which a sample node, being perhaps of another type, is no guide.
    pub overrides_learned: Vec<Name>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub volume_limits: VolumeLimits,
    pub devices: Vec<Arc<Device>>,
}

/// What is certain comes first, then what is likely, then each type of a mixed group, then the best case for types that
/// the group's own nodes have not shown.
pub(super) fn offers(cloud: Option<&GroupTemplate>, learned: Option<&Learned>, twins: &Twins) -> Vec<Offer> {
    let machines = cloud.map_or(&[][..], |cloud| &cloud.machines);
    let seen = |machine: &Machine| learned?.sizes.get(machine.instance_type.as_str());
    let (mut typed, mut likely_memories) = (Vec::new(), Vec::new());
    for machine in machines {
        let mut offer = expected(machine, learned);
        let is_shown = seen(machine).is_some() || cloud.is_some_and(|cloud| offer.follow_twins(machine, cloud, twins));
        likely_memories.push(if is_shown { offer.allocatable.memory } else { likely_memory(machine) });
        typed.push(offer);
    }
    if typed.is_empty() {
        let declared = cloud.map(|cloud| Resources::from(&cloud.declared_resources)).unwrap_or_default();
        typed.extend(
            learned.iter().flat_map(|learned| &learned.sizes).map(|(name, size)| as_seen(name, size, &declared)),
        );
    }
    let Some(mut certain) = typed.iter().cloned().reduce(common_to) else { return typed };
    let varying =
        typed.iter().flat_map(|offer| offer.labels.iter()).filter(|(key, _)| certain.labels.get(key).is_none());
    certain.overrides_learned.extend(varying.map(|(key, _)| key.clone()));
    certain.odds = Odds::Certain;
    certain.overrides_learned.sort_unstable();
    certain.overrides_learned.dedup();
    typed.iter_mut().for_each(|offer| offer.overrides_learned.clone_from(&certain.overrides_learned));

    let best_cases: Vec<_> = (machines.iter().zip(&typed).filter(|(machine, _)| seen(machine).is_none()))
        .map(|(machine, offer)| Offer {
            instance_type: None,
            odds: Odds::BestCase,
            allocatable: most_of(&offer.allocatable, &(&machine.allocatable_ceiling).into()),
            ..offer.clone()
        })
        .collect();
    let likely =
        likely_memories.into_iter().min().filter(|memory| *memory > certain.allocatable.memory).map(|memory| {
            let mut likely = Offer { instance_type: None, odds: Odds::Likely, ..certain.clone() };
            likely.allocatable.memory = memory;
            likely
        });
    let mut offers = Vec::from_iter([certain].into_iter().chain(likely));
    for gambles in [if typed.len() > 1 { typed } else { Vec::new() }, best_cases] {
        let start = offers.len();
        for offer in gambles {
            let kept = &offers[start..];
            if kept.len() < MAX_GAMBLES || !kept.iter().any(|other| other.allocatable.holds(&offer.allocatable)) {
                offers.push(offer);
            }
        }
    }
    offers
}

/// The resources that a new node of this type should come to report.
pub(in crate::planner) fn awaited_resources(group: &Group, instance_type: &str) -> Resources {
    let (cloud, learned) = (group.cloud.template.as_deref(), group.learned.as_ref());
    match cloud.iter().flat_map(|cloud| &cloud.machines).find(|machine| machine.instance_type == instance_type) {
        Some(machine) => expected(machine, learned).allocatable,
        None => offers(cloud, learned, &Twins::default())
            .into_iter()
            .next()
            .map(|offer| offer.allocatable)
            .unwrap_or_default(),
    }
}

/// The devices that nodes of this type have been seen to publish.
pub(in crate::planner) fn awaited_devices<'g>(group: &'g Group, instance_type: &str) -> &'g [Arc<Device>] {
    group.learned.as_ref().and_then(|learned| learned.sizes.get(instance_type)).map_or(&[], |size| &size.devices)
}

/// The storage classes for which a new node should come to publish capacity.
pub(in crate::planner) fn awaited_storage(group: &Group) -> &[Name] {
    group.learned.as_ref().map_or(&[], |learned| &learned.local_storage)
}

impl Offer {
    /// Corrects the prediction by what twin groups have shown, if there are any. What the operator declared stands.
    fn follow_twins(&mut self, machine: &Machine, cloud: &GroupTemplate, twins: &Twins) -> bool {
        let Some(shown) = twins.of(machine) else { return false };
        for (name, amount) in shown.allocatable.iter() {
            if !cloud.declared_resources.contains_key(name.as_str()) {
                self.allocatable.set(&name, amount);
                self.capacity.set(&name, amount.max(self.capacity.get(&name)));
            }
        }
        // The prediction knows the group's own volumes, which take attachments.
        keep_lowest(&mut self.volume_limits, shown.volume_limits.clone());
        true
    }
}

fn expected(machine: &Machine, learned: Option<&Learned>) -> Offer {
    let mut offer = Offer {
        instance_type: Some(Name::new(&machine.instance_type)),
        odds: Odds::OneType,
        weight: machine.weight.max(1),
        labels: machine.labels.iter().collect(),
        overrides_learned: Vec::new(),
        capacity: (&machine.capacity).into(),
        allocatable: (&machine.allocatable).into(),
        volume_limits: machine.volume_limits.iter().map(|(driver, limit)| (Name::new(driver), *limit)).collect(),
        devices: Vec::new(),
    };
    let Some(learned) = learned else { return offer };
    match learned.sizes.get(machine.instance_type.as_str()) {
        Some(size) => {
            let seen = as_seen(&Name::default(), size, &offer.allocatable.extended().collect());
            (offer.capacity, offer.allocatable, offer.devices) = (seen.capacity, seen.allocatable, seen.devices);
            offer.volume_limits.extend(seen.volume_limits);
        }
        None => {
            offer.overrides_learned = offer.labels.iter().map(|(key, _)| key.clone()).collect();
            // A pod limit that the prediction missed for one type is the kubelet's setting for all.
            if let Some(sibling) = learned.sizes.values().find(|size| size.allocatable.pods != size.predicted.pods) {
                offer.allocatable.pods = sibling.allocatable.pods;
            }
        }
    }
    offer
}

/// What is `promised` is kept even if the sample lacks it, or one broken device plugin would close the group for good.
/// But a node that offers its accelerators in another form has shown that its plugin works.
fn as_seen(instance_type: &Name, size: &Size, promised: &Resources) -> Offer {
    let offers_accelerators = size.allocatable.possible_accelerators().next().is_some()
        || size.devices.iter().any(|device| keys::is_accelerator_driver(&device.id.driver));
    let otherwise = &promised.iter().filter(|(name, _)| !(offers_accelerators && is_accelerator(name))).collect();
    let (mut capacity, mut allocatable) = (size.capacity.clone(), size.allocatable.clone());
    fill_in(&mut capacity, otherwise);
    fill_in(&mut allocatable, otherwise);
    Offer {
        instance_type: Some(instance_type.clone()),
        odds: Odds::OneType,
        weight: 1,
        labels: [keys::INSTANCE_TYPE, keys::BETA_INSTANCE_TYPE].into_iter().map(|key| (key, instance_type)).collect(),
        overrides_learned: Vec::new(),
        capacity,
        allocatable,
        volume_limits: size.volume_limits.clone(),
        devices: size.devices.clone(),
    }
}

fn most_of(a: &Resources, b: &Resources) -> Resources {
    a.iter().chain(b.iter()).map(|(name, _)| (name.clone(), a.get(&name).max(b.get(&name)))).collect()
}

pub(super) fn keep_lowest(limits: &mut VolumeLimits, others: VolumeLimits) {
    for (driver, limit) in others {
        limits.entry(driver).and_modify(|known| *known = limit.min(*known)).or_insert(limit);
    }
}

fn common_to(mut a: Offer, b: Offer) -> Offer {
    keep_lowest(&mut a.volume_limits, b.volume_limits);
    a.overrides_learned.extend(b.overrides_learned);
    Offer {
        instance_type: None,
        weight: a.weight.min(b.weight),
        labels: a.labels.filtered(|key, value| b.labels.get(key) == Some(value)),
        capacity: a.capacity.least(&b.capacity),
        allocatable: a.allocatable.least(&b.allocatable),
        // Two types seldom have the same ones, so a pod that claims any takes a gamble on a type.
        devices: Vec::new(),
        ..a
    }
}
