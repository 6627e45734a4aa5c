//! Reports the controls that somebody may have forgotten or mistyped.

use tideline_core::model::{CONTROLS_CONFIG_MAP, Request};
use tideline_core::planner::{ControlReport, ControlState};
use tideline_input::capture::Review;

use super::finding::{Finding, Status, or_ok};

/// It says that all is well only if the ConfigMap of controls has been read.
pub(super) fn check(review: &Review) -> Vec<Finding> {
    let findings = review.report.controls.iter().filter_map(finding).collect();
    if review.cluster.controls.is_some() { or_ok(findings, "no pause is in force") } else { findings }
}

fn finding(ControlReport { entry, state, control, detail, .. }: &ControlReport) -> Option<Finding> {
    let mend = format!("mend or delete entry {entry:?} of ConfigMap {CONTROLS_CONFIG_MAP}");
    Some(match (state, control) {
        (ControlState::Malformed, pause) => {
            let pause = pause.as_ref().map(|pause| format!("; meanwhile {pause} holds")).unwrap_or_default();
            Status::Problem.finding(format!("entry {entry:?} is malformed: {detail}{pause}"), mend)
        }
        (ControlState::InForce, Some(control)) if matches!(control.request, Request::Pause { .. }) => {
            Status::Warning.finding(format!("{control} is in force"), "run `tideline resume` once it is not needed")
        }
        (ControlState::Blocked, Some(control)) if matches!(control.request, Request::Drain { .. }) => {
            let fix = "clear what blocks it, or take it back with `tideline drain node/NAME --cancel`";
            Status::Warning.finding(format!("{control} is blocked: {detail}"), fix)
        }
        (ControlState::Blocked, Some(control)) if matches!(control.request, Request::Reserve(_)) => {
            let fix = "let its groups grow, or reserve again with less or for another workload";
            Status::Warning.finding(format!("{control} cannot be met in full: {detail}"), fix)
        }
        (ControlState::Blocked, Some(control)) => {
            Status::Warning.finding(format!("{control} has no effect: {detail}"), mend)
        }
        _ => return None,
    })
}
