//! One scan: count the nodes, place the pending pods, add the nodes that are missing, and find those that can go.
//!
//! [`Scan::run`] lists the phases, which are in the files beside this one. A scan updates what the planner has
//! observed, such as its timers, and returns what is to be done as [`Decisions`]. The controller's planner applies
//! those, while a dry run only reports them.

mod census;
mod decisions;
mod demand;
mod drain_progress;
mod report;
mod sandbox;
mod scale_down;
mod scale_up;

use rand_chacha::ChaCha8Rng;

pub(super) use self::decisions::Decisions;
use crate::model::{Cluster, Time};
use crate::planner::ahead::Ahead;
use crate::planner::census::Census;
use crate::planner::context::{ExternalExpander, ScanContext};
use crate::planner::controls::RequestedDrains;
use crate::planner::demand::PodInjector;
use crate::planner::groups::Groups;
use crate::planner::interruptions::Interruptions;
use crate::planner::pricing::Pricing;
use crate::planner::removal::Removals;
use crate::planner::scale_down::ScaleDown;
use crate::planner::scale_up::{Hints, Orders};
use crate::planner::schedule::Depth;
use crate::planner::settings::PlannerSettings;
use crate::planner::spot_risk::SpotRisks;
use crate::planner::statuses::Statuses;
use crate::planner::supply::Supply;
use crate::planner::templates::Template;
use crate::planner::types::{Outbox, Phase, Report};
use crate::planner::unregistered_nodes::UnregisteredNodes;
use crate::planner::{Planner, headroom};

/// A scan in progress. It borrows the planner's parts one by one, so that a phase can change some of them while the
/// sandbox refers to others.
struct Scan<'s> {
    cluster: &'s Cluster,
    settings: &'s PlannerSettings,
    external_expander: Option<&'s dyn ExternalExpander>,
    depth: Depth,
    now: Time,
    rng: &'s mut ChaCha8Rng,
    groups: &'s mut Groups,
    pricing: &'s mut Pricing,
    interruptions: &'s Interruptions,
    drains: &'s RequestedDrains,
    pod_injector: &'s mut PodInjector,
    ahead: &'s mut Ahead,
    spot_risks: &'s mut SpotRisks,
    hints: &'s Hints,
    scale_down: &'s mut ScaleDown,
    removals: &'s mut Removals,
    unregistered_nodes: &'s mut UnregisteredNodes,
    statuses: &'s mut Statuses,
    out: &'s mut Outbox,
    on_phase: &'s mut dyn FnMut(Phase),
    report: Report,
}

/// What the phases of a scan found.
struct ScanResult {
    census: Census,
    report: Report,
    decisions: Decisions,
}

impl Planner {
    pub(super) fn scan(&mut self, cluster: &Cluster, depth: Depth, on_phase: &mut dyn FnMut(Phase)) -> Report {
        if !self.has_scanned {
            self.has_scanned = true;
            headroom::warn_of_unknown_groups(&self.settings.headroom, &self.groups, &mut self.outbox);
        }
        self.estimate_a_reservation(cluster);
        let ScanResult { census, mut report, decisions } = Scan::new(self, cluster, depth, on_phase).run();
        self.ahead.reservations.estimate_those_that_began(&self.groups.all, self.outbox.now);
        if self.settings.dry_run {
            self.report_without_applying(decisions, cluster, &mut report.dry_run);
            self.forget_the_controllers_work();
        } else {
            self.apply(decisions);
            if depth == Depth::Full {
                self.consider_cancellations(cluster, &census);
            }
        }
        self.complete_report(&mut report, cluster, &census, depth);
        report
    }

    /// Finds out what one reservation that starts later would add, by a scan on a copy of the planner in which it
    /// has begun.
    fn estimate_a_reservation(&mut self, cluster: &Cluster) {
        let now = self.outbox.now;
        let Some(key) = self.ahead.reservations.due_for_an_estimate(now) else { return };
        let mut copy = self.clone();
        copy.ahead.reservations.put_on_trial(&key);
        Scan::new(&mut copy, cluster, Depth::PendingPods, &mut |_| {}).run();
        self.ahead.reservations.estimate_from(&copy.ahead.reservations, &key, &copy.groups.all, now);
        self.outbox.rescan |= self.ahead.reservations.due_for_an_estimate(now).is_some_and(|next| next != key);
    }

    /// The orders of the scan for pending pods that would follow these decisions. It is made on a copy of the planner.
    pub(super) fn orders_after(&self, decisions: Decisions, cluster: &Cluster) -> Orders {
        let mut copy = self.clone();
        copy.apply(decisions);
        Scan::new(&mut copy, cluster, Depth::PendingPods, &mut |_| {}).run().decisions.orders
    }
}

impl<'s> Scan<'s> {
    fn run(mut self) -> ScanResult {
        (self.on_phase)(Phase::Census);
        let census = self.take_census();
        self.review_work_in_progress(&census);
        let departures = self.find_departures(&census);
        let demand = self.gather_demand(&census);
        let fake_pod_sets = self.inject_fake_pods(&demand);
        let mut goals = self.set_goals(&census);
        let models = self.build_models(&census, &demand, &fake_pod_sets, &departures, &goals);

        (self.on_phase)(Phase::FitPending);
        let mut sandbox = models.build_sandbox(self.cluster, &demand, &fake_pod_sets);
        let supply = self.lay_out_supply(&mut sandbox, &census, &models.templates, departures);
        let context = self.context(&census, &supply, &models.templates);

        let mut batch_results = Vec::new();
        let mut decisions = Decisions::default();
        if self.report.halt.is_some() {
            self.scale_down.pause();
            self.ahead.reservations.on_halt();
        } else {
            (self.on_phase)(Phase::ScaleUp);
            let mut scale_up =
                self.scale_up(&mut sandbox, context, &demand, &fake_pod_sets, &models, &mut goals.headroom);
            batch_results = std::mem::take(&mut scale_up.batch_results);
            decisions.orders = std::mem::take(&mut scale_up.orders);
            decisions.hints = Some(std::mem::take(&mut scale_up.hints));
            if self.depth == Depth::Full {
                (self.on_phase)(Phase::FindUnneeded);
                decisions.scale_down =
                    Some(self.scale_down(&mut sandbox, context, scale_up, &mut decisions.orders, &models, goals));
            }
        }
        self.record_fake_pod_results(&fake_pod_sets, &batch_results);
        ScanResult { census, report: self.report, decisions }
    }

    fn new(planner: &'s mut Planner, cluster: &'s Cluster, depth: Depth, on_phase: &'s mut dyn FnMut(Phase)) -> Self {
        let now = planner.outbox.now;
        Self {
            cluster,
            settings: &planner.settings,
            external_expander: planner.external_expander.as_deref(),
            depth,
            now,
            rng: &mut planner.rng,
            groups: &mut planner.groups,
            pricing: &mut planner.pricing,
            interruptions: &planner.interruptions,
            drains: &planner.controls.drains,
            pod_injector: &mut planner.pod_injector,
            ahead: &mut planner.ahead,
            spot_risks: &mut planner.spot_risks,
            hints: &planner.hints,
            scale_down: &mut planner.scale_down,
            removals: &mut planner.removals,
            unregistered_nodes: &mut planner.unregistered_nodes,
            statuses: &mut planner.statuses,
            out: &mut planner.outbox,
            on_phase,
            report: Report { at: now, ..Report::default() },
        }
    }

    fn context<'c, 'a>(
        &self,
        census: &'c Census,
        supply: &'c Supply<'a>,
        templates: &'a [Option<Template>],
    ) -> ScanContext<'c, 'a>
    where
        's: 'a,
    {
        let Self { cluster, settings, drains, external_expander, now, .. } = *self;
        ScanContext { cluster, census, supply, templates, settings, drains, external_expander, now }
    }
}
