//! The origin of simulated time.

use tideline_core::model::Time;

/// Every scenario begins at the start of 2030.
pub const START: Time = Time::from_seconds(1_893_456_000);
