//! Volcano's gangs, of which no member is bound until enough of them fit.

use std::collections::BTreeMap;

use super::subgroups::Subgroups;
use super::{BatchMinimum, BatchResult, Pending, PodBatch, UsableNodes};
use crate::model::{Cluster, HashSet, Key, Kind, Placement, Pod};
use crate::planner::types::{GangShortfall, NoScaleUpInfo, PodRef, Purpose};

/// How Volcano names the group that it makes for a workload that brings none.
const IMPLIED_GROUP_PREFIX: &str = "podgroup-";

/// The waiting members of one PodGroup.
pub(in crate::planner) struct Gang<'a> {
    pub key: Key,
    pub batch: PodBatch<'a>,
}

#[derive(Default)]
struct Members<'a> {
    pending: Vec<Pending<'a>>,
    /// Volcano stops at the first member that does not fit, and may have said nothing of the rest.
    untried: Vec<&'a Pod>,
    placed: Vec<&'a Pod>,
}

/// Takes the members of the gangs that have yet to start out of `pending`. The gangs are in the order of the queue.
pub(super) fn extract<'a>(pending: &mut Vec<Pending<'a>>, cluster: &'a Cluster) -> Vec<Gang<'a>> {
    let mut members_by_gang = BTreeMap::<Key, Members>::new();
    for member in pending.iter() {
        if let Some(gang) = gang_waited_in(member.pod) {
            members_by_gang.entry(gang).or_default().pending.push(*member);
        }
    }
    // While the PodGroups cannot be read, the members stay pending, and are told that they wait for those.
    if members_by_gang.is_empty() || cluster.outages.affect(Kind::PodGroup) {
        return Vec::new();
    }
    let waiting =
        HashSet::from_iter(members_by_gang.values().flat_map(|members| &members.pending).map(|member| member.pod.uid));
    for pod in cluster.pods().filter(|pod| pod.deleted.is_none()) {
        let Some(members) = gang_of(pod).and_then(|gang| members_by_gang.get_mut(&gang)) else { continue };
        match pod.placement {
            Placement::Untried if !cluster.is_waiting(pod) => members.untried.push(pod),
            Placement::Bound(_) => members.placed.push(pod),
            Placement::Nominated(_) if !waiting.contains(&pod.uid) => members.placed.push(pod),
            _ => {}
        }
    }
    let batches = members_by_gang
        .into_iter()
        .filter_map(|(key, members)| Some((key.clone(), members.into_batch(&key, cluster)?)));
    let batches = BTreeMap::from_iter(batches);
    pending.retain(|member| gang_waited_in(member.pod).is_none_or(|gang| !batches.contains_key(&gang)));
    let mut gangs = Vec::from_iter(batches.into_iter().map(|(key, batch)| Gang { key, batch }));
    gangs.sort_by_cached_key(|gang| gang.batch.pods.iter().map(|pod| pod.queue_order()).min());
    gangs
}

fn gang_of(pod: &Pod) -> Option<Key> {
    Some(Key::new(pod.namespace().clone(), pod.gang()?.clone()))
}

/// A pod that is pending only because its node is leaving does not wait in its gang.
fn gang_waited_in(pod: &Pod) -> Option<Key> {
    if pod.node().is_none() { gang_of(pod) } else { None }
}

impl<'a> Members<'a> {
    /// Returns `None` if each member can be bound by itself.
    fn into_batch(mut self, key: &Key, cluster: &Cluster) -> Option<PodBatch<'a>> {
        self.untried.sort_unstable_by_key(|pod| pod.queue_order());
        let mut pods = Vec::from_iter(self.pending.iter().map(|member| member.pod).chain(self.untried));
        let minimum = match cluster.capacity.pod_groups.get(key) {
            Some(group) => {
                // The labels of members that have succeeded are not known, so neither are their subgroups.
                let policies = if group.succeeded == 0 { &group.subgroups[..] } else { &[] };
                let subgroups = Subgroups::new(policies, &pods, &self.placed);
                pods.sort_by_key(|pod| subgroups.position_of(pod));
                let unfinished = group.min_members.saturating_sub(group.succeeded) as usize;
                let members = unfinished.saturating_sub(self.placed.len());
                // Volcano ignores the tasks' minima where they add up to more than the gang's.
                let asked_by_tasks: u64 = group.min_by_task.values().copied().map(u64::from).sum();
                let by_task = if asked_by_tasks <= group.min_members.into() && group.succeeded == 0 {
                    group.min_by_task.iter().map(|(task, min)| (task.clone(), *min as usize)).collect()
                } else {
                    BTreeMap::new()
                };
                let mut minimum =
                    BatchMinimum { pods: members.max(subgroups.fewest_members().len()), by_task, subgroups };
                for pod in &self.placed {
                    minimum.count_task(pod);
                }
                minimum
            }
            None if key.name.starts_with(IMPLIED_GROUP_PREFIX) || !self.placed.is_empty() => return None,
            None => BatchMinimum { pods: pods.len(), ..BatchMinimum::default() },
        };
        let usable_nodes = if self.pending.iter().all(|member| member.may_scale_up) {
            UsableNodes::New
        } else {
            UsableNodes::Upcoming
        };
        (minimum.pods > 1).then_some(PodBatch { pods, minimum, usable_nodes, purpose: Purpose::Pods })
    }
}

impl Gang<'_> {
    /// Explains why no group grows. A gang that may have new nodes and still falls short gets one entry for all of its
    /// members.
    pub fn no_scale_ups(&self, result: BatchResult) -> Vec<NoScaleUpInfo> {
        let fitting = match result.short_of_minimum {
            Some(fitting) if self.batch.usable_nodes == UsableNodes::New => fitting,
            _ => return result.no_scale_ups,
        };
        let first = result.no_scale_ups.into_iter().next();
        let stuck = first.as_ref().and_then(|info| info.pods.first()).map(|pod| pod.key.name.clone());
        let shortfall = GangShortfall { name: self.key.name.clone(), needed: self.batch.minimum.pods, fitting, stuck };
        vec![NoScaleUpInfo {
            pods: self.batch.pods.iter().map(|pod| PodRef::from(*pod)).collect(),
            refusals: first.map(|info| info.refusals).unwrap_or_default(),
            gang: Some(shortfall),
        }]
    }
}
