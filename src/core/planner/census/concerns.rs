//! Finds what is wrong with a group for the time being.

use super::GroupCensus;
use crate::model::Time;
use crate::planner::groups::{Group, Ownership};
use crate::planner::types::{Concern, ConcernKind};

/// Lists what an operator should know of a group. It goes into the scan's report.
pub(in crate::planner) fn concerns(group: &Group, members: &GroupCensus, now: Time) -> Vec<Concern> {
    let mut kinds = Vec::new();
    match &group.ownership {
        Ownership::OtherCluster(cluster) => kinds.push(ConcernKind::OtherCluster(cluster.clone())),
        Ownership::Unproven if group.has_instances_of_unknown_origin() => {
            kinds.push(ConcernKind::NeverJoined { instances: members.booting.len() + members.overdue.len() });
        }
        Ownership::Unproven | Ownership::ThisCluster => {}
    }
    if let Some(last) = group.last_refusal.as_ref().filter(|last| last.is_current(now)) {
        kinds.push(ConcernKind::WriteRefused {
            at: last.announced,
            message: last.message.clone(),
            fix: last.fix.clone(),
        });
    }
    if let Some(owed) = group.owed() {
        kinds.push(ConcernKind::CapacityOwed { units: owed.units, since: owed.since, words: group.provider.words });
    }
    kinds.into_iter().map(|kind| Concern { group: group.name.clone(), kind }).collect()
}
