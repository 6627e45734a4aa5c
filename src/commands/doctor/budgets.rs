//! PodDisruptionBudgets that keep their pods' nodes for ever.

use std::collections::BTreeMap;

use tideline_core::decode::healthy_pods_needed;
use tideline_core::model::{Cluster, Key, Kind, Uid};
use tideline_core::text::{counted, some_of};
use tideline_input::capture::Capture;

use super::{Finding, Status, or_ok};

pub(super) fn check(capture: &Capture, cluster: &Cluster) -> Vec<Finding> {
    let (mut findings, mut budgets_by_pod) = (Vec::new(), BTreeMap::<Uid, Vec<&Key>>::new());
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
            findings.push(Status::Problem.finding(
                format!(
                    "PodDisruptionBudget {key} can never allow an eviction, with {rule} and {}",
                    counted(expected as usize, "pod")
                ),
                if allows_no_eviction(expected + 1) {
                    "set maxUnavailable: 1"
                } else {
                    "add a replica, or set maxUnavailable: 1"
                },
            ));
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
    let mut overlaps = BTreeMap::<Vec<&Key>, Vec<Key>>::new();
    for (uid, budgets) in budgets_by_pod.into_iter().filter(|(_, budgets)| budgets.len() > 1) {
        overlaps.entry(budgets).or_default().extend(cluster.pod(uid).map(|pod| pod.key()));
    }
    findings.extend(overlaps.iter().map(|(budgets, pods)| {
        Status::Problem.finding(
            format!(
                "PodDisruptionBudgets {} all select {}, which Kubernetes therefore never evicts",
                some_of(budgets.iter()),
                some_of(pods.iter())
            ),
            "narrow the selectors until only one matches",
        )
    }));
    or_ok(findings, format!("each of {} can allow an eviction", counted(cluster.budgets.len(), "PodDisruptionBudget")))
}
