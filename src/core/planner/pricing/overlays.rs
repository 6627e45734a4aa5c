//! Which overlays are in force, and what they say about one instance type of one group.

use std::cmp::Reverse;

use tideline_cloudprovider::{CapacityType, GroupTemplate, Machine};

use crate::model::{Labels, Name, Overlay, OverlayRules, keys};
use crate::planner::types::OverlayFault;

/// One instance type of one group.
#[derive(Clone, Copy)]
pub(super) struct Offering<'a> {
    pub group: &'a str,
    pub template: &'a GroupTemplate,
    pub machine: &'a Machine,
}

impl Offering<'_> {
    /// What requirements are matched against. Pods never see these.
    fn labels(self, zone: &str, capacity_type: CapacityType) -> Labels {
        let zone = self.template.zones.iter().filter(|known| known.name == zone).flat_map(|known| &known.labels);
        // Of two values for one key, the first holds.
        let own = self.template.labels.iter().chain(zone).chain(&self.machine.labels);
        let karpenters = [(keys::CAPACITY_TYPE, capacity_type.name()), (keys::NODE_POOL, self.group)];
        let karpenters = karpenters.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
        let own = own.map(|(key, value)| (key.clone(), value.clone()));
        karpenters.chain(own).chain(tideline_machines::traits(self.machine)).collect()
    }

    fn in_every_market(self) -> Vec<Labels> {
        let zones = self.template.zones.iter();
        zones.flat_map(|zone| CapacityType::ALL.map(|capacity_type| self.labels(&zone.name, capacity_type))).collect()
    }
}

/// The first to have a say wins: the heaviest, and of equals the last by name.
#[derive(Default)]
pub(super) struct Overlays(Vec<OverlayRules>);

impl Overlays {
    /// Also returns what is wrong with each of `written`, in their order.
    pub fn settle(written: &[(Name, Overlay)], offerings: &[Offering]) -> (Self, Vec<Option<OverlayFault>>) {
        let invalid = |(_, overlay): &(Name, Overlay)| overlay.rules.clone().err().map(OverlayFault::Invalid);
        let mut faults: Vec<_> = written.iter().map(invalid).collect();
        let valid = written.iter().enumerate().filter_map(|(at, (name, it))| Some((at, name, it.rules.as_ref().ok()?)));
        let mut valid: Vec<_> = valid.collect();
        valid.sort_by_key(|(_, name, rules)| Reverse((rules.weight, *name)));

        let mut taken: Vec<(&Name, &OverlayRules)> = Vec::new();
        for (at, name, rules) in valid {
            match taken.iter().find(|(_, other)| conflict(rules, other, offerings)) {
                Some((other, _)) => faults[at] = Some(OverlayFault::Conflict((*other).clone())),
                None => taken.push((name, rules)),
            }
        }
        (Self(taken.into_iter().map(|(_, rules)| rules.clone()).collect()), faults)
    }

    pub fn price(
        &self,
        offering: Offering,
        zone: &str,
        capacity_type: CapacityType,
        listed: Option<f64>,
    ) -> Option<f64> {
        let mut pricing = self.0.iter().filter_map(|rules| Some((&rules.requirements, rules.price?))).peekable();
        if pricing.peek().is_none() {
            return listed;
        }
        let labels = offering.labels(zone, capacity_type);
        pricing.find(|(requirements, _)| requirements.matches(&labels)).map_or(listed, |(_, it)| it.apply(listed))
    }

    /// The template with the overlays' resources, if they give it any.
    pub fn furnish(&self, group: &str, template: &GroupTemplate) -> Option<GroupTemplate> {
        let furnishing: Vec<_> = self.0.iter().filter(|rules| !rules.capacity.is_empty()).collect();
        let mut furnished = None::<GroupTemplate>;
        for (at, machine) in template.machines.iter().enumerate().filter(|_| !furnishing.is_empty()) {
            let markets = Offering { group, template, machine }.in_every_market();
            let matching = furnishing.iter().filter(|rules| markets.iter().any(|it| rules.requirements.matches(it)));
            // The first to have a say is written last.
            for (resource, amount) in matching.rev().flat_map(|rules| &rules.capacity) {
                provide(&mut furnished.get_or_insert_with(|| template.clone()).machines[at], resource, *amount);
            }
        }
        furnished
    }
}

fn provide(machine: &mut Machine, resource: &str, amount: i64) {
    let before = machine.capacity.insert(resource.into(), amount).unwrap_or(0);
    for offered in [&mut machine.allocatable, &mut machine.allocatable_ceiling] {
        offered.insert(resource.into(), amount);
        if let Some(memory) = offered.get_mut("memory").filter(|_| resource.starts_with("hugepages-")) {
            *memory = (*memory + before - amount).max(0);
        }
    }
}

/// Equal weights that both price one offering, or both set one resource of one type.
fn conflict(one: &OverlayRules, other: &OverlayRules, offerings: &[Offering]) -> bool {
    let both_price = one.price.is_some() && other.price.is_some();
    let both_provide = one.capacity.iter().any(|(name, _)| other.capacity.iter().any(|(same, _)| same == name));
    let meet = |offering: &Offering| {
        let markets = offering.in_every_market();
        let selects = |rules: &OverlayRules| Vec::from_iter(markets.iter().map(|it| rules.requirements.matches(it)));
        let (ones, others) = (selects(one), selects(other));
        both_price && ones.iter().zip(&others).any(|(one, other)| *one && *other)
            || both_provide && ones.contains(&true) && others.contains(&true)
    };
    one.weight == other.weight && (both_price || both_provide) && offerings.iter().any(meet)
}
