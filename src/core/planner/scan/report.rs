//! The parts of a scan's report that describe the planner's state once the scan has ended.

use std::sync::Arc;

use crate::model::Cluster;
use crate::planner::Planner;
use crate::planner::census::{self, Census};
use crate::planner::schedule::Depth;
use crate::planner::types::{GroupReport, Report};

impl Planner {
    pub(super) fn complete_report(&mut self, report: &mut Report, cluster: &Cluster, census: &Census, depth: Depth) {
        report.groups = self.group_reports(cluster, census);
        report.group_names = self.groups.names();
        for (group, members) in self.groups.all.iter().zip(&census.groups) {
            report.concerns.extend(census::concerns(group, members, self.outbox.now));
        }
        report.concerns.extend(self.groups.unreadable_concerns());
        if depth == Depth::Full {
            report.spend = Some(self.pricing.spend(cluster, &self.groups.all, census));
        }
        report.scale_down = Arc::clone(&self.scale_down.report);
        report.removals_in_flight = self.removals.in_flight().all;
        let reservation = |key: &_| self.ahead.reservations.progress(key);
        report.controls =
            self.controls.report(cluster, &self.groups, |node| self.drain_progress(node, report), reservation);
        report.signals = self.ahead.signals.report();
        report.forecast.clone_from(&self.ahead.forecast.report);
    }

    fn group_reports(&self, cluster: &Cluster, census: &Census) -> Vec<GroupReport> {
        let mut unneeded_by_group = vec![0; census.groups.len()];
        for id in self.scale_down.nodes.unneeded().filter_map(|(name, _)| cluster.node_id(name)) {
            if let Some((_, Some(group_index))) = census.nodes[id] {
                unneeded_by_group[group_index] += 1;
            }
        }
        let groups = self.groups.all.iter().zip(&census.groups).zip(unneeded_by_group);
        let reports = groups.map(|((group, members), unneeded)| GroupReport {
            name: group.name.clone(),
            min: group.cloud.min,
            max: group.cloud.max,
            target: group.cloud.desired,
            nodes: members.counts,
            healthy: members.counts.are_healthy(&self.settings.health),
            scaling_up: members.has_upcoming(group),
            backoff: group.backed_off(self.outbox.now).map(|backoff| (backoff.failure.clone(), backoff.until)),
            unneeded,
            spot_risk: group.spot_risk,
        });
        reports.collect()
    }
}
