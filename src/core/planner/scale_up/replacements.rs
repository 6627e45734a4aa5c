//! Adding the nodes that scale-down asks for, within what the same scan's scale-up has left of every limit.

use super::binpacker::{Binpacker, GrowableGroup};
use super::orchestrator::Orchestrator;
use super::{NewNode, Orders};
use crate::planner::context::ScanContext;
use crate::planner::limits::Totals;
use crate::planner::types::{NoScaleUpReason, Purpose};
use crate::scheduler::Sandbox;

/// The nodes that scale-down has added in this scan, and what it may still add.
#[derive(Clone)]
pub(in crate::planner) struct Replacements<'a> {
    /// One entry for each group, which holds the reason if the group cannot grow.
    growable_groups: Vec<Result<GrowableGroup<'a>, NoScaleUpReason>>,
    totals: Totals<'a>,
    /// What is left of `--max-nodes-per-scaleup`.
    nodes_left: usize,
    new_nodes: Vec<NewNode<'a>>,
}

impl<'a> Replacements<'a> {
    /// Takes over the sizes and limits from an orchestrator that has added all of its nodes.
    pub(super) fn after(orchestrator: &Orchestrator<'_, 'a>) -> Self {
        let growable_groups =
            (0..orchestrator.groups.len()).map(|group| orchestrator.growable_within_limits(group)).collect();
        Self {
            growable_groups,
            totals: orchestrator.totals.clone(),
            nodes_left: orchestrator.nodes_left,
            new_nodes: Vec::new(),
        }
    }

    /// The group's next nodes, or why it cannot grow. `--max-nodes-per-scaleup` is no such reason, since the next scan
    /// has it afresh.
    pub fn growable_group(&self, group: usize) -> Result<&GrowableGroup<'a>, NoScaleUpReason> {
        let growable = self.growable_groups[group].as_ref().map_err(NoScaleUpReason::clone)?;
        if !growable.has_room() {
            return Err(NoScaleUpReason::AtMaximum);
        }
        self.totals.may_add(growable.shape, 1).map(|()| growable)
    }

    /// Whether this scan has ordered all that `--max-nodes-per-scaleup` allows.
    pub fn are_used_up(&self) -> bool {
        self.nodes_left == 0
    }

    /// Whether so many nodes stay within the group's maximum and every limit.
    pub fn can_add(&self, growable: &GrowableGroup<'a>, nodes: u32) -> bool {
        self.binpacker(growable).can_add(0, nodes)
    }

    /// Adds all of the nodes or none, and returns whether it added them. The sandbox is left as it was.
    pub fn add_nodes(&mut self, sandbox: &mut Sandbox<'a>, group: usize, nodes: u32) -> bool {
        let Some(growable) = self.growable_group(group).ok().filter(|growable| self.can_add(growable, nodes)) else {
            return false;
        };
        let start = sandbox.mark();
        let mut binpacker = self.binpacker(growable).grow_by(sandbox, nodes, Purpose::Replacement);
        sandbox.revert(start);
        self.growable_groups[group] = Ok(binpacker.growable_groups.remove(0));
        self.totals = binpacker.totals;
        self.nodes_left -= binpacker.new_nodes.len();
        self.new_nodes.extend(binpacker.new_nodes);
        true
    }

    pub fn into_orders(self, context: ScanContext) -> Orders {
        Orders::for_nodes(&self.new_nodes, context.templates)
    }

    fn binpacker(&self, growable: &GrowableGroup<'a>) -> Binpacker<'a> {
        Binpacker::new(vec![growable.clone()], self.totals.clone(), self.nodes_left)
    }
}
