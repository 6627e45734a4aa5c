//! What one group's nodes cost. `pricing` keeps the rates up to date.

use std::collections::BTreeMap;
use std::sync::Arc;

use tideline_cloudprovider::{GroupTemplate, Instance};

use super::Group;
use crate::model::Name;

/// An hour's price on demand and as Spot. Either may be unknown.
#[derive(Clone, Copy, Default)]
pub(in crate::planner) struct Rate {
    pub on_demand: Option<f64>,
    pub spot: Option<f64>,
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
        Self { on_demand: max(self.on_demand, other.on_demand), spot: max(self.spot, other.spot) }
    }

    pub fn per_unit(self, weight: f64) -> Self {
        Self { on_demand: self.on_demand.map(|price| price / weight), spot: self.spot.map(|price| price / weight) }
    }
}

/// A group's rates, and the template that they were worked out for.
#[derive(Clone, Default)]
pub(in crate::planner) struct GroupPrices {
    /// The template as the cloud gave it.
    pub listed_template: Option<Arc<GroupTemplate>>,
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

/// The cloud does not say which instances are Spot, so each price is a blend by the group's share.
impl Group {
    /// The instance's part of the group's bill.
    pub fn price_of(&self, instance: &Instance) -> Option<f64> {
        self.prices.rate_of(instance)?.blended(self.cloud.spot.on_average(self.filled))
    }

    /// The [price of](Self::price_of) each instance. Neighbours of one type and zone share a lookup.
    pub fn prices_by_position(&self) -> Vec<Option<f64>> {
        let are_alike =
            |one: &Instance, other: &Instance| one.instance_type == other.instance_type && one.zone == other.zone;
        let runs = self.cloud.instances.chunk_by(are_alike);
        runs.flat_map(|run| std::iter::repeat_n(self.price_of(&run[0]), run.len())).collect()
    }

    /// How much lower the bill is without the instance.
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
