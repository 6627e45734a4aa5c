//! What instances cost, and whether they run on demand or as Spot.

use serde::{Deserialize, Serialize};

/// How an instance is paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CapacityType {
    /// The instance runs at the regular price.
    OnDemand,
    /// The instance runs at a discount on spare capacity, which the cloud may reclaim.
    Spot,
}

impl CapacityType {
    /// Every capacity type.
    pub const ALL: [Self; 2] = [Self::OnDemand, Self::Spot];

    /// Returns the name as the label `karpenter.sh/capacity-type` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::OnDemand => "on-demand",
            Self::Spot => "spot",
        }
    }
}

/// What one instance of a type costs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Price {
    /// The type, spelled as in [`crate::Machine::instance_type`].
    pub instance_type: String,
    /// The zone in which the price holds, or empty if it holds in every zone.
    pub zone: String,
    /// The hourly price. All of a provider's prices must be in one currency.
    pub per_hour: f64,
}

/// A price for one hour, which is finite and above zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct HourlyPrice(f64);

/// It is never NaN.
impl Eq for HourlyPrice {}

impl TryFrom<f64> for HourlyPrice {
    type Error = &'static str;

    fn try_from(price: f64) -> Result<Self, Self::Error> {
        if price.is_finite() && price > 0.0 { Ok(Self(price)) } else { Err("a price must be a number above zero") }
    }
}

impl From<HourlyPrice> for f64 {
    fn from(price: HourlyPrice) -> Self {
        price.0
    }
}

/// How much of a group runs on Spot capacity. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpotShare {
    /// How many capacity units run on demand before any run as Spot.
    pub on_demand_base: u32,
    /// The percentage of the capacity above `on_demand_base` that is Spot.
    pub percent: u32,
}

impl SpotShare {
    /// Returns the Spot share, from 0 to 1, of the one capacity unit that takes the group to `size`.
    pub fn at_the_margin(self, size: u32) -> f64 {
        if size > self.on_demand_base { f64::from(self.percent) / 100.0 } else { 0.0 }
    }

    /// Returns the Spot share, from 0 to 1, of a whole group of this size.
    pub fn on_average(self, size: u32) -> f64 {
        self.at_the_margin(size) * f64::from(size.saturating_sub(self.on_demand_base)) / f64::from(size.max(1))
    }
}
