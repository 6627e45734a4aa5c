//! Keeping the `PreferNoSchedule` taint on exactly the nodes that are expected to go.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{HashMap, Name, Time, keys};
use crate::planner::census::Member;
use crate::planner::types::{Action, NodeEdit, Outbox};

/// Time for the watch to show an edit, or before one that failed is tried again.
const SETTLING: Duration = Duration::from_secs(2);
/// With soft taints turned off, those left from before are swept at this pace.
const SWEEP_PER_SCAN: u32 = 10;

#[derive(Default)]
pub(in crate::planner) struct SoftTaints {
    /// Nodes being edited, and when that ended.
    edited: BTreeMap<Name, Option<Time>>,
}

impl SoftTaints {
    pub fn on_edited(&mut self, node: &str, now: Time) {
        if let Some(ended) = self.edited.get_mut(node) {
            *ended = Some(now);
        }
    }

    pub(super) fn reconcile<'m>(
        &mut self,
        members: impl Iterator<Item = &'m Member>,
        expected_to_go: &HashMap<&Name, Time>,
        most_changes: u32,
        out: &mut Outbox,
    ) {
        self.edited.retain(|_, ended| ended.is_none_or(|ended| out.now < ended + SETTLING));
        let mut edits = Vec::new();
        for node in members.map(|member| &member.node).filter(|node| !self.edited.contains_key(&node.name)) {
            match (
                node.taint(keys::DELETION_CANDIDATE_TAINT),
                expected_to_go.get(&node.name).filter(|_| most_changes > 0),
            ) {
                (Some(_), None) => edits.push((node.name.clone(), NodeEdit::RemoveSoftTaint)),
                (None, Some(since)) => edits.push((node.name.clone(), NodeEdit::AddSoftTaint { since: *since })),
                _ => {}
            }
        }
        edits.sort_by_key(|(_, edit)| *edit != NodeEdit::RemoveSoftTaint);
        let in_flight = self.edited.values().filter(|ended| ended.is_none()).count();
        let allowed = if most_changes == 0 { SWEEP_PER_SCAN } else { most_changes };
        for (node, edit) in edits.into_iter().take((allowed as usize).saturating_sub(in_flight)) {
            self.edited.insert(node.clone(), None);
            out.act(Action::EditNode { node, edit });
        }
    }
}
