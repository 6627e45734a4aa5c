//! Explains every reason why Tideline does not remove one node.

use serde::Serialize;
use tideline_cloudprovider::{Blocker, Vocabulary};

use super::Explainer;
use super::cost_mode::{ExitExplanation, MoveExplanation};
use super::node_verdict::{self, SCALE_DOWN_IS_PAUSED, STAYS};
use super::words::{amount, span};
use crate::model::{Control, Key, NodeId, PauseScope, Pod, Request, keys};
use crate::planner::settings::ConsolidationSettings;
use crate::planner::{
    BlockingPodReason, ControlReport, ControlState, Inquiry, PlannedRemoval, PodOrHolder, Purpose, RemovalReason,
    UnremovableReason,
};
use crate::text::{counted, operand};

/// What `tideline explain node/NAME` shows. Events and the status page use it too.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeExplanation {
    pub node: String,
    /// The answer in one sentence.
    pub verdict: String,
    /// The part of the verdict that follows the node's name.
    #[serde(skip)]
    pub outlook: String,
    pub group: Option<String>,
    /// The name to show for the group. It is the full name if the group has no other.
    pub group_short_name: Option<String>,
    /// The drain that an operator has asked for, unless it is over.
    pub drain: Option<ControlReport>,
    /// The requested share of the node's most requested resource, or of its GPUs.
    pub utilization: f64,
    pub summary: String,
    pub reasons: Vec<NodeObstacle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_order: Option<ExitExplanation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_move: Option<MoveExplanation>,
}

/// One reason why the node is not removed, and what would change that.
#[derive(Debug, Serialize)]
pub struct NodeObstacle {
    /// The category, which is one of the constants in `kind`.
    pub kind: &'static str,
    pub message: String,
    pub fix: String,
    /// The pod that the reason is about, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The reason in a few words, which are the same for reasons that differ only in their pod.
    #[serde(skip)]
    pub brief: String,
    /// This is the timer that starts only once nothing else keeps the node.
    #[serde(skip)]
    pub(super) comes_later: bool,
}

const SAFE_TO_EVICT: &str = "annotate it cluster-autoscaler.kubernetes.io/safe-to-evict=true";

/// The categories of a [`NodeObstacle`], as they appear in the output.
mod kind {
    pub const NODE: &str = "node";
    pub const GROUP: &str = "group";
    pub const LIMIT: &str = "limit";
    pub const UTILIZATION: &str = "utilization";
    pub const POD: &str = "pod";
    pub const PDB: &str = "pdb";
    pub const ROOM: &str = "room";
    pub const TIMER: &str = "timer";
}

fn obstacle(kind: &'static str, message: impl ToString, fix: impl Into<String>) -> NodeObstacle {
    let message = message.to_string();
    NodeObstacle { kind, brief: message.clone(), message, fix: fix.into(), pod: None, comes_later: false }
}

impl NodeObstacle {
    pub(super) fn at_minimum(message: String, vocabulary: &Vocabulary) -> Self {
        obstacle(kind::GROUP, message, vocabulary.fix_minimum).briefly("at its minimum size")
    }

    pub(super) fn of_blocker(message: impl ToString, blocker: &Blocker) -> Self {
        obstacle(kind::GROUP, message, &blocker.fix)
    }

    pub(super) fn is_timer(&self) -> bool {
        self.kind == kind::TIMER
    }

    fn briefly(self, brief: impl Into<String>) -> Self {
        Self { brief: brief.into(), ..self }
    }

    fn about_pod(self, key: &Key) -> Self {
        Self { pod: Some(key.to_string()), ..self }
    }

    /// Reasons are listed from the most general to the most specific, with the timers last.
    fn rank(&self) -> u8 {
        match self.kind {
            kind::UTILIZATION => 1,
            kind::POD | kind::PDB => 2,
            kind::ROOM => 3,
            kind::TIMER => 4,
            _ => 0,
        }
    }
}

impl Explainer<'_> {
    /// Returns `None` if the cluster has no such node, or the inquiry has no findings about it.
    pub fn explain_node(self, inquiry: &Inquiry, id: NodeId) -> Option<NodeExplanation> {
        let node = self.cluster.slots().get(id)?.node.as_ref()?;
        let report = &self.report.scale_down;
        let group = self.planner.membership(&node.instance).map(|membership| membership.group.as_str());
        let findings = inquiry.about(id, report)?;
        let drain = self.requested_drain(&node.name);
        let explanation = |summary: String, mut reasons: Vec<NodeObstacle>| {
            reasons.splice(0..0, drain.map(|drain| describe_drain(drain, &node.name)));
            let outlook = node_verdict::outlook(&summary, &reasons, drain);
            NodeExplanation {
                node: node.name.to_string(),
                verdict: format!("Node {} {outlook}.", node.name),
                outlook,
                group: group.map(Into::into),
                group_short_name: group.map(|group| self.report.group_names.short(group).into()),
                drain: drain.cloned(),
                utilization: (findings.utilization.value * 1000.0).round() / 1000.0,
                summary,
                reasons,
                exit_order: self.explain_exit_place(node),
                best_move: self.explain_best_move(node),
            }
        };
        let planned = self.report.dry_run.removals.iter().find(|removal| removal.node == node.name);
        if let Some(PlannedRemoval { reason, .. }) = planned {
            // The reasons after `Unready` are those for which a node may get a replacement.
            let verb = if *reason > RemovalReason::Unready { "replaced" } else { "removed" };
            return Some(explanation(format!("it would be {verb} now, as {reason}"), Vec::new()));
        }

        let mut reasons = self.obstacles_to_any_removal(group);
        let describe = |unremovable: &UnremovableReason| match unremovable {
            // The pauses are listed already, each with the command that ends it.
            UnremovableReason::Paused(_) => None,
            // A requested drain does not wait for the node to be underused.
            UnremovableReason::Utilized { .. } if drain.is_some() => None,
            _ => Some(self.describe_unremovable(unremovable, id, group).briefly(node_verdict::brief(unremovable))),
        };
        // What delays the node's replacement is listed before what keeps it from being unneeded.
        let overdue = report.overdue.iter().find(|(name, ..)| *name == node.name);
        let delays_replacement = overdue.map(|(.., unremovable)| unremovable);
        reasons.extend(delays_replacement.and_then(describe));
        let others = findings.reasons.iter().filter(|unremovable| delays_replacement != Some(unremovable));
        let mut others = Vec::from_iter(others);
        // The same fake pods may fill this node and also fit no other. That is shown as one reason.
        others.dedup_by(|one, other| one.holder().is_some() && one.holder() == other.holder());
        let mut others: Vec<_> = others.into_iter().filter_map(describe).collect();
        others.sort_by_key(NodeObstacle::rank);
        reasons.extend(others);

        let summary = if findings.reasons.contains(&UnremovableReason::BeingDeleted) {
            "it is being removed".into()
        } else if findings.reasons.iter().any(|unremovable| matches!(unremovable, UnremovableReason::BeingReplaced(_)))
        {
            "it is being replaced".into()
        } else if report.unneeded.iter().any(|(name, _)| *name == node.name) {
            "it is unneeded, and waits to be removed".into()
        } else if let Some((_, reason, _)) = overdue {
            format!("it waits to be replaced, as {reason}")
        } else {
            if group.is_some() && drain.is_none() {
                let message = format!("once nothing else keeps it, it must stay unneeded for {}", span(findings.wait));
                let timer = obstacle(kind::TIMER, message, "shorten --scale-down-unneeded-time");
                reasons.push(NodeObstacle { comes_later: true, ..timer });
            }
            STAYS.into()
        };
        Some(explanation(summary, reasons))
    }

    /// Returns what keeps every node of the group, or of the cluster, whatever runs on it.
    pub(super) fn obstacles_to_any_removal(self, group: Option<&str>) -> Vec<NodeObstacle> {
        let mut obstacles = Vec::new();
        // A node that is in no managed group stays whether or not there is a pause.
        for pause in group.iter().flat_map(|group| self.pauses(PauseScope::ScaleDown, Some(group))) {
            obstacles.push(obstacle(kind::LIMIT, pause.message, pause.fix).briefly(SCALE_DOWN_IS_PAUSED));
        }
        if let Some(halt) = self.report.halt {
            obstacles.push(obstacle(kind::LIMIT, format!("nothing is scaled: {halt}"), "repair the unready nodes"));
        }
        if !self.planner.settings().scale_down.enabled {
            obstacles.push(obstacle(kind::LIMIT, "--scale-down-enabled is off", "turn it on"));
        }
        obstacles
    }

    fn describe_unremovable(self, reason: &UnremovableReason, id: NodeId, group: Option<&str>) -> NodeObstacle {
        if let Some(holder) = reason.holder() {
            return self.describe_held_room(reason, holder);
        }
        let pod = |key: &Key| self.cluster.pods_on(id).find(|pod| pod.key() == *key);
        let drain_command = || {
            let name = self.cluster.slots()[id].node.as_ref().map_or("", |node| &node.name);
            format!("`tideline drain node/{}`", operand(name))
        };
        let (kind, fix) = match reason {
            UnremovableReason::Blocked(key, blocking) => {
                return self.describe_blocking_pod(reason, blocking, pod(key)).about_pod(key);
            }
            UnremovableReason::NoRoomFor(PodOrHolder { key, .. }) => {
                return self.describe_no_room(reason, pod(key)).about_pod(key);
            }
            UnremovableReason::AwaitsCompletion(key) => {
                return obstacle(kind::POD, reason, "wait for it to finish").about_pod(key);
            }
            UnremovableReason::NotUnneededLongEnough { until, ready } => {
                let flag = if *ready { "--scale-down-unneeded-time" } else { "--scale-down-unready-time" };
                let message = format!("it must stay unneeded for another {}", span(*until - self.report.at));
                return obstacle(
                    kind::TIMER,
                    message,
                    format!("wait, or shorten {flag}; to remove it now, run {}", drain_command()),
                );
            }
            UnremovableReason::GroupAtMinimum => {
                let message = match self.report.groups.iter().find(|known| Some(known.name.as_str()) == group) {
                    Some(group) => format!("{reason} of {}", group.min),
                    None => reason.to_string(),
                };
                return NodeObstacle::at_minimum(message, self.vocabulary());
            }
            UnremovableReason::GroupBlocked(blocker) => return NodeObstacle::of_blocker(reason, blocker),
            UnremovableReason::CannotGrow { need, .. } => {
                let fix = "let its group grow, such as by raising its maximum size; see `tideline doctor`".into();
                return NodeObstacle { message: reason.to_string(), fix, ..self.describe_unremovable(need, id, group) };
            }
            UnremovableReason::NotWorthwhileLongEnough { until } => {
                let message =
                    format!("consolidating it must keep saving enough for another {}", span(*until - self.report.at));
                return obstacle(kind::TIMER, message, "wait, or shorten --consolidate-after");
            }
            UnremovableReason::NoAllocatable(_) => {
                (kind::UTILIZATION, "check its kubelet, or the device plugin of that resource")
            }
            UnremovableReason::Postponed { .. } => (kind::TIMER, "wait"),
            UnremovableReason::RecentlyUnremovable { .. } => {
                (kind::TIMER, "wait, or shorten --unremovable-node-recheck-timeout")
            }
            UnremovableReason::OtherChangesFirst => (kind::LIMIT, "wait"),
            UnremovableReason::ScaleUpLimit => (kind::LIMIT, "wait, or raise --max-nodes-per-scaleup"),
            UnremovableReason::NotManaged => (kind::GROUP, self.vocabulary().fix_unmanaged_node),
            UnremovableReason::GroupOverMaximum => (kind::GROUP, "raise the group's MaxSize"),
            UnremovableReason::ZonesWouldBeUneven => (kind::GROUP, "suspend the group's AZRebalance process"),
            UnremovableReason::InstanceRefresh | UnremovableReason::RefreshUnknown => {
                (kind::GROUP, "wait for it to end")
            }
            UnremovableReason::CloudViewStale | UnremovableReason::ReplacementFailed => {
                (kind::GROUP, "see `tideline doctor`")
            }
            UnremovableReason::Paused(_) => (kind::LIMIT, "run `tideline resume`"),
            UnremovableReason::Annotated => (kind::NODE, "remove that annotation"),
            UnremovableReason::Unreadable => (kind::NODE, "see the log for the field that is at fault"),
            UnremovableReason::KindUnavailable(_) => (kind::NODE, "see the log for what the API server answers"),
            UnremovableReason::DeviceUseUnknown => {
                (kind::NODE, "check that its ResourceSlices are complete, and that Tideline can read ResourceClaims")
            }
            UnremovableReason::Suspended => (kind::NODE, "resume it"),
            UnremovableReason::UnreadyRemovalDisabled => (kind::NODE, "turn that flag on"),
            UnremovableReason::Starting
            | UnremovableReason::BeingDeleted
            | UnremovableReason::BeingReplaced(_)
            | UnremovableReason::AwaitsReplacement
            | UnremovableReason::NoLongerDue => (kind::NODE, "wait"),
            UnremovableReason::Utilized { .. } => {
                let more = match self.planner.settings().consolidation {
                    Some(ConsolidationSettings { eviction_price: Some(_), .. }) => "lower --eviction-price",
                    _ => "try --consolidate",
                };
                let fix = format!("lower its pods' requests, raise --scale-down-utilization-threshold, or {more}");
                return obstacle(
                    kind::UTILIZATION,
                    reason,
                    format!("{fix}; to remove it anyway, run {}", drain_command()),
                );
            }
            UnremovableReason::Cooldown => (kind::TIMER, "wait, or shorten --scale-down-delay-after-add"),
            UnremovableReason::ResourceMinimum(_) => {
                (kind::LIMIT, "lower the minimum in --cores-total, --memory-total or --gpu-total")
            }
            UnremovableReason::TooManyRemovals => {
                (kind::LIMIT, "wait, or raise --max-drain-parallelism or --max-scale-down-parallelism")
            }
            UnremovableReason::DisruptionBudget(_) | UnremovableReason::EvictionCap { .. } => {
                (kind::LIMIT, "wait, or raise that flag")
            }
            UnremovableReason::Headroom => (kind::LIMIT, "lower --headroom, or the group's tideline.io/headroom tag"),
            UnremovableReason::Reserved(control) => return describe_reservation(control),
            UnremovableReason::Signalled(..) => (kind::LIMIT, "check the query of that --signal"),
            UnremovableReason::SavesTooLittle => (kind::LIMIT, "lower that flag"),
        };
        obstacle(kind, reason, fix)
    }

    /// Adds the requests of the pod that fits no other node.
    fn describe_no_room(self, reason: &UnremovableReason, pod: Option<&Pod>) -> NodeObstacle {
        let requests = pod.into_iter().flat_map(|pod| pod.needs.requests.iter()).filter(|(name, _)| name != "pods");
        let requests: Vec<_> = requests.map(|(name, value)| format!("{name} {}", amount(&name, value))).collect();
        let message =
            if requests.is_empty() { reason.to_string() } else { format!("{reason} ({})", requests.join(", ")) };
        let more = if self.planner.settings().consolidation.is_none() { "; or try --consolidate" } else { "" };
        obstacle(kind::ROOM, message, format!("lower its requests, or loosen its selectors, affinity or spread{more}"))
    }

    fn describe_held_room(self, reason: &UnremovableReason, holder: &PodOrHolder) -> NodeObstacle {
        let entry = self.report.controls.iter().find(|report| report.entry == holder.key.name);
        let fix = match (holder.purpose, entry.and_then(|entry| entry.control.as_ref())) {
            (Purpose::Reservation, Some(control)) => return describe_reservation(control),
            (Purpose::Buffer, _) => "make the buffer smaller, or delete it",
            (Purpose::Request, _) => "wait for its pods or the end of its booking, or delete the request",
            (Purpose::Forecast, _) => "wait for the rise, or turn that flag off",
            _ => "wait for those pods",
        };
        obstacle(kind::ROOM, reason, fix)
    }

    fn describe_blocking_pod(
        self,
        reason: &UnremovableReason,
        blocking: &BlockingPodReason,
        pod: Option<&Pod>,
    ) -> NodeObstacle {
        let fix = match blocking {
            BlockingPodReason::Budget(_) => {
                return obstacle(kind::PDB, reason, "add a replica, make all its pods ready, or loosen the budget");
            }
            BlockingPodReason::BudgetSetAside(_) => {
                return obstacle(kind::PDB, reason, "wait for those nodes to go, or loosen the budget");
            }
            BlockingPodReason::ComesBack => format!(
                "take nodeName out of its template, and narrow its tolerations to leave out the taint {}",
                keys::TO_BE_DELETED_TAINT
            ),
            BlockingPodReason::SeveralBudgets => {
                let selects = |budget| pod.is_some_and(|pod| self.cluster.selects(budget, &pod.identity));
                let budgets = self.cluster.budgets.iter().filter(|(_, budget)| selects(&budget.pods));
                let names: Vec<_> = budgets.map(|(key, _)| key.to_string()).collect();
                let message = format!("{reason} ({})", names.join(", "));
                return obstacle(
                    kind::PDB,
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
                    "if the data may be lost, annotate it \
                     cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes={volume}"
                )
            }
            BlockingPodReason::Surging => "wait".into(),
            BlockingPodReason::StillRunning => "wait for it to finish".into(),
        };
        obstacle(kind::POD, reason, fix)
    }
}

fn describe_reservation(control: &Control) -> NodeObstacle {
    let subject = match &control.request {
        Request::Reserve(reservation) => reservation.room.subject_as_arguments(|name| operand(name).into()),
        _ => String::new(),
    };
    let fix = format!("wait for its end, or run `tideline reserve{subject} --cancel`");
    obstacle(kind::LIMIT, UnremovableReason::Reserved(control.clone().into()), fix)
}

/// Says how far a drain that an operator has asked for has come.
fn describe_drain(drain: &ControlReport, node: &str) -> NodeObstacle {
    let mut message = "its drain was asked for".to_owned();
    message.extend(drain.control.as_ref().and_then(|control| control.at).map(|at| format!(" at {at}")));
    message.extend(drain.pods_left.map(|pods| format!(", and has {} to go", counted(pods as usize, "pod"))));
    if !drain.detail.is_empty() {
        message += &format!(": {}", drain.detail);
    }
    let to_go_on = if drain.state == ControlState::Blocked { "clear what holds it back" } else { "wait" };
    let fix = format!("{to_go_on}; or to keep the node, run `tideline drain node/{} --cancel`", operand(node));
    obstacle(kind::NODE, message, fix).briefly("its drain is under way")
}
