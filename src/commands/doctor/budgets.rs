//! Checks for PodDisruptionBudgets that can never allow an eviction, and so keep their pods' nodes for ever.

use std::collections::BTreeMap;

use tideline_core::decode::healthy_pods_needed;
use tideline_core::model::{Cluster, Key, Kind, Uid};
use tideline_core::text::{counted, some_of};
use tideline_input::capture::Capture;

use super::finding::{Finding, Status, or_ok};

pub(super) fn check(capture: &Capture, cluster: &Cluster) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut budgets_by_pod = BTreeMap::<Uid, Vec<&Key>>::new();
    for (key, budget) in &cluster.budgets {
        let mut running = 0;
        cluster.visit_selected(&budget.pods, |pod, _| {
            if cluster.needs_rescheduling(pod) {
                budgets_by_pod.entry(pod.uid).or_default().push(key);
                running += 1;
            }
        });
        let object = capture.object(Kind::PodDisruptionBudget, key);
        let expected = object["status"]["expectedPods"].as_u64().map_or(running, |pods| running.max(pods as u32));
        let rule = ["minAvailable", "maxUnavailable"]
            .iter()
            .find_map(|field| Some(format!("{field}: {}", object["spec"].get(field)?)));
        let rule = rule.unwrap_or("neither minAvailable nor maxUnavailable".into()).replace('"', "");
        let allows_no_eviction = |pods| healthy_pods_needed(&object["spec"], pods).is_none_or(|needed| needed >= pods);
        if expected > 0 && allows_no_eviction(expected) {
            let pods = counted(expected as usize, "pod");
            let message = format!("PodDisruptionBudget {key} can never allow an eviction, with {rule} and {pods}");
            let replica_helps = !allows_no_eviction(expected + 1);
            let fix = if replica_helps { "add a replica, or set maxUnavailable: 1" } else { "set maxUnavailable: 1" };
            findings.push(Status::Problem.finding(message, fix));
        } else if allows_no_eviction(u32::from(u16::MAX)) {
            let message =
                format!("PodDisruptionBudget {key} selects no pod now, and with {rule} would never allow an eviction");
            findings.push(Status::Warning.finding(message, "set maxUnavailable: 1"));
        } else if running > 0 && budget.disruptions_allowed == 0 {
            findings.push(
                Status::Warning
                    .finding(format!("PodDisruptionBudget {key} allows no eviction now"), "make all its pods ready"),
            );
        }
    }
    findings.extend(overlapping_budgets(budgets_by_pod, cluster));
    or_ok(findings, format!("each of {} can allow an eviction", counted(cluster.budgets.len(), "PodDisruptionBudget")))
}

/// Finds the pods that more than one budget selects.
fn overlapping_budgets(budgets_by_pod: BTreeMap<Uid, Vec<&Key>>, cluster: &Cluster) -> Vec<Finding> {
    let mut overlaps = BTreeMap::<Vec<&Key>, Vec<Key>>::new();
    for (uid, budgets) in budgets_by_pod.into_iter().filter(|(_, budgets)| budgets.len() > 1) {
        overlaps.entry(budgets).or_default().extend(cluster.pod(uid).map(|pod| pod.key()));
    }
    Vec::from_iter(overlaps.iter().map(|(budgets, pods)| {
        Status::Problem.finding(
            format!(
                "PodDisruptionBudgets {} all select {}, which Kubernetes therefore never evicts",
                some_of(budgets.iter()),
                some_of(pods.iter())
            ),
            "narrow the selectors until only one matches",
        )
    }))
}
