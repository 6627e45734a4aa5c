//! Everything that keeps one node.

use serde::Serialize;

use super::Explainer;
use super::words::{amount, span};
use crate::model::{Key, NodeId, Pod, keys};
use crate::planner::{BlockingPodReason, Inquiry, PlannedRemoval, RemovalReason, UnremovableReason};

#[derive(Debug, Serialize)]
pub struct NodeExplanation {
    pub node: String,
    pub group: Option<String>,
    /// Of the resource that is requested the most, or of the GPUs.
    pub utilization: f64,
    pub summary: String,
    pub reasons: Vec<NodeObstacle>,
}

#[derive(Debug, Serialize)]
pub struct NodeObstacle {
    /// One of `node`, `group`, `utilization`, `pod`, `pdb`, `room`, `timer` and `limit`.
    pub kind: &'static str,
    pub message: String,
    pub fix: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

const SAFE_TO_EVICT: &str = "annotate it cluster-autoscaler.kubernetes.io/safe-to-evict=true";

fn stay(kind: &'static str, message: impl ToString, fix: impl Into<String>) -> NodeObstacle {
    NodeObstacle { kind, message: message.to_string(), fix: fix.into(), pod: None }
}

impl NodeObstacle {
    /// Reasons are listed from the widest to the narrowest, with the timers last.
    fn rank(&self) -> u8 {
        match self.kind {
            "utilization" => 1,
            "pod" | "pdb" => 2,
            "room" => 3,
            "timer" => 4,
            _ => 0,
        }
    }
}

impl Explainer<'_> {
    pub fn explain_node(self, inquiry: &Inquiry, id: NodeId) -> Option<NodeExplanation> {
        let (node, report) = (self.cluster.slots().get(id)?.node.as_ref()?, &self.report.scale_down);
        let group = self.planner.membership(&node.instance).map(|it| it.group.as_str());
        let findings = inquiry.about(id, report)?;
        let explanation = NodeExplanation {
            node: node.name.to_string(),
            group: group.map(Into::into),
            utilization: (findings.utilization.value * 1000.0).round() / 1000.0,
            summary: String::new(),
            reasons: Vec::new(),
        };
        if let Some(PlannedRemoval { reason, .. }) = self.report.dry_run.removals.iter().find(|it| it.node == node.name)
        {
            let deed = if *reason > RemovalReason::Unready { "replaced" } else { "removed" };
            return Some(NodeExplanation { summary: format!("it would be {deed} now, as {reason}"), ..explanation });
        }
        let mut reasons = Vec::from_iter(
            self.report.halt.map(|halt| stay("limit", format!("nothing is scaled: {halt}"), "mend the unready nodes")),
        );
        if !self.planner.settings().scale_down.enabled {
            reasons.push(stay("limit", "--scale-down-enabled is off", "turn it on"));
        }
        // What holds back its replacement comes before what keeps it from being unneeded.
        let overdue = report.overdue.iter().find(|(name, ..)| *name == node.name);
        reasons.extend(overdue.map(|(.., keep)| self.describe(keep, id, group)));
        let others = findings.keeps.iter().filter(|keep| overdue.is_none_or(|(.., known)| known != *keep));
        let mut others = Vec::from_iter(others.map(|keep| self.describe(keep, id, group)));
        others.sort_by_key(NodeObstacle::rank);
        reasons.extend(others);

        let is_unneeded = report.unneeded.iter().any(|(name, _)| *name == node.name);
        let is_being_replaced = findings.keeps.iter().any(|keep| matches!(keep, UnremovableReason::BeingReplaced(_)));
        let summary = match overdue {
            _ if findings.keeps.contains(&UnremovableReason::BeingDeleted) => "it is being removed".into(),
            _ if is_being_replaced => "it is being replaced".into(),
            _ if is_unneeded => "it is unneeded, and waits for its turn".into(),
            Some((_, reason, _)) => format!("it waits to be replaced, as {reason}"),
            None => {
                let message = format!("once nothing else keeps it, it must stay unneeded for {}", span(findings.wait));
                reasons.extend(group.map(|_| stay("timer", message, "shorten --scale-down-unneeded-time")));
                "it stays".into()
            }
        };
        Some(NodeExplanation { summary, reasons, ..explanation })
    }

    fn describe(self, keep: &UnremovableReason, id: NodeId, group: Option<&str>) -> NodeObstacle {
        let pod = |key: &Key| self.cluster.pods_on(id).find(|pod| pod.key() == *key);
        let of_pod = |key: &Key, stay| NodeObstacle { pod: Some(key.to_string()), ..stay };
        let (kind, fix) = match keep {
            UnremovableReason::Blocked(key, blocker) => return of_pod(key, self.blocked(keep, blocker, pod(key))),
            UnremovableReason::NoRoomFor(key) => {
                let requests = pod(key)
                    .iter()
                    .flat_map(|pod| pod.needs.requests.iter())
                    .filter(|(name, _)| name != "pods")
                    .collect::<Vec<_>>();
                let requests =
                    Vec::from_iter(requests.iter().map(|(name, value)| format!("{name} {}", amount(name, *value))));
                let message =
                    if requests.is_empty() { keep.to_string() } else { format!("{keep} ({})", requests.join(", ")) };
                let fix = "lower its requests, or loosen its selectors, affinity or spread; or try --consolidate";
                return of_pod(key, stay("room", message, fix));
            }
            UnremovableReason::AwaitsCompletion(key) => return of_pod(key, stay("pod", keep, "wait for it to finish")),
            UnremovableReason::NotUnneededLongEnough { until, ready } => {
                let flag = if *ready { "--scale-down-unneeded-time" } else { "--scale-down-unready-time" };
                let message = format!("it must stay unneeded for another {}", span(*until - self.report.at));
                return stay("timer", message, format!("wait, or shorten {flag}"));
            }
            UnremovableReason::GroupAtMinimum => {
                let min = self.report.groups.iter().find(|it| Some(it.name.as_str()) == group).map(|it| it.min);
                let message = format!("{keep}{}", min.map(|min| format!(" of {min}")).unwrap_or_default());
                return stay("group", message, "lower the group's MinSize, and its bound in --nodes if it has one");
            }
            UnremovableReason::CannotGrow { need, .. } => {
                let fix = "let its group grow, such as by raising its MaxSize; see `tideline doctor`".into();
                return NodeObstacle { message: keep.to_string(), fix, ..self.describe(need, id, group) };
            }
            UnremovableReason::NotWorthwhileLongEnough { until } => {
                let message =
                    format!("moving its pods must stay worthwhile for another {}", span(*until - self.report.at));
                return stay("timer", message, "wait, or shorten --consolidate-after");
            }
            UnremovableReason::NoAllocatable(_) => {
                ("utilization", "see to its kubelet, or to the device plugin of that resource")
            }
            UnremovableReason::Postponed { .. } => ("timer", "wait"),
            UnremovableReason::RecentlyUnremovable { .. } => {
                ("timer", "wait, or shorten --unremovable-node-recheck-timeout")
            }
            UnremovableReason::OtherChangesFirst => ("limit", "wait"),
            UnremovableReason::ScaleUpLimit => ("limit", "wait, or raise --max-nodes-per-scaleup"),
            UnremovableReason::NotManaged => {
                ("group", "give its Auto Scaling group the discovery tags, or name it in --nodes")
            }
            UnremovableReason::GroupOverMaximum => ("group", "raise the group's MaxSize"),
            UnremovableReason::ZonesWouldBeUneven => ("group", "suspend the group's AZRebalance process"),
            UnremovableReason::InstanceRefresh | UnremovableReason::RefreshUnknown => ("group", "wait for it to end"),
            UnremovableReason::CloudViewStale | UnremovableReason::ReplacementFailed => {
                ("group", "see `tideline doctor`")
            }
            UnremovableReason::Annotated => ("node", "remove that annotation"),
            UnremovableReason::Unreadable => ("node", "see the log for the field that is at fault"),
            UnremovableReason::KindUnavailable(_) => ("node", "see the log for what the API server answers"),
            UnremovableReason::DeviceUseUnknown => {
                ("node", "see that its ResourceSlices are complete, and that claims can be read")
            }
            UnremovableReason::Suspended => ("node", "resume it"),
            UnremovableReason::UnreadyRemovalDisabled => ("node", "turn that flag on"),
            UnremovableReason::Starting
            | UnremovableReason::BeingDeleted
            | UnremovableReason::BeingReplaced(_)
            | UnremovableReason::AwaitsReplacement
            | UnremovableReason::NoLongerDue => ("node", "wait"),
            UnremovableReason::Utilized { .. } => (
                "utilization",
                "lower its pods' requests, raise --scale-down-utilization-threshold, or try --consolidate",
            ),
            UnremovableReason::Cooldown => ("timer", "wait, or shorten --scale-down-delay-after-add"),
            UnremovableReason::ResourceMinimum(_) => {
                ("limit", "lower the minimum in --cores-total, --memory-total or --gpu-total")
            }
            UnremovableReason::TooManyRemovals => {
                ("limit", "wait, or raise --max-drain-parallelism or --max-scale-down-parallelism")
            }
            UnremovableReason::DisruptionBudget(_) | UnremovableReason::EvictionCap { .. } => {
                ("limit", "wait, or raise that flag")
            }
            UnremovableReason::Headroom => ("limit", "lower --headroom, or the group's tideline.io/headroom tag"),
            UnremovableReason::SavesTooLittle => ("limit", "lower that flag"),
        };
        stay(kind, keep, fix)
    }

    fn blocked(self, keep: &UnremovableReason, blocker: &BlockingPodReason, pod: Option<&Pod>) -> NodeObstacle {
        let fix = match blocker {
            BlockingPodReason::Budget(_) => {
                return stay("pdb", keep, "add a replica, make all its pods ready, or loosen the budget");
            }
            BlockingPodReason::BudgetSetAside(_) => {
                return stay("pdb", keep, "wait for those nodes to go, or loosen the budget");
            }
            BlockingPodReason::ComesBack => format!(
                "take nodeName out of its template, and narrow its tolerations to leave out the taint {}",
                keys::HARD_TAINT
            ),
            BlockingPodReason::SeveralBudgets => {
                let selects = |budget| pod.is_some_and(|pod| self.cluster.selects(budget, &pod.identity));
                let names =
                    self.cluster.budgets.iter().filter(|(_, it)| selects(&it.pods)).map(|(key, _)| key.to_string());
                let message = format!("{keep} ({})", Vec::from_iter(names).join(", "));
                return stay(
                    "pdb",
                    message,
                    "narrow the selectors until only one matches, as Kubernetes evicts no such pod",
                );
            }
            BlockingPodReason::Unreadable => "see the log for the field that is at fault".into(),
            BlockingPodReason::Skipped(skip) => skip.fix(),
            BlockingPodReason::ForeignController(_) => {
                "wait for it, or give --skip-nodes-with-custom-controller-pods=false".into()
            }
            BlockingPodReason::OwnerMissing => "delete the pod".into(),
            BlockingPodReason::TooFewReplicas => "add replicas, or lower that flag".into(),
            BlockingPodReason::NoController => format!("run it from a Deployment or a Job, or {SAFE_TO_EVICT}"),
            BlockingPodReason::CustomController(_) => {
                format!("{SAFE_TO_EVICT}, or give --skip-nodes-with-custom-controller-pods=false")
            }
            BlockingPodReason::YoungSystemPod => {
                "give it a PodDisruptionBudget, or give --skip-nodes-with-system-pods=false".into()
            }
            BlockingPodReason::NotSafeToEvict | BlockingPodReason::DoNotDisrupt => {
                "remove that annotation, or wait for the pod to end".into()
            }
            BlockingPodReason::LocalStorage(volume) => {
                format!(
                    "if the data may be lost, annotate it cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes={volume}"
                )
            }
            BlockingPodReason::StillRunning => "wait for it to finish".into(),
        };
        stay("pod", keep, fix)
    }
}
