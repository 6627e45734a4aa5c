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
const REPEAT: Duration = Duration::from_mins(45);
/// Of pods' kinds, and of nodes. The rest get their turn in later scans.
const MAX_IN_A_SCAN: usize = 5;
const MAX_MESSAGE: usize = 1000;

/// What has been explained, and when.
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
        self.explained.0.retain(|_, at| explainer.report.at < *at + REPEAT);
        self.explain_pods(explainer);
        self.explain_nodes(explainer);
    }

    fn explain_pods(&mut self, explainer: Explainer) {
        let (now, mut turns) = (explainer.report.at, 0..MAX_IN_A_SCAN);
        for unhelped in &explainer.report.unhelped {
            if !self.has_room_for_pods() {
                return;
            }
            let reasons = self.explained.0.hasher().hash_one(unhelped.to_string());
            let due = Vec::from_iter(unhelped.pods.iter().filter(|pod| self.explained.is_due((pod.uid, reasons))));
            let Some(pod) = due.first().and_then(|pod| explainer.cluster.pod(pod.uid)) else { continue };
            if turns.next().is_none() {
                return;
            }
            let message = in_one_line(&explainer.explain_as_one_of(pod, Some(unhelped)));
            // Another pod's claim has another name.
            for pod in due.into_iter().take(if pod.claims.is_empty() { self.pods.capacity() } else { 1 }) {
                self.record(Subject::Pod(pod.clone()), Normal, "ScaleUpBlocked", &message, now);
                self.explained.note((pod.uid, reasons), now);
            }
        }
    }

    /// Not those that are simply in use, or not ours.
    fn explain_nodes(&mut self, explainer: Explainer) {
        let fact = |node, keep: &UnremovableReason| match keep {
            UnremovableReason::Blocked(pod, _) | UnremovableReason::NoRoomFor(pod) => {
                (node, std::mem::discriminant(keep), Some(pod.clone()))
            }
            _ => (node, std::mem::discriminant(keep), None),
        };
        let report = &explainer.report.scale_down;
        let overdue = report.overdue.iter().map(|(node, _, keep)| (node, keep));
        let kept = overdue.chain(report.kept.iter().map(|(node, keep)| (node, keep)));
        let kept = kept.filter(|(_, keep)| !is_routine(keep));
        let due =
            Vec::from_iter(kept.filter(|(node, keep)| self.explained.is_due(fact(*node, keep))).take(MAX_IN_A_SCAN));
        // The other events of this queue matter more.
        if due.is_empty() || self.others.capacity() < self.others.max_capacity() - MAX_IN_A_SCAN {
            return;
        }
        let (now, inquiry) = (explainer.report.at, explainer.planner.inquire(explainer.cluster, explainer.report.at));
        for (node, keep) in due {
            self.explained.note(fact(node, keep), now);
            let Some(it) = explainer.cluster.node_id(node).and_then(|id| explainer.explain_node(&inquiry, id)) else {
                continue;
            };
            let reasons = Vec::from_iter(it.reasons.into_iter().map(|reason| reason.message));
            let message = shortened(format!("{}: {}", it.summary, reasons.join("; ")));
            self.record(Subject::Node(node.clone()), Normal, "ScaleDownBlocked", &message, now);
        }
    }
}

fn is_routine(keep: &UnremovableReason) -> bool {
    matches!(
        keep,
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
    let tell = |obstacles: &[Obstacle]| {
        Vec::from_iter(obstacles.iter().map(|it| format!("[{}] {} (fix: {})", it.cause, it.message, it.fix))).join("; ")
    };
    let by_groups = explanation.by_obstacles().into_iter().filter(|(_, obstacles)| !obstacles.is_empty());
    let by_groups = by_groups.map(|(groups, obstacles)| format!("{}: {}", some_of(groups.iter()), tell(obstacles)));
    let own = Some(tell(&explanation.obstacles)).filter(|own| !own.is_empty());
    shortened(Vec::from_iter(own.into_iter().chain(by_groups)).join(" | "))
}

fn shortened(mut message: String) -> String {
    if message.len() > MAX_MESSAGE {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE - 40));
        message += "... (`tideline explain` has the rest)";
    }
    message
}
