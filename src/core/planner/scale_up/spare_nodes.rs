//! Adding the nodes that no pod asks for: those that bring a group up to its minimum, headroom, and totals.

use std::collections::BTreeSet;

use rand_chacha::ChaCha8Rng;
use tideline_expanders::Size;

use super::binpacker::Binpacker;
use super::options::Estimate;
use super::orchestrator::{ExpansionOption, Orchestrator};
use super::{CERTAIN_SHAPE, Placements};
use crate::model::{NodeId, Pod};
use crate::planner::context::ScanContext;
use crate::planner::headroom::{Headroom, Load, Scope};
use crate::planner::types::Purpose;
use crate::scheduler::Sandbox;

impl<'a> Orchestrator<'_, 'a> {
    /// Raises the groups that are under their minimum.
    pub fn raise_to_minimum(&mut self, sandbox: &mut Sandbox<'a>, placements: &mut Placements<'a>) {
        for (group_index, group) in self.groups.iter().enumerate() {
            let Some(growable) = self.growable_group(group_index, CERTAIN_SHAPE) else { continue };
            let missing_units = group.units_below_minimum(growable.target);
            if missing_units > 0 {
                let nodes = missing_units.div_ceil(growable.shape.weight);
                let binpacker = Binpacker::new(vec![growable], self.totals.clone(), self.nodes_left);
                self.commit(binpacker.grow_by(sandbox, nodes, Purpose::Minimum), placements);
            }
        }
    }

    /// Adds nodes until each scope has its headroom, or no group can add to it.
    pub fn keep_headroom(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        placements: &mut Placements<'a>,
        headroom: &mut Headroom,
        rng: &mut ChaCha8Rng,
    ) {
        if headroom.0.is_empty() {
            return;
        }
        self.count_headroom(sandbox, placements, headroom);
        // If a doubtful node fails to launch, room on other nodes may be free again: the node that it was to replace
        // stays, and pending pods whose spread or affinity counted on it no longer fit. Headroom added now would then
        // be removed at once.
        let depends_on_other_pods = |pod: &Pod| !pod.needs.spread.is_empty() || !pod.needs.affinity.is_empty();
        let mut pending_pods =
            placements.placed_pods.iter().map(|placed| placed.pod).filter(|pod| pod.node().is_none());
        let room_may_return = !self.context.supply.retiring.is_empty() || pending_pods.any(depends_on_other_pods);
        if room_may_return && !placements.doubtful_nodes.is_empty() {
            return;
        }
        for scope_index in 0..headroom.0.len() {
            while let Some((options, nodes)) = self.choose_for_headroom(&headroom.0[scope_index], rng) {
                let purpose = headroom.0[scope_index].purpose();
                let binpacker = self.binpacker_of_certain_nodes(&options).grow_by(sandbox, nodes, purpose);
                for new_node in &binpacker.new_nodes {
                    headroom.add(&Load::of_new(new_node.upcoming.group, new_node.template_node));
                    headroom.0[scope_index].on_new_node(new_node.upcoming.group);
                }
                let has_grown = !binpacker.new_nodes.is_empty();
                self.commit(binpacker, placements);
                if !has_grown {
                    break;
                }
            }
            // Once `--max-nodes-per-scaleup` is used up, the scope only waits for the next scan.
            if self.nodes_left > 0 {
                let scope = &mut headroom.0[scope_index];
                let group = scope.group;
                scope.give_up(|| self.refusals_in(group));
            }
        }
    }

    /// Says why the group, or each of all groups, cannot grow.
    fn refusals_in(&self, scope: Option<usize>) -> String {
        let groups = (0..self.groups.len()).filter(|group| scope.is_none_or(|own| own == *group));
        let refusals = groups.filter_map(|group| self.growable_within_limits(group).err());
        let reasons = BTreeSet::from_iter(refusals.flat_map(|refusal| refusal.reasons()));
        if reasons.is_empty() { "no group has such nodes".into() } else { Vec::from_iter(reasons).join(", ") }
    }

    /// Counts the free room on every node that stays or is upcoming, with the pods as they are placed.
    fn count_headroom(&self, sandbox: &Sandbox<'a>, placements: &Placements<'a>, headroom: &mut Headroom) {
        let census = self.context.census;
        let supply = self.context.supply;
        let staying = supply.schedulable.iter().chain(&supply.due_for_replacement);
        let staying = staying.filter_map(|id| Some((*id, census.nodes[*id]?.1?)));
        // Headroom added to go with pending pods whose node may well fail again would be removed as soon as it has.
        let has_pending_pods =
            |id| sandbox.added_pods(id).iter().any(|pod| pod.node().is_none() && !pod.belongs_to_node());
        let is_left_out = |id: NodeId| placements.doubtful_nodes.contains_key(&id) && has_pending_pods(id);
        let upcoming = placements.upcoming_and_new(supply).filter(|upcoming| !is_left_out(upcoming.node));
        let load = |(id, group): (NodeId, usize)| Some(Load::with_free(group, sandbox.node(id)?, sandbox.free(id)));
        staying.filter_map(load).for_each(|load| headroom.add(&load));
        headroom.note_ready_totals();
        upcoming.filter_map(|upcoming| load((upcoming.node, upcoming.group))).for_each(|load| headroom.add(&load));
    }

    /// Returns the indexes of the options to grow, and by how many nodes in all. A group that has failed and not
    /// delivered a node since is asked last, and before it one that is avoided for its Spot risk.
    fn choose_for_headroom(&mut self, scope: &Scope, rng: &mut ChaCha8Rng) -> Option<(Vec<usize>, u32)> {
        if scope.holds() {
            return None;
        }
        let ScanContext { settings, now, .. } = self.context;
        let rank = |index: usize| {
            let group = &self.groups[self.options[index].group];
            (group.unresolved_failure(&settings.health, now), group.is_avoided())
        };
        let options = self.options.iter().enumerate();
        let mut estimates: Vec<_> =
            options.filter_map(|(index, option)| Some((index, self.estimate_for_headroom(option, scope)?))).collect();
        // `None`, which stands for no failure, is the least.
        let first_rank = estimates.iter().map(|(index, _)| rank(*index)).min()?;
        estimates.retain(|(index, _)| rank(*index) == first_rank);
        let chosen = self.choose(estimates.clone(), &[], rng)?;
        let (_, estimate) = estimates.iter().find(|(index, _)| *index == chosen)?;
        Some((self.with_similar(chosen, estimates.iter().map(|(index, _)| *index), &[]), estimate.nodes))
    }

    /// Presents what the option would add to the scope's headroom as one pod, so that the expanders can compare it.
    fn estimate_for_headroom(&self, option: &ExpansionOption, scope: &Scope) -> Option<Estimate> {
        if option.is_speculative() || option.rank.failed_at.is_some() {
            return None;
        }
        let growable = self.growable_within_limits(option.group).ok()?;
        let load = Load::of_new(option.group, &growable.shape.template_nodes[0]);
        if !scope.may_add(&load) {
            return None;
        }
        let needed = scope.nodes_needed(&load)?.max(1);
        let nodes = needed.min((growable.max - growable.target) / growable.shape.weight);
        let [cpu_millis, memory_bytes, gpus] =
            scope.shortfall().map(|lacking| (lacking * f64::from(nodes) / f64::from(needed)) as i64);
        // The expanders know no GPUs. With a core standing for each, they choose by the price of a GPU, or the least
        // waste.
        let cpu_millis = cpu_millis + 1000 * gpus;
        Some(Estimate { nodes, pods: 1, requested: Size { cpu_millis, memory_bytes }, expected_work: None })
    }
}
