//! The phase of a scan that finds what needs room: pending pods, the pods of leaving nodes, fake pods and headroom.

use super::Scan;
use crate::planner::census::Census;
use crate::planner::demand::{BatchResult, Demand, FakePodSets, LeavingNode};
use crate::planner::headroom::Headroom;
use crate::planner::schedule::Depth;
use crate::planner::supply::Departures;
use crate::planner::types::Purpose;

/// What a scan aims for besides room for pods.
pub(super) struct Goals {
    pub headroom: Headroom,
    /// Whether this scan searches for consolidations.
    pub consolidates: bool,
}

impl<'s> Scan<'s> {
    pub(super) fn find_departures(&self, census: &Census) -> Departures {
        let moves = &self.scale_down.moves;
        let retiring = || moves.retiring(self.cluster).map(|leaving| leaving.node);
        Departures {
            draining: self.removals.draining(self.cluster).collect(),
            retiring: retiring().collect(),
            due_for_replacement: moves.due_for_replacement(&self.groups.all, census, self.settings, self.now),
            replaced: retiring().chain(self.removals.replacing(self.cluster)).collect(),
        }
    }

    pub(super) fn gather_demand(&mut self, census: &Census) -> Demand<'s> {
        let draining = self.removals.draining(self.cluster).map(|node| LeavingNode { node, may_scale_up: true });
        let leaving = draining.chain(self.scale_down.moves.retiring(self.cluster));
        let demand = Demand::gather(self.cluster, census, leaving, &self.settings.demand, self.now);
        self.report.unschedulable_pods = demand.unschedulable;
        self.report.unprocessed_pods = demand.unprocessed;
        demand
    }

    pub(super) fn inject_fake_pods(&mut self, demand: &Demand) -> FakePodSets {
        let mut sets = self.pod_injector.fake_pod_sets(self.cluster, self.settings, &mut self.report, self.out);
        self.ahead.inject(self.cluster, &self.groups.all, demand, self.settings, &mut sets, self.out);
        sets
    }

    pub(super) fn set_goals(&mut self, census: &Census) -> Goals {
        let mut headroom = Headroom::in_force(&self.settings.headroom, self.groups, self.now);
        self.ahead.add_totals(&mut headroom, self.groups, census, self.out);
        Goals {
            headroom,
            consolidates: self.depth == Depth::Full
                && !self.pricing.is_awaited()
                && self.scale_down.is_due_to_consolidate(self.settings, self.removals, self.now),
        }
    }

    /// Tells the objects that the fake pods stand for how those fared.
    pub(super) fn record_fake_pod_results(&mut self, fake_pod_sets: &FakePodSets, results: &[BatchResult]) {
        for (set, result) in
            fake_pod_sets.all.iter().zip(results).filter(|(set, _)| set.purpose == Purpose::Reservation)
        {
            self.ahead.reservations.on_batch_result(set, result);
        }
        let groups = &mut self.groups.all;
        self.pod_injector.record_results(fake_pod_sets, results, self.cluster, groups, self.settings, self.now);
        self.pod_injector.publish_statuses(self.settings, self.statuses, self.out);
    }
}
