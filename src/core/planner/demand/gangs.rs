//! Volcano's gangs, of which no member is bound until enough of them fit.

use std::collections::BTreeMap;

use super::subgroups::Subgroups;
use super::{BatchResult, Pending, PodBatch, Quorum, Reach};
use crate::model::{Cluster, HashSet, Key, Kind, Placement, Pod};
use crate::planner::types::{GangShortfall, NoScaleUpInfo, PodRef, Purpose};

/// How Volcano names the group that it makes for a workload that brings none.
const IMPLIED_GROUP: &str = "podgroup-";

pub(in crate::planner) struct Gang<'a> {
    pub key: Key,
    pub batch: PodBatch<'a>,
}

#[derive(Default)]
struct Members<'a> {
    pending: Vec<Pending<'a>>,
    /// Volcano stops at the first that does not fit, and may have said nothing of the rest.
    untried: Vec<&'a Pod>,
    placed: Vec<&'a Pod>,
}

/// Takes the members of the gangs that have yet to start out of `pending`. The gangs are in the order of the queue.
pub(super) fn extract<'a>(pending: &mut Vec<Pending<'a>>, cluster: &'a Cluster) -> Vec<Gang<'a>> {
    let key = |pod: &Pod| Some(Key::new(pod.namespace().clone(), pod.gang()?.clone()));
    let waits_in = |it: &Pending| key(it.pod).filter(|_| it.pod.node().is_none());
    let mut rolls = BTreeMap::<Key, Members>::new();
    for (gang, member) in pending.iter().filter_map(|it| Some((waits_in(it)?, *it))) {
        rolls.entry(gang).or_default().pending.push(member);
    }
    // While the PodGroups cannot be read, the members stay pending, and are told that they wait for those.
    if rolls.is_empty() || cluster.outages.affect(Kind::PodGroup) {
        return Vec::new();
    }
    let waiting = HashSet::from_iter(rolls.values().flat_map(|members| &members.pending).map(|it| it.pod.uid));
    for pod in cluster.pods().filter(|pod| pod.deleted.is_none()) {
        let Some(members) = key(pod).and_then(|gang| rolls.get_mut(&gang)) else { continue };
        match pod.placement {
            Placement::Untried if !cluster.is_waiting(pod) => members.untried.push(pod),
            Placement::Bound(_) => members.placed.push(pod),
            Placement::Nominated(_) if !waiting.contains(&pod.uid) => members.placed.push(pod),
            _ => {}
        }
    }
    let batches =
        rolls.into_iter().filter_map(|(key, members)| Some((key.clone(), members.into_party(&key, cluster)?)));
    let batches = BTreeMap::from_iter(batches);
    pending.retain(|it| waits_in(it).is_none_or(|gang| !batches.contains_key(&gang)));
    let mut gangs = Vec::from_iter(batches.into_iter().map(|(key, batch)| Gang { key, batch }));
    gangs.sort_by_cached_key(|gang| gang.batch.pods.iter().map(|pod| pod.queue_order()).min());
    gangs
}

impl<'a> Members<'a> {
    /// `None` if each can be bound by itself.
    fn into_party(mut self, key: &Key, cluster: &Cluster) -> Option<PodBatch<'a>> {
        self.untried.sort_unstable_by_key(|pod| pod.queue_order());
        let mut pods = Vec::from_iter(self.pending.iter().map(|it| it.pod).chain(self.untried));
        let quorum = match cluster.capacity.pod_groups.get(key) {
            Some(group) => {
                // The labels of members that have succeeded are not known, so neither are their subgroups.
                let policies = if group.succeeded == 0 { &group.subgroups[..] } else { &[] };
                let subgroups = Subgroups::new(policies, &pods, &self.placed);
                pods.sort_by_key(|pod| subgroups.position_of(pod));
                let members =
                    (group.min_members.saturating_sub(group.succeeded) as usize).saturating_sub(self.placed.len());
                // Volcano ignores the tasks' minima where they add up to more than the gang's.
                let asked: u64 = group.min_by_task.values().copied().map(u64::from).sum();
                let tasks =
                    group.min_by_task.iter().filter(|_| asked <= group.min_members.into() && group.succeeded == 0);
                let by_task = tasks.map(|(task, min)| (task.clone(), *min as usize)).collect();
                let mut quorum = Quorum { pods: members.max(subgroups.fewest().len()), by_task, subgroups };
                self.placed.iter().for_each(|pod| _ = quorum.count_task(pod));
                quorum
            }
            None if key.name.starts_with(IMPLIED_GROUP) || !self.placed.is_empty() => return None,
            None => Quorum { pods: pods.len(), ..Quorum::default() },
        };
        let reach = if self.pending.iter().all(|it| it.may_scale_up) { Reach::New } else { Reach::Upcoming };
        (quorum.pods > 1).then_some(PodBatch { pods, quorum, reach, purpose: Purpose::Pods })
    }
}

impl Gang<'_> {
    pub fn no_scale_ups(&self, result: BatchResult) -> Vec<NoScaleUpInfo> {
        let Some(fitting) = result.short_of_quorum.filter(|_| self.batch.reach == Reach::New) else {
            return result.no_scale_ups;
        };
        let (stuck, refusals) =
            result.no_scale_ups.into_iter().next().map(|it| (it.pods, it.refusals)).unwrap_or_default();
        let (name, needed) = (self.key.name.clone(), self.batch.quorum.pods);
        let gang = Some(GangShortfall { name, needed, fitting, stuck: stuck.first().map(|pod| pod.key.name.clone()) });
        vec![NoScaleUpInfo { pods: self.batch.pods.iter().map(|pod| PodRef::from(*pod)).collect(), refusals, gang }]
    }
}
