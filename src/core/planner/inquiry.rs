//! Listing every reason why a node is not removed, for `explain`. A scan stops at the first, since one is enough.
//!
//! Reasons that depend on the rest of the scan come from the scan's report: its verdict on the node and, for the one
//! node that it was asked about, the later tests that the node fails. Only the pods' own rules are checked again here.

use std::time::Duration;

use crate::model::{Cluster, Name, NodeId, Readiness, Time};
use crate::planner::Planner;
use crate::planner::drainability::{Drainability, Verdict};
use crate::planner::scale_down::{UsageCalculator, unneeded_time};
use crate::planner::types::{ScaleDownReport, UnremovableReason, Utilization};
use crate::scheduler::Sandbox;

/// Answers questions about nodes after a scan.
pub struct Inquiry<'a> {
    planner: &'a Planner,
    cluster: &'a Cluster,
    rules: Drainability<'a>,
    sandbox: Sandbox<'a>,
    now: Time,
}

/// What stands between one node and its removal.
pub struct Findings {
    pub utilization: Utilization,
    /// How long the node must be unneeded before it is removed.
    pub wait: Duration,
    pub reasons: Vec<UnremovableReason>,
}

/// What the planner knows of a node's instance.
pub struct Membership<'a> {
    pub group: &'a Name,
    /// When the instance was first listed, if it was launched while Tideline was watching.
    pub launched: Option<Time>,
}

impl Planner {
    /// Makes scans put this node through every test, and not only up to the first that it fails.
    pub fn ask_about(&mut self, node: &str) {
        self.scale_down.asked_about = Some(node.into());
    }

    pub fn inquire<'a>(&'a self, cluster: &'a Cluster, now: Time) -> Inquiry<'a> {
        Inquiry {
            planner: self,
            cluster,
            rules: Drainability::new(cluster, &self.settings.drainability, &self.removals.failed_surges, now)
                .with_futile_drains(&self.scale_down.futile_drains),
            sandbox: Sandbox::new(cluster, std::iter::empty(), std::iter::empty()),
            now,
        }
    }

    /// Returns `None` if the instance is in no managed group.
    pub fn membership(&self, instance: &str) -> Option<Membership<'_>> {
        self.groups.all.iter().find_map(|group| {
            let history = &group.histories[group.position(instance)?];
            Some(Membership { group: &group.name, launched: history.launch_was_seen.then_some(history.first_seen) })
        })
    }
}

impl Inquiry<'_> {
    /// `report` is that of the last scan. Returns `None` if there is no such node.
    pub fn about(&self, id: NodeId, report: &ScaleDownReport) -> Option<Findings> {
        let node = self.cluster.slots().get(id)?.node.as_ref()?;
        let settings = &self.planner.settings.scale_down;
        let group = self.planner.groups.of_instance(&node.instance);
        let overrides = group.map(|group| group.cloud.overrides.clone()).unwrap_or_default();
        let verdict = report.kept.iter().find(|(name, _)| *name == node.name).map(|(_, reason)| reason);
        let examined = report.examined.as_ref().filter(|examined| examined.node == node.name);
        let utilization = match (verdict, examined) {
            (Some(UnremovableReason::Utilized { utilization, .. }), _) => utilization.clone(),
            (_, Some(examined)) => examined.utilization.clone(),
            _ => {
                let calculator =
                    UsageCalculator { cluster: self.cluster, sandbox: &self.sandbox, settings, now: self.now };
                calculator.usage(id, node, &overrides).utilization
            }
        };

        let is_being_deleted = verdict == Some(&UnremovableReason::BeingDeleted);
        let mut reasons = if is_being_deleted { Vec::new() } else { self.reasons_from_pods(id) };
        let mut add = |reason: &UnremovableReason| {
            if !reasons.contains(reason) {
                reasons.push(reason.clone());
            }
        };
        let failed_tests = examined.iter().flat_map(|examined| &examined.failed);
        verdict.into_iter().chain(failed_tests).for_each(&mut add);
        // Consolidation leaves a group alone while the cloud refreshes it.
        let is_refreshing = group.is_some_and(|group| self.planner.scale_down.refreshes.was_running(&group.name));
        if is_refreshing && self.planner.settings.consolidation.is_some() {
            add(&UnremovableReason::InstanceRefresh);
        }
        let wait = unneeded_time(node.readiness == Readiness::Ready, &overrides, settings);
        Some(Findings { utilization, wait, reasons })
    }

    fn reasons_from_pods(&self, id: NodeId) -> Vec<UnremovableReason> {
        let mut pods = Vec::from_iter(self.cluster.pods_on(id));
        pods.sort_by_cached_key(|pod| pod.key());
        let mut reasons = Vec::new();
        for pod in pods {
            match self.rules.judge(pod) {
                Verdict::Stays | Verdict::Moves => {}
                Verdict::Finishes => reasons.push(UnremovableReason::AwaitsCompletion(pod.key())),
                Verdict::Blocks(first) => {
                    for reason in self.rules.all_blocking_reasons(pod, first) {
                        reasons.push(UnremovableReason::Blocked(pod.key(), reason));
                    }
                }
            }
        }
        reasons
    }
}
