//! What a scenario's instances cost.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tideline_cloudprovider::{CapacityType, SPOT_ESTIMATE};
use tideline_core::text::suggestion;
use tideline_machines::list_price;

use super::Group;

/// Hourly prices by instance type. A price that the scenario does not state comes from the built-in table.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Prices(Option<BTreeMap<String, Stated>>);

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Stated {
    on_demand: Option<f64>,
    spot: Option<f64>,
}

impl Prices {
    pub fn of(&self, instance_type: &str, capacity_type: CapacityType) -> Option<f64> {
        let stated = self.0.as_ref().and_then(|all| all.get(instance_type));
        let on_demand = stated.and_then(|stated| stated.on_demand).or_else(|| list_price(instance_type));
        match capacity_type {
            CapacityType::OnDemand => on_demand,
            CapacityType::Spot => {
                stated.and_then(|stated| stated.spot).or(on_demand.map(|price| price * SPOT_ESTIMATE))
            }
        }
    }

    /// Whether the scenario gives any price itself.
    pub fn are_stated(&self) -> bool {
        self.0.as_ref().is_some_and(|stated| !stated.is_empty())
    }

    /// Gives a type these prices, unless the scenario has given it some.
    pub fn fill_in(&mut self, instance_type: &str, on_demand: Option<f64>, spot: Option<f64>) {
        self.0.get_or_insert_default().entry(instance_type.into()).or_insert(Stated { on_demand, spot });
    }

    pub fn check(&self, groups: &[Group]) -> Result<()> {
        let used =
            || groups.iter().flat_map(|group| &group.template.machines).map(|machine| machine.instance_type.as_str());
        for (name, stated) in self.0.iter().flatten() {
            ensure!(used().any(|used| used == name), "no group uses {name:?}{}", suggestion(name, used()));
            let is_sound =
                [stated.on_demand, stated.spot].iter().flatten().all(|price| price.is_finite() && *price > 0.0);
            ensure!(is_sound, "the prices of {name} must be above zero");
        }
        Ok(())
    }
}
