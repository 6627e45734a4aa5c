//! Says what room is held before any pod needs it.

use crate::model::{Control, Request};
use crate::planner::{ControlReport, ControlState, Report};

/// One clause for each reservation that is not over, for each signal, and for the forecast.
pub(super) fn room_held_ahead(report: &Report) -> Vec<String> {
    let reservations = report.controls.iter().filter(|entry| !entry.state.is_over()).filter_map(reservation);
    let signals = report.signals.iter().map(ToString::to_string);
    reservations.chain(signals).chain(report.forecast.as_ref().map(ToString::to_string)).collect()
}

/// How the entry fares, if it is a reservation.
pub(super) fn reservation(entry: &ControlReport) -> Option<String> {
    let control @ Control { request: Request::Reserve(_), .. } = entry.control.as_ref()? else { return None };
    let state = if entry.state == ControlState::Blocked { "cannot be met in full" } else { "stands" };
    let detail = if entry.detail.is_empty() { String::new() } else { format!(": {}", entry.detail) };
    Some(format!("{control} {state}{detail}"))
}
