//! Every group's reason for not growing, for the pods that are left over.

use super::PodEquivalenceGroup;
use super::orchestrator::Orchestrator;
use crate::model::NodeId;
use crate::planner::types::{NoScaleUpInfo, NoScaleUpReason, PodRef};
use crate::scheduler::Sandbox;

impl<'a> Orchestrator<'_, 'a> {
    /// Returns an entry for each pod group that has unbound pods without a place.
    pub fn explain(&self, sandbox: &mut Sandbox<'a>, pod_groups: &[PodEquivalenceGroup<'a>]) -> Vec<NoScaleUpInfo> {
        // Once `--max-nodes-per-scaleup` is used up, the pods only wait for the next scan.
        if self.nodes_left == 0 {
            return Vec::new();
        }
        let mut left_over = Vec::new();
        for pod_group in pod_groups {
            if !pod_group.wants_nodes() || self.trials.is_awaited_by(pod_group) {
                continue;
            }
            let unbound = pod_group.unplaced().iter().filter(|pod| pod.node().is_none());
            let pods: Vec<_> = unbound.map(|pod| PodRef::from(*pod)).collect();
            if !pods.is_empty() {
                left_over.push((pod_group, NoScaleUpInfo { pods, refusals: Vec::new(), gang: None }));
            }
        }
        if left_over.is_empty() {
            return Vec::new();
        }
        let growable: Vec<_> =
            (0..self.groups.len()).map(|group| (group as u32, self.growable_within_limits(group))).collect();
        // Neighbours that cannot grow for the same reason are added to each entry together.
        for run in growable.chunk_by(|(_, one), (_, other)| one.is_err() && one.as_ref().err() == other.as_ref().err())
        {
            let groups = Vec::from_iter(run.iter().map(|(group, _)| *group));
            let mark = sandbox.mark();
            let next_nodes = run[0].1.as_ref().map(|growable| {
                Vec::from_iter(
                    growable.shape.template_nodes.iter().map(|template_node| sandbox.add_node(template_node)),
                )
            });
            for (pod_group, info) in &mut left_over {
                let reason = match &next_nodes {
                    Ok(nodes) => self.no_scale_up_reason(sandbox, groups[0] as usize, nodes, pod_group),
                    Err(reason) => (*reason).clone(),
                };
                match info.refusals.iter_mut().rfind(|(known, _)| *known == reason) {
                    Some((_, refusing)) => refusing.extend(&groups),
                    None => info.refusals.push((reason, groups.clone())),
                }
            }
            sandbox.revert(mark);
        }
        left_over.into_iter().map(|(_, info)| info).collect()
    }

    /// Says why a group that could grow does not. `nodes` are its next nodes, one in each of its zones.
    fn no_scale_up_reason(
        &self,
        sandbox: &Sandbox,
        group: usize,
        nodes: &[NodeId],
        pod_group: &PodEquivalenceGroup,
    ) -> NoScaleUpReason {
        let mut verdicts = nodes.iter().map(|node| sandbox.check(pod_group.query, *node));
        match verdicts.next() {
            Some(Err(filter_failure)) if verdicts.all(|verdict| verdict.is_err()) => {
                NoScaleUpReason::FilterFailure(filter_failure)
            }
            _ if self.declined.contains(&group) => NoScaleUpReason::Declined,
            _ => (self.trials.reason_to_skip(self.groups, group, pod_group))
                .or_else(|| self.shortage_in_a_suitable_zone(sandbox, group, nodes, pod_group))
                .unwrap_or(NoScaleUpReason::ZoneNotNext),
        }
    }

    fn shortage_in_a_suitable_zone(
        &self,
        sandbox: &Sandbox,
        group: usize,
        nodes: &[NodeId],
        pod_group: &PodEquivalenceGroup,
    ) -> Option<NoScaleUpReason> {
        let zones = self.template(group)?.zones.iter().zip(nodes);
        let mut suitable = zones.filter(|(_, node)| sandbox.check(pod_group.query, **node).is_ok());
        suitable.find_map(|(zone, _)| {
            Some(NoScaleUpReason::ZoneIsShort(
                zone.clone(),
                self.groups[group].shortage_in(zone, self.context.now)?.clone(),
            ))
        })
    }
}
