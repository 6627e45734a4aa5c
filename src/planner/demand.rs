//! Which pods need a node.

use super::census::{Census, State};
use crate::model::{Cluster, NodeId, Placement, Pod, Time};
use crate::settings::DemandSettings;

#[derive(Default)]
pub(super) struct Demand<'a> {
    /// Highest priority first, then oldest first.
    pub pending: Vec<Pending<'a>>,
    /// Pods for which the scheduler is making room.
    pub nominated: Vec<(&'a Pod, NodeId)>,
    /// Pods still on a node that is being drained. They are among `pending` too.
    pub leaving: Vec<(&'a Pod, NodeId)>,
    pub unschedulable: usize,
    pub unprocessed: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Pending<'a> {
    pub pod: &'a Pod,
    /// A pod that is too young may take free room, but no more.
    pub may_buy: bool,
}

impl<'a> Demand<'a> {
    pub fn gather(
        cluster: &'a Cluster,
        census: &Census,
        draining: impl Iterator<Item = NodeId>,
        settings: &DemandSettings,
        now: Time,
    ) -> Self {
        let mut demand = Self::default();
        let allowed = |pod: &&Pod| {
            settings.allowed_schedulers.is_empty()
                || settings.allowed_schedulers.iter().any(|name| *name == pod.traits.scheduler)
        };
        for pod in cluster.unbound_pods().filter(|pod| pod.deleted.is_none()).filter(allowed) {
            let nominated_to = match &pod.placement {
                Placement::Nominated(node) => cluster.node_id(node).filter(|id| will_stay(cluster, census, *id)),
                _ if cluster.is_waiting(pod) => None,
                _ => continue,
            };
            match pod.placement {
                Placement::Untried => demand.unprocessed += 1,
                _ => demand.unschedulable += usize::from(nominated_to.is_none()),
            }
            match nominated_to {
                _ if cluster.is_expendable(pod) => {}
                Some(node) => demand.nominated.push((pod, node)),
                None if pod.belongs_to_node() => {}
                None => {
                    let delay = settings.new_pod_delay.max(pod.traits.scale_up_delay);
                    demand.pending.push(Pending { pod, may_buy: delay.is_zero() || now > pod.created + delay });
                }
            }
        }
        for node in draining {
            let movable = |pod: &&Pod| !pod.belongs_to_node() && pod.deleted.is_none() && !cluster.is_expendable(pod);
            for pod in cluster.pods_on(node).filter(movable) {
                demand.leaving.push((pod, node));
                demand.pending.push(Pending { pod, may_buy: true });
            }
        }
        demand
            .pending
            .sort_unstable_by_key(|Pending { pod, .. }| (std::cmp::Reverse(pod.traits.priority), pod.created, pod.uid));
        demand
    }
}

fn will_stay(cluster: &Cluster, census: &Census, id: NodeId) -> bool {
    let marked = cluster.slots()[id].node.as_ref().is_some_and(|node| node.is_marked_for_removal());
    !marked && matches!(census.nodes[id], Some((State::Ready | State::Starting, _)))
}
