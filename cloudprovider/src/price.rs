use serde::{Deserialize, Serialize};

/// How an instance is paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CapacityType {
    OnDemand,
    Spot,
}

impl CapacityType {
    pub const ALL: [Self; 2] = [Self::OnDemand, Self::Spot];

    /// As in the label `karpenter.sh/capacity-type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::OnDemand => "on-demand",
            Self::Spot => "spot",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Price {
    pub instance_type: String,
    /// Empty if it holds in every zone.
    pub zone: String,
    pub per_hour: f64,
}

/// How much of a group is Spot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpotShare {
    /// The first so many capacity units are on demand.
    pub on_demand_base: u32,
    /// Of the rest.
    pub percent: u32,
}

impl SpotShare {
    /// From 0 to 1, for the unit that takes the group to this size.
    pub fn at_the_margin(self, size: u32) -> f64 {
        if size > self.on_demand_base { f64::from(self.percent) / 100.0 } else { 0.0 }
    }

    /// From 0 to 1, for a whole group of this size.
    pub fn on_average(self, size: u32) -> f64 {
        self.at_the_margin(size) * f64::from(size.saturating_sub(self.on_demand_base)) / f64::from(size.max(1))
    }
}
