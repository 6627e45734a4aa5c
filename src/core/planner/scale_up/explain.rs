//! Every group's reason for not growing, for the pods that are left over.

use super::PodEquivalenceGroup;
use super::orchestrator::Orchestrator;
use crate::model::NodeId;
use crate::planner::types::{NoScaleUpInfo, NoScaleUpReason, PodRef};
use crate::scheduler::Sandbox;

impl<'a> Orchestrator<'_, 'a> {
    pub fn explain(&self, sandbox: &mut Sandbox<'a>, classes: &[PodEquivalenceGroup<'a>]) -> Vec<NoScaleUpInfo> {
        let waits = |class: &&PodEquivalenceGroup| {
            class.wants_nodes() && !self.standings.is_undecided(class) && self.nodes_left > 0
        };
        let unexplained = |class: &PodEquivalenceGroup| {
            let unbound = class.unserved().iter().filter(|pod| pod.node().is_none());
            NoScaleUpInfo { pods: unbound.map(|pod| PodRef::from(*pod)).collect(), refusals: Vec::new(), gang: None }
        };
        let mut left: Vec<_> = classes.iter().filter(waits).map(|class| (class, unexplained(class))).collect();
        left.retain(|(_, unhelped)| !unhelped.pods.is_empty());
        for group in (0..self.groups.len()).filter(|_| !left.is_empty()).collect::<Vec<_>>() {
            let mark = sandbox.mark();
            let template_nodes = self.open_source(group).map(|source| &source.shape.template_nodes);
            let nodes = template_nodes
                .map(|all| Vec::from_iter(all.iter().map(|template_node| sandbox.add_node(template_node))));
            for (class, NoScaleUpInfo { refusals, .. }) in &mut left {
                let refusal = nodes
                    .as_ref()
                    .map_or_else(NoScaleUpReason::clone, |nodes| self.refusal(sandbox, group, nodes, class));
                match refusals.iter_mut().rfind(|(known, _)| *known == refusal) {
                    Some((_, groups)) => groups.push(group as u32),
                    None => refusals.push((refusal, vec![group as u32])),
                }
            }
            sandbox.revert(mark);
        }
        left.into_iter().map(|(_, unhelped)| unhelped).collect()
    }

    /// `nodes` are the group's next, one in each of its zones.
    fn refusal(
        &self,
        sandbox: &Sandbox,
        group: usize,
        nodes: &[NodeId],
        class: &PodEquivalenceGroup,
    ) -> NoScaleUpReason {
        let mut verdicts = nodes.iter().map(|node| sandbox.check(class.query, *node));
        match verdicts.next() {
            Some(Err(filter_failure)) if verdicts.all(|verdict| verdict.is_err()) => {
                NoScaleUpReason::FilterFailure(filter_failure)
            }
            _ if self.declined.contains(&group) => NoScaleUpReason::Declined,
            _ => self.standings.bar(self.groups, group, class).unwrap_or(NoScaleUpReason::ZoneNotNext),
        }
    }
}
