//! What the nodes cost, and where the prices come from.

use std::fmt;

use tideline_expanders::Size;

use crate::model::{Name, Time};

/// What the managed groups cost an hour.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spend {
    /// The cost of each group, in the order of [`Report::groups`].
    pub by_group: Vec<f64>,
    /// The part that pays for what no pod requests, nodes that are starting included.
    pub unrequested: f64,
    /// What pods request on the nodes that have a price.
    pub requested: Size,
    pub unpriced_instances: usize,
    /// The source of on-demand prices, and then that of Spot prices.
    pub sources: [PriceSource; 2],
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
}

impl Default for PriceSource {
    fn default() -> Self {
        Self::BuiltIn(Time::default())
    }
}

impl PriceSource {
    pub fn dated(self) -> Time {
        let (Self::Cloud(at) | Self::BuiltIn(at) | Self::Estimate(at)) = self;
        at
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cloud(_) => "aws",
            Self::BuiltIn(_) => "built-in",
            Self::Estimate(_) => "estimate",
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
