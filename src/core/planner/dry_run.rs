//! A dry run: the planner scans as usual, and reports its decisions instead of applying them.

use crate::model::{Cluster, Time};
use crate::planner::groups::Group;
use crate::planner::scale_down::{LaterScaleUp, ScaleDownDecisions};
use crate::planner::scale_up::{Hints, Orders};
use crate::planner::scan::Decisions;
use crate::planner::schedule::Schedule;
use crate::planner::types::{Action, DryRunDecisions, Purpose, Raise};
use crate::planner::{Plan, Planner};

impl Raise {
    /// Describes adding `nodes`, worth `units` of capacity, to a group whose target is `size`.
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
    /// Reports what the scan has decided.
    pub(super) fn report_without_applying(
        &mut self,
        decisions: Decisions,
        cluster: &Cluster,
        report: &mut DryRunDecisions,
    ) {
        let mut orders = decisions.orders.clone();
        if decisions.scale_down.as_ref().is_some_and(ScaleDownDecisions::begins_recycling) {
            // The controller would scan again at once, to order nodes for the pods of the recycled nodes.
            orders.merge(self.orders_after(decisions.clone(), cluster));
        }
        let preview = decisions.scale_down.map(|scale_down| scale_down.preview).unwrap_or_default();
        (report.removals, report.later_removals) =
            preview.removals.into_values().partition(|removal| removal.waits_for.is_none());
        self.report_raises(&orders, preview.later_scale_ups, report);
        // An early listing shows whether another autoscaler makes the same raises.
        if !report.raises.is_empty() {
            self.groups.list_soon();
        }
    }

    /// Each raise starts from the size that the raises before it would leave.
    fn report_raises(&self, orders: &Orders, later_scale_ups: Vec<LaterScaleUp>, report: &mut DryRunDecisions) {
        let mut sizes = Vec::from_iter(self.groups.all.iter().map(Group::target));
        for (group, order) in orders.iter() {
            let raise = Raise::new(&self.groups.all[group], sizes[group], order.units, order.zones.len());
            report.raises.push(Raise { pods: order.pods.clone(), purpose: order.purpose, ..raise });
            sizes[group] += order.units;
        }
        for LaterScaleUp { group, nodes, units, waits_for } in later_scale_ups {
            let raise = Raise::new(&self.groups.all[group], sizes[group], units, nodes);
            report.later_raises.push((Raise { from: raise.from.max(sizes[group]), ..raise }, waits_for));
            sizes[group] += units;
        }
    }

    /// Drops what a dry run has read of the running controller's work in progress. It holds for one scan only, since
    /// the dry run is not told when that work ends.
    pub(super) fn forget_the_controllers_work(&mut self) {
        self.scale_down.forget_work_in_progress();
        self.removals.forget_assumed();
        self.hints = Hints::default();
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
        self.schedule = Schedule::new(&self.settings);
        self.scale_down.search_again();
        self.outbox.rescan = false;
    }
}

impl Action {
    /// Whether the action only reads, so that a dry run may take it.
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
                | Self::ReadSignal { .. }
                | Self::ReadPlacementScore { .. }
        )
    }
}
