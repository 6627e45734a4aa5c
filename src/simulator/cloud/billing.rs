//! Which instances are Spot, and what the groups have cost.

use std::time::Duration;

use tideline_cloudprovider::{CapacityType, Price};
use tideline_core::model::Time;

use super::{Cloud, ScalingGroup};
use crate::scenario::Prices;

impl Cloud {
    pub fn prices(&self, capacity_type: CapacityType, instance_types: Vec<String>) -> Vec<Price> {
        let price = |instance_type: String| {
            Some(Price { per_hour: self.prices.of(&instance_type, capacity_type)?, instance_type, zone: String::new() })
        };
        instance_types.into_iter().filter_map(price).collect()
    }
}

impl ScalingGroup {
    /// Bills each instance from its launch to its termination, by the second. Returns `None` if one had no price.
    pub fn cost(&self, prices: &Prices, now: Time) -> Option<f64> {
        let cost = |instance_type: &str, capacity_type, time: Duration| {
            Some(prices.of(instance_type, capacity_type)? * time.as_secs_f64() / 3600.0)
        };
        let running = self
            .active()
            .map(|server| cost(&server.instance.instance_type, server.capacity_type, now - server.launched));
        let terminated = self
            .terminated_running_time
            .iter()
            .map(|((instance_type, capacity_type), time)| cost(instance_type, *capacity_type, *time));
        running.chain(terminated).sum()
    }

    /// Decides whether the next instance is Spot. AWS rounds in favour of on-demand.
    pub(super) fn next_capacity_type(&self, weight: u32) -> CapacityType {
        let spot = self.active().filter(|server| server.capacity_type == CapacityType::Spot);
        let spot = spot.map(|server| server.instance.weight).sum::<u32>() + weight;
        let size = self.filled() + weight;
        let allowed = size.saturating_sub(self.spec.spot.on_demand_base) * self.spec.spot.percent / 100;
        if spot <= allowed { CapacityType::Spot } else { CapacityType::OnDemand }
    }
}
