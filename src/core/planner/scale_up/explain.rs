//! Every group's reason for not growing, for the pods that are left over.

use super::Class;
use super::market::Market;
use crate::model::NodeId;
use crate::planner::types::{PodRef, Refusal, Unhelped};
use crate::scheduler::Sandbox;

impl<'a> Market<'_, 'a> {
    pub fn explain(&self, sandbox: &mut Sandbox<'a>, classes: &[Class<'a>]) -> Vec<Unhelped> {
        let waits = |class: &&Class| class.wants_nodes() && !self.standings.is_undecided(class) && self.nodes_left > 0;
        let unexplained = |class: &Class| {
            let unbound = class.unserved().iter().filter(|pod| pod.node().is_none());
            Unhelped { pods: unbound.map(|pod| PodRef::from(*pod)).collect(), refusals: Vec::new(), gang: None }
        };
        let mut left: Vec<_> = classes.iter().filter(waits).map(|class| (class, unexplained(class))).collect();
        left.retain(|(_, unhelped)| !unhelped.pods.is_empty());
        for group in (0..self.groups.len()).filter(|_| !left.is_empty()).collect::<Vec<_>>() {
            let mark = sandbox.mark();
            let blueprints = self.open_source(group).map(|source| &source.shape.blueprints);
            let nodes = blueprints.map(|all| Vec::from_iter(all.iter().map(|blueprint| sandbox.add_node(blueprint))));
            for (class, Unhelped { refusals, .. }) in &mut left {
                let refusal =
                    nodes.as_ref().map_or_else(Refusal::clone, |nodes| self.refusal(sandbox, group, nodes, class));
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
    fn refusal(&self, sandbox: &Sandbox, group: usize, nodes: &[NodeId], class: &Class) -> Refusal {
        let mut verdicts = nodes.iter().map(|node| sandbox.check(class.query, *node));
        match verdicts.next() {
            Some(Err(misfit)) if verdicts.all(|verdict| verdict.is_err()) => Refusal::Misfit(misfit),
            _ if self.declined.contains(&group) => Refusal::Declined,
            _ => self.standings.bar(self.groups, group, class).unwrap_or(Refusal::ZoneNotNext),
        }
    }
}
