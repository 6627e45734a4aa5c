//! What scale-down remembers of each node from one scan to the next.
//!
//! A node is in one [`Stage`] on its way out. What else [`NodeState`] holds can be true in any stage.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::scan_state::RemovalStart;
use crate::model::{Cluster, HashSet, Name, Time};
use crate::planner::types::UnremovableReason;

/// The state of every node that there is something to remember about.
#[derive(Clone, Default)]
pub(in crate::planner) struct NodeStates(BTreeMap<Name, NodeState>);

#[derive(Clone, Default)]
pub(super) struct NodeState {
    pub stage: Stage,
    /// This outlasts a change of stage: a node that falls empty is unneeded, and unremovable again if it gets a pod.
    pub unremovable: Option<Unremovable>,
    /// Since when the node has been due for replacement. It may be unneeded too, and then goes by whichever is sooner.
    pub due_since: Option<Time>,
    /// Since when every search has found the node part of a worthwhile consolidation. Only a search changes this,
    /// so the stage may have moved on since.
    pub worth_consolidating_since: Option<Time>,
    /// This is kept after it has run out, so that the next postponement is longer.
    pub postponed: Option<Postponement>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    /// No timer runs. A node that waits for its replacement is also in this stage, and its move says how that stands.
    #[default]
    Needed,
    /// Its pods have fitted elsewhere in every scan since then.
    Unneeded { since: Time },
    /// It is empty, and needed only as room for a move. Its timer runs on, in case that move is given up.
    HeldForMove { unneeded_since: Time },
    /// A removal that scale-down decided on is in flight.
    Removing(RemovalStart),
}

/// The node could not be emptied, and that is not simulated again until the time given.
#[derive(Clone)]
pub(super) struct Unremovable {
    pub until: Time,
    pub reason: UnremovableReason,
}

/// A move of the node was given up, and no other begins until the time given. This is part of the saved state.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Postponement {
    pub since: Time,
    pub until: Time,
    pub why: String,
}

impl Stage {
    /// When the node's unneeded timer began, if it runs.
    pub fn timer(self) -> Option<Time> {
        match self {
            Self::Unneeded { since } | Self::HeldForMove { unneeded_since: since } => Some(since),
            Self::Needed | Self::Removing(_) => None,
        }
    }

    fn unneeded_since(self) -> Option<Time> {
        if let Self::Unneeded { since } = self { Some(since) } else { None }
    }

    /// When the unneeded timer began, if the node is held as room for a move.
    pub fn held_since(self) -> Option<Time> {
        if let Self::HeldForMove { unneeded_since } = self { Some(unneeded_since) } else { None }
    }

    pub fn removal(self) -> Option<RemovalStart> {
        if let Self::Removing(started) = self { Some(started) } else { None }
    }
}

impl NodeState {
    fn is_blank(&self) -> bool {
        self.stage == Stage::Needed
            && self.unremovable.is_none()
            && self.due_since.is_none()
            && self.worth_consolidating_since.is_none()
            && self.postponed.is_none()
    }
}

impl NodeStates {
    pub fn unneeded_since(&self, node: &Name) -> Option<Time> {
        self.stage(node).unneeded_since()
    }

    pub fn is_unneeded(&self, node: &Name) -> bool {
        self.unneeded_since(node).is_some()
    }

    /// The unneeded nodes in name order, each with the time at which its timer began.
    pub fn unneeded(&self) -> impl Iterator<Item = (&Name, Time)> {
        self.select(|state| state.stage.unneeded_since())
    }

    /// The unneeded nodes as the saved state holds them.
    pub fn save_unneeded(&self) -> BTreeMap<Name, Time> {
        self.unneeded().map(|(node, since)| (node.clone(), since)).collect()
    }

    pub fn restore_unneeded(&mut self, saved: BTreeMap<Name, Time>) {
        for (node, since) in saved {
            self.entry(&node).stage = Stage::Unneeded { since };
        }
    }

    pub(super) fn stage(&self, node: &Name) -> Stage {
        self.0.get(node).map_or(Stage::Needed, |state| state.stage)
    }

    pub(super) fn unremovable_reason(&self, node: &Name) -> Option<&UnremovableReason> {
        Some(&self.0.get(node)?.unremovable.as_ref()?.reason)
    }

    pub(super) fn worth_consolidating_since(&self, node: &Name) -> Option<Time> {
        self.0.get(node)?.worth_consolidating_since
    }

    pub(super) fn postponement(&self, node: &Name) -> Option<&Postponement> {
        self.0.get(node)?.postponed.as_ref()
    }

    pub(super) fn check_not_postponed(&self, node: &Name, now: Time) -> Result<(), UnremovableReason> {
        match self.postponement(node) {
            Some(Postponement { until, why, .. }) if now < *until => {
                Err(UnremovableReason::Postponed { until: *until, why: why.clone() })
            }
            _ => Ok(()),
        }
    }

    pub fn end_postponement(&mut self, node: &Name) {
        if let Some(state) = self.0.get_mut(node) {
            state.postponed = None;
        }
    }

    pub(super) fn shorten_postponement(&mut self, node: &Name, longest: Duration) {
        if let Some(postponed) = self.0.get_mut(node).and_then(|state| state.postponed.as_mut()) {
            postponed.until = postponed.until.min(postponed.since + longest);
        }
    }

    /// The nodes for which `part` returns something, in name order.
    pub(super) fn select<T>(&self, part: impl Fn(&NodeState) -> Option<T>) -> impl Iterator<Item = (&Name, T)> {
        self.0.iter().filter_map(move |(node, state)| Some((node, part(state)?)))
    }

    pub(super) fn entry(&mut self, node: &Name) -> &mut NodeState {
        self.0.entry(node.clone()).or_default()
    }

    /// Starts or continues the timers of the `unneeded` nodes. Any other timer stops, unless its node `is_held` as
    /// room for a move.
    pub(super) fn set_unneeded(&mut self, unneeded: &HashSet<&Name>, is_held: impl Fn(&Name) -> bool, now: Time) {
        for node in unneeded {
            let stage = &mut self.entry(node).stage;
            *stage = Stage::Unneeded { since: stage.timer().unwrap_or(now) };
        }
        self.update_all(|node, state| {
            if let Some(unneeded_since) = state.stage.timer()
                && !unneeded.contains(node)
            {
                state.stage = if is_held(node) { Stage::HeldForMove { unneeded_since } } else { Stage::Needed };
            }
        });
    }

    /// Records that these nodes, and no others, are due for replacement.
    pub(super) fn set_due(&mut self, due: &HashSet<&Name>, now: Time) {
        self.run_timer_for(due, |state| &mut state.due_since, now);
    }

    /// Records that these nodes, and no others, are worth consolidating.
    pub(super) fn set_worth_consolidating(&mut self, nodes: &HashSet<&Name>, now: Time) {
        self.run_timer_for(nodes, |state| &mut state.worth_consolidating_since, now);
    }

    /// Starts or continues the `timer` of these nodes, and stops that of all others.
    fn run_timer_for(&mut self, nodes: &HashSet<&Name>, timer: fn(&mut NodeState) -> &mut Option<Time>, now: Time) {
        for node in nodes {
            timer(self.entry(node)).get_or_insert(now);
        }
        self.update_all(|node, state| {
            if !nodes.contains(node) {
                *timer(state) = None;
            }
        });
    }

    pub(super) fn on_removal_ended(&mut self, node: &Name) {
        if let Some(state) = self.0.get_mut(node)
            && state.stage.removal().is_some()
        {
            state.stage = Stage::Needed;
        }
    }

    /// Puts the nodes whose stage `matches` back to [`Stage::Needed`].
    pub(super) fn reset_stages(&mut self, matches: impl Fn(Stage) -> bool) {
        self.update_all(|_, state| {
            if matches(state.stage) {
                state.stage = Stage::Needed;
            }
        });
    }

    pub(super) fn expire_unremovable(&mut self, now: Time) {
        self.update_all(|_, state| {
            state.unremovable.take_if(|unremovable| now >= unremovable.until);
        });
    }

    pub(super) fn drop_postponements_of_deleted_nodes(&mut self, cluster: &Cluster) {
        self.update_all(|node, state| {
            state.postponed.take_if(|_| cluster.node(node).is_none());
        });
    }

    /// Updates every node, and forgets those that there is nothing left to remember about.
    pub(super) fn update_all(&mut self, mut update: impl FnMut(&Name, &mut NodeState)) {
        self.0.retain(|node, state| {
            update(node, state);
            !state.is_blank()
        });
    }
}
