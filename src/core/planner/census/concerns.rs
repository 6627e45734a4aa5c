//! Finding what is wrong with a group for the time being.

use super::GroupCensus;
use crate::model::Time;
use crate::planner::groups::{Group, Ownership};
use crate::planner::types::{Concern, ConcernKind};

pub(in crate::planner) fn concerns(group: &Group, members: &GroupCensus, now: Time) -> Vec<Concern> {
    let mut kinds = Vec::new();
    match &group.ownership {
        Ownership::OtherCluster(cluster) => kinds.push(ConcernKind::OtherCluster(cluster.clone())),
        Ownership::Unproven if group.has_instances_of_unknown_origin() => {
            kinds.push(ConcernKind::NeverJoined { instances: members.booting.len() + members.overdue.len() });
        }
        Ownership::Unproven | Ownership::ThisCluster => {}
    }
    if let Some(last) = group.last_refusal.as_ref().filter(|last| last.stands(now)) {
        let (message, fix) = (last.message.clone(), last.fix.clone());
        kinds.push(ConcernKind::WriteRefused { at: last.announced, message, fix });
    }
    kinds.extend(group.owed().map(|(units, since)| ConcernKind::CapacityOwed { units, since }));
    kinds.into_iter().map(|kind| Concern { group: group.name.clone(), kind }).collect()
}
