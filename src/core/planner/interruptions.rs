//! Word from the cloud that it will take instances away: their pods get new nodes at once, and are evicted in time.
//!
//! A message is acknowledged only once what it said has been saved for a successor.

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
use crate::planner::types::{Action, Gpu, InterruptionKind, Notice, Outbox, RemovalInfo, RemovalReason};

/// The planner's memory is saved more often than this, and a message comes again less often.
const SAVED_WITHIN: Duration = Duration::from_secs(12);
/// A message that was not acknowledged has come again after this long.
pub(super) const REDELIVERY: Duration = Duration::from_secs(35);
/// After a Spot warning, the times at which a termination of ours could cross the cloud's own.
const RECLAIMED: Range<Duration> = Duration::from_secs(90)..Duration::from_mins(10);
/// An instance that is still in service after this long was not taken after all.
const FALSE_ALARM: Duration = Duration::from_mins(15);
/// How long an instance is given to be listed, and its node to be seen.
const GRACE: Duration = Duration::from_secs(30);
const BETWEEN_READS: Duration = Duration::from_secs(1);
const RETRY_DENIED: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Interruptions {
    /// By instance.
    pub warnings: BTreeMap<Name, Warning>,
    unacknowledged: Vec<(String, Time)>,
    reading: bool,
    not_before: Time,
    failures: u32,
    has_complained: bool,
    /// The groups whose forwarded lifecycle actions the operator has been told are left alone.
    groups_with_other_hooks: BTreeSet<String>,
}

/// This is stored in the cluster: see `saved_state`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Warning {
    fate: InterruptionKind,
    given: Time,
    heard: Time,
    /// The groups and names of the hooks that hold its termination.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hooks: Vec<(String, String)>,
    #[serde(skip)]
    progress: Progress,
}

#[derive(Clone, Default)]
struct Progress {
    announced: bool,
    /// A fresh read has shown no work on its node.
    vacated: bool,
    not_before: Time,
}

impl Interruptions {
    pub fn maintained(&self) -> HashSet<Name> {
        self.warnings
            .iter()
            .filter(|(_, it)| it.fate == InterruptionKind::Maintenance)
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub fn is_interrupted(&self, instance: &str) -> bool {
        self.warnings.get(instance).is_some_and(|warning| warning.fate != InterruptionKind::Maintenance)
    }

    /// `our_hooks` are the names of the lifecycle hooks that are ours even if they do not address the queue.
    pub fn on_read(
        &mut self,
        result: Result<Vec<QueueMessage>, CloudError>,
        our_hooks: &[String],
        groups: &mut Groups,
        out: &mut Outbox,
    ) {
        self.reading = false;
        let messages = match result {
            Ok(messages) => messages,
            Err(error) => {
                self.failures += 1;
                let may_pass = matches!(error.kind, CloudErrorKind::Transient | CloudErrorKind::Uncertain);
                self.not_before = out.now + if may_pass { retry_delay(self.failures) } else { RETRY_DENIED };
                if self.failures == 1 {
                    out.note(Notice::QueueUnusable(error));
                }
                return;
            }
        };
        self.failures = 0;
        self.not_before = out.now + if messages.is_empty() { BETWEEN_READS } else { Duration::ZERO };
        for QueueMessage { receipt, interruptions } in messages {
            let delay = if interruptions.is_empty() { Duration::ZERO } else { SAVED_WITHIN };
            self.unacknowledged.push((receipt, out.now + delay));
            interruptions.into_iter().for_each(|interruption| self.hear(interruption, our_hooks, groups, out));
        }
    }

    /// A call to acknowledge a message or to complete an action has ended. Neither is repeated: the message comes
    /// again, and the hook times out.
    pub fn on_answered(&mut self, result: Result<(), CloudError>, out: &mut Outbox) {
        let denial = result.err().filter(|error| error.kind == CloudErrorKind::Denied);
        if let Some(error) = denial.filter(|_| !std::mem::replace(&mut self.has_complained, true)) {
            out.note(Notice::QueueUnusable(error));
        }
    }

    pub fn on_vacated(&mut self, instance: &str) {
        if let Some(warning) = self.warnings.get_mut(instance) {
            warning.progress.vacated = true;
        }
    }

    pub fn advance(&mut self, cluster: &Cluster, groups: &Groups, removals: &mut Removals, out: &mut Outbox) {
        if !self.reading && out.reached(self.not_before) {
            self.reading = true;
            out.act(Action::ReadInterruptions);
        }
        for (receipt, _) in Vec::from_iter(self.unacknowledged.extract_if(.., |(_, at)| out.reached(*at))) {
            out.act(Action::Acknowledge { receipt });
        }
        // An instance that registered twice is known by its newer node.
        let mut nodes = BTreeMap::<&Name, &Node>::new();
        for (_, node) in cluster.nodes().take_while(|_| !self.warnings.is_empty()) {
            if self.warnings.contains_key(&node.instance) {
                let known = nodes.entry(&node.instance).or_insert(node);
                *known = std::cmp::max_by_key(*known, &**node, |it| it.created);
            }
        }
        self.warnings.retain(|id, warning| {
            let found = groups.all.iter().find_map(|group| Some((group, group.instance(id)?)));
            let Some((group, instance)) = found else { return !out.reached(warning.heard + GRACE) };
            let node = nodes.get(id).copied();
            if warning.is_about_an_earlier_stop(id, group, node) {
                return false;
            }
            warning.act(id, group, node, removals, out);
            let survives = instance.state == InstanceState::Active && out.now > warning.heard + FALSE_ALARM;
            warning.fate == InterruptionKind::Maintenance || !survives
        });
    }

    fn hear(
        &mut self,
        Interruption { instance, cause, age }: Interruption,
        our_hooks: &[String],
        groups: &mut Groups,
        out: &mut Outbox,
    ) {
        let (fate, hook) = match cause {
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
        } else {
            groups.list_soon();
        }
        let fresh =
            Warning { fate, given: out.now - age, heard: out.now, hooks: Vec::new(), progress: Progress::default() };
        let warning = self.warnings.entry(instance.into()).or_insert_with(|| fresh.clone());
        if fate > warning.fate {
            *warning = Warning { progress: Progress { announced: false, ..warning.progress }, ..fresh };
        }
        warning.hooks.extend(hook.filter(|hook| !warning.hooks.contains(hook)));
    }
}

impl Warning {
    /// Takes back to `now` what a predecessor with a fast clock dated later.
    pub fn limit_to(&mut self, now: Time) {
        (self.given, self.heard) = (self.given.min(now), self.heard.min(now));
    }

    /// An instance is stopped on its way into a warm pool. That says nothing about it once it is started again.
    fn is_about_an_earlier_stop(&self, id: &str, group: &Group, node: Option<&Node>) -> bool {
        let Some(at) =
            group.position(id).filter(|_| self.fate == InterruptionKind::Terminating && self.hooks.is_empty())
        else {
            return false;
        };
        let ready_since = node.filter(|node| node.readiness == Readiness::Ready).map(|node| node.readiness_since);
        let history = &group.histories[at];
        match group.cloud.instances[at].state {
            InstanceState::Parked => ready_since.is_none(),
            // The group's word may lag behind the message, so only a later read counts.
            InstanceState::Active if group.was_read_since(self.heard) => {
                let has_started_since = history.launch_was_seen && history.first_seen > self.given && node.is_none();
                has_started_since || ready_since.is_some_and(|since| since > self.given)
            }
            _ => false,
        }
    }

    fn act(&mut self, id: &Name, group: &Group, node: Option<&Node>, removals: &mut Removals, out: &mut Outbox) {
        // What follows our own termination is no news.
        self.progress.vacated |=
            group.has_been_told_to_terminate(id) && !node.is_some_and(|it| removals.is_busy_with(&it.name));
        if let Some(node) = node.filter(|_| !self.progress.vacated) {
            if !std::mem::replace(&mut self.progress.announced, true) {
                out.note(Notice::Interrupted { node: node.name.clone(), fate: self.fate });
                out.rescan = true;
            }
            let is_current = group.was_read_since(self.heard) || out.reached(self.heard + RETRY);
            let hands_off = match self.fate {
                InterruptionKind::Maintenance => return,
                InterruptionKind::Reclaimed => self.given + RECLAIMED.start..self.given + RECLAIMED.end,
                InterruptionKind::Terminating => Time::default()..Time::NEVER,
            };
            if removals.is_busy_with(&node.name) || is_current && out.reached(self.progress.not_before) {
                let (node, group, instance, gpu) = (node.name.clone(), group.name.clone(), id.clone(), Gpu::of(node));
                let info = RemovalInfo {
                    node,
                    group,
                    instance,
                    reason: RemovalReason::Interrupted,
                    empty: false,
                    ready: true,
                    gpu,
                };
                removals.force(info, hands_off, out);
                self.progress.not_before = out.now + RETRY;
            }
        } else if self.progress.vacated || out.reached(self.heard + GRACE) {
            for (group, hook) in self.hooks.drain(..) {
                out.act(Action::CompleteLifecycle(LifecycleAction { group, hook, instance: id.to_string() }));
            }
        }
    }
}
