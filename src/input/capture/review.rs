//! A dry scan, with the planner's questions answered from a capture.
//!
//! Some questions, such as for prices, come up only in a scan, and a scan that lacks their answers may decide otherwise.
//! So whenever one has come up, the scan is made again by a new planner that is given those answers first.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use tideline_cloudprovider::CapacityType;
use tideline_core::explain::Explainer;
use tideline_core::model::{Cluster, Name};
use tideline_core::planner::settings::PlannerSettings;
use tideline_core::planner::{Action, GroupsReply, Notice, Outcome, Planner, Report};
use tideline_core::text::some_of;

use super::Capture;

/// Long enough for the planner to ask why a launch has failed, and to believe the answer.
const TIME_TO_SEE_A_FAILURE: u64 = 8;
/// An answer can raise another question, as when prices make a move worthwhile whose group must then be asked about.
const MAX_SCANS: usize = 5;

pub struct Review {
    pub cluster: Cluster,
    pub planner: Planner,
    pub report: Report,
    /// What the controller would log on reading the groups and the objects. `doctor` has checks of its own for that.
    pub notes_on_inputs: Vec<String>,
    /// What it would log on reading its state and in the scan, other than its decisions.
    pub notes: Vec<String>,
}

impl Review {
    /// The scan puts the node that it is asked `about` through every test.
    pub fn of(capture: &Capture, settings: &PlannerSettings, about: Option<&str>) -> Result<Self> {
        let settings = PlannerSettings { dry_run: true, ..settings.clone() };
        let (cluster, mut questions, mut scans) = (capture.cluster(&settings), Vec::<Action>::new(), 0);
        loop {
            let (mut planner, mut notes) = (Planner::new(settings.clone(), 0), Vec::new());
            if let Some(Err(error)) = capture.memory.as_ref().map(|memory| planner.recall(memory, capture.at)) {
                notes.push(format!("the saved state cannot be used, so timers start now: {error}"));
            }
            let on_groups = read_groups(&mut planner, &cluster, capture);
            for outcome in questions.iter().filter_map(|question| answer(capture, question.clone())) {
                planner.handle(outcome, capture.at);
            }
            about.into_iter().for_each(|node| planner.ask_about(node));
            planner.scan_again();
            let mut plan = planner.poll(&cluster, capture.at, &mut |_| {});
            scans += 1;
            plan.actions.retain(|action| {
                matches!(action, Action::ReadPrices { .. } | Action::ReadRefresh { .. }) && !questions.contains(action)
            });
            if plan.actions.is_empty() || scans == MAX_SCANS {
                let report = plan.report.context("the planner has not scanned")?;
                notes.extend(as_notes(&plan.notices));
                let set_aside = cluster
                    .set_aside()
                    .map(|(kind, key, _, excess)| format!("{kind:?} {key} is set aside, as {excess}"));
                let notes_on_inputs = as_notes(&on_groups).into_iter().chain(set_aside).collect();
                return Ok(Self { cluster, planner, report, notes_on_inputs, notes });
            }
            questions.extend(plan.actions);
        }
    }

    pub fn explainer(&self) -> Explainer<'_> {
        Explainer { cluster: &self.cluster, planner: &self.planner, report: &self.report }
    }
}

/// Lets the planner read the groups, and find out which of them are failing to launch.
fn read_groups(planner: &mut Planner, cluster: &Cluster, capture: &Capture) -> Vec<Notice> {
    let mut notices = Vec::new();
    // A running controller has watched the launches, and its state says which it has given up on.
    let is_settled = capture.cloud.launch_failures.is_empty() || planner.follows_a_controller();
    let lead = if is_settled { 0 } else { TIME_TO_SEE_A_FAILURE };
    for now in (0..=lead).rev().map(|seconds| capture.at - Duration::from_secs(seconds)) {
        loop {
            let plan = planner.poll_without_scanning(cluster, now);
            notices.extend(plan.notices);
            let outcomes = Vec::from_iter(plan.actions.into_iter().filter_map(|action| answer(capture, action)));
            if outcomes.is_empty() {
                break;
            }
            outcomes.into_iter().for_each(|outcome| planner.handle(outcome, now));
        }
    }
    notices
}

/// Leaves out what is routine, and gives a warning that several groups share only once.
fn as_notes(notices: &[Notice]) -> Vec<String> {
    let (mut notes, mut warned) = (Vec::new(), BTreeMap::<&str, Vec<&Name>>::new());
    for notice in notices {
        match notice {
            Notice::GroupFound { .. } | Notice::PricesRead { .. } | Notice::Verdict { .. } => {}
            Notice::GroupWarning { group, warning } => warned.entry(warning).or_default().push(group),
            _ => notes.extend(Some(notice.to_string()).filter(|note| !notes.contains(note))),
        }
    }
    for (warning, groups) in warned {
        let noun = if groups.len() == 1 { "group" } else { "each of the groups" };
        notes.push(format!("{noun} {}: {warning}", some_of(groups.iter())));
    }
    notes
}

fn answer(Capture { groups, cloud, .. }: &Capture, action: Action) -> Option<Outcome> {
    Some(match action {
        Action::ReadGroups(read) => {
            let asked =
                groups.iter().filter(|group| read.names.as_ref().is_none_or(|names| names.contains(&group.name)));
            let reply = GroupsReply { groups: asked.cloned().collect(), details: cloud.details.clone() };
            Outcome::GroupsRead(read, Ok(reply))
        }
        Action::ReadLaunchFailure { group } => {
            // It was the group's standing failure, however long ago it began.
            let failure = cloud.launch_failures.get(group.as_str()).cloned();
            let failure = failure.map(|it| tideline_cloudprovider::LaunchFailure { age: Duration::ZERO, ..it });
            Outcome::LaunchFailureRead { group, result: Ok(failure.map(Into::into)) }
        }
        Action::ReadPrices { capacity_type, .. } => {
            let prices = if capacity_type == CapacityType::Spot { &cloud.spot_prices } else { &cloud.on_demand_prices };
            Outcome::PricesRead { capacity_type, result: Ok(prices.clone()) }
        }
        Action::ReadRefresh { group } => {
            Outcome::RefreshRead { result: Ok(cloud.refreshing_groups.contains(group.as_str())), group }
        }
        _ => return None,
    })
}
