//! Events that say what `tideline explain` says, in the same order: the verdict, the nearest fix, and then the rest.
//!
//! Of these, Cluster Autoscaler has only `NotTriggerScaleUp`. That one keeps its words, since alerts match on them.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use tideline_core::explain::{Explainer, NodeExplanation, Obstacle, PodExplanation};
use tideline_core::model::{HashMap, Time};
use tideline_core::planner::{PodOrHolder, UnremovableReason};
use tideline_core::text::some_of;

use super::EventType::Normal;
use super::{Recorder, Subject};

/// The API server forgets an event after an hour.
const REPEAT_INTERVAL: Duration = Duration::from_mins(45);
/// The limit for groups of equivalent pods, and for nodes. The rest are explained in later scans.
const MAX_EXPLANATIONS_PER_SCAN: usize = 5;
/// Ranking the groups takes time, so further sets of pods get their reasons in alphabetical order.
const MAX_RANKED_SETS: usize = 50;
const MAX_MESSAGE_BYTES: usize = 1000;

/// What has been worked out or said before, so that it need not be again.
#[derive(Default)]
pub(super) struct Explained {
    /// The digests of the facts that have been explained, and when.
    facts: HashMap<u64, Time>,
    /// The last scan's reasons for each set of pods, nearest first, by the digest of a pod and its unranked reasons.
    ranked_reasons: HashMap<u64, String>,
}

impl Explained {
    fn digest(&self, fact: impl Hash) -> u64 {
        self.facts.hasher().hash_one(fact)
    }

    fn is_due(&self, fact: impl Hash) -> bool {
        !self.facts.contains_key(&self.digest(fact))
    }

    fn note(&mut self, fact: impl Hash, now: Time) {
        self.facts.insert(self.digest(fact), now);
    }
}

impl Recorder {
    pub(super) fn explain(&mut self, explainer: Explainer) {
        self.explained.facts.retain(|_, explained_at| explainer.report.at < *explained_at + REPEAT_INTERVAL);
        self.record_not_triggered(explainer);
        self.explain_pods(explainer);
        self.explain_nodes(explainer);
    }

    fn record_not_triggered(&mut self, explainer: Explainer) {
        let mut ranked_before = std::mem::take(&mut self.explained.ranked_reasons);
        for (index, no_scale_up) in explainer.report.no_scale_ups.iter().enumerate() {
            if !self.has_room_for_pods() {
                return;
            }
            let mut reasons = no_scale_up.to_string();
            if index < MAX_RANKED_SETS {
                let digest = self.explained.digest((no_scale_up.pods.first(), &reasons));
                reasons = ranked_before.remove(&digest).unwrap_or_else(|| explainer.reasons_nearest_first(no_scale_up));
                self.explained.ranked_reasons.insert(digest, reasons.clone());
            }
            let message = format!("pod didn't trigger scale-up: {reasons}");
            for pod in &no_scale_up.pods {
                self.record(Subject::Pod(pod.clone()), Normal, "NotTriggerScaleUp", &message, explainer.report.at);
            }
        }
    }

    fn explain_pods(&mut self, explainer: Explainer) {
        let now = explainer.report.at;
        let mut explanations = 0;
        for no_scale_up in &explainer.report.no_scale_ups {
            if !self.has_room_for_pods() {
                return;
            }
            let reasons = self.explained.digest(no_scale_up.to_string());
            let due = Vec::from_iter(no_scale_up.pods.iter().filter(|pod| self.explained.is_due((pod.uid, reasons))));
            let Some(pod) = due.first().and_then(|pod| explainer.cluster.pod(pod.uid)) else { continue };
            if explanations == MAX_EXPLANATIONS_PER_SCAN {
                return;
            }
            explanations += 1;
            let message = about_pod(&explainer.explain_pod_with(pod, Some(no_scale_up)));
            // The message may name a volume claim, which differs from pod to pod.
            let max_pods = if pod.claims.is_empty() { self.pods.capacity() } else { 1 };
            for pod in due.into_iter().take(max_pods) {
                self.record(Subject::Pod(pod.clone()), Normal, "ScaleUpBlocked", &message, now);
                self.explained.note((pod.uid, reasons), now);
            }
        }
    }

    /// Explains why nodes stay, except for routine reasons such as being in use or not being managed.
    fn explain_nodes(&mut self, explainer: Explainer) {
        let fact = |node, unremovable: &UnremovableReason| match unremovable {
            UnremovableReason::Blocked(pod, _) | UnremovableReason::NoRoomFor(PodOrHolder { key: pod, .. }) => {
                (node, std::mem::discriminant(unremovable), Some(pod.clone()))
            }
            _ => (node, std::mem::discriminant(unremovable), None),
        };
        let report = &explainer.report.scale_down;
        let overdue = report.overdue.iter().map(|(node, _, unremovable)| (node, unremovable));
        let kept = overdue.chain(report.kept.iter().map(|(node, unremovable)| (node, unremovable)));
        let kept = kept.filter(|(_, unremovable)| !is_routine(unremovable));
        let due = Vec::from_iter(
            kept.filter(|(node, unremovable)| self.explained.is_due(fact(*node, unremovable)))
                .take(MAX_EXPLANATIONS_PER_SCAN),
        );
        // The other events of this queue matter more.
        if due.is_empty() || self.others.capacity() < self.others.max_capacity() - MAX_EXPLANATIONS_PER_SCAN {
            return;
        }
        let now = explainer.report.at;
        let inquiry = explainer.planner.inquire(explainer.cluster, now);
        for (node, unremovable) in due {
            self.explained.note(fact(node, unremovable), now);
            let Some(explanation) = explainer.cluster.node_id(node).and_then(|id| explainer.explain_node(&inquiry, id))
            else {
                continue;
            };
            self.record(Subject::Node(node.clone()), Normal, "ScaleDownBlocked", &about_node(&explanation), now);
        }
    }
}

fn is_routine(unremovable: &UnremovableReason) -> bool {
    matches!(
        unremovable,
        UnremovableReason::AwaitsReplacement
            | UnremovableReason::BeingDeleted
            | UnremovableReason::BeingReplaced(_)
            | UnremovableReason::Cooldown
            | UnremovableReason::NotManaged
            | UnremovableReason::NotWorthwhileLongEnough { .. }
            | UnremovableReason::OtherChangesFirst
            | UnremovableReason::RefreshUnknown
            | UnremovableReason::Starting
            | UnremovableReason::TooManyRemovals
            | UnremovableReason::Utilized { .. }
    )
}

/// Gives the verdict, what must change in the nearest group, and the other groups. The end is cut first.
fn about_pod(pod: &PodExplanation) -> String {
    let describe = |obstacles: &[Obstacle]| {
        let described = obstacles.iter().map(|it| format!("[{}] {} (fix: {})", it.cause, it.message, it.fix));
        Vec::from_iter(described).join("; ")
    };
    let mut parts = vec![pod.outlook.clone()];
    if !pod.obstacles.is_empty() {
        parts.push(describe(&pod.obstacles));
    }
    if let Some(nearest) = pod.nearest_group().filter(|group| !group.obstacles.is_empty()) {
        parts.push(format!("{}: {}", nearest.short_name, describe(&nearest.obstacles)));
        parts.extend(pod.others.iter().map(|alike| format!("{}: {}", some_of(alike.groups.iter()), alike.obstacle)));
    }
    shortened(parts.join(" | "))
}

/// Gives the verdict, the first reason with its fix, and the other reasons.
fn about_node(node: &NodeExplanation) -> String {
    let mut parts = vec![format!("it {}", node.outlook)];
    for (index, alike) in node.folded_reasons().iter().enumerate() {
        parts.push(if index == 0 {
            format!("{} (fix: {})", alike.message(), alike.first.fix)
        } else {
            alike.message()
        });
    }
    shortened(parts.join(" | "))
}

fn shortened(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES - 40));
        message += "... (`tideline explain` has the rest)";
    }
    message
}
