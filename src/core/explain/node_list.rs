//! The list of all nodes, with what keeps each. `tideline nodes` and the status page show it.

use jiff::Timestamp;
use serde::Serialize;
use tideline_cloudprovider::CapacityType;

use super::Explainer;
use super::words::{age, rounded};
use crate::model::{HashMap, Name, Node, NodeId, Readiness, Time, keys};
use crate::planner::{BlockingPodReason, ControlState, Purpose, RemovalReason, UnremovableReason};

/// A node's place in the list. It is cheap, so that a page need build only the rows that it shows.
#[derive(Clone, Copy)]
pub struct ListedNode<'a> {
    pub name: &'a Name,
    pub state: NodeState,
    id: NodeId,
    node: &'a Node,
    kept_by: Option<&'a UnremovableReason>,
    /// Why the node should go, if it would be removed now or is due for replacement.
    goes_for: Option<RemovalReason>,
}

/// What is happening to a node, in the order of the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeState {
    /// It is being removed or replaced, would be now, or an operator has asked for its drain.
    Leaving,
    NotReady,
    /// It is underused or due for replacement, and a pod, a limit or an operator keeps it.
    Held,
    /// It goes once its timer has run out, unless something holds it back then.
    Unneeded,
    Starting,
    /// Its pods request too much of it for it to be removed.
    InUse,
    /// No scan has looked at whether it can go. It is new, or scale-down is off.
    Unexamined,
    /// It is in no managed group.
    Unmanaged,
}

/// One row of the list.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub node: Name,
    pub instance: Option<Name>,
    pub group: Option<Name>,
    /// The name to show for the group. It is the full name if the group has no other.
    pub group_short_name: Option<Name>,
    pub instance_type: Option<Name>,
    /// `spot` or `on-demand`. It is `None` if the node has no label for it, and its group has both or is not managed.
    pub capacity_type: Option<&'static str>,
    pub zone: Option<Name>,
    /// If the capacity type is not known, this is the blend that the group pays for a node of the type.
    pub price_per_hour: Option<f64>,
    /// The share of the allocatable CPU that its pods request.
    pub cpu_requested: f64,
    pub memory_requested: f64,
    pub created_at: Option<Timestamp>,
    pub state: NodeState,
    /// A word or two for what keeps the node, or for when it goes.
    pub brief: String,
    /// The same as a sentence about the node.
    pub reason: String,
}

impl<'a> Explainer<'a> {
    /// Lists every node, ordered by state and then by name.
    pub fn node_list(self) -> Vec<ListedNode<'a>> {
        let report = &self.report.scale_down;
        let mut kept_by = HashMap::from_iter(report.kept.iter().map(|(node, reason)| (node, reason)));
        let mut goes_for = HashMap::default();
        for (node, reason, delay) in &report.overdue {
            goes_for.insert(node, *reason);
            kept_by.insert(node, delay);
        }
        for removal in &self.report.dry_run.removals {
            goes_for.insert(&removal.node, removal.reason);
            kept_by.remove(&removal.node);
        }
        let unneeded = HashMap::from_iter(report.unneeded.iter().map(|(node, since)| (node, since)));
        let mut list = Vec::from_iter(self.cluster.nodes().map(|(id, node)| {
            let (kept_by, goes_for) = (kept_by.get(&node.name).copied(), goes_for.get(&node.name).copied());
            let state = match self.requested_drain(&node.name) {
                Some(_) => NodeState::Leaving,
                None => state_of(node, kept_by, goes_for, unneeded.contains_key(&node.name)),
            };
            ListedNode { name: &node.name, state, id, node, kept_by, goes_for }
        }));
        list.sort_unstable_by_key(|listed| (listed.state, listed.name));
        list
    }

    pub fn node_row(self, listed: ListedNode) -> NodeRow {
        let node = listed.node;
        let known = self.planner.known_instance(&node.instance);
        let label = |keys: [&str; 2]| keys.iter().find_map(|key| node.labels.get(key)).cloned();
        let from_cloud = |text: &String| Some(Name::new(text)).filter(|text| !text.is_empty());
        let requested = &self.cluster.slots()[listed.id].requested;
        let share =
            |part: i64, whole: i64| if whole > 0 { (part as f64 / whole as f64 * 1e3).round() / 1e3 } else { 0.0 };
        let (brief, reason) = self.what_keeps(listed);
        NodeRow {
            node: node.name.clone(),
            instance: Some(node.instance.clone()).filter(|instance| !instance.is_empty()),
            group: known.map(|known| known.group.clone()),
            group_short_name: known.map(|known| self.report.group_names.short(known.group).into()),
            instance_type: (known.and_then(|known| from_cloud(&known.instance.instance_type)))
                .or_else(|| label([keys::INSTANCE_TYPE, keys::BETA_INSTANCE_TYPE])),
            capacity_type: known.and_then(|known| known.capacity_type).or(node.capacity_type()).map(CapacityType::name),
            zone: label([keys::ZONE, keys::BETA_ZONE]).or_else(|| from_cloud(&known?.instance.zone)),
            price_per_hour: known.and_then(|known| known.price_per_hour).map(rounded),
            cpu_requested: share(requested.cpu, node.allocatable.cpu),
            memory_requested: share(requested.memory, node.allocatable.memory),
            created_at: (node.created != Time::default()).then(|| node.created.timestamp()),
            state: listed.state,
            brief,
            reason,
        }
    }

    fn what_keeps(self, ListedNode { name, state, kept_by, goes_for, .. }: ListedNode) -> (String, String) {
        if let Some(drain) = self.requested_drain(name) {
            let origin = drain.control.as_ref().map(|control| control.origin.to_string()).unwrap_or_default();
            let progress = if drain.state == ControlState::Blocked { "is blocked" } else { "is under way" };
            let detail = if drain.detail.is_empty() { String::new() } else { format!(": {}", drain.detail) };
            return ("draining".into(), format!("its drain{origin} {progress}{detail}"));
        }
        let (brief, reason) = match (kept_by, goes_for) {
            (Some(UnremovableReason::NotUnneededLongEnough { until, .. }), _) => {
                let wait = age(*until - self.report.at);
                (format!("goes in {wait}"), format!("it is unneeded, and goes in {wait}"))
            }
            (Some(UnremovableReason::NotWorthwhileLongEnough { until }), _) => {
                let wait = age(*until - self.report.at);
                (format!("goes in {wait}"), format!("its pods can run for less, and it goes in {wait}"))
            }
            (Some(kept_by), Some(reason)) if state != NodeState::Leaving => {
                (in_a_word(kept_by).into(), format!("it should go, as {reason}, but {kept_by}"))
            }
            (Some(kept_by), _) => (in_a_word(kept_by).into(), kept_by.to_string()),
            (None, Some(reason)) => ("goes now".into(), format!("it goes now, as {reason}")),
            (None, None) if state == NodeState::Leaving => ("leaving".into(), "it is being removed".into()),
            (None, None) if !self.planner.settings().scale_down.enabled => {
                ("flag".into(), "--scale-down-enabled is off".into())
            }
            (None, None) if self.report.halt.is_some() => ("halt".into(), "nothing is scaled".into()),
            (None, None) => ("new".into(), "no scan has looked at it yet".into()),
        };
        if state == NodeState::NotReady { (brief, format!("it is not ready; {reason}")) } else { (brief, reason) }
    }
}

fn state_of(
    node: &Node,
    kept_by: Option<&UnremovableReason>,
    goes_for: Option<RemovalReason>,
    is_unneeded: bool,
) -> NodeState {
    match kept_by {
        Some(UnremovableReason::BeingDeleted | UnremovableReason::BeingReplaced(_)) => NodeState::Leaving,
        None if goes_for.is_some() || node.is_marked_for_removal() => NodeState::Leaving,
        Some(UnremovableReason::Starting) => NodeState::Starting,
        _ if node.readiness != Readiness::Ready => NodeState::NotReady,
        Some(UnremovableReason::NotManaged) => NodeState::Unmanaged,
        Some(UnremovableReason::Utilized { held_for: None, .. }) => NodeState::InUse,
        Some(UnremovableReason::NotWorthwhileLongEnough { .. }) => NodeState::Unneeded,
        _ if is_unneeded => NodeState::Unneeded,
        Some(_) => NodeState::Held,
        None => NodeState::Unexamined,
    }
}

fn in_a_word(reason: &UnremovableReason) -> &'static str {
    use BlockingPodReason::{Budget, BudgetSetAside, SeveralBudgets};
    if let Some(holder) = reason.holder() {
        return match holder.purpose {
            Purpose::Forecast => "forecast",
            Purpose::Buffer => "buffer",
            _ => "reserved",
        };
    }
    match reason {
        UnremovableReason::Utilized { .. } => "in use",
        UnremovableReason::NotManaged => "no group",
        UnremovableReason::BeingDeleted | UnremovableReason::BeingReplaced(_) => "leaving",
        UnremovableReason::Starting => "starting",
        UnremovableReason::Paused(_) => "paused",
        UnremovableReason::Annotated => "annotation",
        UnremovableReason::GroupAtMinimum | UnremovableReason::ResourceMinimum(_) => "minimum",
        UnremovableReason::Blocked(_, Budget(_) | BudgetSetAside(_) | SeveralBudgets) => "pdb",
        UnremovableReason::Blocked(..) | UnremovableReason::AwaitsCompletion(_) => "pod",
        UnremovableReason::NoRoomFor(_) | UnremovableReason::CannotGrow { .. } => "no room",
        UnremovableReason::Headroom => "headroom",
        UnremovableReason::Reserved(_) => "reserved",
        UnremovableReason::Signalled(..) => "signal",
        UnremovableReason::Cooldown => "cooldown",
        _ => "waits",
    }
}
