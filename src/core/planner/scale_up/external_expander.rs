//! Asking a server that the user runs which groups to grow.

use super::PodEquivalenceGroup;
use super::options::Estimate;
use super::orchestrator::Orchestrator;
use crate::planner::context::Offer;

impl<'a> Orchestrator<'_, 'a> {
    /// `shortlist` and the answer are positions among the `quotes`.
    pub fn ask_external_expander(
        &self,
        quotes: &[(usize, Estimate)],
        shortlist: &[usize],
        classes: &[PodEquivalenceGroup<'a>],
    ) -> Option<Vec<usize>> {
        let external_expander = self.context.external_expander?;
        let offer = |at: &usize| {
            let (line, quote) = (&self.lines[quotes[*at].0], quotes[*at].1);
            let waiting = line.classes.iter().map(|class| &classes[*class]).filter(|class| class.wants_nodes());
            Some(Offer {
                group: &self.groups[line.group].name,
                nodes: quote.nodes,
                node: &self.source(line.group, line.shape)?.shape.template_nodes[0].node,
                pods: waiting.flat_map(PodEquivalenceGroup::unserved).copied().take(quote.pods as usize).collect(),
            })
        };
        let offers = shortlist.iter().map(offer).collect::<Option<Vec<_>>>()?;
        Some(
            external_expander
                .best(&offers, self.context.now)?
                .into_iter()
                .filter_map(|at| shortlist.get(at).copied())
                .collect(),
        )
    }
}
