//! Buying the nodes that scale-down asks for, within what the same scan's scale-up has left of every limit.

use super::estimate::{Estimate, Source};
use super::market::Market;
use super::trials::Standings;
use super::{Purchase, Seating, place_orders};
use crate::planner::context::Situation;
use crate::planner::groups::Group;
use crate::planner::limits::Totals;
use crate::planner::types::{Purpose, Refusal};
use crate::scheduler::Sandbox;

#[derive(Clone)]
pub(in crate::planner) struct Replacements<'a> {
    /// By group.
    sources: Vec<Result<Source<'a>, Refusal>>,
    totals: Totals<'a>,
    /// What is left of `--max-nodes-per-scaleup`.
    nodes_left: usize,
    purchases: Vec<Purchase<'a>>,
}

impl<'a> Replacements<'a> {
    /// The market must have made all its purchases.
    pub(super) fn after(market: &Market<'_, 'a>) -> Self {
        let sources = (0..market.groups.len()).map(|group| market.open_source(group)).collect();
        Self { sources, totals: market.totals.clone(), nodes_left: market.nodes_left, purchases: Vec::new() }
    }

    /// The group's next nodes, or why it cannot grow. `--max-nodes-per-scaleup` is no such reason, since the next scan
    /// has it afresh.
    pub fn source(&self, group: usize) -> Result<&Source<'a>, Refusal> {
        let source = self.sources[group].as_ref().map_err(Refusal::clone)?;
        if !source.has_room() {
            return Err(Refusal::AtMaximum);
        }
        self.totals.may_add(source.shape, 1).map(|()| source)
    }

    /// Whether this scan has ordered all that `--max-nodes-per-scaleup` allows.
    pub fn are_used_up(&self) -> bool {
        self.nodes_left == 0
    }

    pub fn may_buy(&self, source: &Source<'a>, nodes: u32) -> bool {
        self.estimate(source).can_give(0, nodes)
    }

    /// Buys all of the nodes or none, and returns which. The sandbox is left as it was.
    pub fn buy(&mut self, sandbox: &mut Sandbox<'a>, group: usize, nodes: u32) -> bool {
        let Some(source) = self.source(group).ok().filter(|source| self.may_buy(source, nodes)) else { return false };
        let start = sandbox.mark();
        let mut estimate = self.estimate(source).grow_by(sandbox, nodes, Purpose::Replacement);
        sandbox.revert(start);
        self.sources[group] = Ok(estimate.sources.remove(0));
        self.totals = estimate.totals;
        self.nodes_left -= estimate.purchases.len();
        self.purchases.extend(estimate.purchases);
        true
    }

    pub fn order(self, groups: &mut [Group], situation: Situation<'_, 'a>) {
        let seating = Seating { purchases: self.purchases, ..Seating::default() };
        place_orders(&seating, groups, &Standings::default(), situation);
    }

    fn estimate(&self, source: &Source<'a>) -> Estimate<'a> {
        Estimate::new(vec![source.clone()], self.totals.clone(), self.nodes_left)
    }
}
