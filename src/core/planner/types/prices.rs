//! What the nodes cost, and where the prices come from.

use std::fmt;

use tideline_cloudprovider::{CapacityType, Catalog, GroupTemplate};
use tideline_expanders::Size;

use crate::model::{Name, Time};

/// What the managed groups cost an hour.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spend {
    /// The cost of each group, in the order of [`Report::groups`].
    pub by_group: Vec<f64>,
    /// The part of each that is paid for Spot instances.
    pub on_spot_by_group: Vec<f64>,
    /// How much more the Spot instances would cost at the listed on-demand price.
    pub saved_by_spot: f64,
    /// How much more the on-demand instances would cost without `--discount` and overlays.
    pub saved_by_discounts: f64,
    /// The part that pays for what no pod requests, nodes that are starting included.
    pub unrequested: f64,
    /// What pods request on the nodes that have a price.
    pub requested: Size,
    pub unpriced_instances: usize,
    /// The source of on-demand prices, and then that of Spot prices.
    pub sources: [PriceSource; 2],
}

/// An instance type, with all else that its price depends on.
#[derive(Clone, Copy)]
pub struct TypeOffer<'a> {
    pub instance_type: &'a str,
    pub capacity_type: CapacityType,
    pub zone: &'a str,
    /// The group and its template, by which overlays select. Without a template, no overlay applies.
    pub group: &'a str,
    pub template: Option<&'a GroupTemplate>,
}

/// Where prices are from, and since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PriceSource {
    /// The prices were read from the cloud at this time.
    Cloud(Time),
    /// The prices are the list that is compiled in, which has this date.
    BuiltIn(Time),
    /// A fixed share of the on-demand price.
    Estimate(Time),
    /// The provider gives each group's price with the group.
    Provider,
    /// The provider has no prices.
    Overlays,
}

impl Default for PriceSource {
    fn default() -> Self {
        Self::BuiltIn(Time::default())
    }
}

impl PriceSource {
    pub fn built_in(catalog: &dyn Catalog) -> Self {
        Self::BuiltIn(Time::from_seconds(catalog.prices_dated()))
    }

    pub fn dated(self) -> Option<Time> {
        match self {
            Self::Cloud(at) | Self::BuiltIn(at) | Self::Estimate(at) => Some(at),
            Self::Provider | Self::Overlays => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cloud(_) => "aws",
            Self::BuiltIn(_) => "built-in",
            Self::Estimate(_) => "estimate",
            Self::Provider => "provider",
            Self::Overlays => "overlays",
        }
    }
}

/// Why a NodeOverlay is not in force.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OverlayFault {
    Invalid(String),
    /// It conflicts with this overlay, which prevails.
    Conflict(Name),
}

impl fmt::Display for OverlayFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(why) => f.write_str(why),
            Self::Conflict(other) => {
                write!(f, "conflict with another overlay, {other}; give one of them a higher weight")
            }
        }
    }
}
