//! A dry scan, with the planner's questions answered from a capture.

use std::time::Duration;

use anyhow::{Context, Result};
use tideline_cloudprovider::CapacityType;

use crate::capture::Capture;
use crate::explain::Scene;
use crate::model::{Cluster, Time};
use crate::planner::{Action, GroupsReply, Outcome, Planner, Report};
use crate::settings::PlannerSettings;

/// Long enough for the planner to ask why a launch has failed, and to believe the answer.
const TIME_TO_SEE_A_FAILURE: u64 = 8;

pub struct Review {
    pub cluster: Cluster,
    pub planner: Planner,
    pub report: Report,
}

impl Review {
    pub fn of(capture: &Capture, settings: &PlannerSettings) -> Result<Self> {
        let mut settings = PlannerSettings { dry_run: true, reads_interruptions: false, ..settings.clone() };
        // Nobody has watched a move stay worthwhile.
        settings.consolidation.iter_mut().for_each(|it| it.after = Duration::ZERO);
        let (cluster, mut planner) = (capture.cluster(&settings), Planner::new(settings, 0));
        // As for the controller, a memory that cannot be read only restarts the timers.
        let _ = capture.memory.as_ref().map(|memory| planner.recall(memory, capture.at));
        let mut review = Self { cluster, planner, report: Report::default() };
        let lead = if capture.cloud.launch_failures.is_empty() { 0 } else { TIME_TO_SEE_A_FAILURE };
        for seconds in (0..=lead).rev() {
            while review.poll(capture, capture.at - Duration::from_secs(seconds)).1 {}
        }
        review.planner.scan_again();
        review.report = review.poll(capture, capture.at).0.context("the planner has not scanned")?;
        Ok(review)
    }

    pub fn scene(&self) -> Scene<'_> {
        Scene { cluster: &self.cluster, planner: &self.planner, report: &self.report }
    }

    /// Also returns whether it asked anything.
    fn poll(&mut self, capture: &Capture, now: Time) -> (Option<Report>, bool) {
        let plan = self.planner.poll(&self.cluster, now, &mut |_| {});
        let outcomes = Vec::from_iter(plan.actions.into_iter().filter_map(|action| answer(capture, action)));
        let has_asked = !outcomes.is_empty();
        outcomes.into_iter().for_each(|outcome| self.planner.handle(outcome, now));
        (plan.report, has_asked)
    }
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
