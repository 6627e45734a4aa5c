//! The first phase of a scan: counting the nodes, and all else that is worth doing even if scaling has halted.

use super::Scan;
use crate::model::Node;
use crate::planner::census::Census;
use crate::planner::interruptions::REDELIVERY_DELAY;
use crate::planner::templates;
use crate::planner::types::{Halt, InterruptionKind};

impl Scan<'_> {
    /// Prices the groups, matches nodes to instances, and learns what each group's nodes look like.
    pub(super) fn take_census(&mut self) -> Census {
        let Self { cluster, settings, now, .. } = *self;
        self.pricing.apply(cluster, &mut self.groups.all, &settings.pricing, self.statuses, self.out);
        let census = Census::take(cluster, &mut self.groups.all, settings, self.out);
        if census.newest_unmatched_node > self.groups.last_listed() {
            self.groups.list_soon();
        }
        for (group, members) in self.groups.all.iter_mut().zip(&census.groups) {
            templates::learn(group, members, cluster, &settings.templates, now);
            if let Some(created) = census.newest_unmatched_node.filter(|_| !members.booting.is_empty()) {
                group.look_for_new_node(created, now);
            }
        }
        self.pricing.follow_learning(cluster, &mut self.groups.all, &settings.pricing, self.statuses, self.out);
        if settings.ahead.spot_risk {
            self.spot_risks.update(self.groups, self.interruptions, settings, self.out);
        }
        self.report.nodes = census.counts;
        self.report.halt = self.reason_to_halt(&census);
        census
    }

    /// Brings the removals, the moves and the unregistered nodes up to date with the cluster.
    pub(super) fn review_work_in_progress(&mut self, census: &Census) {
        let Self { cluster, settings, interruptions, drains, now, .. } = *self;
        if settings.dry_run {
            self.scale_down.assume_removals(cluster, &self.groups.all, census, self.removals, now);
        } else {
            let is_meant_to_go = |node: &Node| {
                let is_cordoned_for_a_drain = drains.contains_key(&node.name) && !node.is_marked_for_removal();
                is_cordoned_for_a_drain || interruptions.is_interrupted(&node.instance)
            };
            let redelivery = settings.reads_interruptions.then_some(REDELIVERY_DELAY);
            self.removals.undo_leftover_removals(cluster, &self.groups.all, census, is_meant_to_go, redelivery, now);
        }
        self.scale_down.moves.review(cluster, self.groups, self.removals, &mut self.scale_down.nodes, self.out);
        self.scale_down.moves.recycling.due_for_maintenance = interruptions.warned_of(InterruptionKind::Maintenance);
        self.scale_down.moves.recycling.at_risk = interruptions.warned_of(InterruptionKind::Rebalance);
        self.scale_down.moves.recycling.drained = drains.keys().cloned().collect();
        self.unregistered_nodes.review(cluster, census, self.groups, &settings.health, self.out);
    }

    fn reason_to_halt(&self, census: &Census) -> Option<Halt> {
        let needs_a_node = !self.settings.scale_up.from_zero;
        if needs_a_node && census.counts.registered() == 0 {
            Some(Halt::NoNodes)
        } else if needs_a_node && census.counts.ready == 0 {
            Some(Halt::NoReadyNodes)
        } else if !census.is_healthy(&self.settings.health) {
            Some(Halt::TooManyUnready)
        } else {
            None
        }
    }
}
