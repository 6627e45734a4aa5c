//! Runs one dry scan, and answers the planner's requests to the cloud from a capture.
//!
//! Some requests, such as those for prices, come up only during a scan, and a scan without their answers may decide
//! differently. So whenever one comes up, a new planner is given the answers first, and scans again.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use tideline_cloudprovider::{CapacityType, LaunchFailure};
use tideline_core::explain::Explainer;
use tideline_core::model::{Cluster, GroupNames, Name, Scalable};
use tideline_core::planner::settings::PlannerSettings;
use tideline_core::planner::{Action, GroupsReply, Notice, Outcome, Planner, Report};
use tideline_core::text::some_of;

use super::contents::Capture;

/// The planner needs this long to ask why a launch has failed, and to accept the answer.
const SECONDS_TO_DETECT_FAILURE: u64 = 8;
/// An answer can lead to another request. For example, prices can make a consolidation worthwhile, and the planner then
/// asks whether its group has an instance refresh.
const MAX_SCANS: usize = 5;

/// The result of a dry scan, which `plan`, `explain` and `doctor` show.
pub struct Review {
    pub cluster: Cluster,
    pub planner: Planner,
    pub report: Report,
    /// What the controller would log on reading the groups and the objects. `doctor` has checks of its own for that.
    pub notes_on_inputs: Vec<String>,
    /// What the controller would log on reading its saved state and during the scan, other than its decisions.
    pub notes: Vec<String>,
    /// The workloads whose pod template the scan has asked for and the capture lacks, each with its namespace.
    pub missing_pod_templates: Vec<(Name, Scalable)>,
}

impl Review {
    /// Scans the capture. If `about` names a node, the scan runs every scale-down check on it, instead of stopping at
    /// the first that fails.
    pub fn of(capture: &Capture, settings: &PlannerSettings, about: Option<&str>) -> Result<Self> {
        let settings = PlannerSettings { dry_run: true, ..settings.clone() };
        let cluster = capture.cluster(&settings);
        let mut requests = Vec::<Action>::new();
        let mut scans = 0;
        loop {
            let mut planner = Planner::new(settings.clone(), 0);
            let mut notes = Vec::new();
            if let Some(saved_state) = &capture.saved_state
                && let Err(error) = planner.restore(saved_state, capture.at)
            {
                notes.push(format!("the saved state cannot be used, so timers start now: {error}"));
            }
            let group_notices = read_groups(&mut planner, &cluster, capture);
            for outcome in requests.iter().filter_map(|request| answer(capture, request.clone())) {
                planner.handle(outcome, capture.at);
            }
            if let Some(node) = about {
                planner.ask_about(node);
            }
            planner.scan_again();
            let mut plan = planner.poll(&cluster, capture.at, &mut |_| {});
            scans += 1;
            let missing_pod_templates = missing_pod_templates(capture, &plan.actions);
            plan.actions.retain(|action| {
                matches!(action, Action::ReadPrices { .. } | Action::ReadRefresh { .. } | Action::ReadTemplate { .. })
                    && !requests.contains(action)
                    && answer(capture, action.clone()).is_some()
            });
            if plan.actions.is_empty() || scans == MAX_SCANS {
                let report = plan.report.context("the planner has not scanned")?;
                notes.extend(as_notes(&plan.notices, &report.group_names));
                notes.extend(missing_pod_templates.iter().map(|(namespace, Scalable { kind, name })| {
                    format!(
                        "the room that is held for {kind} {namespace}/{name} is left out, as that has no pod; run this \
                         on the live cluster, where its template is read"
                    )
                }));
                let set_aside = cluster
                    .set_aside()
                    .map(|(kind, key, _, excess)| format!("{kind:?} {key} is set aside, as {excess}"));
                let notes_on_inputs =
                    as_notes(&group_notices, &report.group_names).into_iter().chain(set_aside).collect();
                return Ok(Self { cluster, planner, report, notes_on_inputs, notes, missing_pod_templates });
            }
            requests.extend(plan.actions);
        }
    }

    pub fn explainer(&self) -> Explainer<'_> {
        Explainer { cluster: &self.cluster, planner: &self.planner, report: &self.report }
    }
}

fn missing_pod_templates(capture: &Capture, actions: &[Action]) -> Vec<(Name, Scalable)> {
    let asked_for = actions.iter().filter_map(|action| match action {
        Action::ReadTemplate { namespace, workload } => Some((namespace.clone(), workload.clone())),
        _ => None,
    });
    asked_for.filter(|workload| !capture.pod_templates.contains_key(workload)).collect()
}

/// Lets the planner read the groups, and find out which of them are failing to launch.
fn read_groups(planner: &mut Planner, cluster: &Cluster, capture: &Capture) -> Vec<Notice> {
    let mut notices = Vec::new();
    // A running controller has watched the launches, and its saved state says which it has given up on.
    let is_settled = capture.cloud.launch_failures.is_empty() || planner.follows_a_controller();
    let lead_seconds = if is_settled { 0 } else { SECONDS_TO_DETECT_FAILURE };
    for now in (0..=lead_seconds).rev().map(|seconds| capture.at - Duration::from_secs(seconds)) {
        loop {
            let plan = planner.poll_without_scanning(cluster, now);
            notices.extend(plan.notices);
            let outcomes = Vec::from_iter(plan.actions.into_iter().filter_map(|action| answer(capture, action)));
            if outcomes.is_empty() {
                break;
            }
            for outcome in outcomes {
                planner.handle(outcome, now);
            }
        }
    }
    notices
}

/// Turns notices into notes. It leaves out routine ones, and gives a warning that several groups share only once.
fn as_notes(notices: &[Notice], names: &GroupNames) -> Vec<String> {
    let notices = Vec::from_iter(notices.iter().map(|notice| notice.with_short_name(names)));
    let mut notes = Vec::new();
    let mut groups_by_warning = BTreeMap::<&str, Vec<&Name>>::new();
    for notice in &notices {
        match notice {
            Notice::GroupFound { .. } | Notice::PricesRead { .. } | Notice::Verdict { .. } => {}
            // The report has the controls, including those that the controller has announced already.
            Notice::ControlBegan { .. } | Notice::ControlEnded { .. } | Notice::ControlMalformed { .. } => {}
            // It has the state of each signal too.
            Notice::SignalChanged(_) => {}
            Notice::GroupWarning { group, warning } => groups_by_warning.entry(warning).or_default().push(group),
            _ => {
                let note = notice.to_string();
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
        }
    }
    for (warning, groups) in groups_by_warning {
        let noun = if groups.len() == 1 { "group" } else { "each of the groups" };
        notes.push(format!("{noun} {}: {warning}", some_of(groups.iter())));
    }
    notes
}

/// Answers a request to read the cloud, a signal or a pod template. Any other action gets no answer.
fn answer(Capture { groups, cloud, signals, pod_templates, .. }: &Capture, action: Action) -> Option<Outcome> {
    Some(match action {
        Action::ReadGroups(read) => {
            let asked = groups.iter().filter(|group| read.asks_for(&group.name));
            let reply = GroupsReply {
                groups: asked.cloned().collect(),
                details: cloud.details.clone(),
                unreadable: cloud.unreadable_groups.clone(),
            };
            Outcome::GroupsRead(read, Ok(reply))
        }
        Action::ReadLaunchFailure { group } => {
            // The failure was current when it was captured, however long ago it began.
            let failure = cloud.launch_failures.get(group.as_str()).cloned();
            let failure = failure.map(|failure| LaunchFailure { age: Duration::ZERO, ..failure });
            Outcome::LaunchFailureRead { group, result: Ok(failure.map(Into::into)) }
        }
        Action::ReadPrices { capacity_type, .. } => {
            let prices = if capacity_type == CapacityType::Spot { &cloud.spot_prices } else { &cloud.on_demand_prices };
            Outcome::PricesRead { capacity_type, result: Ok(prices.clone()) }
        }
        Action::ReadRefresh { group } => {
            Outcome::RefreshRead { result: Ok(cloud.refreshing_groups.contains(group.as_str())), group }
        }
        Action::ReadSignal { index, query } => Outcome::SignalRead { index, result: signals.get(&query)?.clone() },
        Action::ReadTemplate { namespace, workload } => {
            let result = pod_templates.get(&(namespace.clone(), workload.clone()))?.clone();
            Outcome::TemplateRead { namespace, workload, result }
        }
        _ => return None,
    })
}
