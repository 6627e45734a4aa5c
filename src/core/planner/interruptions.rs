//! Acts on the cloud's warnings that it will take instances away, which arrive on `--interruption-queue`. The pods of
//! such an instance get new nodes at once, and are evicted in time.
//!
//! A message is acknowledged only once its warning is in the saved state, where the next leader would find it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::{
    CloudError, CloudErrorKind, InstanceState, Interruption, InterruptionCause, LifecycleAction, QueueMessage,
};

use crate::model::{Cluster, HashSet, Name, Node, Readiness, Time};
use crate::planner::groups::{Group, Groups, retry_delay};
use crate::planner::removal::Removals;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::{Action, Gpu, InterruptionKind, Notice, Outbox, RemovalInfo, RemovalReason};

/// The planner's state is saved within this time, and the queue does not repeat a message as soon as this.
const ACKNOWLEDGE_DELAY: Duration = Duration::from_secs(12);
/// The queue repeats a message that was not acknowledged within this time.
pub(super) const REDELIVERY_DELAY: Duration = Duration::from_secs(35);
/// The cloud takes a Spot instance this long after its warning.
const SPOT_NOTICE: Duration = Duration::from_mins(2);
/// After a Spot warning, the times at which a termination by Tideline could race with the cloud's own.
const SPOT_RECLAIM_WINDOW: Range<Duration> = Duration::from_secs(90)..Duration::from_mins(10);
/// An instance that is still in service after this long was not taken after all.
const FALSE_ALARM_TIMEOUT: Duration = Duration::from_mins(15);
/// A rebalance recommendation that has not been acted on is forgotten after this long.
const RECOMMENDATION_LIFETIME: Duration = Duration::from_hours(1);
/// How long an instance is given to be listed, and its node to be seen.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(30);
const IDLE_READ_INTERVAL: Duration = Duration::from_secs(1);
const DENIED_RETRY_DELAY: Duration = Duration::from_mins(1);
/// How long a drain waits for the group to be read after the warning.
const GROUP_READ_TIMEOUT: Duration = Duration::from_secs(3);
const DRAIN_RETRY_DELAY: Duration = Duration::from_secs(3);

/// The reader of the interruption queue, and the warnings that are still being acted on.
#[derive(Clone, Default)]
pub(super) struct Interruptions {
    /// These are keyed by instance id.
    pub warnings: BTreeMap<Name, Warning>,
    /// The receipt of each message that has been read, with the time at which to acknowledge it.
    unacknowledged: Vec<(String, Time)>,
    reading: bool,
    not_before: Time,
    /// How many reads in a row have failed.
    failures: u32,
    has_reported_denial: bool,
    /// The groups for which the operator has been warned that forwarded lifecycle actions are not completed.
    groups_with_other_hooks: BTreeSet<String>,
}

/// What the cloud has announced about one instance. This is part of the saved state.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Warning {
    #[serde(rename = "fate")]
    kind: InterruptionKind,
    /// When the cloud gave the warning.
    #[serde(rename = "given")]
    issued: Time,
    /// When Tideline read it from the queue.
    #[serde(rename = "heard")]
    received: Time,
    /// The groups and names of the hooks that hold its termination.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hooks: Vec<(String, String)>,
    #[serde(skip)]
    progress: Progress,
}

/// What this leader has done about a warning.
#[derive(Clone, Default)]
struct Progress {
    announced: bool,
    /// A fresh read has shown no work on its node.
    vacated: bool,
    not_before: Time,
}

impl Interruptions {
    /// The instances whose latest warning is of this kind.
    pub fn warned_of(&self, kind: InterruptionKind) -> HashSet<Name> {
        let warned = self.warnings.iter().filter(|(_, warning)| warning.kind == kind);
        warned.map(|(instance, _)| instance.clone()).collect()
    }

    /// The Spot warnings and rebalance recommendations that have been received after `time`, and when each was issued.
    pub fn about_spot_since(&self, time: Time) -> impl Iterator<Item = (&Name, InterruptionKind, Time)> {
        let new = self.warnings.iter().filter(move |(_, warning)| warning.received > time);
        let about_spot =
            new.filter(|(_, it)| matches!(it.kind, InterruptionKind::Rebalance | InterruptionKind::Reclaimed));
        about_spot.map(|(instance, warning)| (instance, warning.kind, warning.issued))
    }

    /// Whether the cloud is about to take the instance away. A recommendation and scheduled maintenance do not count.
    pub fn is_interrupted(&self, instance: &str) -> bool {
        self.warnings.get(instance).is_some_and(|warning| warning.kind >= InterruptionKind::Reclaimed)
    }

    pub fn on_read(
        &mut self,
        result: Result<Vec<QueueMessage>, CloudError>,
        settings: &PlannerSettings,
        groups: &mut Groups,
        out: &mut Outbox,
    ) {
        self.reading = false;
        let messages = match result {
            Ok(messages) => messages,
            Err(error) => {
                self.failures += 1;
                let is_transient = matches!(error.kind, CloudErrorKind::Transient | CloudErrorKind::Uncertain);
                self.not_before = out.now + if is_transient { retry_delay(self.failures) } else { DENIED_RETRY_DELAY };
                if self.failures == 1 {
                    out.note(Notice::QueueUnusable(error));
                }
                return;
            }
        };
        self.failures = 0;
        self.not_before = out.now + if messages.is_empty() { IDLE_READ_INTERVAL } else { Duration::ZERO };
        for QueueMessage { receipt, mut interruptions } in messages {
            interruptions
                .retain(|it| settings.ahead.spot_risk || it.cause != InterruptionCause::RebalanceRecommendation);
            let delay = if interruptions.is_empty() { Duration::ZERO } else { ACKNOWLEDGE_DELAY };
            self.unacknowledged.push((receipt, out.now + delay));
            for interruption in interruptions {
                self.record(interruption, &settings.lifecycle_hooks, groups, out);
            }
        }
    }

    /// A call to acknowledge a message or to complete an action has ended. Neither is repeated: the message comes
    /// again, and the hook times out.
    pub fn on_answered(&mut self, result: Result<(), CloudError>, out: &mut Outbox) {
        if let Err(error) = result
            && error.kind == CloudErrorKind::Denied
            && !self.has_reported_denial
        {
            self.has_reported_denial = true;
            out.note(Notice::QueueUnusable(error));
        }
    }

    pub fn on_vacated(&mut self, instance: &str) {
        if let Some(warning) = self.warnings.get_mut(instance) {
            warning.progress.vacated = true;
        }
    }

    /// Reads the queue, acknowledges messages, acts on each warning, and drops those that no longer apply.
    pub fn advance(&mut self, cluster: &Cluster, groups: &Groups, removals: &mut Removals, out: &mut Outbox) {
        if !self.reading && out.reached(self.not_before) {
            self.reading = true;
            out.act(Action::ReadInterruptions);
        }
        for (receipt, _) in Vec::from_iter(self.unacknowledged.extract_if(.., |(_, due)| out.reached(*due))) {
            out.act(Action::Acknowledge { receipt });
        }
        if self.warnings.is_empty() {
            return;
        }
        let nodes = self.nodes_by_instance(cluster);
        self.warnings.retain(|id, warning| {
            let found = groups.all.iter().find_map(|group| Some((group, group.instance(id)?)));
            let Some((group, instance)) = found else { return !out.reached(warning.received + DISCOVERY_TIMEOUT) };
            let node = nodes.get(id).copied();
            if warning.is_about_an_earlier_stop(id, group, node) {
                return false;
            }
            warning.act(id, group, node, removals, out);
            let is_false_alarm =
                instance.state == InstanceState::Active && out.now > warning.received + FALSE_ALARM_TIMEOUT;
            match warning.kind {
                InterruptionKind::Rebalance => out.now < warning.received + RECOMMENDATION_LIFETIME,
                InterruptionKind::Maintenance => true,
                InterruptionKind::Reclaimed | InterruptionKind::Terminating => !is_false_alarm,
            }
        });
    }

    /// The nodes of the instances that have a warning. An instance that registered twice is known by its newer node.
    fn nodes_by_instance<'c>(&self, cluster: &'c Cluster) -> BTreeMap<&'c Name, &'c Node> {
        let mut nodes = BTreeMap::<&Name, &Node>::new();
        for (_, node) in cluster.nodes() {
            if self.warnings.contains_key(&node.instance) {
                let known = nodes.entry(&node.instance).or_insert(node);
                *known = std::cmp::max_by_key(*known, &**node, |node| node.created);
            }
        }
        nodes
    }

    /// Records a warning for the instance. It replaces an earlier one only if it is more pressing. `our_hooks` are the
    /// names of the lifecycle hooks that are ours even if they do not address the queue.
    fn record(&mut self, interruption: Interruption, our_hooks: &[String], groups: &mut Groups, out: &mut Outbox) {
        let Interruption { instance, cause, age } = interruption;
        let (kind, hook) = match cause {
            InterruptionCause::RebalanceRecommendation => (InterruptionKind::Rebalance, None),
            InterruptionCause::Maintenance => (InterruptionKind::Maintenance, None),
            InterruptionCause::SpotWarning => (InterruptionKind::Reclaimed, None),
            InterruptionCause::Lifecycle(action) => (InterruptionKind::Terminating, Some((action.group, action.hook))),
            InterruptionCause::ForwardedLifecycle(action) if our_hooks.contains(&action.hook) => {
                (InterruptionKind::Terminating, Some((action.group, action.hook)))
            }
            InterruptionCause::ForwardedLifecycle(LifecycleAction { group, hook, .. }) => {
                if our_hooks.is_empty() && self.groups_with_other_hooks.insert(group.clone()) {
                    let warning = format!(
                        "a rule forwards the actions of its lifecycle hook {hook:?}, which Tideline completes only if \
                         the hook also notifies the queue itself, or if --lifecycle-hook names it"
                    );
                    out.note(Notice::GroupWarning { group: group.into(), warning });
                }
                (InterruptionKind::Terminating, None)
            }
            _ => (InterruptionKind::Terminating, None),
        };
        // The group may have begun to launch a replacement of its own.
        if let Some(group) = groups.all.iter_mut().find(|group| group.instance(&instance).is_some()) {
            group.read_soon(out.now);
            if kind == InterruptionKind::Reclaimed {
                group.on_spot_warning(out.now - age + SPOT_NOTICE);
            }
        } else {
            groups.list_soon();
        }
        let fresh = Warning {
            kind,
            issued: out.now - age,
            received: out.now,
            hooks: Vec::new(),
            progress: Progress::default(),
        };
        let warning = self.warnings.entry(instance.into()).or_insert_with(|| fresh.clone());
        if kind > warning.kind {
            *warning = Warning { progress: Progress { announced: false, ..warning.progress }, ..fresh };
        }
        if let Some(hook) = hook
            && !warning.hooks.contains(&hook)
        {
            warning.hooks.push(hook);
        }
    }
}

impl Warning {
    /// Moves to `now` the times that a previous leader with a fast clock dated later.
    pub fn limit_to(&mut self, now: Time) {
        self.issued = self.issued.min(now);
        self.received = self.received.min(now);
    }

    /// Whether the warning is about the instance's stop on its way into a warm pool. Such a warning says nothing about
    /// the instance once it is started again.
    fn is_about_an_earlier_stop(&self, id: &str, group: &Group, node: Option<&Node>) -> bool {
        if self.kind != InterruptionKind::Terminating || !self.hooks.is_empty() {
            return false;
        }
        let Some(position) = group.position(id) else { return false };
        let ready_since = node.filter(|node| node.readiness == Readiness::Ready).map(|node| node.readiness_since);
        let history = &group.histories[position];
        match group.cloud.instances[position].state {
            InstanceState::Parked => ready_since.is_none(),
            // What the group shows may lag behind the message, so only a later read counts.
            InstanceState::Active if group.was_read_since(self.received) => {
                let has_started_since = history.launch_was_seen && history.first_seen > self.issued && node.is_none();
                has_started_since || ready_since.is_some_and(|since| since > self.issued)
            }
            _ => false,
        }
    }

    /// Drains the instance's node. Once that is done, or no node has shown up, it completes the lifecycle hooks.
    fn act(&mut self, id: &Name, group: &Group, node: Option<&Node>, removals: &mut Removals, out: &mut Outbox) {
        // A warning that follows Tideline's own termination of the instance calls for no drain.
        if group.has_been_told_to_terminate(id) && !node.is_some_and(|node| removals.is_busy_with(&node.name)) {
            self.progress.vacated = true;
        }
        if let Some(node) = node
            && !self.progress.vacated
        {
            self.drain(id, group, node, removals, out);
        } else if self.progress.vacated || out.reached(self.received + DISCOVERY_TIMEOUT) {
            for (group, hook) in self.hooks.drain(..) {
                out.act(Action::CompleteLifecycle(LifecycleAction { group, hook, instance: id.to_string() }));
            }
        }
    }

    /// Announces the warning, and forces the node's removal. After a recommendation or a notice of maintenance it is
    /// left to scale-down, which replaces it.
    fn drain(&mut self, id: &Name, group: &Group, node: &Node, removals: &mut Removals, out: &mut Outbox) {
        if !self.progress.announced {
            self.progress.announced = true;
            out.note(Notice::Interrupted { node: node.name.clone(), interruption: self.kind });
            out.rescan = true;
        }
        let is_group_current = group.was_read_since(self.received) || out.reached(self.received + GROUP_READ_TIMEOUT);
        let no_termination = match self.kind {
            InterruptionKind::Rebalance | InterruptionKind::Maintenance => return,
            InterruptionKind::Reclaimed => {
                self.issued + SPOT_RECLAIM_WINDOW.start..self.issued + SPOT_RECLAIM_WINDOW.end
            }
            InterruptionKind::Terminating => Time::default()..Time::NEVER,
        };
        if removals.is_busy_with(&node.name) || (is_group_current && out.reached(self.progress.not_before)) {
            let info = RemovalInfo {
                requested: None,
                node: node.name.clone(),
                group: group.name.clone(),
                instance: id.clone(),
                reason: RemovalReason::Interrupted,
                empty: false,
                ready: true,
                gpu: Gpu::of(node),
            };
            removals.force(info, no_termination, out);
            self.progress.not_before = out.now + DRAIN_RETRY_DELAY;
        }
    }
}
