//! Which pods need a node: those that wait, and fake pods for the objects that ask for room ahead of any pod.

mod batch;
mod buffers;
mod controller_pods;
mod fake_pods;
mod gangs;
mod pod_injector;
mod replicas;
mod requests;
mod scalables;
mod subgroups;

use std::time::Duration;

pub(super) use self::batch::{BatchMinimum, BatchResult, PodBatch, UsableNodes};
pub(super) use self::fake_pods::{FakePodSet, FakePodSets, Fit, Origin};
pub(super) use self::pod_injector::PodInjector;
pub(super) use self::scalables::Scalables;
use crate::model::{Cluster, NodeId, Placement, Pod, Skip, Time};
use crate::planner::census::{Census, State};
use crate::planner::settings::DemandSettings;
use crate::planner::types::{NoScaleUpInfo, NoScaleUpReason};
use crate::scheduler::FilterFailure;

/// Room that a terminating pod must give up within this time comes sooner than a new node would.
const MAX_WAIT_FOR_ENDING_POD: Duration = Duration::from_secs(45);
/// A pod that is still there this long after its grace period may be stuck, so its room is not counted on.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(10);

/// The real pods that one scan must find room for, or that change what room there is.
#[derive(Default)]
pub(super) struct Demand<'a> {
    /// The pods are sorted by priority, highest first, and then by age, oldest first.
    pub pending: Vec<Pending<'a>>,
    /// The gangs that have yet to start. Their members are not among `pending`.
    pub gangs: Vec<gangs::Gang<'a>>,
    /// Pods for which the scheduler is making room.
    pub nominated: Vec<(&'a Pod, NodeId)>,
    /// Pods still on a node that is being drained or replaced. They are among `pending` too.
    pub leaving: Vec<(&'a Pod, NodeId)>,
    /// Pods whose room the pending ones can count on, as they are about to end.
    pub ending: Vec<(&'a Pod, NodeId)>,
    /// How many pods the scheduler has tried and found no node for.
    pub unschedulable: usize,
    /// How many pods count as waiting although no scheduler has tried them.
    pub unprocessed: usize,
}

/// A pod that needs a place.
#[derive(Clone, Copy)]
pub(super) struct Pending<'a> {
    pub pod: &'a Pod,
    /// Whether nodes may be added for the pod. One that is too young may only take free room.
    pub may_scale_up: bool,
}

/// A node that is being drained or replaced, so that its pods need room elsewhere.
#[derive(Clone, Copy)]
pub(super) struct LeavingNode {
    pub node: NodeId,
    /// Whether nodes may be added for its pods.
    pub may_scale_up: bool,
}

impl<'a> Demand<'a> {
    /// Collects the pods that wait for a node, and those that must leave theirs.
    pub fn gather(
        cluster: &'a Cluster,
        census: &Census,
        leaving: impl Iterator<Item = LeavingNode>,
        settings: &DemandSettings,
        now: Time,
    ) -> Self {
        let mut demand = Self::default();
        for pod in cluster.unbound_pods() {
            if pod.deleted.is_none() && settings.allows(&pod.traits.scheduler) {
                demand.add_unbound(pod, cluster, census, settings, now);
            }
        }
        for LeavingNode { node, may_scale_up } in leaving {
            // A pod's surge pod asks for the room in its place.
            let has_surge_pod = |pod: &Pod| {
                cluster.surge_pods().any(|other| other.replaces() == Some(pod.uid) && other.deleted.is_none())
            };
            for pod in cluster.pods_on(node).filter(|pod| cluster.needs_rescheduling(pod) && !has_surge_pod(pod)) {
                demand.leaving.push((pod, node));
                demand.pending.push(Pending { pod, may_scale_up });
            }
        }
        if !demand.pending.is_empty() {
            demand.ending = ending_pods(cluster, now).collect();
        }
        demand.pending.sort_unstable_by_key(|pending| pending.pod.queue_order());
        demand.gangs = gangs::extract(&mut demand.pending, cluster);
        demand
    }

    /// Counts a pod that has no node, and lists it as nominated or pending if it needs room.
    fn add_unbound(&mut self, pod: &'a Pod, cluster: &Cluster, census: &Census, settings: &DemandSettings, now: Time) {
        let nominated_to = match &pod.placement {
            Placement::Nominated(node) if awaits_a_foreign_node(cluster, pod, node) => return,
            Placement::Nominated(node) => cluster.node_id(node).filter(|id| will_stay(cluster, census, *id)),
            _ if cluster.is_waiting(pod) => None,
            _ => return,
        };
        if pod.placement == Placement::Untried {
            self.unprocessed += 1;
        } else if nominated_to.is_none() {
            self.unschedulable += 1;
        }
        if cluster.is_expendable(pod) {
            return;
        }
        if let Some(node) = nominated_to {
            self.nominated.push((pod, node));
        } else if !pod.belongs_to_node() {
            let delay = settings.new_pod_delay.max(pod.traits.scale_up_delay);
            self.pending.push(Pending { pod, may_scale_up: delay.is_zero() || now > pod.created + delay });
        }
    }
}

impl NoScaleUpInfo {
    /// Why its pods were not simulated, if they were not.
    pub fn skipped(&self) -> Option<&Skip> {
        self.refusals.iter().find_map(|(reason, _)| match reason {
            NoScaleUpReason::FilterFailure(FilterFailure::Skipped(skip)) => Some(skip),
            _ => None,
        })
    }
}

/// Returns the terminating pods that are about to give up their room, each with its node.
fn ending_pods(cluster: &Cluster, now: Time) -> impl Iterator<Item = (&Pod, NodeId)> {
    let is_ending = move |pod: &&Pod| {
        let soon = pod
            .deleted
            .is_some_and(|deadline| deadline <= now + MAX_WAIT_FOR_ENDING_POD && now < deadline + TERMINATION_TIMEOUT);
        soon && !pod.belongs_to_node() && !cluster.is_expendable(pod)
    };
    let nodes = cluster.nodes().map(|(id, _)| id).filter(|id| cluster.slots()[*id].terminating > 0);
    nodes.flat_map(move |id| cluster.pods_on(id).filter(is_ending).map(move |pod| (pod, id)))
}

/// Some schedulers bring a machine of their own, and nominate the pod to it before it is a Node. A name that no Node
/// has means that the node has gone only if the scheduler has also called the pod unschedulable, as it does to preempt.
fn awaits_a_foreign_node(cluster: &Cluster, pod: &Pod, node: &str) -> bool {
    cluster.node(node).is_none() && !pod.traits.nominated_and_unschedulable
}

fn will_stay(cluster: &Cluster, census: &Census, id: NodeId) -> bool {
    let marked = cluster.slots()[id].node.as_ref().is_some_and(|node| node.is_marked_for_removal());
    !marked && matches!(census.nodes[id], Some((State::Ready | State::Starting, _)))
}
