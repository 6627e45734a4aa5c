//! What a scan reports of the exit order, and of whether a move is worth its evictions.

use serde::Serialize;

use super::UnremovableReason;
use crate::model::{HashMap, Name};

/// The place of each node that takes pods. It is empty without `--exit-order`.
pub type ExitOrder = HashMap<Name, ExitPlace>;

/// Where a node stands among those of its pool, which have the same hard taints, architecture and kind of GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct ExitPlace {
    /// The node at position 1 is the next that is meant to empty.
    pub position: usize,
    pub pool_size: usize,
    /// What the node's pods request for its price, as a share of what a full node of the pool's best type holds.
    pub efficiency: f64,
    /// How many of the exit taints it should have.
    pub taints: u8,
    /// Why the node could not go even if it emptied, or cannot empty. Such a node comes last.
    pub kept_by: Option<UnremovableReason>,
}

/// What a move is expected to save, against what its evictions cost.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Appraisal {
    /// How many nodes the move removes.
    pub nodes: usize,
    /// The group of the nodes that replace them, if the other nodes lack the room.
    pub replacement_group: Option<Name>,
    pub saving_per_hour: f64,
    /// How long the saving is expected to last.
    pub hours: f64,
    pub evictions: usize,
    /// The price of all the evictions, `lost_work` included.
    pub eviction_cost: f64,
    /// What the jobs among the pods have cost so far, and would cost again.
    pub lost_work: f64,
}

impl Appraisal {
    pub fn expected_saving(&self) -> f64 {
        self.saving_per_hour * self.hours
    }

    pub fn is_worthwhile(&self) -> bool {
        self.expected_saving() > self.eviction_cost
    }
}
