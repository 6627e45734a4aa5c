//! Splits the price of the room that no pod has requested by its cause.

use serde::Serialize;
use tideline_core::explain::rounded;
use tideline_core::model::{Cluster, NodeId};

use crate::world::World;

/// A node with at least this share of some resource requested counts as full.
const FULL: f64 = 0.8;

/// Amounts of money, or at one moment of money per hour.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IdleCost {
    /// The instances whose node is not ready yet, or is being removed.
    pub starting_or_stopping: f64,
    /// The room on nodes that are not full.
    pub spare_room: f64,
    /// The room on those that are.
    pub gaps: f64,
}

impl IdleCost {
    /// Measures the hourly cost now. A node's room is that of its most requested resource.
    pub fn of(world: &World) -> Self {
        let cluster = &world.kube.model;
        let mut idle = Self::default();
        for server in world.cloud.groups.values().flat_map(|group| group.active()) {
            let price = world.cloud.prices.of(&server.instance.instance_type, server.capacity_type).unwrap_or(0.0);
            let is_ready = world.kube.nodes.get(&server.node).is_some_and(|node| node.ready);
            match cluster.node_id(&server.node).filter(|_| is_ready).and_then(|id| requested_share(cluster, id)) {
                None => idle.starting_or_stopping += price,
                Some(share) if share < FULL => idle.spare_room += price * (1.0 - share),
                Some(share) => idle.gaps += price * (1.0 - share),
            }
        }
        idle
    }

    pub fn rounded(self) -> Self {
        Self {
            starting_or_stopping: rounded(self.starting_or_stopping),
            spare_room: rounded(self.spare_room),
            gaps: rounded(self.gaps),
        }
    }

    /// Adds `times` the other's amounts.
    pub fn plus(self, other: Self, times: f64) -> Self {
        Self {
            starting_or_stopping: self.starting_or_stopping + other.starting_or_stopping * times,
            spare_room: self.spare_room + other.spare_room * times,
            gaps: self.gaps + other.gaps * times,
        }
    }
}

/// The largest share of any resource that pods request, of what DaemonSets leave. It is `None` during a removal.
fn requested_share(cluster: &Cluster, id: NodeId) -> Option<f64> {
    let slot = &cluster.slots()[id];
    let node = slot.node.as_ref().filter(|node| !node.is_marked_for_removal())?;
    let share = |name: &str, amount: i64| {
        let daemons = slot.daemons.get(name);
        (amount - daemons) as f64 / (node.allocatable.get(name) - daemons).max(1) as f64
    };
    Some(slot.requested.iter().map(|(name, amount)| share(&name, amount)).fold(0.0, f64::max).min(1.0))
}
