//! Explains a Deployment, a StatefulSet or a Job by its pods: those that are pending, those that have not been created,
//! and the nodes that the others keep from being removed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::pod::State;
use super::{Explainer, NodeObstacle, PodExplanation};
use crate::model::{Key, Pod};
use crate::planner::Inquiry;
use crate::text::counted;

/// A workload, as the objects that own its pods show it.
pub struct Workload<'a> {
    /// The kind as a manifest gives it.
    pub kind: String,
    pub key: Key,
    /// Its pods, without those that have finished or are being deleted.
    pub pods: Vec<&'a Pod>,
    /// How many pods its controller is to have now.
    pub wanted: usize,
    /// Why it wants no pods, in words that follow its name.
    pub why_idle: &'static str,
    /// Why its controller has not created all that it wants, if it has not.
    pub why_not_created: String,
    pub how_to_find_out: String,
}

/// What `tideline explain deployment/NAME` shows, and the same for a StatefulSet or a Job.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadExplanation {
    pub kind: String,
    pub workload: String,
    /// The answer in one sentence.
    pub verdict: String,
    /// How many pods it has or wants, whichever is more.
    pub replicas: usize,
    /// How many of them have a node.
    pub scheduled: usize,
    /// Those that get no node come first, and then the larger sets.
    pub pending: Vec<AlikePods>,
    pub not_created: Option<NotCreated>,
    pub keeps: Vec<KeptNodes>,
}

/// Pending pods with the same outlook.
#[derive(Serialize)]
pub struct AlikePods {
    pub pods: Vec<String>,
    pub outlook: String,
    /// The explanation of the first of them.
    pub example: PodExplanation,
}

/// The pods that a workload wants and does not have. No autoscaler of nodes can help with those.
#[derive(Serialize)]
pub struct NotCreated {
    pub count: usize,
    pub message: String,
    pub fix: String,
}

/// Nodes that a workload's pods keep for the same reason.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptNodes {
    pub reason: String,
    pub fix: String,
    pub nodes: Vec<String>,
    /// Those of `nodes` that would stay for other reasons even if the workload let them go.
    pub kept_anyway: Vec<String>,
}

impl<'a> Explainer<'a> {
    pub fn explain_workload(self, inquiry: &Inquiry, workload: Workload<'a>) -> WorkloadExplanation {
        let Workload { kind, key, pods, wanted, why_idle, why_not_created, how_to_find_out } = workload;
        let replicas = wanted.max(pods.len());
        let missing = replicas - pods.len();
        let (scheduled, pending): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.node().is_some());
        let mut explanation = WorkloadExplanation {
            workload: key.to_string(),
            verdict: String::new(),
            replicas,
            scheduled: scheduled.len(),
            pending: self.alike_pods(pending),
            not_created: (missing > 0).then_some(NotCreated {
                count: missing,
                message: why_not_created,
                fix: how_to_find_out,
            }),
            keeps: self.nodes_kept_by(inquiry, &scheduled),
            kind,
        };
        explanation.verdict = match replicas {
            0 => format!("{} {key} {why_idle}.", explanation.kind),
            _ => format!("{} {key}: {}.", explanation.kind, explanation.outlook()),
        };
        explanation
    }

    fn alike_pods(self, pods: Vec<&'a Pod>) -> Vec<AlikePods> {
        let mut by_outlook = BTreeMap::<String, AlikePods>::new();
        for set in self.equivalent_pods(pods) {
            let example = self.explain_pod_with(set.pods[0], set.no_scale_up);
            let outlook = match example.state {
                State::FitsNode => "existing nodes have room".into(),
                _ => example.outlook.replace(" for it", ""),
            };
            let alike = by_outlook.entry(outlook.clone()).or_insert(AlikePods { pods: Vec::new(), outlook, example });
            alike.pods.extend(set.pods.iter().map(|pod| pod.key().to_string()));
        }
        let mut sets = Vec::from_iter(by_outlook.into_values());
        sets.sort_by_key(|set| (!set.example.state.gets_no_node(), Reverse(set.pods.len())));
        sets
    }

    fn nodes_kept_by(self, inquiry: &Inquiry, pods: &[&Pod]) -> Vec<KeptNodes> {
        let own_pods = BTreeSet::from_iter(pods.iter().map(|pod| pod.key().to_string()));
        let is_own = |reason: &&NodeObstacle| reason.pod.as_ref().is_some_and(|pod| own_pods.contains(pod));
        let hosts = BTreeSet::from_iter(pods.iter().filter_map(|pod| pod.node()));
        let hosts = hosts.into_iter().filter_map(|name| self.explain_node(inquiry, self.cluster.node_id(name)?));
        let mut by_reason = BTreeMap::<String, KeptNodes>::new();
        for host in hosts.filter(|host| host.group.is_some()) {
            let is_kept_anyway = host.reasons.iter().any(|reason| !is_own(&reason) && !reason.is_timer());
            for reason in host.reasons.iter().filter(is_own) {
                let kept = by_reason.entry(reason.brief.clone()).or_insert_with(|| KeptNodes {
                    reason: reason.brief.clone(),
                    fix: reason.fix.clone(),
                    nodes: Vec::new(),
                    kept_anyway: Vec::new(),
                });
                if kept.nodes.last() != Some(&host.node) {
                    kept.nodes.push(host.node.clone());
                    kept.kept_anyway.extend(is_kept_anyway.then(|| host.node.clone()));
                }
            }
        }
        let mut kept = Vec::from_iter(by_reason.into_values());
        kept.sort_by_key(|kept| Reverse(kept.nodes.len()));
        kept
    }
}

impl WorkloadExplanation {
    pub fn pending_count(&self) -> usize {
        self.pending.iter().map(|set| set.pods.len()).sum()
    }

    /// How many nodes its pods keep from being removed.
    pub fn kept_node_count(&self) -> usize {
        BTreeSet::from_iter(self.keeps.iter().flat_map(|kept| &kept.nodes)).len()
    }

    fn outlook(&self) -> String {
        let noun = if self.kind == "Job" { "pod" } else { "replica" };
        let share = |count: usize, singular: &str, plural: &str| match self.replicas {
            1 => format!("its only {noun} {singular}"),
            all => format!("{count} of {all} {noun}s {}", if count == 1 { singular } else { plural }),
        };
        let pending = share(self.pending_count(), "is pending", "are pending");
        match (&self.pending[..], &self.not_created) {
            ([only], _) => format!("{pending}: {}", only.outlook),
            ([first, ..], _) => format!("{pending}; for {} of them, {}", first.pods.len(), first.outlook),
            ([], Some(NotCreated { count, .. })) => share(*count, "has not been created", "have not been created"),
            ([], None) => {
                let placed = share(self.scheduled, "has a node", "have a node");
                match self.kept_node_count() {
                    0 => placed,
                    count => format!("{placed}; it keeps {} from being removed", counted(count, "node")),
                }
            }
        }
    }
}
