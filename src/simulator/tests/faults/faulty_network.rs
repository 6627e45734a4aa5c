//! A network that delays, drops and throttles calls, and answers reads with stale or partial data. It also adds pods at
//! the moments when they do the most harm.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;
use tideline_input::settings::Provider;

use tideline_cloudprovider::{CloudErrorKind, InstanceState, NodeGroup};
use tideline_core::model::random::Random;
use tideline_core::model::{Kind, Name, Time};
use tideline_core::planner::{Action, GroupsReply, NodeEdit, Outcome};

use super::fault_rates::FaultRates;
use super::invariants::InvariantChecker;
use super::random_cluster::GUARDED;
use super::tally::Tally;
use crate::agenda::Agenda;
use crate::cloud::ScalingGroup;
use crate::network::{Crash, Network};
use crate::tests::fixture::workload;
use crate::tests::scripted::failure;
use crate::world::World;

/// The name prefix of the short Jobs that [`FaultyNetwork::surge`] creates.
pub const SURGE: &str = "surge";
const BASE_LATENCY: Duration = Duration::from_millis(20);
/// A write that follows a read this closely was made with all due care.
const JUST_READ: Duration = Duration::from_secs(8);

/// A read this soon after a write was sent may overlap it, and so say nothing.
const OVERLAP: Duration = Duration::from_millis(2200);
/// The planner's state is saved more often than this, even between slow scans.
pub const SAVED_WITHIN: Duration = Duration::from_secs(45);

/// The network of a fault run. The calls that it carries out go through its [`InvariantChecker`].
pub struct FaultyNetwork {
    random: Random,
    pub rates: FaultRates,
    /// The most that a read lags. `docs/safety.md` explains this limit and the next.
    max_staleness: Duration,
    /// The longest after its timeout that a write may still land.
    max_write_delay: Duration,
    /// The groups as they were from each moment on.
    group_history: VecDeque<(Time, Vec<NodeGroup>)>,
    /// Writes that have timed out and will still land, each with the time at which its caller gave up on it.
    pub late_writes: Agenda<(Action, Time)>,
    /// When somebody else last changed each group.
    last_outside_change: BTreeMap<Name, Time>,
    /// The same, for the changes that no read has shown the planner yet.
    unseen_changes: BTreeMap<Name, Time>,
    last_read: BTreeMap<Name, Time>,
    last_write: BTreeMap<Name, Time>,
    /// How many replies in a row have been late, by what was read.
    late_replies: BTreeMap<Name, u32>,
    workloads_added: u32,
    pub checker: InvariantChecker,
    pub tally: Tally,
    /// Every write and every fault, if the run keeps a transcript.
    pub log: Option<Vec<(Time, String)>>,
}

impl FaultyNetwork {
    pub fn new(provider: Provider, random: Random, logs: bool) -> Self {
        let mut rates = FaultRates::new(&random);
        let (max_staleness, max_write_delay) = match provider {
            _ if rates.crash > 0 => (6, 3),
            Provider::ExternalGrpc => (12, 40),
            Provider::Aws | Provider::ClusterApi => (12, 7),
        };
        // An API server's lists are whole and current.
        if provider == Provider::ClusterApi {
            rates = FaultRates { stale: 0, missing_group: 0, missing_instances: 0, ..rates };
        }
        Self {
            random,
            rates,
            max_staleness: Duration::from_secs(max_staleness),
            max_write_delay: Duration::from_secs(max_write_delay),
            group_history: VecDeque::new(),
            late_writes: Agenda::default(),
            last_outside_change: BTreeMap::new(),
            unseen_changes: BTreeMap::new(),
            last_read: BTreeMap::new(),
            last_write: BTreeMap::new(),
            late_replies: BTreeMap::new(),
            workloads_added: 0,
            checker: InvariantChecker::default(),
            tally: Tally::default(),
            log: logs.then(Vec::new),
        }
    }

    /// Counts an occurrence in the tally, and logs it.
    pub fn note(&mut self, now: Time, what: &'static str, detail: &dyn std::fmt::Debug) {
        self.tally.count(what);
        if let Some(log) = &mut self.log {
            log.push((now, format!("{what}: {detail:?}")));
        }
    }

    pub fn on_outside_change(&mut self, group: &Name, now: Time) {
        self.unseen_changes.insert(group.clone(), now);
        self.last_outside_change.insert(group.clone(), now);
    }

    /// Notes a restart. The successor has not seen any of the changes that others made.
    pub fn on_hand_over(&mut self, has_saved: bool, now: Time, downtime: Duration) {
        self.unseen_changes.clone_from(&self.last_outside_change);
        let forgets_from = if has_saved { Time::NEVER } else { now - SAVED_WITHIN };
        self.checker.on_restart(forgets_from, now + downtime);
    }

    /// Keeps the history from which stale reads are answered. It must be called after every change to the cloud.
    pub fn record_groups(&mut self, world: &World) {
        let is_same = |(recorded, current): (&NodeGroup, &ScalingGroup)| {
            let instances = current.servers.iter().map(|server| &server.instance);
            recorded.desired == current.spec.size && recorded.instances.iter().eq(instances)
        };
        let latest = self.group_history.back();
        let unchanged = latest.is_some_and(|(_, groups)| groups.iter().zip(world.cloud.groups.values()).all(is_same));
        if !unchanged {
            self.group_history.push_back((world.now(), world.cloud.read(None)));
        }
        while self.group_history.get(1).is_some_and(|(since, _)| *since + self.max_staleness < world.now()) {
            self.group_history.pop_front();
        }
    }

    /// Carries out a call that was sent at `sent`, and checks it against the invariants.
    pub fn perform_checked(&mut self, action: Action, sent: Time, world: &mut World) -> Outcome {
        if self.is_unwinnable_race(&action, sent, world) {
            self.note(world.now(), "races that no caller could win, left out", &action);
            return failure(action, CloudErrorKind::Transient);
        }
        if let Some(what) = kind_of_write(&action) {
            self.note(world.now(), what, &action);
        }
        if let Action::SetDesired { group, desired, .. } = &action
            && *desired < world.cloud.groups[group].spec.size
            && self.random.chance(self.rates.late_launch)
        {
            self.note(world.now(), "launches just before a size is lowered", group);
            world.cloud.deliver(group, world.kube.now);
        }
        match as_it_takes_effect(&action, world) {
            Ok(action) => self.checker.perform(action, world),
            Err(kind) => {
                self.note(world.now(), "resizes that the provider refuses", &action);
                failure(action, kind)
            }
        }
    }

    /// AWS takes no preconditions, so a change between a fresh read and our write cannot be defended against.
    fn is_unwinnable_race(&self, action: &Action, sent: Time, world: &World) -> bool {
        let Some(group) = action.written_group() else { return false };
        let ScalingGroup { spec, servers, .. } = &world.cloud.groups[group];
        let collides = match action {
            _ if spec.az_rebalance || spec.template.machines.iter().any(|machine| machine.weight > 1) => true,
            Action::Terminate { instance, .. } => servers
                .iter()
                .any(|server| server.instance.id == *instance && server.instance.state != InstanceState::Active),
            _ => true,
        };
        let just_read = self.last_read.get(group).is_some_and(|read_at| sent - *read_at <= JUST_READ);
        let overtaken = self.last_outside_change.get(group).is_some_and(|changed_at| *changed_at >= sent);
        collides && (just_read && self.unseen_changes.contains_key(group) || overtaken)
    }

    /// Answers a read of the groups, perhaps without some groups or instances, or as they were a little earlier.
    fn read_groups(&mut self, action: Action, world: &mut World) -> Outcome {
        let now = world.now();
        let mut outcome = world.perform(action);
        let Outcome::GroupsRead(read, Ok(GroupsReply { groups, .. })) = &mut outcome else { return outcome };
        self.omit_groups(groups, now);

        let as_of = now - self.random.maybe(self.rates.stale, || self.up_to(self.max_staleness)).unwrap_or_default();
        let is_stale = as_of < now && self.rewind(groups, as_of);

        let unseen_before = self.unseen_changes.len();
        let mut partial = Vec::new();
        for group in groups.iter_mut() {
            let is_partial = self.omit_instances(group);
            if is_partial {
                partial.push((
                    group.name.clone(),
                    Vec::from_iter(group.instances.iter().map(|instance| instance.id.clone())),
                ));
            }
            // Only a read by name is one that the planner bases a write on.
            if read.names.is_some() {
                let name = Name::new(&group.name);
                let overlaps_a_write = self.last_write.get(&name).is_some_and(|written| now - *written < OVERLAP);
                let shows_the_change = self.unseen_changes.get(&name).is_some_and(|changed| *changed < as_of);
                if shows_the_change && !is_partial && !overlaps_a_write {
                    self.unseen_changes.remove(&name);
                }
                self.last_read.insert(name, now);
            }
        }
        if self.unseen_changes.len() < unseen_before {
            self.surge(world);
        }
        if !partial.is_empty() {
            self.note(now, "replies that lack instances", &partial);
        }
        if is_stale {
            self.note(now, "stale reads", &(now - as_of, &read.names));
        }
        outcome
    }

    fn omit_groups(&mut self, groups: &mut Vec<NodeGroup>, now: Time) {
        let listed = groups.len();
        groups.retain(|_| !self.random.chance(self.rates.missing_group));
        if groups.len() < listed {
            self.note(now, "replies that lack a group", &Vec::from_iter(groups.iter().map(|group| &group.name)));
        }
    }

    /// Replaces the groups by what they were at `as_of`. Returns whether any size or instance differs.
    fn rewind(&self, groups: &mut [NodeGroup], as_of: Time) -> bool {
        let Some((_, past)) = self.group_history.iter().rfind(|(since, _)| *since <= as_of) else { return false };
        let mut differs = false;
        for group in groups {
            if let Some(earlier) = past.iter().find(|earlier| earlier.name == group.name) {
                differs |= earlier.desired != group.desired || earlier.instances != group.instances;
                group.clone_from(earlier);
            }
        }
        differs
    }

    /// Returns whether any instance was left out.
    fn omit_instances(&self, group: &mut NodeGroup) -> bool {
        let listed = group.instances.len();
        if self.random.chance(self.rates.missing_instances) {
            let share = self.random.pick(&[30, 100]);
            group.instances.retain(|_| !self.random.chance(share));
        }
        group.instances.len() < listed
    }

    /// Returns how much later than usual the reply to a read comes. The planner trusts a server that is always slow for
    /// longer, so a late reply is never followed by another. A pod may bind while the reply about its node is on its
    /// way.
    fn delay_reply(&mut self, action: &Action, world: &mut World) -> Duration {
        let subject = match action {
            Action::ReadGroups(read) if read.names.is_some() => Name::new("groups"),
            Action::ReadNode { node } => node.clone(),
            Action::ListNodes => Name::new("nodes"),
            _ => return Duration::ZERO,
        };
        let in_a_row = self.late_replies.entry(subject).or_default();
        *in_a_row = if *in_a_row < 1 && self.random.chance(self.rates.late_reply) { *in_a_row + 1 } else { 0 };
        if *in_a_row == 0 {
            return Duration::ZERO;
        }
        let delay = Duration::from_secs(6) + self.up_to(Duration::from_secs(10));
        self.note(world.now(), "late replies", &(delay, action));
        if let Action::ReadNode { node } = action {
            self.bind_guarded_pod(node, world);
        }
        delay
    }

    /// Perhaps binds a pod that may not be evicted to a node that is being removed.
    fn bind_guarded_pod(&mut self, node: &Name, world: &mut World) {
        let in_service = world.cloud.groups.values().flat_map(ScalingGroup::active).any(|server| server.node == *node);
        if in_service
            && world.kube.nodes.get(node).is_some_and(|node| node.ready)
            && self.random.chance(self.rates.late_binding)
        {
            self.workloads_added += 1;
            let pod = workload("Pod", &format!("{GUARDED}-intruder-{}", self.workloads_added), "").requests("cpu: 1m");
            world
                .kube
                .apply(&pod.spec(&format!("nodeName: {node}")).annotated("tideline.io/run-time", "90s").manifest());
            self.note(world.now(), "pods bound during a removal", node);
        }
    }

    /// Perhaps starts a short Job that needs one more node than there is or will be, so that a scale-up comes at the
    /// worst moment.
    fn surge(&mut self, world: &mut World) {
        let nodes: u32 = world.cloud.groups.values().map(|group| group.spec.size).sum();
        if nodes < 12 && self.random.chance(self.rates.surge) {
            self.workloads_added += 1;
            let job = workload(
                "Job",
                &format!("{SURGE}-{}", self.workloads_added),
                &format!("spec: {{parallelism: {}}}", nodes + 1),
            );
            let port = format!("ports: [{{containerPort: 80, hostPort: {}}}]", 1000 + self.workloads_added);
            world
                .kube
                .apply(&job.requests("cpu: 1m").container(&port).annotated("tideline.io/run-time", "40s").manifest());
            self.note(world.now(), "surges just after a doubtful size", &nodes);
        }
    }

    /// Decides what becomes of a call that times out: it is lost, it lands later, or only its reply is lost.
    fn time_out(&mut self, action: &Action, world: &mut World) {
        let now = world.now();
        let is_cloud_write = action.written_group().is_some();
        match self.random.below(3) {
            0 => {
                self.note(now, "calls lost", action);
                leave_delete_mark(action, world);
            }
            1 if is_cloud_write => {
                self.note(now, "writes that land after their timeout", action);
                leave_delete_mark(action, world);
                self.late_writes.add(now + self.up_to(self.max_write_delay), (action.clone(), now));
                if matches!(action, Action::SetDesired { .. } | Action::Launch { .. }) {
                    self.surge(world);
                }
            }
            _ => {
                self.note(now, "replies lost", action);
                self.perform_checked(action.clone(), now, world);
            }
        }
    }

    fn latency(&self) -> Duration {
        BASE_LATENCY + self.random.maybe(self.rates.slow, || self.up_to(Duration::from_millis(700))).unwrap_or_default()
    }

    fn up_to(&self, max: Duration) -> Duration {
        Duration::from_millis(self.random.below(max.as_millis() as usize) as u64)
    }
}

impl Network for FaultyNetwork {
    fn may_crash(&self) -> bool {
        self.rates.crash > 0
    }

    fn send(&mut self, action: &Action, now: Time) -> Duration {
        if let Some(group) = action.written_group() {
            self.last_write.insert(group.clone(), now);
        }
        self.latency()
    }

    fn serve(&mut self, action: Action, world: &mut World) -> (Outcome, Duration) {
        let now = world.now();
        let latency = self.latency();
        if self.random.chance(self.rates.throttled) {
            self.note(now, "calls throttled", &action);
            return (failure(action, CloudErrorKind::Transient), latency);
        }
        match &action {
            // Cordoning a node again gives the scheduler no second chance to bind a pod.
            Action::EditNode { node, edit: NodeEdit::Cordon } if is_cordoned(node, world) => {}
            Action::EditNode { node, edit: NodeEdit::Mark { .. } | NodeEdit::Cordon } | Action::Evict { node, .. } => {
                self.bind_guarded_pod(node, world);
            }
            _ => {}
        }
        if self.random.chance(self.rates.unanswered) && !self.is_unwinnable_race(&action, now, world) {
            self.time_out(&action, world);
            return (failure(action, CloudErrorKind::Uncertain), latency);
        }
        let outcome = match action {
            Action::ReadGroups(_) => self.read_groups(action.clone(), world),
            _ => self.perform_checked(action.clone(), now, world),
        };
        (outcome, latency + self.delay_reply(&action, world))
    }

    fn scan_time(&mut self, _: Time) -> Duration {
        let time = self.random.maybe(self.rates.slow_scan, || self.up_to(Duration::from_secs(5)));
        time.inspect(|_| self.tally.count("slow scans")).unwrap_or_default()
    }

    fn watch_lag(&mut self, _: Kind, _: Time) -> Duration {
        let lag = self.random.maybe(self.rates.watch_lag, || self.up_to(Duration::from_secs(20)));
        lag.inspect(|_| self.tally.count("watch events delayed")).unwrap_or(BASE_LATENCY)
    }

    fn crash_after(&mut self, action: &Action, now: Time) -> Option<Crash> {
        let percent = if kind_of_write(action).is_some() { 3 * self.rates.crash } else { self.rates.crash / 4 };
        // A successor waits for the Lease to expire.
        let downtime = Duration::from_secs(self.random.pick(&[15, 15, 20, 90]));
        let crash = self.random.maybe(percent, || Crash { downtime, keeps_state: self.random.chance(70) })?;
        self.note(now, "crashes", &(crash, action));
        let forgets_from = if crash.keeps_state { now - SAVED_WITHIN } else { Time::default() };
        self.checker.on_restart(forgets_from, now + downtime);
        Some(crash)
    }
}

/// Restates a resize by the size that it will leave, which is what the invariants are about.
fn as_it_takes_effect(action: &Action, world: &World) -> Result<Action, CloudErrorKind> {
    let Action::SetDesired { group: name, from, desired } = action else { return Ok(action.clone()) };
    let group = &world.cloud.groups[name];
    let size = group.size_after_resize(*from, *desired).map_err(|error| error.kind)?;
    // A delta on top of somebody else's change may pass a bound that the planner has kept to.
    if size != *desired && !(group.spec.min..=group.spec.max).contains(&size) {
        return Err(CloudErrorKind::Rejected);
    }
    Ok(Action::SetDesired { group: name.clone(), from: group.spec.size, desired: size })
}

/// On Cluster API, a termination that has not been carried out may have marked its Machine.
fn leave_delete_mark(action: &Action, world: &mut World) {
    if let Action::Terminate { group, instance, .. } = action
        && let Some(group) = world.cloud.groups.get_mut(group).filter(|group| group.is_on_cluster_api())
        && let Some(index) = group.position(instance)
        && !group.active().any(|server| server.has_delete_mark)
    {
        group.servers[index].has_delete_mark = true;
    }
}

/// Returns the label under which the tally counts a write, or `None` for any other call.
fn kind_of_write(action: &Action) -> Option<&'static str> {
    match action {
        Action::SetDesired { .. } => Some("resizes"),
        Action::Launch { .. } => Some("launches in a zone"),
        Action::Terminate { .. } => Some("terminations"),
        Action::Evict { .. } => Some("evictions"),
        Action::EditNode { edit: NodeEdit::Mark { .. }, .. } => Some("removals begun"),
        Action::EditNode { edit: NodeEdit::Cordon, .. } => Some("nodes cordoned"),
        Action::Protect { .. } => Some("calls to protect instances"),
        Action::EditNode { edit: NodeEdit::Unmark { .. } | NodeEdit::UnmarkAndCordon, .. } => Some("removals undone"),
        Action::EditNode { edit: NodeEdit::SetExitTaints(_), .. } => Some("changes of exit taints"),
        Action::SetDeletionCost { .. } => Some("changes of deletion costs"),
        Action::CreateSurgePod { .. } => Some("calls to create a surge pod"),
        Action::EditSurgePod { .. } => Some("calls to edit a surge pod"),
        _ => None,
    }
}

fn is_cordoned(node: &Name, world: &World) -> bool {
    world.kube.model.node(node).is_some_and(|node| node.unschedulable)
}
