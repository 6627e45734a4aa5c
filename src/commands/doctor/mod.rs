//! `tideline doctor`: checks for what would keep the cluster from scaling, and names the fix.

mod budgets;
mod controls;
pub mod finding;
mod groups;
mod signals;
mod switch;
mod templates;

use std::fmt::{self, Formatter};

use serde::Serialize;
use tideline_core::text::counted;
use tideline_input::capture::{Capture, Review};
use tideline_input::settings::{Provider, Settings};
use tideline_output::table::Table;
use tideline_output::wrap::paragraph;

use self::finding::{Finding, Status, skipped};
use self::switch::Switch;
use super::answer::Answer;

/// The findings of all checks, and the commands for the Deployment that was found.
#[derive(Serialize)]
pub struct Diagnosis {
    pub problems: usize,
    warnings: usize,
    checks: Vec<Finding>,
    installation: Option<Switch>,
}

/// The results of the checks that need a live cluster and cloud.
pub struct AccessChecks {
    pub rbac: Vec<Finding>,
    /// These are about IAM on AWS, and the provider's own checks elsewhere.
    pub cloud: Vec<Finding>,
    /// Why the node groups could not be read.
    pub cloud_error: Option<String>,
}

impl Diagnosis {
    /// Runs the checks. `access` is `None` if the capture is from files.
    pub fn of(capture: &Capture, review: &Review, settings: &Settings, access: Option<AccessChecks>) -> Self {
        let has_no_groups = capture.groups.is_empty() && capture.other_groups.is_empty();
        let discovery = match access.as_ref().and_then(|access| access.cloud_error.as_ref()) {
            None if access.is_none() && has_no_groups => skipped("no file has groups"),
            None => groups::discovery(capture, review, &settings.cloud),
            Some(_) if settings.cloud.names_groups() => skipped("the groups cannot be read"),
            Some(advice) => vec![Status::Problem.finding("no group is managed", advice)],
        };
        let (rbac, cloud) = match access {
            Some(access) => (access.rbac, access.cloud),
            None => (skipped("it needs a live cluster"), skipped("it needs a live account")),
        };
        let unless_no_groups =
            |findings| if capture.groups.is_empty() { skipped("no group was read") } else { findings };
        let (cloud_check, (scale_down_check, scale_down)) = match settings.cloud.provider {
            Provider::Aws => ("iam", ("azrebalance", groups::rebalancing(capture, review))),
            _ => ("provider", ("scale-down", groups::scale_down(capture, review))),
        };
        let all = [
            ("rbac", rbac),
            (cloud_check, cloud),
            ("discovery", discovery),
            ("templates", unless_no_groups(templates::check(capture, review))),
            ("capacity", unless_no_groups(groups::capacity(capture, review))),
            ("writes", unless_no_groups(groups::writes(review))),
            (scale_down_check, unless_no_groups(scale_down)),
            ("pdbs", budgets::check(capture, &review.cluster)),
            ("controls", controls::check(review)),
            ("signals", signals::check(review)),
        ];
        let mut checks = Vec::new();
        for (check, mut findings) in all {
            findings.sort_by_key(|finding| finding.status);
            checks.extend(findings.into_iter().map(|finding| Finding { check, ..finding }));
        }
        let count = |status| checks.iter().filter(|finding| finding.status == status).count();
        let installation = capture.installation.as_ref().map(|found| Switch::of(found, &settings.controller.api));
        Self { problems: count(Status::Problem), warnings: count(Status::Warning), checks, installation }
    }
}

impl Answer for Diagnosis {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["CHECK", "RESULT", "FINDING"]);
        for Finding { check, status, message, fix } in &self.checks {
            table.row([check, &status.label(), message]);
            if let Some(fix) = fix {
                // Backticks keep a fix that is a whole command on one line.
                let quote = if fix.starts_with("aws ") { "`" } else { "" };
                table.row([&"", &"", &format!("Fix: {quote}{fix}{quote}")]);
            }
        }
        writeln!(f, "{table}\n{}, {}.\n", counted(self.problems, "problem"), counted(self.warnings, "warning"))?;
        match &self.installation {
            Some(switch) => write!(f, "{switch}"),
            None => {
                let absence = "No Deployment of an autoscaler was found, so there are no commands for the switch.";
                writeln!(f, "{}", paragraph(absence))
            }
        }
    }
}
