//! Sums up why a node stays: each reason in a few words, reasons that are alike folded together, and the verdict.

use super::node::{NodeExplanation, NodeObstacle};
use crate::planner::{BlockingPodReason, ControlReport, ControlState, UnremovableReason};
use crate::text::{counted, some_of};

/// The summary of a node that is neither unneeded nor due for replacement.
pub(super) const STAYS: &str = "it stays";
pub(super) const SCALE_DOWN_IS_PAUSED: &str = "scale-down is paused";

/// Reasons for keeping one node that differ only in the pod that they are about.
pub struct AlikeReasons<'e> {
    pub first: &'e NodeObstacle,
    pub other_pods: Vec<&'e str>,
}

impl AlikeReasons<'_> {
    /// The first reason's message, followed by the other pods.
    pub fn message(&self) -> String {
        match self.other_pods.len() {
            0 => self.first.message.clone(),
            _ => format!("{}; likewise {}", self.first.message, some_of(self.other_pods.iter())),
        }
    }
}

impl NodeExplanation {
    /// Returns what keeps the node now, in the order of `reasons`.
    pub fn folded_reasons(&self) -> Vec<AlikeReasons<'_>> {
        fold(&self.reasons)
    }
}

fn fold(reasons: &[NodeObstacle]) -> Vec<AlikeReasons<'_>> {
    let mut folded = Vec::<AlikeReasons>::new();
    for reason in reasons.iter().filter(|reason| !reason.comes_later) {
        match (&reason.pod, folded.iter_mut().find(|alike| alike.first.brief == reason.brief)) {
            (Some(pod), Some(alike)) => alike.other_pods.push(pod),
            _ => folded.push(AlikeReasons { first: reason, other_pods: Vec::new() }),
        }
    }
    folded
}

/// Says what becomes of a node, in words that follow its name. `summary` is a sentence that begins with "it".
pub(super) fn outlook(summary: &str, reasons: &[NodeObstacle], drain: Option<&ControlReport>) -> String {
    if let Some(ControlReport { state, control: Some(drain), .. }) = drain {
        let progress = if *state == ControlState::Blocked { "waits to be drained" } else { "is being drained" };
        return format!("{progress} on request{}", drain.origin);
    }
    let predicate = summary.trim_start_matches("it ");
    match &fold(reasons)[..] {
        [only] if summary == STAYS => format!("{predicate}: {}", only.first.brief),
        [first, rest @ ..] if summary == STAYS => {
            format!("{predicate}: {} (and {})", first.first.brief, counted(rest.len(), "more reason"))
        }
        [first, ..] if first.first.brief == SCALE_DOWN_IS_PAUSED && summary.contains("waits") => {
            format!("{predicate}; {SCALE_DOWN_IS_PAUSED}")
        }
        _ => predicate.into(),
    }
}

/// Says why a node stays without naming a pod or a figure of that node, so that it holds for several alike.
pub(super) fn brief(reason: &UnremovableReason) -> String {
    if let Some(holder) = reason.holder() {
        return format!("it holds room {}", holder.purpose);
    }
    match reason {
        UnremovableReason::Blocked(_, BlockingPodReason::Budget(budget)) => {
            format!("PodDisruptionBudget {budget} allows no eviction")
        }
        UnremovableReason::Blocked(_, BlockingPodReason::LocalStorage(_)) => "a pod has local storage".into(),
        UnremovableReason::Blocked(_, blocking) => format!("a pod {blocking}"),
        UnremovableReason::NoRoomFor(_) => "a pod fits no other node".into(),
        UnremovableReason::AwaitsCompletion(_) => "a pod has yet to finish".into(),
        UnremovableReason::Utilized { .. } => "it is in use".into(),
        UnremovableReason::Paused(_) => SCALE_DOWN_IS_PAUSED.into(),
        UnremovableReason::NotUnneededLongEnough { .. } => "it is unneeded, and its timer is running".into(),
        UnremovableReason::NotWorthwhileLongEnough { .. } => "--consolidate-after has not passed".into(),
        UnremovableReason::RecentlyUnremovable { .. } => "it could not be emptied a moment ago".into(),
        UnremovableReason::Postponed { .. } => "its replacement has been put off".into(),
        UnremovableReason::EvictionCap { .. } => "--max-evictions-per-hour has been reached".into(),
        UnremovableReason::CannotGrow { .. } => "its group cannot grow to replace it".into(),
        other => other.to_string(),
    }
}
