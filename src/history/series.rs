//! The last hours' nodes, pending pods and cost, for charts.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideline_core::model::Time;

use super::entry::Dollars;

/// How long the period of one [`Point`] is.
pub const POINT_PERIOD: Duration = Duration::from_secs(2 * 60);
/// How far back the series goes.
pub const SERIES_SPAN: Duration = Duration::from_secs(6 * 60 * 60);

/// The highest values that any scan found in one period. A period in which nobody scanned has no point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Point {
    /// When the period began.
    pub at: Time,
    pub nodes: u32,
    pub pending_pods: u32,
    pub cost_per_hour: Dollars,
}

/// The points, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Series(Vec<Point>);

impl Series {
    pub fn points(&self) -> &[Point] {
        &self.0
    }

    /// Counts a sample toward the point of its period. Returns whether that point is new.
    pub fn add(&mut self, sample: Point) -> bool {
        let period = POINT_PERIOD.as_secs() as i64;
        let at = Time::from_seconds(sample.at.seconds().div_euclid(period).saturating_mul(period));
        match self.0.binary_search_by_key(&at, |point| point.at) {
            Ok(index) => {
                let point = &mut self.0[index];
                point.nodes = point.nodes.max(sample.nodes);
                point.pending_pods = point.pending_pods.max(sample.pending_pods);
                point.cost_per_hour = point.cost_per_hour.max(sample.cost_per_hour);
                false
            }
            Err(index) => {
                self.0.insert(index, Point { at, ..sample });
                true
            }
        }
    }

    /// Drops the points that are too old, and those that a leader with a fast clock has dated in the future.
    pub fn expire(&mut self, now: Time) {
        self.0.retain(|point| (now - SERIES_SPAN..=now + POINT_PERIOD).contains(&point.at));
    }
}
