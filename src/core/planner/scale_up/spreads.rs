//! What a scale-up does for pods with a topology spread, whose nodes must come from several zones in step.

use rand_chacha::ChaCha8Rng;

use super::binpacker::Binpacker;
use super::options::Estimate;
use super::orchestrator::Orchestrator;
use super::{Placements, PodEquivalenceGroup};
use crate::model::{HashMap, HashSet, Name};
use crate::scheduler::Sandbox;

/// The expanders are asked for each pod group of a spread by itself, unless the spread has more than this many.
const MAX_POD_GROUPS_ASKED_FOR: usize = 32;

/// How a plan shares its new nodes among the zones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zones {
    /// Each round adds the nodes of the one group that the expanders choose, and of those that are balanced with it.
    AsChosen,
    /// Each round adds as much in every zone, if some of its pods have a spread over zones.
    Even,
}

impl<'a> Orchestrator<'_, 'a> {
    /// Tells each topological pod group which options its pods have got certain nodes from, for `continue_spreads`.
    pub fn note_chosen_options(
        &self,
        binpacker: &Binpacker,
        options: &[usize],
        pod_groups: &mut [PodEquivalenceGroup],
    ) {
        let certain = binpacker.new_nodes.iter().filter(|new_node| !new_node.is_speculative);
        let group_by_node: HashMap<_, _> =
            certain.map(|new_node| (new_node.upcoming.node, new_node.upcoming.group)).collect();
        for (pod_group_index, node) in &binpacker.assignments {
            let pod_group = &mut pod_groups[*pod_group_index];
            let Some(group) = group_by_node.get(node) else { continue };
            let Some(option) = options.iter().find(|index| self.options[**index].group == *group) else { continue };
            if pod_group.is_topological() && !pod_group.chosen_options.contains(option) {
                pod_group.chosen_options.push(*option);
            }
        }
    }

    /// A spread lets each zone take only a pod or two at a time. Rather than ask the expanders for every node, this
    /// goes back to the options that they have chosen for these pods, for as long as one of those can take the next.
    pub fn continue_spreads(&mut self, sandbox: &mut Sandbox<'a>, placements: &mut Placements<'a>, chosen: usize) {
        self.share_choice_within_spreads(sandbox, &mut placements.pod_groups, chosen);
        for index in self.options[chosen].pod_groups.clone() {
            let pod_group = &placements.pod_groups[index];
            if pod_group.wants_nodes() && pod_group.chosen_options.len() > 1 {
                let binpacker = self.binpacker_of_certain_nodes(&pod_group.chosen_options);
                let binpacker = binpacker.pack(sandbox, &mut placements.packer, &placements.pod_groups, &[index]);
                self.commit(binpacker, placements);
            }
        }
    }

    /// Where the pods of one spread have many shapes, an option that was chosen for one counts as chosen for all that
    /// it can take. Otherwise each round would place a pod or two, after estimating for all of them.
    fn share_choice_within_spreads(&self, sandbox: &Sandbox, pod_groups: &mut [PodEquivalenceGroup], chosen: usize) {
        let mut by_spread = HashMap::<_, Vec<usize>>::default();
        for index in &self.options[chosen].pod_groups {
            if let Some(spread) = sandbox.wide_spread_of(pod_groups[*index].query) {
                by_spread.entry(spread).or_default().push(*index);
            }
        }
        for indexes in by_spread.values().filter(|indexes| indexes.len() > MAX_POD_GROUPS_ASKED_FOR) {
            if indexes.iter().any(|index| pod_groups[*index].chosen_options.contains(&chosen)) {
                for index in indexes {
                    let chosen_options = &mut pod_groups[*index].chosen_options;
                    if !chosen_options.contains(&chosen) {
                        chosen_options.push(chosen);
                    }
                }
            }
        }
    }

    /// Returns the chosen option, and then the one that the expanders choose in each other zone for the same pods.
    /// If none of those pods has a spread over zones, it returns only the chosen option.
    pub fn with_other_zones(
        &mut self,
        chosen: usize,
        mut estimates: Vec<(usize, Estimate)>,
        sandbox: &Sandbox,
        pod_groups: &[PodEquivalenceGroup<'a>],
        rng: &mut ChaCha8Rng,
    ) -> Vec<usize> {
        let mut options = vec![chosen];
        let is_spread = |index: &usize| sandbox.wide_spread_of(pod_groups[*index].query).is_some();
        if self.options[chosen].is_speculative() || !self.options[chosen].pod_groups.iter().any(is_spread) {
            return options;
        }
        estimates.retain(|(index, _)| self.can_share_the_pods_of(chosen, *index, pod_groups));
        let zones_of = |orchestrator: &Self, option: usize| -> &[Name] {
            orchestrator.template(orchestrator.options[option].group).map_or(&[], |template| &template.zones)
        };
        let mut covered: HashSet<_> = zones_of(self, chosen).iter().collect();
        loop {
            estimates.retain(|(index, _)| !zones_of(self, *index).iter().any(|zone| covered.contains(zone)));
            let Some(next) = self.choose(estimates.clone(), pod_groups, rng) else { return options };
            covered.extend(zones_of(self, next));
            options.push(next);
        }
    }
}
