//! `tideline doctor`.

mod access;
mod budgets;
mod groups;
mod templates;

use std::fmt::{self, Formatter};

use serde::Serialize;
use tideline_core::text::counted;
use tideline_input::capture::{Capture, Review};
use tideline_input::settings::Settings;

use super::Answer;
use crate::client::capture::Access;
use crate::output::table::Table;

#[derive(Serialize)]
pub struct Diagnosis {
    pub problems: usize,
    warnings: usize,
    checks: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    /// Scaling does not work, or will not when it is needed.
    Problem,
    Warning,
    Skipped,
    Ok,
}

impl Status {
    fn finding(self, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding {
            check: "",
            status: self,
            message: message.into(),
            fix: Some(fix.into()).filter(|fix| !fix.is_empty()),
        }
    }
}

/// The findings, or if there are none, that all is well.
fn or_ok(mut findings: Vec<Finding>, message: impl Into<String>) -> Vec<Finding> {
    findings.extend(findings.is_empty().then(|| Status::Ok.finding(message, "")));
    findings
}

impl Diagnosis {
    /// Without `access`, the capture is from files.
    pub async fn of(capture: &Capture, review: &Review, settings: &Settings, access: Option<&Access>) -> Self {
        let skipped = |why: &str| vec![Status::Skipped.finding(why, "")];
        let (rbac, iam) = match access {
            Some(access) if !settings.cloud.names_groups() => {
                (access::rbac(access, capture, settings).await, skipped("no group is named"))
            }
            Some(access) => (access::rbac(access, capture, settings).await, access::iam(access)),
            None => (skipped("it needs a live cluster"), skipped("it needs a live account")),
        };
        let cloud_error = access.and_then(|access| access.cloud_error.as_ref());
        let unless_no_groups =
            |findings| if capture.groups.is_empty() { skipped("no group was read") } else { findings };
        let discovery = match cloud_error {
            None if access.is_none() && capture.groups.is_empty() && capture.other_groups.is_empty() => {
                skipped("no file has groups")
            }
            None => groups::discovery(capture, review, &settings.cloud),
            Some(_) if settings.cloud.names_groups() => skipped("the groups cannot be read"),
            Some(advice) => vec![Status::Problem.finding("no group is managed", advice)],
        };
        let all = [
            ("rbac", rbac),
            ("iam", iam),
            ("discovery", discovery),
            ("templates", unless_no_groups(templates::check(capture, review))),
            ("capacity", unless_no_groups(groups::capacity(capture, review))),
            ("writes", unless_no_groups(groups::writes(review))),
            ("azrebalance", unless_no_groups(groups::rebalancing(capture))),
            ("pdbs", budgets::check(capture, &review.cluster)),
        ];
        let mut checks = Vec::new();
        for (check, mut findings) in all {
            findings.sort_by_key(|finding| finding.status);
            checks.extend(findings.into_iter().map(|finding| Finding { check, ..finding }));
        }
        let count = |status| checks.iter().filter(|finding| finding.status == status).count();
        Self { problems: count(Status::Problem), warnings: count(Status::Warning), checks }
    }
}

impl Answer for Diagnosis {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["CHECK", "RESULT", "FINDING"]);
        for Finding { check, status, message, fix } in &self.checks {
            let result =
                if *status == Status::Problem { "PROBLEM".into() } else { format!("{status:?}").to_lowercase() };
            table.row([check, &result, message]);
            fix.iter().for_each(|fix| table.row([&"", &"", &format!("Fix: {fix}")]));
        }
        writeln!(f, "{table}\n{}, {}.", counted(self.problems, "problem"), counted(self.warnings, "warning"))
    }
}
