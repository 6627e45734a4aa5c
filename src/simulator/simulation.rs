//! The loop: jump to whatever is due next, let the world move, and let the planner answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tideline_core::decode::Decoded;
use tideline_core::model::{Cluster, HashSet, Kind, Name, SchedulerProfile, Time};
use tideline_core::planner::settings::PlannerSettings;
use tideline_core::planner::{Action, Outcome, Planner, Report};
use tideline_input::settings::Settings;

use super::START;
use super::agenda::Agenda;
use super::ledger::Event;
use super::network::{Crash, Network};
use super::output::no_scale_up_reason;
use super::scenario::{Scenario, Step};
use super::world::World;

/// As in the controller, what is remembered lags a little behind.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Simulation<N> {
    pub world: World,
    pub network: N,
    pub settings: PlannerSettings,
    /// Of the latest scan.
    pub report: Report,
    /// `None` while it is down.
    autoscaler: Option<Autoscaler>,
    /// How many have been started.
    generation: u64,
    /// What the status ConfigMap would hold, and since when.
    pub saved_state: Option<(String, Time)>,
    seed: u64,
    agenda: Agenda<Task>,
    /// The ledger's entries from here on lack their gauges.
    gauged: usize,
}

/// What dies with the process.
struct Autoscaler {
    planner: Planner,
    view: Cluster,
    inbox: Agenda<Message>,
    /// When the latest change of each kind arrives.
    watches: BTreeMap<Kind, Time>,
    unanswered: usize,
    wake: Time,
    /// When the last scan ends.
    busy_until: Time,
}

impl Autoscaler {
    fn next_poll(&self) -> Time {
        self.inbox.next().map_or(self.wake, |message| message.min(self.wake)).max(self.busy_until)
    }
}

enum Message {
    Changed(Decoded),
    Answered(Outcome),
}

enum Task {
    Step(Step),
    /// With the generation that sent it.
    Serve(Action, u64),
    Start {
        keeps_state: bool,
    },
}

impl<N: Network> Simulation<N> {
    pub fn new(scenario: &Scenario, settings: &Settings, profile: SchedulerProfile, network: N) -> Self {
        let mut world = World::default();
        world.kube.model.profile = profile;
        world.cloud.prices = scenario.prices.clone();
        scenario.other_nodes.iter().for_each(|node| world.kube.adopt_node(Name::default(), node.clone()));
        scenario.groups.iter().for_each(|group| world.cloud.add(group.clone(), &mut world.kube));
        for named in &settings.cloud.named_groups {
            if let Some(group) = world.cloud.groups.get_mut(named.name.as_str()) {
                group.flagged_bounds = Some((named.min, named.max));
            }
        }
        scenario.workloads.iter().for_each(|manifest| world.kube.apply(manifest));
        scenario.initial_placements.iter().for_each(|(workload, nodes)| world.kube.place_initial_pods(workload, nodes));
        let mut agenda = Agenda::default();
        agenda.add(START, Task::Start { keeps_state: true });
        scenario.timeline.iter().for_each(|step| agenda.add(START + step.at, Task::Step(step.clone())));
        Self {
            world,
            network,
            settings: settings.planner.clone(),
            report: Report::default(),
            autoscaler: None,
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
        let kube = &mut self.world.kube;
        if self.gauged < kube.ledger.entries.len() {
            let gauges = kube.gauges();
            kube.ledger.entries[self.gauged..].iter_mut().for_each(|entry| entry.gauges = gauges);
            self.gauged = kube.ledger.entries.len();
        }
        true
    }

    pub fn crash(&mut self, Crash { downtime, keeps_state }: Crash) {
        if self.autoscaler.take().is_some() {
            self.agenda.add(self.world.now() + downtime, Task::Start { keeps_state });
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

    /// The running planner, which is polled in the next step.
    #[cfg(test)]
    pub fn planner(&mut self) -> Option<&mut Planner> {
        let autoscaler = self.autoscaler.as_mut()?;
        autoscaler.wake = self.world.kube.now;
        Some(&mut autoscaler.planner)
    }

    /// Saves its memory and returns true if it has nothing half done, so that a successor may start at once.
    #[cfg(test)]
    pub fn hand_over(&mut self) -> bool {
        let now = self.world.now();
        let Some(autoscaler) = self.autoscaler.as_ref().filter(|it| it.unanswered == 0 && it.planner.is_at_rest())
        else {
            return false;
        };
        autoscaler.planner.memory(now).map(|memory| self.saved_state = Some((memory, now))).is_some()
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
            Task::Serve(action, generation) => {
                let (outcome, delay) = self.network.serve(action, &mut self.world);
                if let Some(autoscaler) = self.autoscaler.as_mut().filter(|_| generation == self.generation) {
                    autoscaler.inbox.add(now + delay, Message::Answered(outcome));
                }
            }
            Task::Start { keeps_state } => self.start(keeps_state),
        }
    }

    fn start(&mut self, keeps_state: bool) {
        let now = self.world.now();
        let mut planner = Planner::new(self.settings.clone(), self.seed.wrapping_add(self.generation));
        if let Some((memory, _)) = self.saved_state.as_ref().filter(|_| keeps_state)
            && let Err(error) = planner.recall(memory, now)
        {
            tracing::warn!("the planner's memory is lost: {error}");
        }
        let mut view = Cluster::new(self.settings.demand.cluster_options());
        view.file_overlays = self.world.kube.model.file_overlays.clone();
        view.profile = self.world.kube.model.profile.clone();
        self.world.kube.changes.clear();
        for object in self.world.kube.list().filter(|object| self.settings.watches(object.kind)) {
            object.apply(&mut view);
        }
        self.generation += 1;
        self.autoscaler = Some(Autoscaler {
            planner,
            view,
            inbox: Agenda::default(),
            watches: BTreeMap::new(),
            unanswered: 0,
            wake: now,
            busy_until: now,
        });
    }

    /// Tells the running autoscaler that a kind cannot be read, or can be again. A restart forgets it.
    #[cfg(test)]
    pub fn set_outage(&mut self, kind: Kind, outage: Option<tideline_core::model::Outage>) {
        self.autoscaler.as_mut().expect("it is running").view.outages.set(kind, outage);
    }

    fn feed_watches(&mut self) {
        let now = self.world.now();
        for change in self.world.kube.changes.drain(..).filter(|change| self.settings.watches(change.kind)) {
            let Some(Autoscaler { inbox, watches, .. }) = &mut self.autoscaler else { continue };
            let arrival = watches.entry(change.kind).or_default();
            *arrival = (now + self.network.watch_lag(change.kind, now)).max(*arrival);
            inbox.add(*arrival, Message::Changed(change));
        }
    }

    fn poll(&mut self) {
        let now = self.world.now();
        let Some(autoscaler) = self.autoscaler.as_mut().filter(|it| it.next_poll() <= now) else { return };
        let Autoscaler { planner, view, inbox, unanswered, wake, busy_until, .. } = autoscaler;
        while let Some(message) = inbox.take_due(now) {
            match message {
                Message::Changed(change) => {
                    change.apply(view).into_iter().for_each(|trigger| planner.trigger_scan(trigger, now))
                }
                Message::Answered(outcome) => {
                    *unanswered -= 1;
                    planner.handle(outcome, now);
                }
            }
        }
        let plan = planner.poll(view, now, &mut |_| {});
        (*wake, *unanswered) = (plan.wake, *unanswered + plan.actions.len());
        *busy_until = now + plan.report.as_ref().map_or(Duration::ZERO, |_| self.network.scan_time(now));
        let sent = *busy_until;
        let saving_is_due =
            plan.report.is_some() && self.saved_state.as_ref().is_none_or(|(_, at)| now >= *at + SAVE_INTERVAL);
        if saving_is_due
            && self.network.may_crash()
            && let Some(memory) = planner.memory(now)
        {
            self.saved_state = Some((memory, now));
        }
        plan.notices.into_iter().for_each(|notice| self.world.kube.ledger.note(now, Event::Notice(notice)));
        if let Some(report) = plan.report {
            news(&self.report, &report).into_iter().for_each(|event| self.world.kube.ledger.note(now, event));
            self.report = report;
        }
        for action in plan.actions {
            let (delay, crash) = (self.network.send(&action, now), self.network.crash_after(&action, now));
            self.agenda.add(sent + delay, Task::Serve(action, self.generation));
            if let Some(crash) = crash {
                return self.crash(crash);
            }
        }
    }
}

/// What a scan found that the one before had not.
fn news(before: &Report, after: &Report) -> Vec<Event> {
    let mut events = Vec::from_iter(after.halt.filter(|_| after.halt != before.halt).map(Event::Halted));
    if before.unhelped != after.unhelped {
        let known: HashSet<_> = before.unhelped.iter().flat_map(|unhelped| &unhelped.pods).collect();
        for unhelped in &after.unhelped {
            let pods: Vec<_> =
                unhelped.pods.iter().filter(|pod| !known.contains(pod)).map(|pod| pod.key.clone()).collect();
            events.extend(
                (!pods.is_empty()).then(|| Event::NoScaleUpInfo { pods, reason: no_scale_up_reason(unhelped, after) }),
            );
        }
    }
    if !Arc::ptr_eq(&before.scale_down, &after.scale_down) {
        let known: BTreeSet<_> = before.scale_down.unneeded.iter().map(|(node, _)| node).collect();
        let fresh = after.scale_down.unneeded.iter().filter(|(node, _)| !known.contains(node));
        events.extend(fresh.map(|(node, _)| Event::Unneeded(node.clone())));
    }
    events
}
