//! Deciding without acting: whatever a scan sets in motion is taken back, and reported as its intent.

use std::collections::BTreeMap;

use crate::model::{Cluster, Name, Time};
use crate::planner::groups::Group;
use crate::planner::scale_down::LaterScaleUp;
use crate::planner::types::{Action, DryRunDecisions, Notice, Purpose, Raise, RemovalReason};
use crate::planner::{Plan, Planner};

impl Raise {
    /// For `units` more than the `size` that the group is counted on for.
    fn new(group: &Group, size: u32, units: u32, nodes: usize) -> Self {
        let from = group.cloud.desired;
        Self {
            group: group.name.clone(),
            from,
            to: (size + units).max(from),
            nodes,
            cost_per_hour: (size..size + units).map(|size| group.price_of_next_unit(size)).sum(),
            pods: Vec::new(),
            purpose: Purpose::Replacement,
        }
    }
}

impl Planner {
    /// Whether this scan has begun to recycle a node. The controller would scan again at once, to buy for its pods.
    pub(super) fn has_begun_recycling(&self) -> bool {
        self.outbox.notices.iter().any(|notice| matches!(notice, Notice::Recycling { .. }))
    }

    /// `timers` are those of the unneeded nodes before the scan.
    pub(super) fn withhold(&mut self, dry_run: &mut DryRunDecisions, timers: BTreeMap<Name, Time>) {
        let outlook = self.scale_down.forget_removals();
        (dry_run.removals, dry_run.later_removals) =
            outlook.removals.into_values().partition(|it| it.waits_for.is_none());
        let mut sizes = Vec::from_iter(self.groups.all.iter().map(Group::target));
        for LaterScaleUp { group, nodes, units, waits_for } in outlook.purchases {
            let raise = Raise::new(&self.groups.all[group], sizes[group], units, nodes);
            dry_run.later_raises.push((Raise { from: raise.from.max(sizes[group]), ..raise }, waits_for));
            sizes[group] += units;
        }
        for group in &mut self.groups.all {
            let Some(order) = group.withdraw_order() else { continue };
            let raise = Raise::new(group, group.target(), order.units, order.zones.len());
            dry_run.raises.push(Raise { pods: order.pods, purpose: order.purpose, ..raise });
        }
        for removal in dry_run.removals.iter().filter(|it| it.reason <= RemovalReason::Unready) {
            let since = timers.get(&removal.node).copied().unwrap_or(self.outbox.now);
            self.scale_down.unneeded.insert(removal.node.clone(), since);
        }
        self.outbox.notices.retain(|notice| {
            !matches!(notice, Notice::RemovalStarted { .. } | Notice::Recycling { .. } | Notice::Consolidating { .. })
        });
        // The evictions of the last hour are the running controller's, and still count.
        let evictions = std::mem::take(&mut self.removals).evictions;
        (self.removals.evictions, self.hints) = (evictions, Default::default());
        // To see soon whether another autoscaler does the same.
        if !dry_run.raises.is_empty() {
            self.groups.list_soon();
        }
    }

    /// Whether this dry run has taken up the state of a controller that may still be running.
    pub fn follows_a_controller(&self) -> bool {
        self.scale_down.follows_a_controller
    }

    /// Lets a dry run read the groups and watch their launches, without deciding anything.
    pub fn poll_without_scanning(&mut self, cluster: &Cluster, now: Time) -> Plan {
        let was_winding_down = std::mem::replace(&mut self.winding_down, true);
        let plan = self.poll(cluster, now, &mut |_| {});
        self.winding_down = was_winding_down;
        plan
    }

    /// Makes the next poll a full scan, with a search for consolidations.
    pub fn scan_again(&mut self) {
        self.schedule = crate::planner::schedule::Schedule::new(&self.settings);
        self.scale_down.search_again();
        self.outbox.rescan = false;
    }
}

impl Action {
    pub(super) fn changes_nothing(&self) -> bool {
        matches!(
            self,
            Self::ReadGroups(_)
                | Self::ReadLaunchFailure { .. }
                | Self::ReadNode { .. }
                | Self::ListNodes
                | Self::ReadPrices { .. }
                | Self::ReadRefresh { .. }
                | Self::ReadTemplate { .. }
        )
    }
}
