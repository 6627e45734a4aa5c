//! The decisions of a dry run.

use super::{PodRef, Purpose, RemovalReason, UnremovableReason};
use crate::model::{HashMap, Name, Uid};

/// What a scan would have done.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DryRunDecisions {
    pub raises: Vec<Raise>,
    /// The removals and replacements that would have begun.
    pub removals: Vec<PlannedRemoval>,
    /// The replacements of consolidations that have to wait, each with what for.
    pub later_raises: Vec<(Raise, UnremovableReason)>,
    /// The nodes that are unneeded, due for replacement or worth consolidating, and have to wait.
    pub later_removals: Vec<PlannedRemoval>,
    /// Where each pending pod was given room.
    pub placements: HashMap<Uid, PlannedPlacement>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedRemoval {
    pub node: Name,
    pub group: Name,
    pub reason: RemovalReason,
    pub evictions: usize,
    /// Zero for a node that is replaced by one that is not among the raises yet. `None` if it has no price.
    pub saving_per_hour: Option<f64>,
    pub waits_for: Option<UnremovableReason>,
}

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

#[derive(Clone, Debug, PartialEq)]
pub enum PlannedPlacement {
    Node(Name),
    /// These two name a group.
    Coming(Name),
    New(Name),
}
