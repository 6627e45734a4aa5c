//! Asking the external expander, a server that the user runs, which groups to grow.

use super::PodEquivalenceGroup;
use super::options::Estimate;
use super::orchestrator::Orchestrator;
use crate::planner::context::Offer;

impl<'a> Orchestrator<'_, 'a> {
    /// Returns the best of the `shortlist`, or `None` if there is no usable answer. Both the shortlist and the answer
    /// are indexes into `estimates`.
    pub fn ask_external_expander(
        &self,
        estimates: &[(usize, Estimate)],
        shortlist: &[usize],
        pod_groups: &[PodEquivalenceGroup<'a>],
    ) -> Option<Vec<usize>> {
        let external_expander = self.context.external_expander?;
        let offer = |index: &usize| {
            let (option_index, estimate) = estimates[*index];
            let option = &self.options[option_index];
            let eligible = option.pod_groups.iter().map(|index| &pod_groups[*index]);
            let waiting = eligible.filter(|pod_group| pod_group.wants_nodes()).flat_map(PodEquivalenceGroup::unplaced);
            Some(Offer {
                group: &self.groups[option.group].name,
                nodes: estimate.nodes,
                node: &self.growable_group(option.group, option.shape)?.shape.template_nodes[0].node,
                pods: waiting.copied().take(estimate.pods as usize).collect(),
            })
        };
        let offers = shortlist.iter().map(offer).collect::<Option<Vec<_>>>()?;
        let best = external_expander.best(&offers, self.context.now)?;
        Some(best.into_iter().filter_map(|offer_index| shortlist.get(offer_index).copied()).collect())
    }
}
