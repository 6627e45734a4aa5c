//! Leaves out the types that meet a group's instance requirements but cost too much for Auto Scaling to launch them.
//!
//! EC2 does not apply these limits when it lists the matches, so they are applied here, by the built-in prices. With 2
//! to 16 vCPUs and the default of 20%, only types of 2 vCPUs are left, so a pod that needs 10 causes no scale-up.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::InstanceRequirementsRequest;
use tideline_cloudprovider::SpotShare;
use tideline_machines::{InstanceType, list_price};

use super::matching::{is_current_generation, series};
use crate::group::Unit;

const DEFAULT_ON_DEMAND_PERCENT: i32 = 20;
/// AWS calls its default for Spot "optimal" and gives no figure. This is the default that it used to document.
const DEFAULT_SPOT_PERCENT: i32 = 100;

/// The price limit that Auto Scaling applies to one group's instance requirements.
pub(super) struct PriceProtection {
    /// A type may cost this many times as much as the one that AWS compares it with.
    factor: f64,
    unit: Unit,
}

impl PriceProtection {
    /// Works out the limit. A group that mixes on-demand and Spot may launch whatever either limit allows.
    pub fn new(requirements: &InstanceRequirementsRequest, spot: SpotShare, unit: Unit) -> Self {
        let over = |percent: i32| 1.0 + f64::from(percent.max(0)) / 100.0;
        let on_demand =
            over(requirements.on_demand_max_price_percentage_over_lowest_price.unwrap_or(DEFAULT_ON_DEMAND_PERCENT));
        let as_spot = match requirements.max_spot_price_as_percentage_of_optimal_on_demand_price {
            // This is the one limit that EC2 applies itself.
            Some(_) => f64::INFINITY,
            None => over(requirements.spot_max_price_percentage_over_lowest_price.unwrap_or(DEFAULT_SPOT_PERCENT)),
        };
        let factor = match spot {
            SpotShare { percent: 0, .. } => on_demand,
            SpotShare { percent: 100, on_demand_base: 0 } => as_spot,
            _ => on_demand.max(as_spot),
        };
        Self { factor, unit }
    }

    /// Removes the types that are over the limit. A type that the group is `running` stays, as AWS evidently launches
    /// it.
    pub fn apply(&self, types: &mut Vec<(String, InstanceType)>, running: &BTreeSet<String>) {
        let Some(limit) = self.lowest_price(types).map(|lowest| lowest * self.factor) else { return };
        let is_affordable = |name: &str, hardware: &InstanceType| Some(self.price(name, hardware)? <= limit);
        let affordable = types.iter().filter(|(name, hardware)| is_affordable(name, hardware) == Some(true));
        let affordable: Vec<InstanceType> = affordable.map(|(_, hardware)| *hardware).collect();
        // A type that is newer than the prices is judged by its size.
        let is_no_larger = |new: &InstanceType| {
            affordable.iter().any(|known| new.vcpus <= known.vcpus && new.memory_mib <= known.memory_mib)
        };
        types.retain(|(name, hardware)| {
            running.contains(name) || is_affordable(name, hardware).unwrap_or_else(|| is_no_larger(hardware))
        });
    }

    /// AWS compares with the cheapest current C, M or R type, failing that the cheapest current type, or else any.
    fn lowest_price(&self, types: &[(String, InstanceType)]) -> Option<f64> {
        let lowest_among = |counts: fn(&str) -> bool| {
            let counted = types.iter().filter(|(name, _)| counts(name));
            counted.filter_map(|(name, hardware)| self.price(name, hardware)).reduce(f64::min)
        };
        lowest_among(|name| is_current_generation(name) && ["c", "m", "r"].contains(&series(name)))
            .or_else(|| lowest_among(is_current_generation))
            .or_else(|| lowest_among(|_| true))
    }

    /// Returns the built-in price for each capacity unit of the group.
    fn price(&self, name: &str, hardware: &InstanceType) -> Option<f64> {
        Some(list_price(name)? / f64::from(self.unit.weight(hardware).unwrap_or(1)))
    }
}
