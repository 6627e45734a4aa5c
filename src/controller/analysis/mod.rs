//! What the controller works out by following the planner's reports over time. It feeds the log, the metrics and the
//! status page, and no decision depends on it.

pub mod dry_run;
pub mod savings;
pub mod scale_up_latency;
pub mod tally;
