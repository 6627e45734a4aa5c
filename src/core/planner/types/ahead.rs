//! What a scan says of the room that it holds ahead of any pod: for reservations, signals and the forecast.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::notation::format_duration;

use crate::model::{Signal, Total};
use crate::text::counted;

/// What a reservation would add to the cluster as that is now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReservationEstimate {
    pub nodes: usize,
    /// This and `cost` are `None` if a node has no price.
    pub cost_per_hour: Option<f64>,
    /// The cost of those nodes from their launch to the reservation's end.
    pub cost: Option<f64>,
    /// Why the groups cannot provide all of it.
    pub shortfall: Option<String>,
}

/// The state of one `--signal`.
#[derive(Clone, Debug, PartialEq)]
pub struct SignalReport {
    pub signal: Arc<Signal>,
    /// The total that is in force.
    pub total: Option<Total>,
    /// Why the last reading is of no use.
    pub problem: Option<String>,
    /// Why the groups cannot provide the total.
    pub shortfall: Option<String>,
}

/// The state of `--forecast`.
#[derive(Clone, Debug, PartialEq)]
pub struct ForecastReport {
    /// By how much its error is lower than that of assuming no change, where 1 is no error at all. It is `None` while
    /// too little has been learned.
    pub score: Option<f64>,
    pub is_trusted: bool,
    /// The rise that room is held for, in cores, with memory counted in.
    pub rise: f64,
    /// How far it looks ahead.
    pub lead: Duration,
}

/// A clause, such as `it adds 12 nodes, for $2.30 an hour and $13.80 in all`.
impl Display for ReservationEstimate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.nodes, self.cost_per_hour.zip(self.cost)) {
            (0, _) => f.write_str("it adds no node"),
            (nodes, None) => write!(f, "it adds {}, whose price is not known", counted(nodes, "node")),
            (nodes, Some((per_hour, cost))) => {
                write!(f, "it adds {}, for ${per_hour:.2} an hour and ${cost:.2} in all", counted(nodes, "node"))
            }
        }
    }
}

impl SignalReport {
    pub fn is_in_trouble(&self) -> bool {
        self.problem.is_some() || self.shortfall.is_some()
    }
}

impl Display for SignalReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let signal = &self.signal;
        match (self.total, &self.problem) {
            (Some(total), None) => write!(f, "{signal} asks for {total}")?,
            (Some(total), Some(problem)) => write!(f, "{signal} is held at {total} for now, as {problem}")?,
            (None, Some(problem)) => write!(f, "{signal} has no effect, as {problem}")?,
            (None, None) => write!(f, "{signal} has not been read yet")?,
        }
        self.shortfall.as_ref().map_or(Ok(()), |shortfall| write!(f, ", but {shortfall}"))
    }
}

impl Display for ForecastReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(score) = self.score else { return f.write_str("the forecast is learning, which takes two days") };
        let direction = if score < 0.0 { "above" } else { "below" };
        let score = format!("its error is {:.0}% {direction} that of assuming no change", 100.0 * score.abs());
        if !self.is_trusted {
            return write!(f, "the forecast holds no room, as {score}");
        }
        let lead = format_duration(Duration::from_secs(self.lead.as_secs()));
        if self.rise > 0.0 {
            write!(f, "the forecast holds room for {:.1} more CPUs, {lead} ahead; {score}", self.rise)
        } else {
            write!(f, "the forecast expects no rise within {lead}; {score}")
        }
    }
}
