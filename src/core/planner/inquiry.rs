//! Everything that keeps a node. A scan stops at the first reason, since one is enough to decide.
//!
//! Whatever depends on the rest of the scan is taken from the scan: its verdict, and for the one node that it was asked
//! about, the tests that it would have gone on to. Only the pods' own rules are asked again afterwards.

use std::time::Duration;

use crate::model::{Cluster, Name, NodeId, Readiness, Time};
use crate::planner::Planner;
use crate::planner::drainability::{Drainability, Verdict};
use crate::planner::scale_down::{Gauge, unneeded_time};
use crate::planner::types::{ScaleDownReport, UnremovableReason, Utilization};
use crate::scheduler::Sandbox;

pub struct Inquiry<'a> {
    planner: &'a Planner,
    cluster: &'a Cluster,
    rules: Drainability<'a>,
    sandbox: Sandbox<'a>,
    now: Time,
}

pub struct Findings {
    pub utilization: Utilization,
    /// How long it must be unneeded before it goes.
    pub wait: Duration,
    pub keeps: Vec<UnremovableReason>,
}

/// What the planner knows of a node's instance.
pub struct Membership<'a> {
    pub group: &'a Name,
    /// When the instance was first listed, if it was launched under our eyes.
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
            rules: Drainability::new(cluster, &self.settings.drainability, now).knowing(&self.scale_down.futile_drains),
            sandbox: Sandbox::new(cluster, std::iter::empty(), std::iter::empty()),
            now,
        }
    }

    /// `None` if it is in no managed group.
    pub fn membership(&self, instance: &str) -> Option<Membership<'_>> {
        self.groups.all.iter().find_map(|group| {
            let history = &group.histories[group.position(instance)?];
            Some(Membership { group: &group.name, launched: history.witnessed.then_some(history.first_seen) })
        })
    }
}

impl Inquiry<'_> {
    pub fn about(&self, id: NodeId, report: &ScaleDownReport) -> Option<Findings> {
        let (node, settings) = (self.cluster.slots().get(id)?.node.as_ref()?, &self.planner.settings.scale_down);
        let group = self.planner.groups.all.iter().find(|group| group.instance(&node.instance).is_some());
        let overrides = group.map(|group| group.cloud.overrides.clone()).unwrap_or_default();
        let verdict = report.kept.iter().find(|(name, _)| *name == node.name).map(|(_, keep)| keep);
        let examined = report.examined.as_ref().filter(|it| it.node == node.name);
        let utilization = match (verdict, examined) {
            (Some(UnremovableReason::Utilized { utilization, .. }), _) => utilization.clone(),
            (_, Some(examined)) => examined.utilization.clone(),
            _ => {
                let gauge = Gauge { cluster: self.cluster, sandbox: &self.sandbox, settings, now: self.now };
                gauge.usage(id, node, &overrides).utilization
            }
        };

        let mut keeps =
            if verdict == Some(&UnremovableReason::BeingDeleted) { Vec::new() } else { self.held_by_pods(id) };
        let is_refreshing = group.is_some_and(|group| self.planner.scale_down.refreshes.was_running(&group.name));
        let consolidation_yields = is_refreshing && self.planner.settings.consolidation.is_some();
        let of_the_scan = verdict.into_iter().chain(examined.iter().flat_map(|it| &it.failed)).cloned();
        for keep in of_the_scan.chain(consolidation_yields.then_some(UnremovableReason::InstanceRefresh)) {
            if !keeps.contains(&keep) {
                keeps.push(keep);
            }
        }
        let wait = unneeded_time(node.readiness == Readiness::Ready, &overrides, settings);
        Some(Findings { utilization, wait, keeps })
    }

    fn held_by_pods(&self, id: NodeId) -> Vec<UnremovableReason> {
        let (mut pods, mut keeps) = (Vec::from_iter(self.cluster.pods_on(id)), Vec::new());
        pods.sort_by_cached_key(|pod| pod.key());
        for pod in pods {
            match self.rules.judge(pod) {
                Verdict::Stays | Verdict::Moves => {}
                Verdict::Finishes => keeps.push(UnremovableReason::AwaitsCompletion(pod.key())),
                Verdict::Blocks(first) => keeps.extend(
                    self.rules
                        .every_blocker(pod, first)
                        .into_iter()
                        .map(|it| UnremovableReason::Blocked(pod.key(), it)),
                ),
            }
        }
        keeps
    }
}
