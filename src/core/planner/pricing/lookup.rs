//! Works out a group's rates from the price lists and the overlays.

use std::collections::BTreeMap;
use std::sync::Arc;

use tideline_cloudprovider::{CapacityType, GroupTemplate};

use super::lists::PriceLists;
use super::overlays::{Offering, Overlays};
use crate::model::Name;
use crate::planner::groups::{Group, GroupPrices, Rate};

/// The price lists, seen through the discount and the overlays.
#[derive(Clone, Copy)]
pub(super) struct PriceLookup<'a> {
    pub lists: &'a PriceLists,
    pub overlays: &'a Overlays,
    /// The share that `--discount` takes off on-demand prices.
    pub discount: f64,
}

impl PriceLookup<'_> {
    /// Prices a group's next node from the template that the cloud has `listed`. Its running instances are left out.
    pub fn group_prices(self, group: &str, listed: Option<Arc<GroupTemplate>>) -> GroupPrices {
        let Some(template) = listed.as_deref() else { return GroupPrices::default() };
        let mut node_rates = Vec::new();
        let mut unit_rates = Vec::new();
        for machine in &template.machines {
            for zone in &template.zones {
                let rate = self.rate(group, Some(template), &machine.instance_type, &zone.name);
                node_rates.push(rate);
                unit_rates.push(rate.per_unit(f64::from(machine.weight.max(1))));
            }
        }
        GroupPrices {
            next_unit: unit_rates.into_iter().reduce(Rate::max).unwrap_or_default(),
            next_node: node_rates.into_iter().reduce(Rate::max).unwrap_or_default(),
            overlaid_template: self.overlays.add_resources(group, template).map(Arc::new).or_else(|| listed.clone()),
            running: BTreeMap::new(),
            listed_template: listed,
        }
    }

    /// Adds a rate for each type and zone that the group runs and has no rate for yet.
    pub fn price_running_instances(self, group: &mut Group) {
        let Group { name, cloud, prices, .. } = group;
        for instance in &cloud.instances {
            if prices.rate_of(instance).is_none() {
                let rate = self.rate(name, prices.listed_template.as_deref(), &instance.instance_type, &instance.zone);
                let by_zone = prices.running.entry(Name::new(&instance.instance_type)).or_default();
                by_zone.insert(Name::new(&instance.zone), rate);
            }
        }
    }

    /// Overlays apply only to a type that the template names.
    pub fn rate(self, group: &str, template: Option<&GroupTemplate>, instance_type: &str, zone: &str) -> Rate {
        let offering = template.and_then(|template| {
            let machine = template.machines.iter().find(|machine| machine.instance_type == instance_type)?;
            Some(Offering { group, template, machine })
        });
        let price = |capacity_type| {
            let share_paid = if capacity_type == CapacityType::OnDemand { 1.0 - self.discount } else { 1.0 };
            let listed = self.lists.price(capacity_type, instance_type, zone).map(|price| price * share_paid);
            offering.map_or(listed, |offering| self.overlays.price(offering, zone, capacity_type, listed))
        };
        let listed = self.lists.price(CapacityType::OnDemand, instance_type, zone);
        Rate { on_demand: price(CapacityType::OnDemand), spot: price(CapacityType::Spot), listed }
    }
}
