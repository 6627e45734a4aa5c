//! The event loop: it jumps to whatever is due next, advances the world, and polls the planner.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tideline_core::model::{HashSet, Name, SchedulerProfile, Time};
use tideline_core::planner::settings::PlannerSettings;
use tideline_core::planner::{Action, Outcome, Planner, Report};
use tideline_input::settings::Settings;

use crate::agenda::Agenda;
use crate::clock::START;
use crate::ledger::Event;
use crate::network::{Crash, Network};
use crate::output::no_scale_up_reason;
use crate::scenario::{Scenario, Step};
use crate::watches::Watches;
use crate::world::World;

/// The planner's state is saved at most this often, so it lags a little behind, as in the controller. A
/// change to the controls is saved at once.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);

/// A world, an autoscaler, and the network between them.
pub struct Simulation<N> {
    pub world: World,
    pub network: N,
    pub settings: PlannerSettings,
    /// The report of the latest scan.
    pub report: Report,
    /// This is `None` while the autoscaler is down.
    autoscaler: Option<Autoscaler>,
    /// While it is down, these are the watches of the standby that will take over, if there is one.
    standby: Option<Watches>,
    /// How many autoscalers have been started.
    generation: u64,
    /// The planner's state as the status ConfigMap would hold it, and when it was saved.
    pub saved_state: Option<(String, Time)>,
    seed: u64,
    agenda: Agenda<Task>,
    /// The ledger's entries from this index on have no gauges yet.
    gauged: usize,
}

/// The state of the autoscaler's process, which a crash loses.
struct Autoscaler {
    planner: Planner,
    watches: Watches,
    /// The answers that are on their way.
    answers: Agenda<Outcome>,
    /// The number of calls that await their answer.
    unanswered: usize,
    /// When the planner has asked to be polled again.
    wake: Time,
    /// When the last scan ends.
    busy_until: Time,
}

impl Autoscaler {
    fn next_poll(&self) -> Time {
        let arrivals = self.watches.next_arrival().into_iter().chain(self.answers.next());
        arrivals.fold(self.wake, Time::min).max(self.busy_until)
    }

    /// Applies the watch events that have arrived to the view, and gives the planner the answers to its calls.
    fn receive(&mut self, now: Time) {
        self.watches.receive(now, |trigger| self.planner.trigger_scan(trigger, now));
        while let Some(outcome) = self.answers.take_due(now) {
            self.unanswered -= 1;
            self.planner.handle(outcome, now);
        }
    }
}

/// Something that the simulation itself does at a set time.
enum Task {
    /// Makes the changes of a step of the scenario's timeline.
    Step(Step),
    /// Serves a call that has arrived. `generation` says which autoscaler sent it.
    Serve { action: Action, generation: u64 },
    /// Starts an autoscaler.
    Start { keeps_state: bool },
}

impl<N: Network> Simulation<N> {
    pub fn new(scenario: &Scenario, settings: &Settings, profile: SchedulerProfile, network: N) -> Self {
        let mut agenda = Agenda::default();
        agenda.add(START, Task::Start { keeps_state: true });
        scenario.timeline.iter().for_each(|step| agenda.add(START + step.at, Task::Step(step.clone())));
        Self {
            world: initial_world(scenario, settings, profile),
            network,
            settings: settings.planner.clone(),
            report: Report::default(),
            autoscaler: None,
            standby: None,
            generation: 0,
            saved_state: None,
            seed: scenario.seed,
            agenda,
            gauged: 0,
        }
    }

    pub fn run_until(&mut self, end: Time) {
        while self.step(end) {}
    }

    /// Plays the next moment at which anything happens. If that is after `end`, it goes to `end` and returns false.
    pub fn step(&mut self, end: Time) -> bool {
        self.feed_watches();
        let autoscaler = self.autoscaler.as_ref().map(Autoscaler::next_poll);
        let next = [autoscaler, self.world.next_due(), self.agenda.next()].into_iter().flatten().min();
        let due = next.filter(|next| *next <= end);
        self.world.kube.now = due.unwrap_or(end).max(self.world.now());
        if due.is_none() {
            return false;
        }
        self.world.advance();
        while let Some(task) = self.agenda.take_due(self.world.now()) {
            self.run(task);
        }
        self.world.advance();
        self.feed_watches();
        self.poll();
        self.fill_in_gauges();
        true
    }

    /// Gives the ledger's new entries the counts as they are at the end of this moment.
    fn fill_in_gauges(&mut self) {
        let kube = &mut self.world.kube;
        if self.gauged < kube.ledger.entries.len() {
            let gauges = kube.gauges();
            kube.ledger.entries[self.gauged..].iter_mut().for_each(|entry| entry.gauges = gauges);
            self.gauged = kube.ledger.entries.len();
        }
    }

    /// Ends the autoscaler's process, if one is running, and schedules its successor. Every second successor has stood
    /// by, so its watches may lag from the start.
    pub fn crash(&mut self, Crash { downtime, keeps_state }: Crash) {
        if let Some(Autoscaler { watches, .. }) = self.autoscaler.take() {
            self.standby = self.generation.is_multiple_of(2).then_some(watches);
            self.agenda.add(self.world.now() + downtime, Task::Start { keeps_state });
        }
    }

    /// Keeps the planner from being polled before this time.
    pub fn hold_autoscaler_until(&mut self, time: Time) {
        if let Some(autoscaler) = &mut self.autoscaler {
            autoscaler.busy_until = time;
        }
    }

    /// Asks the autoscaler to stop, as SIGTERM does.
    #[cfg(test)]
    pub fn wind_down(&mut self) {
        if let Some(autoscaler) = &mut self.autoscaler {
            autoscaler.planner.wind_down();
            autoscaler.wake = self.world.kube.now;
        }
    }

    /// Returns the running planner, and has it polled in the next step.
    #[cfg(test)]
    pub fn planner(&mut self) -> Option<&mut Planner> {
        let autoscaler = self.autoscaler.as_mut()?;
        autoscaler.wake = self.world.kube.now;
        Some(&mut autoscaler.planner)
    }

    /// If the planner has nothing half done, saves its state and returns true. A successor may then start at once.
    #[cfg(test)]
    pub fn hand_over(&mut self) -> bool {
        let now = self.world.now();
        let Some(Autoscaler { planner, unanswered, .. }) = &self.autoscaler else { return false };
        if *unanswered > 0 || !planner.is_at_rest() {
            return false;
        }
        let Some(state) = planner.saved_state(now) else { return false };
        self.saved_state = Some((state, now));
        true
    }

    fn run(&mut self, task: Task) {
        let now = self.world.now();
        match task {
            Task::Step(step) => {
                step.changes.iter().for_each(|change| self.world.change(change));
                if let Some(every) = step.every {
                    self.agenda.add(now + every, Task::Step(step));
                }
            }
            Task::Serve { action, generation } => {
                let (outcome, delay) = self.network.serve(action, &mut self.world);
                if generation == self.generation
                    && let Some(autoscaler) = &mut self.autoscaler
                {
                    autoscaler.answers.add(now + delay, outcome);
                }
            }
            Task::Start { keeps_state } => self.start(keeps_state),
        }
    }

    fn start(&mut self, keeps_state: bool) {
        let now = self.world.now();
        let mut planner = Planner::new(self.settings.clone(), self.seed.wrapping_add(self.generation));
        if keeps_state
            && let Some((state, _)) = &self.saved_state
            && let Err(error) = planner.restore(state, now)
        {
            tracing::warn!("the saved state could not be restored: {error}");
        }
        self.feed_watches();
        let mut watches = self.standby.take().unwrap_or_else(|| Watches::start(&self.world.kube, &self.settings));
        watches.receive(now, |_| {});
        watches.list_controls(&self.world.kube);
        self.generation += 1;
        self.autoscaler = Some(Autoscaler {
            planner,
            watches,
            answers: Agenda::default(),
            unanswered: 0,
            wake: now,
            busy_until: now,
        });
    }

    /// Tells the running autoscaler that a kind cannot be read, or can be again.
    #[cfg(test)]
    pub fn set_outage(&mut self, kind: tideline_core::model::Kind, outage: Option<tideline_core::model::Outage>) {
        self.autoscaler.as_mut().expect("it is running").watches.view.outages.set(kind, outage);
    }

    /// Makes the cluster look changed, so that the next scan keeps nothing from the one before.
    #[cfg(test)]
    pub fn force_a_fresh_scan(&mut self) {
        if let Some(autoscaler) = &mut self.autoscaler {
            autoscaler.watches.view.note_change();
        }
    }

    /// Sends the cluster's new changes to the autoscaler, or to the standby.
    fn feed_watches(&mut self) {
        let now = self.world.now();
        let mut watches = self.autoscaler.as_mut().map(|autoscaler| &mut autoscaler.watches).or(self.standby.as_mut());
        for change in self.world.kube.changes.drain(..).filter(|change| self.settings.watches(change.kind)) {
            if let Some(watches) = &mut watches {
                let arrival = now + self.network.watch_lag(change.kind, now);
                watches.send(change, arrival);
            }
        }
    }

    /// Polls the planner if it is due, and acts on its plan.
    fn poll(&mut self) {
        let now = self.world.now();
        let Some(autoscaler) = &mut self.autoscaler else { return };
        if now < autoscaler.next_poll() {
            return;
        }
        autoscaler.receive(now);
        let plan = autoscaler.planner.poll(&autoscaler.watches.view, now, &mut |_| {});
        let has_scanned = plan.report.is_some();
        let scan_ends = if has_scanned { now + self.network.scan_time(now) } else { now };
        autoscaler.wake = plan.wake;
        autoscaler.unanswered += plan.actions.len();
        autoscaler.busy_until = scan_ends;

        let is_outdated = self.saved_state.as_ref().is_none_or(|(_, saved_at)| now >= *saved_at + SAVE_INTERVAL);
        let saving_is_due =
            plan.report.as_ref().is_some_and(|report| is_outdated || report.controls != self.report.controls);
        if saving_is_due
            && self.network.may_crash()
            && let Some(state) = autoscaler.planner.saved_state(now)
        {
            self.saved_state = Some((state, now));
        }

        let ledger = &mut self.world.kube.ledger;
        for notice in plan.notices {
            ledger.note(now, Event::Notice(notice));
        }
        if let Some(report) = plan.report {
            for event in new_findings(&self.report, &report) {
                ledger.note(now, event);
            }
            self.report = report;
        }
        self.send(plan.actions, scan_ends);
    }

    /// Sends the calls in order. If the autoscaler crashes after one, the rest are never sent.
    fn send(&mut self, actions: Vec<Action>, sent_at: Time) {
        let now = self.world.now();
        for action in actions {
            let delay = self.network.send(&action, now);
            let crash = self.network.crash_after(&action, now);
            self.agenda.add(sent_at + delay, Task::Serve { action, generation: self.generation });
            if let Some(crash) = crash {
                self.crash(crash);
                return;
            }
        }
    }
}

/// Builds the cluster and the cloud as the scenario has them at its start.
fn initial_world(scenario: &Scenario, settings: &Settings, profile: SchedulerProfile) -> World {
    let mut world = World::new(&settings.planner.provider);
    world.kube.model.profile = profile;
    world.kube.publishes_readiness = settings.planner.drainability.surge_timeout.is_some();
    world.cloud.prices = scenario.prices.clone();
    for node in &scenario.other_nodes {
        world.kube.adopt_node(Name::default(), node.clone());
    }
    for group in &scenario.groups {
        world.cloud.add(group.clone(), &mut world.kube);
    }
    for named in &settings.cloud.named_groups {
        if let Some(group) = scenario.group(&named.name).and_then(|group| world.cloud.groups.get_mut(&group.name)) {
            group.flagged_bounds = Some((named.min, named.max));
        }
    }
    for manifest in &scenario.workloads {
        world.kube.apply(manifest);
    }
    for (workload, nodes) in &scenario.initial_placements {
        world.kube.place_initial_pods(workload, nodes);
    }
    world
}

/// Returns an event for each thing that a scan found and the one before had not.
fn new_findings(before: &Report, after: &Report) -> Vec<Event> {
    let mut events = Vec::new();
    if after.halt != before.halt {
        events.extend(after.halt.map(Event::Halted));
    }
    if before.no_scale_ups != after.no_scale_ups {
        let known: HashSet<_> = before.no_scale_ups.iter().flat_map(|info| &info.pods).collect();
        for info in &after.no_scale_ups {
            let pods: Vec<_> = info.pods.iter().filter(|pod| !known.contains(pod)).map(|pod| pod.key.clone()).collect();
            if !pods.is_empty() {
                events.push(Event::NoScaleUpInfo { pods, reason: no_scale_up_reason(info, after) });
            }
        }
    }
    if !Arc::ptr_eq(&before.scale_down, &after.scale_down) {
        let known: BTreeSet<_> = before.scale_down.unneeded.iter().map(|(node, _)| node).collect();
        let newly_unneeded = after.scale_down.unneeded.iter().filter(|(node, _)| !known.contains(node));
        events.extend(newly_unneeded.map(|(node, _)| Event::Unneeded(node.clone())));
    }
    events
}
