//! What one group's nodes cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use tideline_cloudprovider::{CapacityType, GroupTemplate, Instance};

use super::lists::PriceLists;
use super::overlays::{Offering, Overlays};
use crate::model::Name;
use crate::planner::groups::Group;

/// An hour's price on demand and as Spot.
#[derive(Clone, Copy, Default)]
struct Rate([Option<f64>; 2]);

impl Rate {
    fn at(self, spot_share: f64) -> Option<f64> {
        let part = |price: Option<f64>, share: f64| if share > 0.0 { Some(price? * share) } else { Some(0.0) };
        Some(part(self.0[0], 1.0 - spot_share)? + part(self.0[1], spot_share)?)
    }

    fn dearer(self, other: Self) -> Self {
        Self([0, 1].map(|at| Some(self.0[at]?.max(other.0[at]?))))
    }
}

#[derive(Default)]
pub(in crate::planner) struct GroupPrices {
    /// As the cloud gave it, and with the overlays' resources.
    pub(super) listed: Option<Arc<GroupTemplate>>,
    pub(super) furnished: Option<Arc<GroupTemplate>>,
    /// The cloud picks the type and the zone, so the next node is taken to be the dearest that it could.
    next_unit: Rate,
    next_node: Rate,
    /// By type and zone.
    running: BTreeMap<Name, BTreeMap<Name, Rate>>,
}

#[derive(Clone, Copy)]
pub(super) struct PriceLookup<'a> {
    pub lists: &'a PriceLists,
    pub overlays: &'a Overlays,
}

impl PriceLookup<'_> {
    fn rate(self, group: &str, template: Option<&GroupTemplate>, instance_type: &str, zone: &str) -> Rate {
        let offering = template.and_then(|template| {
            let machine = template.machines.iter().find(|machine| machine.instance_type == instance_type)?;
            Some(Offering { group, template, machine })
        });
        Rate(CapacityType::ALL.map(|capacity_type| {
            let listed = self.lists.price(capacity_type, instance_type, zone);
            offering.map_or(listed, |offering| self.overlays.price(offering, zone, capacity_type, listed))
        }))
    }
}

impl GroupPrices {
    pub(super) fn new(group: &str, listed: Option<Arc<GroupTemplate>>, lookup: PriceLookup) -> Self {
        let Some(template) = listed.as_deref() else { return Self::default() };
        let rates = template.machines.iter().flat_map(|machine| {
            let rate = |zone| lookup.rate(group, Some(template), &machine.instance_type, zone);
            template.zones.iter().map(move |zone| (rate(zone.name.as_str()), f64::from(machine.weight.max(1))))
        });
        let rates: Vec<_> = rates.collect();
        let per_unit = rates.iter().map(|(rate, weight)| Rate(rate.0.map(|price| Some(price? / weight))));
        Self {
            next_unit: per_unit.reduce(Rate::dearer).unwrap_or_default(),
            next_node: rates.iter().map(|(rate, _)| *rate).reduce(Rate::dearer).unwrap_or_default(),
            furnished: lookup.overlays.furnish(group, template).map(Arc::new).or_else(|| listed.clone()),
            running: BTreeMap::new(),
            listed,
        }
    }

    pub(super) fn cover(&mut self, group: &str, instances: &[Instance], lookup: PriceLookup) {
        for instance in instances {
            if self.rate_of(instance).is_none() {
                let rate = lookup.rate(group, self.listed.as_deref(), &instance.instance_type, &instance.zone);
                let by_zone = self.running.entry(Name::new(&instance.instance_type)).or_default();
                by_zone.insert(Name::new(&instance.zone), rate);
            }
        }
    }

    fn rate_of(&self, instance: &Instance) -> Option<Rate> {
        self.running.get(instance.instance_type.as_str())?.get(instance.zone.as_str()).copied()
    }
}

/// The cloud does not say which instances are Spot, so each price is a blend by the group's share.
impl Group {
    /// The instance's part of the group's bill.
    pub fn price_of(&self, instance: &Instance) -> Option<f64> {
        self.prices.rate_of(instance)?.at(self.cloud.spot.on_average(self.filled))
    }

    /// How much lower the bill is without it.
    pub fn saving_without(&self, instance: &Instance) -> Option<f64> {
        self.prices.rate_of(instance)?.at(self.cloud.spot.at_the_margin(self.filled))
    }

    /// For the capacity unit that follows `size`.
    pub fn price_of_next_unit(&self, size: u32) -> Option<f64> {
        self.prices.next_unit.at(self.cloud.spot.at_the_margin(size + 1))
    }

    /// The most that one more node can cost.
    pub fn price_of_next_node(&self) -> Option<f64> {
        self.prices.next_node.at(self.cloud.spot.at_the_margin(self.target() + 1))
    }
}
