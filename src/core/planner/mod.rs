//! The planner makes every decision, and holds all the state behind them. It reads no clock, draws its random numbers
//! from a seed, and does no I/O other than through an [`ExternalExpander`]. Its caller (the controller, a command or
//! the simulator) drives it like this:
//!
//! ```text
//! loop {
//!     apply watch events to the Cluster; planner.trigger_scan(..)
//!     planner.handle(outcome)             for each action that has finished
//!     planner.poll(&cluster, now)         only while the view of the cluster is whole and current
//!     start the actions; sleep until `wake`, an event or an outcome
//! }
//! ```
//!
//! A poll either scans, which decides what to add and what to remove, or moves each group's resizes and each node's
//! removal one step on. It never does both: a scan takes time, so by its end the poll's `now` is in the past, and a
//! read that was fresh then may be too old to base a write on.
//!
//! Start reading at `scan`, which lists the phases of a scan. `groups` and `removal` carry the decisions out.

mod ahead;
mod census;
mod cluster_name;
mod context;
mod controls;
mod demand;
mod drainability;
mod dry_run;
mod group_facts;
mod groups;
mod headroom;
mod inquiry;
mod interruptions;
mod known;
mod limits;
mod pricing;
mod read_age;
mod removal;
mod safeguard;
mod saved_state;
mod scale_down;
mod scale_up;
mod scan;
mod schedule;
pub mod settings;
mod spot_risk;
mod statuses;
mod supply;
mod taints;
mod templates;
mod types;
mod unregistered_nodes;

use std::rc::Rc;
use std::sync::Arc;

pub use context::{ExternalExpander, Offer};
pub use group_facts::GroupFacts;
pub use groups::{HAND_OVER_DELAY, Machine};
pub use inquiry::Inquiry;
pub use known::{KnownGroup, KnownInstance};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
pub use safeguard::Safeguard;
use tideline_cloudprovider::CloudError;
pub use types::*;

use crate::model::{Cluster, GroupNames, ScanTrigger, Time};
use crate::planner::settings::PlannerSettings;

/// The autoscaler without its I/O. See the module's documentation for how to drive it.
#[derive(Clone)]
pub struct Planner {
    settings: PlannerSettings,
    rng: ChaCha8Rng,
    schedule: schedule::Schedule,
    groups: groups::Groups,
    controls: controls::Controls,
    pricing: pricing::Pricing,
    interruptions: interruptions::Interruptions,
    pod_injector: demand::PodInjector,
    ahead: ahead::Ahead,
    spot_risks: spot_risk::SpotRisks,
    hints: scale_up::Hints,
    external_expander: Option<Rc<dyn ExternalExpander>>,
    scale_down: scale_down::ScaleDown,
    removals: removal::Removals,
    unregistered_nodes: unregistered_nodes::UnregisteredNodes,
    statuses: statuses::Statuses,
    outbox: Outbox,
    has_scanned: bool,
    /// When the last poll began, if it scanned.
    scan_began: Option<Time>,
    winding_down: bool,
}

/// The result of one poll.
#[derive(Debug)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub notices: Vec<Notice>,
    /// The report of the scan, if the poll made one.
    pub report: Option<Report>,
    /// When to poll again if nothing else happens. After a scan, that is at once.
    pub wake: Time,
}

impl Planner {
    pub fn new(settings: PlannerSettings, seed: u64) -> Self {
        Self {
            rng: ChaCha8Rng::seed_from_u64(seed),
            schedule: schedule::Schedule::new(&settings),
            groups: groups::Groups::new(Arc::clone(&settings.provider)),
            pricing: pricing::Pricing::new(Arc::clone(&settings.provider)),
            ahead: ahead::Ahead::new(&settings),
            settings,
            spot_risks: spot_risk::SpotRisks::default(),
            controls: controls::Controls::default(),
            interruptions: interruptions::Interruptions::default(),
            pod_injector: demand::PodInjector::default(),
            hints: scale_up::Hints::default(),
            external_expander: None,
            scale_down: scale_down::ScaleDown::default(),
            removals: removal::Removals::default(),
            unregistered_nodes: unregistered_nodes::UnregisteredNodes::default(),
            statuses: statuses::Statuses::default(),
            outbox: Outbox::default(),
            has_scanned: false,
            scan_began: None,
            winding_down: false,
        }
    }

    pub fn with_external_expander(self, external_expander: Option<Box<dyn ExternalExpander>>) -> Self {
        Self { external_expander: external_expander.map(Rc::from), ..self }
    }

    /// Brings the next scan forward, because something has changed in the cluster.
    pub fn trigger_scan(&mut self, trigger: ScanTrigger, now: Time) {
        self.schedule.trigger(trigger, now);
    }

    /// Takes the outcome of an action that an earlier poll returned.
    pub fn handle(&mut self, outcome: Outcome, now: Time) {
        let Self { outbox: out, groups, settings, .. } = self;
        out.now = now;
        match outcome {
            Outcome::GroupsRead(read, result) => groups.on_read(&read, result, out),
            Outcome::LaunchFailureRead { group, result } => groups.on_launch_failure(&group, result, out),
            Outcome::DesiredSet { group, result } => groups.on_desired_set(&group, result, &settings.health, out),
            Outcome::Launched { group, result } => groups.on_launched(&group, result, &settings.health, out),
            Outcome::Terminated { group, result } => groups.on_terminated(&group, result, out),
            Outcome::TerminationsAbandoned { group, result } => groups.on_abandoned(&group, result, out),
            Outcome::Protected { group, result } => groups.on_protected(&group, result, out),
            Outcome::NodeEdited { node, edit: NodeEdit::Cordon, result } => {
                self.removals.on_cordoned(&node, result, now)
            }
            Outcome::NodeEdited {
                node,
                edit: NodeEdit::Mark { .. } | NodeEdit::Unmark { .. } | NodeEdit::UnmarkAndCordon,
                result,
            } => {
                self.removals.on_edited(&node, result);
            }
            Outcome::NodeEdited { node, .. } => self.scale_down.soft_taints.on_edited(&node, now),
            Outcome::NodeRead { node, result, queued } => self.removals.on_read(&node, result, queued, now),
            Outcome::NodesListed(result) => self.unregistered_nodes.on_listed(result, groups, now),
            Outcome::Evicted { node, pod, result } => self.removals.on_evicted(&node, pod, result, out),
            Outcome::SurgePodCreated { node, pod, result } => {
                self.removals.on_surge_pod_created(&node, pod, result, out)
            }
            Outcome::SurgePodEdited { pod, edit: SurgeEdit::Join, result } => {
                self.removals.on_surge_pod_joined(&pod, result, out)
            }
            // A release is repeated for as long as the watch shows that it is needed.
            Outcome::SurgePodEdited { edit: SurgeEdit::Release, .. } => {}
            Outcome::DeletionCostSet { pod, result } => self.scale_down.deletion_costs.on_written(pod, result, out),
            Outcome::PricesRead { capacity_type, result } => self.pricing.on_read(capacity_type, result, out),
            Outcome::StatusWritten { kind, key, result } => self.statuses.on_written(kind, key, result, out),
            Outcome::TemplateRead { namespace, workload, result } => {
                self.ahead.reservations.on_template(namespace.clone(), workload.clone(), result.clone(), out);
                self.pod_injector.scalables().on_read(namespace, workload, result, out)
            }
            Outcome::SignalRead { index, result } => self.ahead.signals.on_read(index, result, out),
            Outcome::PlacementScoreRead { group, result } => self.spot_risks.on_score(group, result, out),
            Outcome::RefreshRead { group, result } => self.scale_down.refreshes.on_read(group, result, out),
            Outcome::InterruptionsRead(result) => self.interruptions.on_read(result, settings, groups, out),
            Outcome::Acknowledged(result) | Outcome::LifecycleCompleted(result) => {
                self.interruptions.on_answered(result, out)
            }
        }
    }

    /// Scans if a scan is due, and otherwise advances the work in progress. `on_phase` is called as each phase of a
    /// scan begins.
    pub fn poll(&mut self, cluster: &Cluster, now: Time, on_phase: &mut dyn FnMut(Phase)) -> Plan {
        self.outbox.now = now;
        self.outbox.wake = None;
        self.update_controls(cluster, now);
        let follows_a_scan = self.scan_began.is_some();
        if let Some(began) = self.scan_began.take() {
            self.schedule.on_scan_ended(now - began, now);
        }
        let may_scan = self.groups.last_listed().is_some() && !follows_a_scan;
        let due = if may_scan { self.schedule.take_due(&mut self.outbox) } else { None };
        let report = match due {
            Some(depth) if !self.winding_down => Some(self.scan(cluster, depth, on_phase)),
            _ => None,
        };
        if self.settings.dry_run {
            self.groups.watch_launches(&self.settings.health, &mut self.outbox);
            self.outbox.actions.retain(Action::changes_nothing);
        } else if report.is_some() {
            // The next poll follows at once, and acts on the decisions with a fresh `now`.
            self.scan_began = Some(now);
            let Outbox { actions, notices, rescan, .. } = std::mem::take(&mut self.outbox);
            self.outbox.rescan = rescan;
            return Plan { actions, notices, report, wake: now };
        } else {
            self.advance(cluster, now);
        }
        self.groups.read_if_due(&mut self.outbox);
        self.ahead.signals.read_if_due(&mut self.outbox);
        self.schedule.set_alarm(follows_a_scan, &mut self.outbox);

        let Outbox { actions, notices, wake, .. } = std::mem::take(&mut self.outbox);
        Plan { actions, notices, report, wake: wake.unwrap_or(now + self.schedule.interval()) }
    }

    /// Takes in the operator's controls, and has a full scan act on any change at once.
    fn update_controls(&mut self, cluster: &Cluster, now: Time) {
        let changes = self.controls.update(cluster, &mut self.groups, &mut self.outbox);
        self.ahead.reservations.update(self.controls.in_force());
        if !changes.any {
            return;
        }
        self.schedule.make_full_scan_due(now);
        for node in &changes.nodes_to_retry {
            self.scale_down.nodes.end_postponement(node);
        }
        for node in changes.released_nodes.iter().filter_map(|node| cluster.node(node)) {
            self.removals.release(node, &self.groups, now);
        }
    }

    /// Moves each group's resizes and each node's removal one step on.
    fn advance(&mut self, cluster: &Cluster, now: Time) {
        let Self { outbox: out, groups, .. } = self;
        self.removals.advance_cancellations(cluster, groups, self.winding_down, out);
        groups.advance(cluster, &self.settings, out);
        let reads_the_queue = self.settings.reads_interruptions && groups.last_listed().is_some() && !self.winding_down;
        if reads_the_queue {
            self.interruptions.advance(cluster, groups, &mut self.removals, out);
        }
        for ended in
            self.removals.advance(cluster, groups, &self.settings, &self.controls.drains, self.winding_down, out)
        {
            self.scale_down.on_removal_ended(&ended, now);
            if let Some(instance) = &ended.vacated {
                self.interruptions.on_vacated(instance);
            }
            self.schedule.make_full_scan_due_soon(now);
        }
        self.unregistered_nodes.advance(cluster, groups, &self.settings.health, out);
        if !self.winding_down {
            self.statuses.write_if_due(out);
        }
    }

    pub fn settings(&self) -> &PlannerSettings {
        &self.settings
    }

    pub fn group_names(&self) -> GroupNames {
        self.groups.names()
    }

    /// From now on nothing new is decided, and removals that can still be undone are.
    pub fn wind_down(&mut self) {
        self.winding_down = true;
    }

    /// Delays the first listing of the groups, for when the previous leader's saved state cannot be read. That leader
    /// may have written to the cloud a moment ago, and reads may not show it yet. Call this before the first poll.
    pub fn wait_for_unknown_writes(&mut self, now: Time) {
        self.groups.list_no_sooner_than(now + HAND_OVER_DELAY);
    }

    /// Whether no removal is half done.
    pub fn is_at_rest(&self) -> bool {
        self.removals.are_at_rest()
    }

    /// Why the groups cannot be read, for as long as that lasts.
    pub fn cloud_error(&self) -> Option<&CloudError> {
        self.groups.read_error()
    }
}
