//! Asking a server that the user runs which groups to grow.

use super::Class;
use super::market::Market;
use super::quotes::Quote;
use crate::planner::context::Offer;

impl<'a> Market<'_, 'a> {
    /// `shortlist` and the answer are positions among the `quotes`.
    pub fn ask_adviser(
        &self,
        quotes: &[(usize, Quote)],
        shortlist: &[usize],
        classes: &[Class<'a>],
    ) -> Option<Vec<usize>> {
        let adviser = self.situation.adviser?;
        let offer = |at: &usize| {
            let (line, quote) = (&self.lines[quotes[*at].0], quotes[*at].1);
            let waiting = line.classes.iter().map(|class| &classes[*class]).filter(|class| class.wants_nodes());
            Some(Offer {
                group: &self.groups[line.group].name,
                nodes: quote.nodes,
                node: &self.source(line.group, line.shape)?.shape.blueprints[0].node,
                pods: waiting.flat_map(Class::unserved).copied().take(quote.pods as usize).collect(),
            })
        };
        let offers = shortlist.iter().map(offer).collect::<Option<Vec<_>>>()?;
        Some(
            adviser
                .best(&offers, self.situation.now)?
                .into_iter()
                .filter_map(|at| shortlist.get(at).copied())
                .collect(),
        )
    }
}
