//! Gives a cause to every part of the bill that runs no application.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};
use tideline_core::model::{HashMap, HashSet, Key, Name, Node, NodeId, Pod, Readiness};
use tideline_core::planner::{BlockingPodReason, UnremovableReason};

use super::Rate;
use super::node_cost::NodeCost;
use crate::inventory::{Controller, Inventory, Machine};

/// The causes, in the order in which they are shown. All but `Daemons` and `Unused` add up to the idle row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Reserved,
    Daemons,
    Shape,
    Gaps,
    Minima,
    Kept,
    StartingOrStopping,
    Unused,
}

#[derive(Serialize)]
pub struct Waste {
    pub cause: Cause,
    #[serde(flatten)]
    pub cost: Rate,
}

/// What keeps an underused node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keeper {
    /// The minimum size of the group with this short name.
    Minimum(Name),
    Budget(Key),
    /// The controller's pods, with the reason, and whether annotating them would lift it.
    Pods {
        controller: Controller,
        reason: String,
        is_waivable: bool,
    },
    NodeAnnotation,
}

/// The nodes that one thing keeps, and what their unrequested room costs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptNodes {
    pub kept_by: Keeper,
    #[serde(flatten)]
    pub cost: Rate,
    pub nodes: Vec<Name>,
    /// The pods that keep them, if any do.
    pub pods: Vec<String>,
}

/// Sums the waste up, node by node.
pub(super) struct Tally<'i> {
    inventory: &'i Inventory<'i>,
    verdicts: HashMap<&'i Name, &'i UnremovableReason>,
    unneeded: HashSet<&'i Name>,
    by_cause: BTreeMap<Cause, f64>,
    by_keeper: BTreeMap<Keeper, KeptNodes>,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Reserved => "Reserved by the system",
            Self::Daemons => "DaemonSets and static pods",
            Self::Shape => "The wrong shape of node",
            Self::Gaps => "Gaps on nodes in use",
            Self::Minima => "Groups' minimum sizes",
            Self::Kept => "Nodes kept by a pod, a budget or an annotation",
            Self::StartingOrStopping => "Nodes that are starting, unready or about to go",
            Self::Unused => "Requested but unused",
        }
    }
}

impl fmt::Display for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Minimum(group) => write!(f, "the minimum size of group {group}"),
            Self::Budget(budget) => write!(f, "PodDisruptionBudget {budget}"),
            Self::Pods { controller, reason, .. } => write!(f, "{controller}, whose pod {reason}"),
            Self::NodeAnnotation => f.write_str("an annotation on the node"),
        }
    }
}

impl Serialize for Keeper {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'i> Tally<'i> {
    pub fn new(inventory: &'i Inventory<'i>, knows_usage: bool) -> Self {
        use Cause::{Daemons, Gaps, Kept, Minima, Reserved, Shape, StartingOrStopping, Unused};
        let report = &inventory.review.report;
        let going_now = report.dry_run.removals.iter().map(|removal| &removal.node);
        let causes = [Reserved, Daemons, Shape, Gaps, Minima, Kept, StartingOrStopping];
        Self {
            inventory,
            verdicts: report.scale_down.kept.iter().map(|(node, reason)| (node, reason)).collect(),
            unneeded: report.scale_down.unneeded.iter().map(|(node, _)| node).chain(going_now).collect(),
            by_cause: causes.into_iter().chain(knows_usage.then_some(Unused)).map(|cause| (cause, 0.0)).collect(),
            by_keeper: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, machine: &Machine, cost: &NodeCost) {
        let Some((id, node)) = machine.node.zip(cost.node) else {
            return self.count(Cause::StartingOrStopping, cost.capacity.sum());
        };
        let daemons = cost.charged(Pod::belongs_to_node);
        let applications = cost.charged(|pod| !pod.belongs_to_node());
        let free =
            (cost.allocatable - daemons - applications).combine(cost.idle(), |free, idle| free.max(0.0).min(idle));
        self.count(Cause::Reserved, (cost.idle() - free).sum());
        self.count(Cause::Daemons, daemons.sum());
        let of_applications = cost.charges.iter().filter(|charge| !charge.pod.belongs_to_node());
        self.count(Cause::Unused, of_applications.map(|charge| charge.unused).sum());

        // The node is as full as its most requested resource. What would be left of the others even then is the
        // wrong shape, and the rest is room that more pods like these could use.
        let share = |used: f64, free: f64| if used > 0.0 { used / (used + free) } else { 0.0 };
        let by_resource = applications.combine(free, share).0;
        let most_requested = by_resource.into_iter().fold(0.0, f64::max).min(1.0);
        let fullness = if self.is_out_of_pod_slots(id, node) { 1.0 } else { most_requested };
        let room = (1.0 - fullness) * (applications.sum() + free.sum());

        if let Some((kept_by, pod)) = self.keeper(machine, id, fullness) {
            self.count(if matches!(kept_by, Keeper::Minimum(_)) { Cause::Minima } else { Cause::Kept }, free.sum());
            let none = || KeptNodes { kept_by: kept_by.clone(), cost: Rate(0.0), nodes: Vec::new(), pods: Vec::new() };
            let kept = self.by_keeper.entry(kept_by.clone()).or_insert_with(none);
            kept.cost.0 += free.sum();
            kept.nodes.push(node.name.clone());
            kept.pods.extend(pod.map(Key::to_string));
        } else if node.readiness != Readiness::Ready
            || node.is_marked_for_removal()
            || self.unneeded.contains(&node.name)
        {
            self.count(Cause::StartingOrStopping, free.sum());
        } else {
            self.count(Cause::Gaps, room);
            self.count(Cause::Shape, free.sum() - room);
        }
    }

    pub fn finish(self) -> (Vec<Waste>, Vec<KeptNodes>) {
        let waste = self.by_cause.into_iter().map(|(cause, cost)| Waste { cause, cost: Rate(cost.max(0.0)) });
        let mut kept = Vec::from_iter(self.by_keeper.into_values());
        kept.sort_by(|one, other| other.cost.0.total_cmp(&one.cost.0));
        (waste.collect(), kept)
    }

    /// A cause that cannot be measured has no entry.
    fn count(&mut self, cause: Cause, cost: f64) {
        self.by_cause.entry(cause).and_modify(|sum| *sum += cost);
    }

    /// Such a node is full, so its free CPU and memory count as the wrong shape.
    fn is_out_of_pod_slots(&self, id: NodeId, node: &Node) -> bool {
        self.inventory.cluster().slots()[id].requested.pods >= node.allocatable.pods.max(1)
    }

    /// Returns what keeps the node although it is underused, with the pod if that is one.
    fn keeper(&self, machine: &Machine, id: NodeId, fullness: f64) -> Option<(Keeper, Option<&'i Key>)> {
        use BlockingPodReason::{Budget, DoNotDisrupt, LocalStorage, NotSafeToEvict};
        let inventory = self.inventory;
        // The planner gives these two reasons before it looks at a node's utilization.
        let is_underused = fullness <= inventory.invocation.settings.planner.scale_down.utilization_threshold;
        match *self.verdicts.get(&machine.name)? {
            UnremovableReason::GroupAtMinimum if is_underused => {
                Some((Keeper::Minimum(inventory.short_name(machine.group.as_ref()?).into()), None))
            }
            UnremovableReason::Annotated if is_underused => Some((Keeper::NodeAnnotation, None)),
            UnremovableReason::Blocked(pod, Budget(budget)) => Some((Keeper::Budget(budget.clone()), Some(pod))),
            UnremovableReason::Blocked(key, reason) => {
                let pod = inventory.cluster().pods_on(id).find(|pod| pod.key() == *key)?;
                let is_waivable = matches!(reason, NotSafeToEvict | DoNotDisrupt | LocalStorage(_));
                let controller = inventory.controllers.of_pod(pod);
                Some((Keeper::Pods { controller, reason: reason.to_string(), is_waivable }, Some(key)))
            }
            _ => None,
        }
    }
}
