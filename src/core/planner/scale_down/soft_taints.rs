//! Keeps the `PreferNoSchedule` taints right: Cluster Autoscaler's on the nodes that are expected to go, and those of
//! the exit order on the nodes that lead it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{HashMap, Name, Time, keys};
use crate::planner::census::Member;
use crate::planner::types::{Action, ExitOrder, NodeEdit, Outbox};

/// A node is left alone for this long after an edit, so that the watch can show it and a failed one is not retried at
/// once.
const EDIT_SETTLE_TIME: Duration = Duration::from_secs(2);
/// With soft taints turned off, this many of those left from before are removed in each scan.
const MAX_CLEANUPS_PER_SCAN: u32 = 10;

/// Adds and removes soft taints, a limited number at a time.
#[derive(Clone, Default)]
pub(in crate::planner) struct SoftTaints {
    /// When each recent edit of a node ended, or `None` while it is in flight.
    edited: BTreeMap<Name, Option<Time>>,
}

impl SoftTaints {
    pub fn on_edited(&mut self, node: &str, now: Time) {
        if let Some(ended) = self.edited.get_mut(node) {
            *ended = Some(now);
        }
    }

    /// Edits the nodes whose taints are wrong. A `max_changes` of zero turns soft taints off.
    pub(super) fn reconcile<'m>(
        &mut self,
        members: impl Iterator<Item = &'m Member>,
        expected_to_go: &HashMap<&Name, Time>,
        exit_order: &ExitOrder,
        max_changes: u32,
        out: &mut Outbox,
    ) {
        self.edited.retain(|_, ended| ended.is_none_or(|ended| out.now < ended + EDIT_SETTLE_TIME));
        let mut edits = Vec::new();
        for node in members.map(|member| &member.node).filter(|node| !self.edited.contains_key(&node.name)) {
            let wanted_since = expected_to_go.get(&node.name).filter(|_| max_changes > 0);
            let exit_taints = match exit_order.get(&node.name) {
                Some(place) if max_changes > 0 => place.taints,
                // A node that waits for its replacement has no place, and must not look better than those that have.
                None if wanted_since.is_some() && !exit_order.is_empty() => keys::EXIT_TAINTS.len() as u8,
                _ => 0,
            };
            let edit = match (node.taint(keys::DELETION_CANDIDATE_TAINT), wanted_since) {
                (Some(_), None) => NodeEdit::RemoveSoftTaint,
                (None, Some(since)) => NodeEdit::AddSoftTaint { since: *since },
                _ if node.exit_taints() != exit_taints => NodeEdit::SetExitTaints(exit_taints),
                _ => continue,
            };
            edits.push((node.name.clone(), edit));
        }
        edits.sort_by_key(|(_, edit)| turn_of(*edit));
        let in_flight = self.edited.values().filter(|ended| ended.is_none()).count();
        let allowed = if max_changes == 0 { MAX_CLEANUPS_PER_SCAN } else { max_changes };
        for (node, edit) in edits.into_iter().take((allowed as usize).saturating_sub(in_flight)) {
            self.edited.insert(node.clone(), None);
            out.act(Action::EditNode { node, edit });
        }
    }
}

/// Removals come first, and the taints of the exit order last. Of those, the nodes that are next to go come first.
fn turn_of(edit: NodeEdit) -> (u8, Reverse<u8>) {
    match edit {
        NodeEdit::RemoveSoftTaint => (0, Reverse(0)),
        NodeEdit::SetExitTaints(0) => (2, Reverse(0)),
        NodeEdit::SetExitTaints(count) => (3, Reverse(count)),
        _ => (1, Reverse(0)),
    }
}
