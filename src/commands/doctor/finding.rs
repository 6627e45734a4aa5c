//! The result of one of `doctor`'s checks.

use serde::Serialize;

/// One row of `doctor`'s output.
#[derive(Serialize)]
pub struct Finding {
    /// The name of the check. It is empty until the findings of all checks are put together.
    pub(super) check: &'static str,
    pub(super) status: Status,
    pub(super) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fix: Option<String>,
}

/// How serious a finding is. The most serious sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Scaling does not work, or will not when it is needed.
    Problem,
    Warning,
    Skipped,
    Ok,
}

impl Status {
    /// Makes a finding with this status. An empty `fix` is left out.
    pub fn finding(self, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        let fix = Some(fix.into()).filter(|fix| !fix.is_empty());
        Finding { check: "", status: self, message: message.into(), fix }
    }

    /// The word in the table's RESULT column.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Problem => "PROBLEM",
            Self::Warning => "warning",
            Self::Skipped => "skipped",
            Self::Ok => "ok",
        }
    }
}

/// Returns the findings, or if there are none, one that says that all is well.
pub fn or_ok(findings: Vec<Finding>, message: impl Into<String>) -> Vec<Finding> {
    if findings.is_empty() { vec![Status::Ok.finding(message, "")] } else { findings }
}

/// The result of a check that could not be made.
pub fn skipped(why: &str) -> Vec<Finding> {
    vec![Status::Skipped.finding(why, "")]
}
