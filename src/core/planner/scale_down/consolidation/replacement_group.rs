//! Describes the replacement nodes that one group could provide for a consolidation.

use super::priced_node::{PricedNode, group_priority};
use crate::model::{Name, Resources};
use crate::planner::headroom::Load;
use crate::planner::scale_down::scan_state::ScanState;
use crate::planner::scale_up::GrowableGroup;
use crate::scheduler::Query;

/// A replacement must need fewer new nodes than this.
const NEW_NODES_LIMIT: u32 = 1000;

/// A group that can provide replacements: its idle nodes first, and then new ones.
pub(super) struct ReplacementGroup<'p, 'a> {
    /// The group's index.
    pub group: usize,
    pub priority: Option<i64>,
    pub idle: Vec<PricedNode<'p, 'a>>,
    /// This is `None` if the group cannot grow, or the price of a new node is unknown.
    pub growth: Option<Growth<'a>>,
    /// The room for pods on one replacement node.
    pub free: Resources,
}

/// The new nodes that a group can add.
pub(super) struct Growth<'a> {
    pub growable: GrowableGroup<'a>,
    node_price: f64,
}

impl<'p, 'a> ReplacementGroup<'p, 'a> {
    /// Returns `None` if the group has neither idle nor new nodes to provide.
    pub fn new(scan: &ScanState<'p, 'a>, group: usize, idle: Vec<PricedNode<'p, 'a>>) -> Option<Self> {
        let source = &scan.groups[group];
        let growable = scan.replacements.growable_group(group).ok().filter(|_| !source.is_avoided()).cloned();
        let node_price = scan.price_of_next_node(group).map(|price| source.with_spot_risk(price));
        let growth = growable.zip(node_price).map(|(growable, node_price)| Growth { growable, node_price });
        let free = match idle.first() {
            Some(node) => scan.sandbox.free(node.candidate.member.id).clone(),
            None => growth.as_ref()?.growable.shape.template_nodes[0].free(),
        };
        Some(Self { group, priority: group_priority(scan, group), idle, growth, free })
    }

    /// What a new node costs for each unit of work that it has room for.
    pub fn price_per_work(&self) -> Option<f64> {
        Some(self.growth.as_ref()?.node_price / self.free.size().work())
    }

    /// The fewest nodes whose room adds up to `requests`, and at least one. It is `None` if they lack a resource.
    pub fn fewest_nodes_for(&self, requests: &Resources) -> Option<usize> {
        let nodes_for = |(name, amount): (Name, i64)| {
            let free = u64::try_from(self.free.get(&name)).ok().filter(|free| *free > 0)?;
            Some(amount.unsigned_abs().div_ceil(free) as usize)
        };
        requests.iter().map(nodes_for).try_fold(1, |most, nodes| Some(nodes?.max(most)))
    }

    /// The hourly cost of this many nodes, or `None` if the group cannot provide them.
    pub fn cost(&self, nodes: usize, scan: &ScanState) -> Option<f64> {
        let idle_cost: f64 = self.idle.iter().take(nodes).map(|node| node.price).sum();
        let new_nodes = u32::try_from(nodes.saturating_sub(self.idle.len())).ok()?;
        if new_nodes == 0 {
            return Some(idle_cost);
        }
        let growth = self.growth.as_ref()?;
        if new_nodes >= NEW_NODES_LIMIT || !scan.replacements.can_add(&growth.growable, new_nodes) {
            return None;
        }
        Some(idle_cost + growth.node_price * f64::from(new_nodes))
    }

    /// What each of this many nodes would contribute to the headroom.
    pub fn loads(&self, nodes: usize) -> Vec<Load> {
        let new = self.growth.iter().map(|growth| Load::of_new(self.group, &growth.growable.shape.template_nodes[0]));
        self.idle.iter().map(|node| node.candidate.load).chain(new.cycle()).take(nodes).collect()
    }

    /// Whether the labels, taints and size of the group's nodes suit each of these pods.
    pub fn admits(&self, queries: &[Query], scan: &mut ScanState<'_, 'a>) -> bool {
        let sandbox = &mut *scan.sandbox;
        let start = sandbox.mark();
        let node = match (self.idle.first(), &self.growth) {
            (Some(idle), _) => idle.candidate.member.id,
            (None, Some(Growth { growable, .. })) => {
                sandbox.add_node(&growable.shape.template_nodes[growable.next_zones()[0]])
            }
            (None, None) => return false,
        };
        sandbox.reopen(node);
        let admits =
            queries.iter().all(|query| !sandbox.check(*query, node).is_err_and(|failure| failure.is_lasting()));
        sandbox.revert(start);
        admits
    }
}
