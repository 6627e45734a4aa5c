//! Karpenter's NodeOverlays, with which operators correct what Tideline knows of instance types.

use super::{Name, Revision, Selector};

/// A NodeOverlay: a correction to the prices or the resources of the instance types that it selects.
#[derive(Clone, Debug, PartialEq)]
pub struct Overlay {
    pub revision: Revision,
    /// The overlay's rules, or why they are invalid.
    pub rules: Result<OverlayRules, String>,
}

/// The spec of a valid overlay.
#[derive(Clone, Debug, PartialEq)]
pub struct OverlayRules {
    pub requirements: Selector,
    pub price: Option<PriceChange>,
    pub capacity: Vec<(Name, i64)>,
    pub weight: u32,
}

/// An overlay's `price` or `priceAdjustment`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PriceChange {
    Set(f64),
    Add(f64),
    Multiply(f64),
}

impl PriceChange {
    /// Returns the changed price. An unknown price stays unknown unless the overlay sets one.
    pub fn apply(self, price: Option<f64>) -> Option<f64> {
        match self {
            Self::Set(price) => Some(price),
            Self::Add(amount) => price.map(|price| (price + amount).max(0.0)),
            Self::Multiply(factor) => price.map(|price| price * factor),
        }
    }
}
