//! Which events a notice or a report makes. Reasons and messages are Cluster Autoscaler's, since alerts match on them.

use tideline_core::explain::Explainer;
use tideline_core::model::{Cluster, Request, Time, keys};
use tideline_core::planner::{
    AbortReason, FailureKind, NoScaleUpReason, Notice, RemovalInfo, Report, Resize, Utilization,
};

use super::EventType::{Normal, Warning};
use super::{Recorder, Subject};
use crate::controller::status::failure_code;

impl Recorder {
    /// `shown` is the notice with its group's short name, for the events that are Tideline's own. Those of Cluster
    /// Autoscaler keep the full name.
    pub fn on_notice(&mut self, notice: &Notice, shown: &Notice, cluster: &Cluster, now: Time) {
        let mut record =
            |subject, event_type, reason, message: &str| self.record(subject, event_type, reason, message, now);
        match notice {
            Notice::Expander(remark) => record(Subject::Priorities, Warning, remark.reason(), &remark.to_string()),
            Notice::ScalingUp(Resize { group, from, to, max, .. }) => {
                let message = format!("Scale-up: setting group {group} size to {to} instead of {from} (max: {max})");
                record(Subject::Status, Normal, "ScaledUpGroup", &message);
            }
            Notice::ScaledUp { resize: Resize { group, from, to, max, .. }, pods, .. } => {
                let message = format!("Scale-up: group {group} size set to {to} instead of {from} (max: {max})");
                record(Subject::Status, Normal, "ScaledUpGroup", &message);
                let message = format!("pod triggered scale-up: [{{{group} {from}->{to} (max: {max})}}]");
                for pod in pods {
                    record(Subject::Pod(pod.clone()), Normal, "TriggeredScaleUp", &message);
                }
            }
            Notice::ScaleUpFailed { group, nodes, failure, .. } => {
                let (reason, message) = match failure.kind {
                    FailureKind::Resize => {
                        ("FailedToScaleUpGroup", format!("Scale-up failed for group {group}: {failure}"))
                    }
                    FailureKind::Timeout => ("ScaleUpTimedOut", failure.to_string()),
                    _ => {
                        let cause = format!("OutOfResource.{}; source errors: {failure}", failure_code(failure));
                        ("ScaleUpFailed", format!("Failed adding {nodes} nodes to group {group} due to {cause}"))
                    }
                };
                record(Subject::Status, Warning, reason, &message);
            }
            Notice::UnregisteredRemoved { provider_id, .. } => {
                let message = format!("Removed unregistered node {provider_id}");
                record(Subject::Status, Normal, "DeleteUnregistered", &message);
            }
            Notice::UnregisteredRemovalFailed { provider_id, error, .. } => {
                let message = format!("Failed to remove node {provider_id}: {error}");
                record(Subject::Status, Warning, "DeleteUnregisteredFailed", &message);
            }
            Notice::RemovalStarted { removal: removal @ RemovalInfo { node, empty: true, .. }, .. } => {
                record(
                    Subject::Status,
                    Normal,
                    "ScaleDownEmpty",
                    &with_reason(format!("Scale-down: removing empty node \"{node}\""), removal),
                );
            }
            Notice::RemovalStarted { removal: removal @ RemovalInfo { node, .. }, utilization, pods } => {
                let Utilization { cpu, memory, gpu, resource, value } = utilization;
                let pods = pods.iter().map(|pod| pod.name.as_str()).collect::<Vec<_>>().join(",");
                let utilization = format!("{{{cpu} {memory} {gpu} 0 {resource} {value}}}");
                let message =
                    format!("Scale-down: removing node {node}, utilization: {utilization}, pods to reschedule: {pods}");
                record(Subject::Status, Normal, "ScaleDown", &with_reason(message, removal));
            }
            Notice::NodeMarked { node } => {
                record(
                    Subject::Node(node.clone()),
                    Normal,
                    "ScaleDown",
                    "marked the node as toBeDeleted/unschedulable",
                );
            }
            Notice::PodEvicted { pod, .. } => {
                record(Subject::Pod(pod.clone()), Normal, "ScaleDown", "deleting pod for node scale down")
            }
            Notice::EvictionFailed { pod, .. } => {
                record(Subject::Pod(pod.clone()), Warning, "ScaleDownFailed", "failed to delete pod for ScaleDown");
            }
            Notice::NodeRemoved { removal: removal @ RemovalInfo { node, empty, .. }, .. } => {
                let message = with_reason("nodes removed by cluster autoscaler".into(), removal);
                record(Subject::Node(node.clone()), Normal, "ScaleDown", &message);
                let (reason, message) = match empty {
                    true => ("ScaleDownEmpty", format!("Scale-down: empty node {node} removed")),
                    false => ("ScaleDown", format!("Scale-down: node {node} removed with drain")),
                };
                record(Subject::Status, Normal, reason, &with_reason(message, removal));
            }
            Notice::RemovalFailed { removal, why } => {
                let step = match why {
                    AbortReason::CannotMark(_) => "mark the node as toBeDeleted/unschedulable",
                    _ if removal.empty => "delete empty node",
                    _ => "drain and delete node",
                };
                record(
                    Subject::Node(removal.node.clone()),
                    Warning,
                    "ScaleDownFailed",
                    &format!("failed to {step}: {why}"),
                );
            }
            Notice::NodeRestored { node } => {
                let message = format!("removed {} taint from node {node}", keys::TO_BE_DELETED_TAINT);
                record(Subject::Node(node.clone()), Normal, "ClusterAutoscalerCleanup", &message);
            }
            Notice::NodeRestoredInPart { node } => {
                record(Subject::Node(node.clone()), Warning, "ClusterAutoscalerCleanup", &shown.to_string());
            }
            Notice::WriteRefused { .. } => record(Subject::Status, Warning, "WriteRefused", &shown.to_string()),
            Notice::TerminationsAbandoned { .. } => {
                record(Subject::Status, Normal, "ClusterAutoscalerCleanup", &shown.to_string());
            }
            Notice::CapacityOwed { .. } => record(Subject::Status, Warning, "CapacityOwed", &shown.to_string()),
            Notice::CordonedToCancel { nodes, .. } => {
                for node in nodes {
                    record(Subject::Node(node.clone()), Normal, "CancellingCapacity", &shown.to_string());
                }
            }
            Notice::NodeRestoreFailed { node, error } => {
                let message = format!("failed to clean {} on node {node}: {error}", keys::TO_BE_DELETED_TAINT);
                record(Subject::Node(node.clone()), Warning, "ClusterAutoscalerCleanup", &message);
            }
            Notice::Recycling { node, .. } => {
                record(Subject::Node(node.clone()), Normal, "Replacing", &shown.to_string())
            }
            Notice::Consolidating { nodes, .. } => {
                for node in nodes {
                    record(Subject::Node(node.clone()), Normal, "Consolidating", &shown.to_string());
                }
            }
            Notice::ReplacementDropped { nodes, .. } => {
                for node in nodes {
                    record(Subject::Node(node.clone()), Normal, "ReplacementDropped", &shown.to_string());
                }
            }
            Notice::Interrupted { node, .. } => {
                record(Subject::Node(node.clone()), Warning, "Interrupted", &shown.to_string())
            }
            Notice::ControlBegan { control, .. } | Notice::ControlEnded { control, .. } => {
                let reason =
                    if matches!(notice, Notice::ControlBegan { .. }) { "ControlBegan" } else { "ControlEnded" };
                record(Subject::Controls(cluster.controls_uid), Normal, reason, &shown.to_string());
                if let Request::Drain { node, .. } = &control.request {
                    record(Subject::Node(node.clone()), Normal, reason, &shown.to_string());
                }
            }
            Notice::ControlMalformed { .. } => {
                record(Subject::Controls(cluster.controls_uid), Warning, "ControlMalformed", &shown.to_string())
            }
            Notice::SurgeStarted { pod, .. } | Notice::PodSurged { pod, .. } => {
                record(Subject::Pod(pod.clone()), Normal, "Surge", &shown.to_string())
            }
            Notice::SurgeFailed { pod, .. } => {
                record(Subject::Pod(pod.clone()), Warning, "SurgeFailed", &shown.to_string())
            }
            Notice::NodeVacated { .. }
            | Notice::PricesRead { .. }
            | Notice::PricesUnreadable { .. }
            | Notice::OverlayIgnored { .. }
            | Notice::StatusFailed { .. }
            | Notice::DeletionCostRefused { .. }
            | Notice::Verdict { .. }
            | Notice::QueueUnusable(_)
            | Notice::SignalChanged(_)
            | Notice::GroupFound { .. }
            | Notice::GroupLost { .. }
            | Notice::ReplyIncomplete { .. }
            | Notice::NodeUncordoned { .. }
            | Notice::GroupWarning { .. }
            | Notice::CloudUnreadable(_)
            | Notice::CloudReadable
            | Notice::CapacityCancelled { .. } => {}
        }
    }

    pub fn on_report(&mut self, explainer: Explainer) {
        self.record_no_scale_up(explainer.report, explainer.planner.settings().limits.max_nodes);
        self.explain(explainer);
    }

    fn record_no_scale_up(&mut self, report: &Report, max_nodes: Option<u32>) {
        if let Some(halt) = report.halt {
            self.record(Subject::Status, Warning, "ClusterUnhealthy", &halt.to_string(), report.at);
        }
        let mut reasons = report.no_scale_ups.iter().flat_map(|no_scale_up| &no_scale_up.refusals);
        if let Some(max) = max_nodes
            && reasons.any(|(reason, _)| *reason == NoScaleUpReason::MaxNodesTotal)
        {
            let message = format!("Max total nodes in cluster reached: {max}");
            self.record(Subject::Status, Warning, "MaxNodesTotalReached", &message, report.at);
        }
    }
}

/// Adds why a node goes to Cluster Autoscaler's message, which stays at the start.
fn with_reason(message: String, removal: &RemovalInfo) -> String {
    format!("{message}; reason: {}", removal.why())
}
