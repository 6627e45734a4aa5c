//! Events that say what `tideline explain` says. Cluster Autoscaler has none like them.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use tideline_core::explain::{Explainer, Obstacle, PodExplanation};
use tideline_core::model::{HashMap, Time};
use tideline_core::planner::UnremovableReason;
use tideline_core::text::some_of;

use super::EventType::Normal;
use super::{Recorder, Subject};

/// The API server forgets an event after an hour.
const REPEAT_INTERVAL: Duration = Duration::from_mins(45);
/// The limit for groups of equivalent pods, and for nodes. The rest are explained in later scans.
const MAX_EXPLANATIONS_PER_SCAN: usize = 5;
const MAX_MESSAGE_BYTES: usize = 1000;

/// The digests of the facts that have been explained, and when.
#[derive(Default)]
pub(super) struct Explained(HashMap<u64, Time>);

impl Explained {
    fn is_due(&self, fact: impl Hash) -> bool {
        !self.0.contains_key(&self.0.hasher().hash_one(fact))
    }

    fn note(&mut self, fact: impl Hash, now: Time) {
        self.0.insert(self.0.hasher().hash_one(fact), now);
    }
}

impl Recorder {
    pub(super) fn explain(&mut self, explainer: Explainer) {
        self.explained.0.retain(|_, explained_at| explainer.report.at < *explained_at + REPEAT_INTERVAL);
        self.explain_pods(explainer);
        self.explain_nodes(explainer);
    }

    fn explain_pods(&mut self, explainer: Explainer) {
        let now = explainer.report.at;
        let mut explanations = 0;
        for no_scale_up in &explainer.report.no_scale_ups {
            if !self.has_room_for_pods() {
                return;
            }
            let reasons = self.explained.0.hasher().hash_one(no_scale_up.to_string());
            let due = Vec::from_iter(no_scale_up.pods.iter().filter(|pod| self.explained.is_due((pod.uid, reasons))));
            let Some(pod) = due.first().and_then(|pod| explainer.cluster.pod(pod.uid)) else { continue };
            if explanations == MAX_EXPLANATIONS_PER_SCAN {
                return;
            }
            explanations += 1;
            let message = in_one_line(&explainer.explain_pod_with(pod, Some(no_scale_up)));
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
            UnremovableReason::Blocked(pod, _) | UnremovableReason::NoRoomFor(pod) => {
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
            let reasons = Vec::from_iter(explanation.reasons.into_iter().map(|reason| reason.message));
            let message = shortened(format!("{}: {}", explanation.summary, reasons.join("; ")));
            self.record(Subject::Node(node.clone()), Normal, "ScaleDownBlocked", &message, now);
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

fn in_one_line(explanation: &PodExplanation) -> String {
    let describe = |obstacles: &[Obstacle]| {
        Vec::from_iter(
            obstacles
                .iter()
                .map(|obstacle| format!("[{}] {} (fix: {})", obstacle.cause, obstacle.message, obstacle.fix)),
        )
        .join("; ")
    };
    let by_groups = explanation.by_obstacles().into_iter().filter(|(_, obstacles)| !obstacles.is_empty());
    let by_groups = by_groups.map(|(groups, obstacles)| format!("{}: {}", some_of(groups.iter()), describe(obstacles)));
    let own = Some(describe(&explanation.obstacles)).filter(|own| !own.is_empty());
    shortened(Vec::from_iter(own.into_iter().chain(by_groups)).join(" | "))
}

fn shortened(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES - 40));
        message += "... (`tideline explain` has the rest)";
    }
    message
}
