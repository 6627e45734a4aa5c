//! Describes a node as the consolidation search sees it.

use crate::model::{Name, Pod, keys};
use crate::planner::census::{Member, State};
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::scan_state::ScanState;

/// A node that consolidation could remove or, if it is idle, use as a replacement.
#[derive(Clone)]
pub(super) struct PricedNode<'p, 'a> {
    pub candidate: Candidate<'p>,
    /// What removing the node saves per hour.
    pub price: f64,
    /// The priority of the node's group, if the priority expander is in use.
    pub priority: Option<i64>,
    pub pods_to_move: Vec<&'a Pod>,
}

impl<'p, 'a> PricedNode<'p, 'a> {
    /// Returns `None` unless the node is ready and schedulable, has a known price, and could be drained now.
    pub fn of(scan: &ScanState<'p, 'a>, group_index: usize, member: &'p Member) -> Option<Self> {
        let group = &scan.groups[group_index];
        let candidate = scan.examine(group_index, member).ok()?;
        candidate.check_usage_is_known().ok()?;
        if member.state != State::Ready || member.node.unschedulable {
            return None;
        }
        let price = group.saving_without(&group.cloud.instances[member.instance])?;
        Some(Self {
            pods_to_move: scan.pods_to_move(&candidate).ok()?,
            candidate,
            price,
            priority: group_priority(scan, group_index),
        })
    }

    /// Whether a move may remove the node. A utilisation threshold of zero says that only empty nodes are to go.
    pub fn may_be_moved(&self) -> bool {
        self.candidate.usage.threshold > 0.0 && !self.pods_to_move.is_empty()
    }

    pub fn name(&self) -> &Name {
        &self.candidate.member.node.name
    }

    /// Whether one replacement is likely to suit the pods of both nodes, as they have the same zone and taints.
    pub fn is_similar_to(&self, other: &Self) -> bool {
        let [one, other] = [self, other].map(|priced| {
            let node = &priced.candidate.member.node;
            (node.labels.get(keys::ZONE), Vec::from_iter(node.taints.iter().filter(|taint| taint.blocks_scheduling())))
        });
        one == other
    }
}

/// Returns the group's priority, if the priority expander is in use.
pub(super) fn group_priority(scan: &ScanState, group: usize) -> Option<i64> {
    if !scan.context.settings.scale_up.expanders.uses_priorities() {
        return None;
    }
    let priorities = scan.context.cluster.priorities.as_ref()?.as_ref().ok()?;
    priorities.of(&scan.groups[group].name)
}
