use super::{Name, Revision, Selector};

/// A NodeOverlay: a correction to the prices or the resources of the instance types that it selects.
#[derive(Clone, Debug, PartialEq)]
pub struct Overlay {
    pub revision: Revision,
    /// Or why they are invalid.
    pub rules: Result<OverlayRules, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OverlayRules {
    pub requirements: Selector,
    pub price: Option<PriceChange>,
    pub capacity: Vec<(Name, i64)>,
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PriceChange {
    Set(f64),
    Add(f64),
    Multiply(f64),
}

impl PriceChange {
    pub fn apply(self, price: Option<f64>) -> Option<f64> {
        match self {
            Self::Set(own) => Some(own),
            Self::Add(amount) => price.map(|price| (price + amount).max(0.0)),
            Self::Multiply(factor) => price.map(|price| price * factor),
        }
    }
}
