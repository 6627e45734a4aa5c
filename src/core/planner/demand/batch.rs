//! Pods that are placed together, and the result of trying that.

use std::collections::BTreeMap;

use super::subgroups::Subgroups;
use crate::model::{HashSet, Name, Pod};
use crate::planner::types::{NoScaleUpInfo, Purpose};

/// The members of a gang, or the fake pods of one object. Scale-up places a batch after the ordinary pending pods.
#[derive(Clone)]
pub(in crate::planner) struct PodBatch<'a> {
    pub pods: Vec<&'a Pod>,
    /// Unless this minimum gets a place, no pod does.
    pub minimum: BatchMinimum,
    pub usable_nodes: UsableNodes,
    pub purpose: Purpose,
}

/// The nodes that a batch may count on. Each variant includes those before it.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::planner) enum UsableNodes {
    Ready,
    Upcoming,
    New,
}

/// The pods of a batch that must all get a place for any to be of use. The default asks for none.
#[derive(Clone, Default)]
pub(in crate::planner) struct BatchMinimum {
    pub pods: usize,
    /// How many of the pods each of a Volcano job's tasks needs.
    pub by_task: BTreeMap<Name, usize>,
    pub subgroups: Subgroups,
}

/// What scale-up has found for one batch.
#[derive(Default)]
pub(in crate::planner) struct BatchResult {
    /// How many pods have a place.
    pub placed: usize,
    /// How many of those have it on a node that is ready.
    pub ready: usize,
    /// If the minimum cannot be placed, this is how many pods there would be room for.
    pub short_of_minimum: Option<usize>,
    /// The index of each new node's group.
    pub raised_groups: Vec<usize>,
    /// Why no group grows for the pods that are left over.
    pub no_scale_ups: Vec<NoScaleUpInfo>,
}

impl BatchMinimum {
    pub fn is_met_by<'p>(&self, pods: impl ExactSizeIterator<Item = &'p Pod>) -> bool {
        let pods = Vec::from_iter(pods);
        let mut lacking = self.clone();
        for pod in &pods {
            lacking.count_task(pod);
        }
        pods.len() >= self.pods && lacking.by_task.values().all(|pods| *pods == 0) && self.subgroups.are_met_by(&pods)
    }

    /// Takes the pod off what its task lacks, and returns whether that lacked any.
    pub fn count_task(&mut self, pod: &Pod) -> bool {
        match pod.traits.affiliation.as_ref().and_then(|affiliation| self.by_task.get_mut(&affiliation.task)) {
            Some(lacking) if *lacking > 0 => {
                *lacking -= 1;
                true
            }
            _ => false,
        }
    }
}

impl<'a> PodBatch<'a> {
    /// Returns the fewest and smallest pods that make up the minimum.
    pub fn smallest_minimum(&self) -> Vec<&'a Pod> {
        let mut pods = self.pods.clone();
        let mut lacking = self.minimum.clone();
        pods.sort_by(|a, b| a.needs.requests.size().work().total_cmp(&b.needs.requests.size().work()));
        let in_subgroups = HashSet::from_iter(self.minimum.subgroups.fewest_members());
        pods.sort_by_key(|pod| !in_subgroups.contains(&pod.uid));
        let (mut chosen, others): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| lacking.count_task(pod) || in_subgroups.contains(&pod.uid));
        chosen.extend(others.into_iter().take(self.minimum.pods.saturating_sub(chosen.len())));
        chosen
    }
}
