//! The decisions of a dry run.

use super::{PodRef, Purpose, RemovalReason, UnremovableReason};
use crate::model::{HashMap, Name, Uid};

/// What a scan would have done.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DryRunDecisions {
    /// The scale-ups that would have been ordered.
    pub raises: Vec<Raise>,
    /// The removals and replacements that would have begun.
    pub removals: Vec<PlannedRemoval>,
    /// The scale-ups for consolidations that have to wait, each with what it waits for.
    pub later_raises: Vec<(Raise, UnremovableReason)>,
    /// The nodes that are unneeded, due for replacement or worth consolidating, and have to wait.
    pub later_removals: Vec<PlannedRemoval>,
    /// Where each pending pod was given room.
    pub placements: HashMap<Uid, PlannedPlacement>,
}

/// A node that would be removed or replaced.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedRemoval {
    pub node: Name,
    pub group: Name,
    pub reason: RemovalReason,
    pub evictions: usize,
    /// This is zero if the node's replacement is not among the scale-ups yet, and `None` if the node has no price.
    pub saving_per_hour: Option<f64>,
    /// What holds the removal back, if it would not begin now.
    pub waits_for: Option<UnremovableReason>,
}

/// A scale-up of one group. `from` and `to` are desired sizes.
#[derive(Clone, Debug, PartialEq)]
pub struct Raise {
    pub group: Name,
    pub from: u32,
    pub to: u32,
    pub nodes: usize,
    pub pods: Vec<PodRef>,
    pub purpose: Purpose,
    pub cost_per_hour: Option<f64>,
}

/// Where a pending pod would run.
#[derive(Clone, Debug, PartialEq)]
pub enum PlannedPlacement {
    /// The pod fits on this existing node.
    Node(Name),
    /// The pod fits on an upcoming node of this group.
    Upcoming(Name),
    /// The pod needs a new node of this group.
    New(Name),
}
