//! One scan: count the nodes, seat the pending pods, buy what is missing, and find what can go.

use std::sync::Arc;

use crate::model::{Cluster, Kind, Node, Pod};
use crate::planner::Planner;
use crate::planner::census::{self, Census, GroupCensus};
use crate::planner::context::ScanContext;
use crate::planner::demand::{BatchResult, Demand, FakePodSets};
use crate::planner::groups::Group;
use crate::planner::headroom::{self, Headroom};
use crate::planner::interruptions::REDELIVERY;
use crate::planner::scale_down::Handover;
use crate::planner::scale_up::{self, Served};
use crate::planner::schedule::Depth;
use crate::planner::supply::{self, Departures, Supply};
use crate::planner::templates::{self, Template, TemplateBuilder};
use crate::planner::types::{GroupReport, Halt, Phase, Report, UnremovableReason};
use crate::scheduler::Sandbox;

impl Planner {
    pub(super) fn scan(&mut self, cluster: &Cluster, depth: Depth, on_phase: &mut dyn FnMut(Phase)) -> Report {
        let timers = self.settings.dry_run.then(|| self.scale_down.unneeded.clone());
        let (census, mut report) = self.count_and_decide(cluster, depth, on_phase);
        if let Some(timers) = timers {
            if self.has_begun_recycling() {
                self.count_and_decide(cluster, Depth::Demand, &mut |_| {});
            }
            self.withhold(&mut report.dry_run, timers);
        }
        report.groups = self.group_reports(cluster, &census);
        let (groups, now) = (self.groups.all.iter().zip(&census.groups), self.outbox.now);
        report.concerns = groups.flat_map(|(group, members)| census::concerns(group, members, now)).collect();
        report.spend = (depth == Depth::Full).then(|| self.pricing.spend(cluster, &self.groups.all, &census));
        report.scale_down = Arc::clone(&self.scale_down.report);
        report.removals_in_flight = self.removals.in_flight().0;
        report
    }

    fn count_and_decide(
        &mut self,
        cluster: &Cluster,
        depth: Depth,
        on_phase: &mut dyn FnMut(Phase),
    ) -> (Census, Report) {
        on_phase(Phase::Census);
        let now = self.outbox.now;
        if !std::mem::replace(&mut self.has_scanned, true) {
            headroom::warn_of_unknown_groups(&self.settings.headroom, &self.groups.all, &mut self.outbox);
        }
        let census = self.take_stock(cluster);
        let draining = self.removals.draining(cluster).map(|node| (node, true));
        let leaving = draining.chain(self.scale_down.moves.retiring(cluster));
        let demand = Demand::gather(cluster, &census, leaving, &self.settings.demand, now);
        let mut report = Report {
            at: now,
            halt: self.halt(&census),
            nodes: census.counts,
            unschedulable_pods: demand.unschedulable,
            unprocessed_pods: demand.unprocessed,
            ..Report::default()
        };
        let fake_pod_sets = self.pod_injector.fake_pod_sets(cluster, &self.settings, &mut report, &mut self.outbox);
        let batch_results = self.decide(cluster, &census, (&demand, &fake_pod_sets), depth, &mut report, on_phase);
        let world = (cluster, &mut self.groups.all[..]);
        self.pod_injector.settle(
            (&fake_pod_sets, &batch_results),
            world,
            &self.settings,
            &mut self.statuses,
            &mut self.outbox,
        );
        if depth == Depth::Full && !self.settings.dry_run {
            self.consider_cancellations(cluster, &census);
        }
        (census, report)
    }

    /// Everything that is worth doing even in a cluster too ill to scale.
    fn take_stock(&mut self, cluster: &Cluster) -> Census {
        let (settings, now) = (&self.settings, self.outbox.now);
        self.pricing.apply(cluster, &mut self.groups.all, &settings.pricing, &mut self.statuses, &mut self.outbox);
        let census = Census::take(cluster, &mut self.groups.all, settings, &mut self.outbox);
        if census.newest_stranger > self.groups.last_listed() {
            self.groups.list_soon();
        }
        for (group, members) in self.groups.all.iter_mut().zip(&census.groups) {
            templates::learn(group, members, cluster, &settings.templates, now);
        }
        if !settings.dry_run {
            let is_interrupted = |instance: &str| self.interruptions.is_doomed(instance);
            let redelivery = settings.reads_interruptions.then_some(REDELIVERY);
            self.removals.adopt_orphans((cluster, &self.groups.all, &census), is_interrupted, redelivery, now);
        } else {
            self.scale_down.assume_removals(cluster, &self.groups.all, &census, &mut self.removals, now);
        }
        self.scale_down.moves.review(cluster, &self.groups, &self.removals, &mut self.outbox);
        self.scale_down.moves.recycling.maintained = self.interruptions.maintained();
        self.unregistered_nodes.review(cluster, &census, &mut self.groups, &settings.health, &mut self.outbox);
        census
    }

    fn halt(&self, census: &Census) -> Option<Halt> {
        match (self.settings.scale_up.from_zero, census.counts) {
            (false, counts) if counts.registered() == 0 => Some(Halt::NoNodes),
            (false, counts) if counts.ready == 0 => Some(Halt::NoReadyNodes),
            _ => (!census.is_healthy(&self.settings.health)).then_some(Halt::TooManyUnready),
        }
    }

    /// Returns how the wishes fared.
    fn decide(
        &mut self,
        cluster: &Cluster,
        census: &Census,
        (demand, fake_pod_sets): (&Demand, &FakePodSets),
        depth: Depth,
        report: &mut Report,
        on_phase: &mut dyn FnMut(Phase),
    ) -> Vec<BatchResult> {
        let listed_at = self.groups.last_listed().unwrap_or_default();
        let departures = self.departures(cluster, census);
        let (settings, groups, out) = (&self.settings, &mut self.groups.all, &mut self.outbox);
        let mut headroom = Headroom::in_force(&settings.headroom, groups, out.now);
        let consolidates = depth == Depth::Full
            && !self.pricing.is_awaited()
            && self.scale_down.is_due_to_consolidate(settings, &self.removals, out.now);
        let gangs = demand.gangs.iter().map(|gang| gang.batch.clone());
        let batches = Vec::from_iter(gangs.chain(fake_pod_sets.all.iter().map(|wish| wish.batch())));
        let has_demand = !demand.pending.is_empty() || !batches.is_empty();
        let recycles = depth == Depth::Full
            && self.scale_down.moves.recycling.due(groups, census, settings, out.now).next().is_some();
        let may_buy_any = settings.dry_run || has_demand || consolidates || recycles || !departures.retiring.is_empty();
        let builder = TemplateBuilder::new(cluster, groups, &settings.templates, out.now);
        let template = |(at, (group, members)): (usize, (&Group, &GroupCensus))| {
            let under_minimum = settings.scale_up.enforce_min_size && group.units_below_minimum(group.target()) > 0;
            let needed = may_buy_any || members.has_upcoming(group) || under_minimum || headroom.may_grow(at);
            needed.then(|| builder.template(group, members)).flatten()
        };
        let templates: Vec<Option<Template>> = groups.iter().zip(&census.groups).enumerate().map(template).collect();
        let foreseen = supply::foresee(&builder, groups, census, &templates);
        let trial_pods: Vec<Arc<Pod>> =
            groups.iter().flat_map(|group| &group.trials).map(|trial| Arc::clone(&trial.pod)).collect();
        let evicted = self.removals.unreplaced(cluster, out.now);

        on_phase(Phase::FitPending);
        let outsiders = cluster.daemon_sets.values().map(|set| &set.pod).chain(&evicted).chain(fake_pod_sets.models());
        let mut sandbox = Sandbox::new(cluster, outsiders, foreseen.iter().map(|(id, node)| (*id, node)));
        demand.leaving.iter().chain(&demand.ending).for_each(|(pod, node)| sandbox.remove_pod(pod, *node));
        demand.nominated.iter().for_each(|(pod, node)| sandbox.place(pod, *node));
        let supply = Supply::lay_out(&mut sandbox, (cluster, groups, census), &templates, departures, &settings.limits);
        (report.cpu_capacity, report.memory_capacity) = (supply.staying.cpu(), supply.staying.memory());
        self.statuses.set(Kind::CapacityQuota, supply.staying.quotas.statuses());
        if report.halt.is_some() {
            self.scale_down.pause();
            return Vec::new();
        }

        on_phase(Phase::ScaleUp);
        let (external_expander, now) = (self.external_expander.as_deref(), out.now);
        let context =
            ScanContext { cluster, census, supply: &supply, templates: &templates, settings, external_expander, now };
        let (pods, state) =
            ((&demand.pending[..], &batches[..], &trial_pods[..]), (&mut groups[..], &mut self.hints, &mut headroom));
        let Served { mut unhelped, mut batch_results, bought_for, placements, planned_placements, replacements } =
            scale_up::scale_up(&mut sandbox, context, pods, state, &mut self.rng, out);
        unhelped.extend(
            demand
                .gangs
                .iter()
                .zip(batch_results.drain(..demand.gangs.len()))
                .flat_map(|(gang, result)| gang.unhelped(result)),
        );
        self.scale_down.regrets.on_purchase(&bought_for, demand.leaving.iter().map(|(pod, _)| *pod), now);
        if settings.dry_run || !unhelped.is_empty() {
            report.next_nodes = templates.iter().map(|it| it.iter().flat_map(Template::next_nodes).collect()).collect();
        }
        (report.unhelped, report.dry_run.placements) = (unhelped, planned_placements);

        if depth == Depth::Full {
            on_phase(Phase::FindUnneeded);
            let (removals, evicted) = (&mut self.removals, &evicted[..]);
            let handover =
                Handover { groups, listed_at, removals, evicted, placements, headroom, replacements, consolidates };
            self.scale_down.scan(&mut sandbox, context, handover, on_phase, out).order(groups, context);
        }
        batch_results
    }

    /// Begins to cancel the owed capacity of the groups whose nodes are all idle. It follows a scan for unneeded nodes.
    fn consider_cancellations(&mut self, cluster: &Cluster, census: &Census) {
        let scale_down = &self.scale_down;
        let is_spare = |node: &Node| {
            let stays_for_its_group = |keep: &UnremovableReason| {
                matches!(keep, UnremovableReason::GroupAtMinimum | UnremovableReason::ZonesWouldBeUneven)
            };
            let mut kept = scale_down.report.kept.iter();
            scale_down.unneeded.contains_key(&node.name)
                || kept.any(|(name, keep)| *name == node.name && stays_for_its_group(keep))
        };
        for (group, members) in self.groups.all.iter().zip(&census.groups) {
            // Cordoned nodes are no headroom, so others would be bought in their place.
            if self.settings.headroom.is_empty() && group.cloud.overrides.headroom.is_none() {
                self.removals.consider_cancellation(group, members, cluster, is_spare, &mut self.outbox);
            }
        }
    }

    fn departures(&self, cluster: &Cluster, census: &Census) -> Departures {
        let retiring = || self.scale_down.moves.retiring(cluster).map(|(node, _)| node);
        Departures {
            draining: self.removals.draining(cluster).collect(),
            retiring: retiring().collect(),
            shunned: self.scale_down.moves.shunned(&self.groups.all, census, &self.settings, self.outbox.now),
            replaced: retiring().chain(self.removals.replacing(cluster)).collect(),
        }
    }

    fn group_reports(&self, cluster: &Cluster, census: &Census) -> Vec<GroupReport> {
        let mut unneeded = vec![0; census.groups.len()];
        for id in self.scale_down.unneeded.keys().filter_map(|name| cluster.node_id(name)) {
            if let Some((_, Some(group))) = census.nodes[id] {
                unneeded[group] += 1;
            }
        }
        let groups = self.groups.all.iter().zip(&census.groups).zip(unneeded);
        let reports = groups.map(|((group, members), unneeded)| GroupReport {
            name: group.name.clone(),
            min: group.cloud.min,
            max: group.cloud.max,
            target: group.cloud.desired,
            nodes: members.counts,
            healthy: members.counts.are_healthy(&self.settings.health),
            scaling_up: members.has_upcoming(group),
            backoff: group.backed_off(self.outbox.now).map(|backoff| (backoff.failure.clone(), backoff.until)),
            unneeded,
        });
        reports.collect()
    }
}
