//! Pods that are served together, and how they fared.

use std::collections::BTreeMap;

use super::subgroups::Subgroups;
use crate::model::{HashSet, Name, Pod};
use crate::planner::types::{NoScaleUpInfo, Purpose};

#[derive(Clone)]
pub(in crate::planner) struct PodBatch<'a> {
    pub pods: Vec<&'a Pod>,
    /// Unless so many get a place, none does.
    pub quorum: Quorum,
    pub reach: Reach,
    pub purpose: Purpose,
}

/// The nodes that a party may count on. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::planner) enum Reach {
    Ready,
    Upcoming,
    New,
}

#[derive(Clone, Default)]
pub(in crate::planner) struct Quorum {
    pub pods: usize,
    pub by_task: BTreeMap<Name, usize>,
    pub subgroups: Subgroups,
}

#[derive(Default)]
pub(in crate::planner) struct BatchResult {
    /// How many pods have a place, and how many of those on a node that is ready.
    pub placed: usize,
    pub ready: usize,
    /// Set if the quorum is out of reach, to how many pods there would be room for.
    pub short_of_quorum: Option<usize>,
    /// The positions of the groups that are raised for it.
    pub raised_groups: Vec<usize>,
    /// Why no group grows for those that are left over.
    pub no_scale_ups: Vec<NoScaleUpInfo>,
}

impl Quorum {
    pub fn is_met_by<'p>(&self, pods: impl ExactSizeIterator<Item = &'p Pod>) -> bool {
        let (mut lacking, pods) = (self.clone(), Vec::from_iter(pods));
        pods.iter().for_each(|pod| _ = lacking.count_task(pod));
        pods.len() >= self.pods && lacking.by_task.values().all(|pods| *pods == 0) && self.subgroups.are_met_by(&pods)
    }

    /// Takes the pod off what its task lacks, and returns whether that lacked any.
    pub fn count_task(&mut self, pod: &Pod) -> bool {
        let lacking = pod.traits.affiliation.as_ref().and_then(|it| self.by_task.get_mut(&it.task));
        lacking.filter(|lacking| **lacking > 0).map(|lacking| *lacking -= 1).is_some()
    }
}

impl<'a> PodBatch<'a> {
    /// The smallest pods that make the quorum.
    pub fn fewest(&self) -> Vec<&'a Pod> {
        let (mut pods, mut lacking) = (self.pods.clone(), self.quorum.clone());
        pods.sort_by(|a, b| a.needs.requests.size().work().total_cmp(&b.needs.requests.size().work()));
        let in_subgroups = HashSet::from_iter(self.quorum.subgroups.fewest());
        pods.sort_by_key(|pod| !in_subgroups.contains(&pod.uid));
        let (mut chosen, others): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| lacking.count_task(pod) || in_subgroups.contains(&pod.uid));
        chosen.extend(others.into_iter().take(self.quorum.pods.saturating_sub(chosen.len())));
        chosen
    }
}
