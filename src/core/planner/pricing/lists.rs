//! The cloud's price lists, when to read them again, and what stands in for a price that they lack.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{
    Capabilities, CapacityType, Catalog, CloudError, CloudErrorKind, Price, PriceBasis, SPOT_ESTIMATE,
};

use crate::model::{Name, Time};
use crate::planner::types::{Action, Notice, Outbox, PriceSource};

const ON_DEMAND_READ_INTERVAL: Duration = Duration::from_hours(12);
const SPOT_READ_INTERVAL: Duration = Duration::from_hours(1);
const RETRY_DELAY: Duration = Duration::from_mins(5);
const DENIED_RETRY_DELAY: Duration = Duration::from_hours(1);

/// The list prices of the instance types in use, before any overlay.
#[derive(Clone, Default)]
pub(super) struct PriceLists {
    pub provider: Arc<Capabilities>,
    on_demand: List,
    spot: List,
    /// The median ratio of the cloud's on-demand prices to the built-in ones, for the types that have both.
    usual_ratio: Option<f64>,
}

#[derive(Clone, Default)]
struct List {
    /// The hourly prices by type and zone. A failed read leaves the last ones.
    prices: BTreeMap<Name, BTreeMap<Name, f64>>,
    read_at: Option<Time>,
    asked_about: BTreeSet<Name>,
    asking: bool,
    due: Time,
    failing: bool,
}

impl List {
    fn median_ratio_to_built_in(&self, catalog: &dyn Catalog) -> Option<f64> {
        let ratios =
            self.prices.iter().filter_map(|(name, by_zone)| Some(by_zone.values().next()? / catalog.list_price(name)?));
        let mut ratios: Vec<f64> = ratios.collect();
        ratios.sort_by(f64::total_cmp);
        ratios.get(ratios.len() / 2).copied()
    }
}

impl PriceLists {
    pub fn new(provider: Arc<Capabilities>) -> Self {
        Self { provider, ..Self::default() }
    }

    /// Makes a read due if a group has begun to use a type that was never asked about.
    pub fn want(&mut self, instance_types: &BTreeSet<Name>) {
        for list in [&mut self.on_demand, &mut self.spot] {
            if !list.failing && !instance_types.is_subset(&list.asked_about) {
                list.due = Time::default();
            }
            list.asked_about.clone_from(instance_types);
        }
    }

    pub fn read_if_due(&mut self, capacity_type: CapacityType, out: &mut Outbox) {
        let list = self.list_mut(capacity_type);
        if !list.asking && !list.asked_about.is_empty() && out.reached(list.due) {
            let interval =
                if capacity_type == CapacityType::Spot { SPOT_READ_INTERVAL } else { ON_DEMAND_READ_INTERVAL };
            list.asking = true;
            list.due = out.now + interval;
            let instance_types = list.asked_about.iter().map(Name::to_string).collect();
            out.act(Action::ReadPrices { capacity_type, instance_types });
        }
    }

    pub fn on_read(&mut self, capacity_type: CapacityType, result: Result<Vec<Price>, CloudError>, out: &mut Outbox) {
        let list = self.list_mut(capacity_type);
        let was_failing = std::mem::replace(&mut list.failing, result.is_err());
        list.asking = false;
        match result {
            Ok(prices) => {
                for price in prices.into_iter().filter(|price| price.per_hour.is_finite() && price.per_hour > 0.0) {
                    list.prices
                        .entry(price.instance_type.into())
                        .or_default()
                        .insert(price.zone.into(), price.per_hour);
                }
                let is_first_read = list.read_at.replace(out.now).is_none();
                if is_first_read || was_failing {
                    out.note(Notice::PricesRead { capacity_type, types: list.prices.len() });
                }
                self.usual_ratio =
                    self.provider.catalog.and_then(|catalog| self.on_demand.median_ratio_to_built_in(catalog));
            }
            Err(error) => {
                list.due =
                    out.now + if error.kind == CloudErrorKind::Denied { DENIED_RETRY_DELAY } else { RETRY_DELAY };
                if !was_failing {
                    out.note(Notice::PricesUnreadable { capacity_type, error, fallback: self.source(capacity_type) });
                }
            }
        }
    }

    /// Whether a first answer is on its way.
    pub fn is_awaited(&self) -> bool {
        [&self.on_demand, &self.spot].iter().any(|list| list.asking && list.read_at.is_none() && !list.failing)
    }

    /// The cloud's price, or else an estimate from the built-in prices.
    pub fn price(&self, capacity_type: CapacityType, instance_type: &str, zone: &str) -> Option<f64> {
        let by_zone = self.list(capacity_type).prices.get(instance_type);
        // A zone without a price of its own is taken to be as expensive as the most expensive one.
        let listed = by_zone.and_then(|all| all.get(zone).copied().or_else(|| all.values().copied().reduce(f64::max)));
        listed.or_else(|| match capacity_type {
            CapacityType::OnDemand => self.built_in_price(instance_type),
            CapacityType::Spot => Some(self.price(CapacityType::OnDemand, instance_type, zone)? * SPOT_ESTIMATE),
        })
    }

    pub fn source(&self, capacity_type: CapacityType) -> PriceSource {
        let list = self.list(capacity_type);
        if let Some(read_at) = list.read_at
            && !list.prices.is_empty()
        {
            return PriceSource::Cloud(read_at);
        }
        match (capacity_type, self.provider.catalog) {
            (CapacityType::OnDemand, Some(catalog)) => PriceSource::built_in(catalog),
            (CapacityType::OnDemand, None) if self.provider.prices == PriceBasis::Group => PriceSource::Provider,
            (CapacityType::OnDemand, None) => PriceSource::Overlays,
            (CapacityType::Spot, _) => {
                let on_demand = self.source(CapacityType::OnDemand);
                on_demand.dated().map_or(on_demand, PriceSource::Estimate)
            }
        }
    }

    /// The cloud's prices may be in another currency, so a gap among them is filled in proportion and never as it is.
    fn built_in_price(&self, instance_type: &str) -> Option<f64> {
        let ratio = if self.on_demand.prices.is_empty() { 1.0 } else { self.usual_ratio? };
        Some(self.provider.catalog?.list_price(instance_type)? * ratio)
    }

    fn list(&self, capacity_type: CapacityType) -> &List {
        if capacity_type == CapacityType::Spot { &self.spot } else { &self.on_demand }
    }

    fn list_mut(&mut self, capacity_type: CapacityType) -> &mut List {
        if capacity_type == CapacityType::Spot { &mut self.spot } else { &mut self.on_demand }
    }
}
