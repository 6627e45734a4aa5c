//! Reports the signals that Prometheus cannot answer, or that the groups cannot meet.

use tideline_core::planner::SignalReport;
use tideline_input::capture::Review;

use super::finding::{Finding, Status};

pub(super) fn check(review: &Review) -> Vec<Finding> {
    review.report.signals.iter().map(finding).collect()
}

fn finding(signal: &SignalReport) -> Finding {
    let (status, fix) = match signal {
        SignalReport { problem: Some(_), .. } => (Status::Warning, "check its query, and the --prometheus- flags"),
        SignalReport { shortfall: Some(_), .. } => (Status::Warning, "let its groups grow, or lower its value"),
        SignalReport { total: None, .. } => (Status::Skipped, "give --prometheus-url to try it from here"),
        _ => (Status::Ok, ""),
    };
    status.finding(signal.to_string(), fix)
}
