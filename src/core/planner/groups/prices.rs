//! What one group's nodes cost. `pricing` keeps the rates up to date.

use std::collections::BTreeMap;
use std::sync::Arc;

use tideline_cloudprovider::{CapacityType, GroupTemplate, Instance};

use super::Group;
use crate::model::{Labels, Name, keys};

/// An hour's price on demand and as Spot. Either may be unknown.
#[derive(Clone, Copy, Default)]
pub(in crate::planner) struct Rate {
    pub on_demand: Option<f64>,
    pub spot: Option<f64>,
    /// The on-demand price before `--discount` and overlays.
    pub listed: Option<f64>,
}

/// What one instance costs an hour, and how much less that is than the listed on-demand price.
#[derive(Clone, Copy)]
pub(in crate::planner) struct InstanceCost {
    pub price: f64,
    /// The part of the price that is paid for Spot.
    pub spot_part: f64,
    pub saved_by_spot: f64,
    pub saved_by_discounts: f64,
}

impl Rate {
    /// The average price if this share is Spot. A price whose share is zero need not be known.
    fn blended(self, spot_share: f64) -> Option<f64> {
        let part = |price: Option<f64>, share: f64| if share > 0.0 { Some(price? * share) } else { Some(0.0) };
        Some(part(self.on_demand, 1.0 - spot_share)? + part(self.spot, spot_share)?)
    }

    /// The higher of each price. It is unknown if either is.
    pub fn max(self, other: Self) -> Self {
        let max = |a: Option<f64>, b: Option<f64>| Some(a?.max(b?));
        Self {
            on_demand: max(self.on_demand, other.on_demand),
            spot: max(self.spot, other.spot),
            listed: max(self.listed, other.listed),
        }
    }

    pub fn per_unit(self, weight: f64) -> Self {
        let per_unit = |price: Option<f64>| Some(price? / weight);
        Self { on_demand: per_unit(self.on_demand), spot: per_unit(self.spot), listed: per_unit(self.listed) }
    }

    fn cost(self, spot_share: f64) -> Option<InstanceCost> {
        let below_list = |price: Option<f64>| self.listed.zip(price).map_or(0.0, |(listed, price)| listed - price);
        Some(InstanceCost {
            price: self.blended(spot_share)?,
            spot_part: spot_share * self.spot.unwrap_or(0.0),
            saved_by_spot: spot_share * below_list(self.spot).max(0.0),
            saved_by_discounts: (1.0 - spot_share) * below_list(self.on_demand).max(0.0),
        })
    }
}

/// What a group's prices depend on besides its template.
#[derive(Clone, Default, PartialEq)]
pub(in crate::planner) struct PriceFacts {
    /// The price that the provider gives for the group, whatever its instance type.
    pub own_price: Option<f64>,
    /// The labels of the group's nodes, if its template does not say what type they are.
    pub seen_labels: Labels,
}

/// A group's rates, and the template that they were worked out for.
#[derive(Clone, Default)]
pub(in crate::planner) struct GroupPrices {
    /// The template as the cloud gave it.
    pub listed_template: Option<Arc<GroupTemplate>>,
    pub facts: PriceFacts,
    /// The template with the overlays' resources.
    pub overlaid_template: Option<Arc<GroupTemplate>>,
    /// The cloud picks the type and the zone, so the next unit or node is taken to be the most expensive that it could.
    pub next_unit: Rate,
    pub next_node: Rate,
    /// The rates of the running instances, by type and zone.
    pub running: BTreeMap<Name, BTreeMap<Name, Rate>>,
}

impl GroupPrices {
    pub fn rate_of(&self, instance: &Instance) -> Option<Rate> {
        self.running.get(instance.instance_type.as_str())?.get(instance.zone.as_str()).copied()
    }
}

impl Group {
    pub fn price_facts(&self) -> PriceFacts {
        let mut machines = self.cloud.template.iter().flat_map(|template| &template.machines);
        let names_a_type = machines.any(|machine| machine.labels.contains_key(keys::INSTANCE_TYPE));
        let learned = self.learned.as_ref().filter(|_| !names_a_type);
        PriceFacts {
            own_price: self.details.price_per_hour.map(f64::from),
            seen_labels: learned.map(|learned| learned.labels.clone()).unwrap_or_default(),
        }
    }

    /// Whether the instance at `position` is Spot, if the cloud, its node's labels or the group's policy say.
    pub fn capacity_type(&self, position: usize) -> Option<CapacityType> {
        let from_cloud = self.details.capacity_types.get(&self.cloud.instances[position].id).copied();
        from_cloud.or(self.histories[position].capacity_type).or(match self.cloud.spot.on_average(self.filled) {
            0.0 => Some(CapacityType::OnDemand),
            1.0 => Some(CapacityType::Spot),
            _ => None,
        })
    }

    /// The cost of the instance at `position`. If its capacity type is not known, it is a blend by the group's share.
    pub fn cost_of(&self, position: usize) -> Option<InstanceCost> {
        let spot_share = match self.capacity_type(position) {
            Some(CapacityType::Spot) => 1.0,
            Some(CapacityType::OnDemand) => 0.0,
            None => self.cloud.spot.on_average(self.filled),
        };
        self.prices.rate_of(&self.cloud.instances[position])?.cost(spot_share)
    }

    /// The [cost of](Self::cost_of) each instance. Neighbours that are alike share a lookup.
    pub fn costs_by_position(&self) -> Vec<Option<InstanceCost>> {
        let instances = &self.cloud.instances;
        let kind = |at: usize| (&instances[at].instance_type, &instances[at].zone, self.capacity_type(at));
        let mut costs = Vec::with_capacity(instances.len());
        for position in 0..instances.len() {
            let like_the_last = costs.last().copied().filter(|_| kind(position - 1) == kind(position));
            costs.push(like_the_last.unwrap_or_else(|| self.cost_of(position)));
        }
        costs
    }

    /// How much lower the bill is without the instance, once the cloud has restored the group's share of Spot.
    pub fn saving_without(&self, instance: &Instance) -> Option<f64> {
        self.prices.rate_of(instance)?.blended(self.cloud.spot.at_the_margin(self.filled))
    }

    /// The price of the capacity unit that follows `size`.
    pub fn price_of_next_unit(&self, size: u32) -> Option<f64> {
        self.prices.next_unit.blended(self.cloud.spot.at_the_margin(size + 1))
    }

    /// The most that the node which follows `size` can cost.
    pub fn price_of_next_node(&self, size: u32) -> Option<f64> {
        self.prices.next_node.blended(self.cloud.spot.at_the_margin(size + 1))
    }
}
