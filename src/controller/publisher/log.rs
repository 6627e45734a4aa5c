//! The log: a line for each thing that happens or changes, and silence otherwise.

use std::hash::{BuildHasher, Hash};

use tideline_core::model::HashSet;
use tideline_core::planner::{Halt, Notice, PodOrHolder, Report, UnremovableReason};
use tideline_core::text::{counted, some_of};
use tracing::{debug, info, warn};

/// The limit for each scan and topic. The rest are logged in later scans.
const MAX_LINES: usize = 20;

/// Logs the planner's notices, and what is new in each report.
#[derive(Default)]
pub struct DecisionLog {
    halt: Option<Halt>,
    expander_warnings: HashSet<String>,
    no_scale_up: LoggedFacts,
    unneeded: LoggedFacts,
    kept: LoggedFacts,
    overdue: LoggedFacts,
}

/// The digests of the facts that have been logged and still hold.
#[derive(Default)]
struct LoggedFacts(HashSet<u64>);

impl LoggedFacts {
    /// Logs the facts whose keys are new, and forgets those that no longer hold.
    fn log_new<K: Hash, T>(&mut self, facts: impl Iterator<Item = (K, T)>, mut log: impl FnMut(T)) {
        let mut still_true = HashSet::with_hasher(self.0.hasher().clone());
        let mut lines = 0;
        for (key, fact) in facts {
            let digest = self.0.hasher().hash_one(key);
            if self.0.contains(&digest) {
                still_true.insert(digest);
            } else if lines < MAX_LINES && still_true.insert(digest) {
                lines += 1;
                log(fact);
            }
        }
        self.0 = still_true;
    }
}

impl DecisionLog {
    /// The message is that of `shown`, which has the group's short name. The field `group` has the full name.
    pub fn on_notice(&mut self, notice: &Notice, shown: &Notice) {
        let (group, node) = subjects(notice);
        match notice {
            Notice::ScalingUp(_) | Notice::NodeMarked { .. } | Notice::PodEvicted { awaited: false, .. } => {
                debug!(group, node, "{shown}");
            }
            Notice::Expander(remark) => {
                if self.expander_warnings.insert(remark.to_string()) {
                    warn!("{notice}");
                }
            }
            Notice::GroupLost { .. }
            | Notice::GroupWarning { .. }
            | Notice::WriteRefused { .. }
            | Notice::CapacityOwed { .. }
            | Notice::NodeRestoredInPart { .. }
            | Notice::CloudUnreadable(_)
            | Notice::ScaleUpFailed { .. }
            | Notice::UnregisteredRemoved { .. }
            | Notice::UnregisteredRemovalFailed { .. }
            | Notice::EvictionFailed { .. }
            | Notice::RemovalFailed { .. }
            | Notice::PricesUnreadable { .. }
            | Notice::OverlayIgnored { .. }
            | Notice::StatusFailed { .. }
            | Notice::DeletionCostRefused { .. }
            | Notice::Interrupted { .. }
            | Notice::ControlMalformed { .. }
            | Notice::SurgeFailed { .. }
            | Notice::QueueUnusable(_)
            | Notice::NodeRestoreFailed { .. } => warn!(group, node, "{shown}"),
            Notice::SignalChanged(signal) if signal.is_in_trouble() => warn!("{shown}"),
            _ => info!(group, node, "{shown}"),
        }
    }

    pub fn on_report(&mut self, report: &Report) {
        self.log_halt(report);
        self.log_no_scale_ups(report);
        self.log_scale_down(report);
    }

    fn log_halt(&mut self, report: &Report) {
        match (std::mem::replace(&mut self.halt, report.halt), report.halt) {
            (before, Some(halt)) if before != Some(halt) => {
                warn!(
                    "nothing is scaled, with {} of {} nodes unready: {halt}",
                    report.nodes.unready,
                    report.nodes.registered()
                );
            }
            (Some(_), None) => info!("the cluster is healthy again"),
            _ => {}
        }
    }

    fn log_no_scale_ups(&mut self, report: &Report) {
        let no_scale_up = report.no_scale_ups.iter().map(|no_scale_up| {
            let reasons = no_scale_up.to_string();
            ((no_scale_up.pods.first().map(|pod| pod.uid), reasons.clone()), (&no_scale_up.pods, reasons))
        });
        self.no_scale_up.log_new(no_scale_up, |(pods, reasons)| {
            info!(
                "no group can grow for {} ({}): {reasons}",
                counted(pods.len(), "pod"),
                some_of(pods.iter().map(|pod| &pod.key))
            );
        });
    }

    fn log_scale_down(&mut self, report: &Report) {
        let unneeded = report.scale_down.unneeded.iter().map(|(node, _)| (node, node.as_str()));
        self.unneeded.log_new(unneeded, |node| info!(node, "node {node} is unneeded"));
        let held_by_a_pod = report.scale_down.kept.iter().filter_map(|(node, unremovable)| match unremovable {
            UnremovableReason::Blocked(pod, _)
            | UnremovableReason::NoRoomFor(PodOrHolder { key: pod, .. })
            | UnremovableReason::AwaitsCompletion(pod) => Some(((node, pod), (node.as_str(), unremovable))),
            _ => None,
        });
        self.kept.log_new(held_by_a_pod, |(node, unremovable)| {
            info!(node, "node {node} is underused, but stays because {unremovable}")
        });
        let is_routine = |unremovable: &UnremovableReason| {
            matches!(
                unremovable,
                UnremovableReason::TooManyRemovals
                    | UnremovableReason::AwaitsReplacement
                    | UnremovableReason::RefreshUnknown
            )
        };
        let overdue = report.scale_down.overdue.iter().filter(|(.., unremovable)| !is_routine(unremovable));
        let overdue =
            overdue.map(|entry @ (node, _, unremovable)| ((node, std::mem::discriminant(unremovable)), entry));
        self.overdue.log_new(overdue, |(node, reason, unremovable)| {
            info!(node = node.as_str(), "node {node} should go, as {reason}, but stays because {unremovable}")
        });
    }
}

/// The group and the node that a notice is about, as fields to filter on.
fn subjects(notice: &Notice) -> (Option<&str>, Option<&str>) {
    match notice {
        Notice::GroupFound { group, .. }
        | Notice::GroupLost { group }
        | Notice::GroupWarning { group, .. }
        | Notice::ReplyIncomplete { group, .. }
        | Notice::WriteRefused { group, .. }
        | Notice::CordonedToCancel { group, .. }
        | Notice::CapacityOwed { group, .. }
        | Notice::TerminationsAbandoned { group, .. }
        | Notice::ScaleUpFailed { group, .. }
        | Notice::CapacityCancelled { group, .. }
        | Notice::UnregisteredRemoved { group, .. }
        | Notice::UnregisteredRemovalFailed { group, .. } => (Some(group), None),
        Notice::ScalingUp(resize) | Notice::ScaledUp { resize, .. } => (Some(&resize.group), None),
        Notice::RemovalStarted { removal, .. }
        | Notice::NodeRemoved { removal, .. }
        | Notice::RemovalFailed { removal, .. } => (Some(&removal.group), Some(&removal.node)),
        Notice::NodeMarked { node }
        | Notice::PodEvicted { node, .. }
        | Notice::EvictionFailed { node, .. }
        | Notice::SurgeStarted { node, .. }
        | Notice::PodSurged { node, .. }
        | Notice::SurgeFailed { node, .. }
        | Notice::NodeRestored { node }
        | Notice::NodeRestoredInPart { node }
        | Notice::NodeUncordoned { node }
        | Notice::NodeRestoreFailed { node, .. } => (None, Some(node)),
        Notice::Recycling { node, .. } | Notice::Interrupted { node, .. } | Notice::NodeVacated { node } => {
            (None, Some(node))
        }
        Notice::Consolidating { nodes, .. } | Notice::ReplacementDropped { nodes, .. } => {
            (None, nodes.first().map(|node| node.as_str()))
        }
        Notice::CloudUnreadable(_)
        | Notice::CloudReadable
        | Notice::Expander(_)
        | Notice::PricesRead { .. }
        | Notice::PricesUnreadable { .. }
        | Notice::OverlayIgnored { .. }
        | Notice::StatusFailed { .. }
        | Notice::DeletionCostRefused { .. }
        | Notice::Verdict { .. }
        | Notice::ControlBegan { .. }
        | Notice::ControlEnded { .. }
        | Notice::ControlMalformed { .. }
        | Notice::SignalChanged(_)
        | Notice::QueueUnusable(_) => (None, None),
    }
}
