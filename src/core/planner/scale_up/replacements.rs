//! Buying the nodes that scale-down asks for, within what the same scan's scale-up has left of every limit.

use super::binpacker::{Binpacker, GrowableGroup};
use super::orchestrator::Orchestrator;
use super::{NewNode, Orders};
use crate::planner::context::ScanContext;
use crate::planner::limits::Totals;
use crate::planner::types::{NoScaleUpReason, Purpose};
use crate::scheduler::Sandbox;

#[derive(Clone)]
pub(in crate::planner) struct Replacements<'a> {
    /// By group.
    sources: Vec<Result<GrowableGroup<'a>, NoScaleUpReason>>,
    totals: Totals<'a>,
    /// What is left of `--max-nodes-per-scaleup`.
    nodes_left: usize,
    purchases: Vec<NewNode<'a>>,
}

impl<'a> Replacements<'a> {
    /// The market must have made all its purchases.
    pub(super) fn after(orchestrator: &Orchestrator<'_, 'a>) -> Self {
        let sources = (0..orchestrator.groups.len()).map(|group| orchestrator.open_source(group)).collect();
        Self {
            sources,
            totals: orchestrator.totals.clone(),
            nodes_left: orchestrator.nodes_left,
            purchases: Vec::new(),
        }
    }

    /// The group's next nodes, or why it cannot grow. `--max-nodes-per-scaleup` is no such reason, since the next scan
    /// has it afresh.
    pub fn growable_group(&self, group: usize) -> Result<&GrowableGroup<'a>, NoScaleUpReason> {
        let source = self.sources[group].as_ref().map_err(NoScaleUpReason::clone)?;
        if !source.has_room() {
            return Err(NoScaleUpReason::AtMaximum);
        }
        self.totals.may_add(source.shape, 1).map(|()| source)
    }

    /// Whether this scan has ordered all that `--max-nodes-per-scaleup` allows.
    pub fn are_used_up(&self) -> bool {
        self.nodes_left == 0
    }

    pub fn can_add(&self, source: &GrowableGroup<'a>, nodes: u32) -> bool {
        self.estimate(source).can_give(0, nodes)
    }

    /// Buys all of the nodes or none, and returns which. The sandbox is left as it was.
    pub fn add_nodes(&mut self, sandbox: &mut Sandbox<'a>, group: usize, nodes: u32) -> bool {
        let Some(source) = self.growable_group(group).ok().filter(|source| self.can_add(source, nodes)) else {
            return false;
        };
        let start = sandbox.mark();
        let mut estimate = self.estimate(source).grow_by(sandbox, nodes, Purpose::Replacement);
        sandbox.revert(start);
        self.sources[group] = Ok(estimate.sources.remove(0));
        self.totals = estimate.totals;
        self.nodes_left -= estimate.purchases.len();
        self.purchases.extend(estimate.purchases);
        true
    }

    pub fn into_orders(self, context: ScanContext) -> Orders {
        Orders::for_nodes(&self.purchases, context.templates)
    }

    fn estimate(&self, source: &GrowableGroup<'a>) -> Binpacker<'a> {
        Binpacker::new(vec![source.clone()], self.totals.clone(), self.nodes_left)
    }
}
