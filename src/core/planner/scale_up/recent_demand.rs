//! How much work the `price` expander expects new nodes to hold, besides that of the pending pods.
//!
//! Most scale-ups are for a pod or two. Judged by those alone, the smallest node always wins, although it has the most
//! overhead. So spare room counts as used if the replicas that have lately been created would fit it. Jobs give no such
//! credit: the next one may not come before this one has ended.

use std::time::Duration;

use super::replica_mix::ReplicaMix;
use crate::model::{Node, NodeId, Pod, Resources};
use crate::planner::context::ScanContext;
use crate::scheduler::Sandbox;

const RECENT: Duration = Duration::from_mins(30);
/// The recent replicas are represented by at most this many.
const MAX_SAMPLE: usize = 64;
/// Spare room is looked for on this many of an order's last nodes, as a packing leaves it there.
const MAX_NODES: usize = 8;
/// Larger nodes save overhead on every node, and leave more room idle on the last. For a cluster of N cores, the two
/// balance at about this many times the square root of N, so no more spare room than that counts.
const SPARE_ROOM_FACTOR: f64 = 0.6;

/// A sample of the replicas that were created lately, the pending ones included.
pub(super) struct RecentDemand<'a> {
    replicas: Vec<&'a Pod>,
    /// The most work that the spare room of one order is expected to get.
    max_work: f64,
    mix: ReplicaMix<'a>,
}

impl<'a> RecentDemand<'a> {
    pub fn of(context: ScanContext<'_, 'a>) -> Self {
        let cluster = context.cluster;
        let is_recent =
            |pod: &&Pod| context.now < pod.created + RECENT && pod.is_a_replica() && cluster.needs_rescheduling(pod);
        let mut replicas = Vec::from_iter(cluster.pods().filter(is_recent));
        // The order must be the same in every process, and mix the workloads.
        replicas.sort_unstable_by_key(|pod| (pod.uid.low_bits().reverse_bits(), pod.uid));
        replicas.truncate(MAX_SAMPLE);
        let mut requested = Resources::default();
        for slot in cluster.slots() {
            requested.add(&slot.requested);
            requested.subtract(&slot.daemons);
        }
        cluster.unbound_pods().for_each(|pod| requested.add(&pod.needs.requests));
        let max_work = SPARE_ROOM_FACTOR * requested.size().work().max(0.0).sqrt();
        Self { replicas, max_work, mix: ReplicaMix::of(cluster) }
    }

    /// Returns the work that these new nodes are expected to hold over their life.
    ///
    /// At first, that is the work of the pods which the sandbox has placed on them, and of recent replicas in their
    /// spare room. Later, it is what the whole [`ReplicaMix`] can use of them. For replicas the two count alike, and for
    /// jobs only the first does, as their nodes go when they end.
    pub fn expected_work(&self, sandbox: &Sandbox, nodes: &[NodeId]) -> f64 {
        let (mut placed, mut placed_replicas, mut later) = (0.0, 0.0, 0.0);
        for (id, node) in nodes.iter().filter_map(|id| Some((*id, sandbox.node(*id)?))) {
            let mut room = sandbox.free(id).clone();
            for pod in sandbox.added_pods(id).iter().filter(|pod| !pod.belongs_to_node()) {
                let requests = &pod.needs.requests;
                room.add(requests);
                placed += requests.work();
                placed_replicas += if pod.is_a_replica() { requests.work() } else { 0.0 };
            }
            later += self.mix.work_that_fills(node, &room);
        }
        let last_nodes = nodes.iter().rev().take(MAX_NODES);
        let spare = last_nodes.filter_map(|id| Some(self.work_that_fits(sandbox.node(*id)?, sandbox.free(*id))));
        let at_first = placed + spare.sum::<f64>().min(self.max_work);
        if placed_replicas <= 0.0 || later <= 0.0 {
            return at_first;
        }
        let weight_of_later = placed_replicas / placed / 2.0;
        at_first.powf(1.0 - weight_of_later) * later.powf(weight_of_later)
    }

    /// Fills the free room with copies of the sample's pods, in turn.
    fn work_that_fits(&self, node: &Node, free: &Resources) -> f64 {
        let suits = |pod: &&&Pod| {
            let needs = &pod.needs;
            needs.rules.selects(node) && needs.rules.untolerated(node).is_none() && free.holds(&needs.requests)
        };
        let replicas = Vec::from_iter(self.replicas.iter().filter(suits));
        let mut free = free.clone();
        let mut work = 0.0;
        for pod in replicas.iter().cycle().take(2 * MAX_SAMPLE) {
            if free.holds(&pod.needs.requests) {
                free.subtract(&pod.needs.requests);
                work += pod.needs.requests.work();
            }
        }
        work
    }
}
