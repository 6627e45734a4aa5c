//! What `--spot-risk` knows of one group.

use std::fmt::{self, Display, Formatter};

/// The risk of a group that has Spot instances.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpotRisk {
    /// Why the group is asked for nodes only after the others.
    pub avoidance: Option<Avoidance>,
    pub interruptions_per_node_hour: f64,
    /// The share by which those interruptions raise its price, wherever groups are chosen by price.
    pub surcharge: f64,
    /// From 1 to 10, how likely the cloud thinks it that a launch would succeed now.
    pub placement_score: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Avoidance {
    /// At least half of its pools have just had an interruption or a rebalance recommendation.
    JustHit,
    LowPlacementScore(u8),
}

impl Display for SpotRisk {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (rate, surcharge) = (100.0 * self.interruptions_per_node_hour, 100.0 * self.surcharge);
        write!(f, "{rate:.1} interruptions in 100 node-hours, which add {surcharge:.1}% to its price")?;
        match (self.avoidance, self.placement_score) {
            (Some(avoidance), _) => write!(f, "; {avoidance}"),
            (None, Some(score)) => write!(f, "; its placement score is {score} of 10"),
            (None, None) => Ok(()),
        }
    }
}

/// A clause about the group.
impl Display for Avoidance {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("it is asked for nodes after the other groups, as ")?;
        match self {
            Self::JustHit => f.write_str("AWS has just warned of Spot instances of its kind"),
            Self::LowPlacementScore(score) => write!(f, "its Spot placement score is {score} of 10"),
        }
    }
}
