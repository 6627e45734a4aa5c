//! Keeps the `PreferNoSchedule` taint on exactly the nodes that are expected to go.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{HashMap, Name, Time, keys};
use crate::planner::census::Member;
use crate::planner::types::{Action, NodeEdit, Outbox};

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

    /// Edits the nodes whose taint is wrong, removals first. A `max_changes` of zero turns soft taints off.
    pub(super) fn reconcile<'m>(
        &mut self,
        members: impl Iterator<Item = &'m Member>,
        expected_to_go: &HashMap<&Name, Time>,
        max_changes: u32,
        out: &mut Outbox,
    ) {
        self.edited.retain(|_, ended| ended.is_none_or(|ended| out.now < ended + EDIT_SETTLE_TIME));
        let mut edits = Vec::new();
        for node in members.map(|member| &member.node).filter(|node| !self.edited.contains_key(&node.name)) {
            let wanted_since = if max_changes > 0 { expected_to_go.get(&node.name) } else { None };
            match (node.taint(keys::DELETION_CANDIDATE_TAINT), wanted_since) {
                (Some(_), None) => edits.push((node.name.clone(), NodeEdit::RemoveSoftTaint)),
                (None, Some(since)) => edits.push((node.name.clone(), NodeEdit::AddSoftTaint { since: *since })),
                _ => {}
            }
        }
        edits.sort_by_key(|(_, edit)| *edit != NodeEdit::RemoveSoftTaint);
        let in_flight = self.edited.values().filter(|ended| ended.is_none()).count();
        let allowed = if max_changes == 0 { MAX_CLEANUPS_PER_SCAN } else { max_changes };
        for (node, edit) in edits.into_iter().take((allowed as usize).saturating_sub(in_flight)) {
            self.edited.insert(node.clone(), None);
            out.act(Action::EditNode { node, edit });
        }
    }
}
