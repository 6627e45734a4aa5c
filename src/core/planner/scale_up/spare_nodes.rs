//! Buying the nodes that no pod asks for: a group's minimum, and headroom.

use rand_chacha::ChaCha8Rng;
use tideline_expanders::Size;

use super::Placements;
use super::binpacker::Binpacker;
use super::options::Estimate;
use super::orchestrator::Orchestrator;
use crate::planner::headroom::{Headroom, Load, Scope};
use crate::planner::types::Purpose;
use crate::scheduler::Sandbox;

impl<'a> Orchestrator<'_, 'a> {
    /// Raises the groups that are under their minimum.
    pub fn raise_to_minimum(&mut self, sandbox: &mut Sandbox<'a>, placements: &mut Placements<'a>) {
        for (at, group) in self.groups.iter().enumerate() {
            if let Some(source) = self.source(at, 0).filter(|source| group.units_below_minimum(source.target) > 0) {
                let nodes = group.units_below_minimum(source.target).div_ceil(source.shape.weight);
                let estimate = Binpacker::new(vec![source], self.totals.clone(), self.nodes_left);
                self.commit(estimate.grow_by(sandbox, nodes, Purpose::Minimum), placements);
            }
        }
    }

    /// Counts every node that stays or is coming, with the pods as they are seated, and buys what is lacking.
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
        let (census, supply) = (self.context.census, self.context.supply);
        let present = supply
            .schedulable
            .iter()
            .chain(&supply.due_for_replacement)
            .filter_map(|id| Some((*id, census.nodes[*id]?.1?)));
        let coming = supply.upcoming.iter().chain(placements.purchases.iter().map(|purchase| &purchase.berth));
        // Room bought to go with pending pods whose node may well fail again would be removed as soon as it has.
        let has_pending_pods =
            |id| sandbox.added_pods(id).iter().any(|pod| pod.node().is_none() && !pod.belongs_to_node());
        let coming =
            coming.filter(|berth| !(placements.doubtful.contains_key(&berth.node) && has_pending_pods(berth.node)));
        for (id, group) in present.chain(coming.map(|berth| (berth.node, berth.group))) {
            sandbox.node(id).into_iter().for_each(|node| headroom.add(&Load::with_free(group, node, sandbox.free(id))));
        }
        // If such a node is a replacement and fails, the node that it was to replace stays, and is headroom again.
        if !supply.retiring.is_empty() && !placements.doubtful.is_empty() {
            return;
        }
        for at in 0..headroom.0.len() {
            while let Some((lines, nodes)) = self.choose_for(&headroom.0[at], rng) {
                let sources = lines.iter().filter_map(|line| self.source(self.lines[*line].group, 0)).collect();
                let estimate = Binpacker::new(sources, self.totals.clone(), self.nodes_left);
                let estimate = estimate.grow_by(sandbox, nodes, Purpose::Headroom);
                estimate.purchases.iter().for_each(|it| headroom.add(&Load::of_new(it.berth.group, it.template_node)));
                let bought = !estimate.purchases.is_empty();
                self.commit(estimate, placements);
                if !bought {
                    break;
                }
            }
        }
    }

    /// The lines to buy from, and how many nodes. A group that has failed and not delivered since is asked last.
    fn choose_for(&mut self, scope: &Scope, rng: &mut ChaCha8Rng) -> Option<(Vec<usize>, u32)> {
        if scope.holds() {
            return None;
        }
        let quote = |at: usize| {
            let line = &self.lines[at];
            let source =
                self.open_source(line.group).ok().filter(|_| line.shape == 0 && line.rank.failed_at.is_none())?;
            let load = Load::of_new(line.group, &source.shape.template_nodes[0]);
            let needed = scope.nodes_needed(&load).filter(|_| scope.covers(&load))?.max(1);
            let nodes = needed.min((source.max - source.target) / source.shape.weight);
            let [cpu_millis, memory_bytes] =
                scope.shortfall().map(|lacking| (lacking * f64::from(nodes) / f64::from(needed)) as i64);
            let failed_at = self.groups[line.group].unresolved_failure(&self.context.settings.health, self.context.now);
            Some((failed_at, (at, Estimate { nodes, pods: 1, requested: Size { cpu_millis, memory_bytes } })))
        };
        let quotes: Vec<_> = (0..self.lines.len()).filter_map(quote).collect();
        let first = quotes.iter().map(|(failed_at, _)| *failed_at).min()?;
        let quotes: Vec<_> =
            quotes.into_iter().filter(|(failed_at, _)| *failed_at == first).map(|(_, it)| it).collect();
        let chosen = self.choose(quotes.clone(), &[], rng)?;
        let nodes = quotes.iter().find(|(line, _)| *line == chosen)?.1.nodes;
        Some((self.with_similar(chosen, quotes.iter().map(|(line, _)| *line), &[]), nodes))
    }
}
