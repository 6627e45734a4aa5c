//! Sorts the nodes that take pods into *pools*: sets of nodes that can mostly stand in for one another, because they
//! have the same hard taints, operating system, architecture and kind of GPU.
//!
//! Node selectors are not looked at. A pool only guides what is preferred, and every move is still simulated.

use std::collections::BTreeMap;

use super::scan_state::ScanState;
use crate::model::{Cluster, Name, Node, NodeId, Resources, keys};
use crate::planner::census::Member;

/// The nodes of one pool, and their sums.
#[derive(Default)]
pub(super) struct Pool<'p> {
    pub nodes: Vec<PoolNode<'p>>,
    pub room: Resources,
    pub requested: Resources,
}

pub(super) struct PoolNode<'p> {
    /// The group's index.
    pub group: usize,
    pub member: &'p Member,
    pub room: Resources,
    /// The part of the room that is taken, also by the pods that the scan has planned onto the node.
    pub requested: Resources,
    /// What removing the node saves per hour, if that is known.
    pub price: Option<f64>,
}

/// What a node has for pods other than its DaemonSet and mirror pods.
pub(super) fn room_of(member: &Member, cluster: &Cluster) -> Resources {
    let slot = &cluster.slots()[member.id];
    let mut room = member.node.allocatable.clone();
    room.subtract(&slot.daemons);
    room.subtract(&slot.mirrors);
    room
}

impl<'p> Pool<'p> {
    /// Returns the pools of the managed nodes that are ready and schedulable, and are not on their way out.
    pub fn all(scan: &ScanState<'p, '_>) -> Vec<Self> {
        let is_schedulable = |id: NodeId| scan.context.supply.schedulable.binary_search(&id).is_ok();
        let mut pools = BTreeMap::<_, Self>::new();
        for &(group_index, member) in scan.staying.iter().filter(|(_, member)| is_schedulable(member.id)) {
            let group = &scan.groups[group_index];
            let room = room_of(member, scan.context.cluster);
            let mut requested = room.clone();
            requested.subtract(scan.sandbox.free(member.id));
            let price = group.saving_without(&group.cloud.instances[member.instance]);
            let pool = pools.entry(PoolKey::of(&member.node)).or_default();
            pool.room.add(&room);
            pool.requested.add(&requested);
            pool.nodes.push(PoolNode { group: group_index, member, room, requested, price });
        }
        pools.into_values().collect()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PoolKey<'n> {
    hard_taints: Vec<(&'n Name, &'n Name)>,
    os: Option<&'n Name>,
    architecture: Option<&'n Name>,
    gpu: Option<&'n Name>,
}

impl<'n> PoolKey<'n> {
    fn of(node: &'n Node) -> Self {
        let hard_taints = node.taints.iter().filter(|taint| taint.blocks_scheduling());
        let mut hard_taints = Vec::from_iter(hard_taints.map(|taint| (&taint.key, &taint.value)));
        hard_taints.sort_unstable();
        Self {
            hard_taints,
            os: node.labels.get(keys::OS),
            architecture: node.labels.get(keys::ARCH),
            gpu: node.allocatable.gpus().map(|(name, _)| name),
        }
    }
}
