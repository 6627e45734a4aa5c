//! The phase of a full scan that finds the nodes to remove or replace, in the sandbox that scale-up has left.

use super::Scan;
use super::demand::Goals;
use super::sandbox::Models;
use crate::model::{Cluster, Node};
use crate::planner::Planner;
use crate::planner::census::Census;
use crate::planner::context::ScanContext;
use crate::planner::scale_down::{ScaleDownDecisions, ScaleDownInput};
use crate::planner::scale_up::{Orders, ScaleUpResult};
use crate::planner::types::UnremovableReason;
use crate::scheduler::Sandbox;

impl Scan<'_> {
    /// `orders` holds scale-up's orders. This phase adds its replacement nodes to them.
    pub(super) fn scale_down<'a>(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        context: ScanContext<'_, 'a>,
        scale_up: ScaleUpResult<'a>,
        orders: &mut Orders,
        models: &'a Models,
        goals: Goals,
    ) -> ScaleDownDecisions {
        let input = ScaleDownInput {
            groups: &self.groups.all,
            orders,
            listed_at: self.groups.last_listed().unwrap_or_default(),
            removals: self.removals,
            evicted: &models.evicted,
            destinations: scale_up.destinations,
            headroom: goals.headroom,
            replacements: scale_up.replacements,
            consolidates: goals.consolidates,
        };
        let (decisions, replacements) = self.scale_down.scan(sandbox, context, input, self.on_phase, self.out);
        orders.merge(replacements);
        decisions
    }
}

impl Planner {
    /// Begins to cancel the owed capacity of the groups whose nodes are all idle. It follows a scan for unneeded nodes.
    pub(super) fn consider_cancellations(&mut self, cluster: &Cluster, census: &Census) {
        let scale_down = &self.scale_down;
        let stays_for_its_group = |reason: &UnremovableReason| {
            matches!(reason, UnremovableReason::GroupAtMinimum | UnremovableReason::ZonesWouldBeUneven)
        };
        let is_spare = |node: &Node| {
            let mut kept = scale_down.report.kept.iter();
            scale_down.nodes.is_unneeded(&node.name)
                || kept.any(|(name, reason)| *name == node.name && stays_for_its_group(reason))
        };
        for (group, members) in self.groups.all.iter().zip(&census.groups) {
            // Cordoned nodes do not count as headroom, so others would be added in their place.
            if self.settings.headroom.is_empty() && group.cloud.overrides.headroom.is_none() && !self.ahead.has_totals()
            {
                self.removals.consider_cancellation(group, members, cluster, is_spare, &mut self.outbox);
            }
        }
    }
}
