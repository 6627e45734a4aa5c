//! Works out a group's rates from the price lists and the overlays.

use std::collections::BTreeMap;
use std::sync::Arc;

use tideline_cloudprovider::{CapacityType, GroupTemplate};

use super::lists::PriceLists;
use super::overlays::{Overlays, PricedGroup};
use crate::model::Name;
use crate::planner::groups::{Group, GroupPrices, PriceFacts, Rate};

/// The price lists, seen through the discount and the overlays.
#[derive(Clone, Copy)]
pub(super) struct PriceLookup<'a> {
    pub lists: &'a PriceLists,
    pub overlays: &'a Overlays,
    /// The share that `--discount` takes off on-demand prices.
    pub discount: f64,
}

impl PriceLookup<'_> {
    pub fn priced<'g>(
        self,
        name: &'g str,
        template: Option<&'g GroupTemplate>,
        facts: &'g PriceFacts,
    ) -> PricedGroup<'g> {
        PricedGroup { name, template, facts, catalog: self.lists.provider.catalog }
    }

    /// Prices a group's next node from the template that the cloud has listed. Its running instances are left out.
    pub fn group_prices(self, name: &str, before: GroupPrices) -> GroupPrices {
        let GroupPrices { listed_template, facts, .. } = before;
        let group = self.priced(name, listed_template.as_deref(), &facts);
        let mut node_rates = Vec::new();
        let mut unit_rates = Vec::new();
        for offering in group.offerings() {
            for zone in &offering.template.zones {
                let rate = self.rate(group, &offering.machine.instance_type, &zone.name);
                node_rates.push(rate);
                unit_rates.push(rate.per_unit(f64::from(offering.machine.weight.max(1))));
            }
        }
        GroupPrices {
            next_unit: unit_rates.into_iter().reduce(Rate::max).unwrap_or_default(),
            next_node: node_rates.into_iter().reduce(Rate::max).unwrap_or_default(),
            overlaid_template: self.overlays.add_resources(group).map(Arc::new).or_else(|| listed_template.clone()),
            running: BTreeMap::new(),
            listed_template,
            facts,
        }
    }

    /// Adds a rate for each type and zone that the group runs and has no rate for yet.
    pub fn price_running_instances(self, group: &mut Group) {
        let Group { name, cloud, prices, .. } = group;
        for instance in &cloud.instances {
            if prices.rate_of(instance).is_none() {
                let group = self.priced(name, prices.listed_template.as_deref(), &prices.facts);
                let rate = self.rate(group, &instance.instance_type, &instance.zone);
                let by_zone = prices.running.entry(Name::new(&instance.instance_type)).or_default();
                by_zone.insert(Name::new(&instance.zone), rate);
            }
        }
    }

    /// Overlays apply only to a type that the template names.
    pub fn rate(self, group: PricedGroup, instance_type: &str, zone: &str) -> Rate {
        let offering = group.offerings().find(|offering| offering.machine.instance_type == instance_type);
        let listed =
            |capacity_type| group.facts.own_price.or_else(|| self.lists.price(capacity_type, instance_type, zone));
        let price = |capacity_type| {
            let share_paid = if capacity_type == CapacityType::OnDemand { 1.0 - self.discount } else { 1.0 };
            let paid = listed(capacity_type).map(|price| price * share_paid);
            offering.map_or(paid, |offering| self.overlays.price(offering, zone, capacity_type, paid))
        };
        let [on_demand, spot] = CapacityType::ALL.map(price);
        Rate { on_demand, spot, listed: listed(CapacityType::OnDemand) }
    }
}
