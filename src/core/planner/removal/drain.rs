//! Evicting one node's pods, tier by tier, and waiting for them to end.

use std::time::Duration;

use crate::model::{Cluster, Key, Name, Pod, Time, Uid};
use crate::planner::groups::has_ended;
use crate::planner::settings::RemovalSettings;
use crate::planner::types::{AbortReason, Action, Notice, Outbox, PodRef};

const RETRY_DELAY: Duration = Duration::from_secs(3);
/// Beyond its grace period, how long a pod may take to disappear.
const EXTRA_TERMINATION_TIME: Duration = Duration::from_secs(30);
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The evictions of one node's pods.
#[derive(Clone)]
pub(super) struct Drain {
    /// These are sorted with the lowest tier first.
    evictions: Vec<Eviction>,
    /// When an eviction last went through or a pod ended. While that keeps happening, a refused eviction only means
    /// that a PodDisruptionBudget is pacing the drain.
    progress_at: Time,
    /// Whether the API server has accepted the eviction of a pod other than a DaemonSet's.
    has_evicted: bool,
}

#[derive(Clone)]
struct Eviction {
    pod: Pod,
    /// The index of the pod's tier in `--drain-priority-config`.
    tier: usize,
    grace: Duration,
    /// How long the pod may stay after its eviction before the removal is aborted.
    timeout: Duration,
    /// Whether the drain waits for the pod to end. Otherwise the eviction is tried once, and may fail.
    awaited: bool,
    state: State,
    /// This outlasts the next attempt, so that a report of the drain does not flicker.
    last_refusal: Option<String>,
}

#[derive(Clone, PartialEq)]
enum State {
    Due(Time),
    Refused { retry: Time, error: String },
    Sent,
    Accepted(Time),
    Done,
}

impl Eviction {
    /// An awaited eviction, in the tier and with the grace period that the pod's priority gives it.
    fn new(pod: Pod, settings: &RemovalSettings, now: Time) -> Self {
        let tiers = &settings.drain_tiers;
        let priority = pod.traits.priority.unwrap_or(0);
        let tier = tiers.iter().rposition(|tier| tier.priority <= priority).unwrap_or(0);
        let max_grace = tiers.get(tier).map(|tier| tier.max_grace).or(settings.max_grace).filter(|max| !max.is_zero());
        let grace = max_grace.map_or(pod.traits.grace, |max| max.min(pod.traits.grace));
        let timeout = max_grace.unwrap_or(grace) + EXTRA_TERMINATION_TIME;
        // A pod that is already terminating keeps the grace period that it was given.
        let state = if pod.deleted.is_some() { State::Accepted(now) } else { State::Due(now) };
        Self { pod, tier, grace, timeout, awaited: true, state, last_refusal: None }
    }
}

impl Drain {
    /// Plans the evictions of `pods`. `empty` says whether the node is removed as an empty one.
    pub fn new(pods: impl Iterator<Item = Pod>, empty: bool, settings: &RemovalSettings, now: Time) -> Self {
        let evict_daemons =
            if empty { settings.evict_daemons_from_empty_nodes } else { settings.evict_daemons_from_occupied_nodes };
        let is_evicted = |pod: &Pod| {
            !pod.traits.mirror && (!pod.traits.daemon || pod.traits.evict_daemon_set_pod.unwrap_or(evict_daemons))
        };
        let awaits_daemons = !empty && !settings.drain_tiers.is_empty();
        let eviction = |pod: Pod| {
            let awaited = !pod.traits.daemon || awaits_daemons;
            Eviction { awaited, ..Eviction::new(pod, settings, now) }
        };
        let mut evictions: Vec<_> = pods.filter(is_evicted).map(eviction).collect();
        evictions.sort_by_key(|eviction| eviction.tier);
        Self { evictions, progress_at: now, has_evicted: false }
    }

    /// Whether the pod is one of those that the drain evicts.
    pub fn covers(&self, pod: Uid) -> bool {
        self.evictions.iter().any(|eviction| eviction.pod.uid == pod)
    }

    pub fn has_evicted(&self) -> bool {
        self.has_evicted
    }

    /// Whether an eviction has been sent and not answered.
    pub fn awaits_a_reply(&self) -> bool {
        self.evictions.iter().any(|eviction| eviction.state == State::Sent)
    }

    /// A pod whose last eviction was refused, with the API server's reason.
    pub fn refusal(&self) -> Option<(Key, &str)> {
        self.evictions.iter().find_map(|eviction| Some((eviction.pod.key(), eviction.last_refusal.as_deref()?)))
    }

    /// Returns the pod if it has now been evicted.
    pub fn on_evicted(&mut self, node: &Name, uid: Uid, result: Result<(), String>, out: &mut Outbox) -> Option<&Pod> {
        let eviction =
            self.evictions.iter_mut().find(|eviction| eviction.pod.uid == uid && eviction.state == State::Sent)?;
        eviction.last_refusal = result.clone().err().filter(|_| eviction.awaited);
        eviction.state = match result {
            Ok(()) => State::Accepted(out.now),
            Err(error) if eviction.awaited => State::Refused { retry: out.now + RETRY_DELAY, error },
            Err(_) => State::Done,
        };
        let State::Accepted(_) = eviction.state else { return None };
        self.progress_at = out.now;
        self.has_evicted |= !eviction.pod.traits.daemon;
        out.note(Notice::PodEvicted { node: node.clone(), pod: (&eviction.pod).into(), awaited: eviction.awaited });
        Some(&eviction.pod)
    }

    /// Sends the evictions of the lowest unfinished tier. Returns whether the watch shows every awaited pod gone.
    pub fn advance(
        &mut self,
        node: &Name,
        cluster: &Cluster,
        settings: &RemovalSettings,
        out: &mut Outbox,
    ) -> Result<bool, AbortReason> {
        for eviction in &mut self.evictions {
            let ended = || cluster.pod(eviction.pod.uid).is_none_or(|pod| has_ended(pod, out.now));
            if matches!(eviction.state, State::Accepted(_)) && (!eviction.awaited || ended()) {
                eviction.state = State::Done;
                self.progress_at = out.now;
            }
        }
        let Some(tier) = self.evictions.iter().find(|eviction| eviction.state != State::Done).map(|first| first.tier)
        else {
            return Ok(true);
        };
        let mut current: Vec<_> = self.evictions.iter_mut().filter(|eviction| eviction.tier == tier).collect();
        // DaemonSet pods serve the other pods, so they stay until all of those have been evicted.
        let others_are_going = current
            .iter()
            .all(|eviction| eviction.pod.traits.daemon || matches!(eviction.state, State::Accepted(_) | State::Done));
        let some_are_ending = current.iter().any(|eviction| matches!(eviction.state, State::Accepted(_)));
        let is_stalled = !some_are_ending && out.now >= self.progress_at + settings.max_eviction_time;
        for eviction in current.iter_mut().filter(|eviction| others_are_going || !eviction.pod.traits.daemon) {
            let pod = || PodRef::from(&eviction.pod);
            match &eviction.state {
                State::Refused { error, .. } if is_stalled => {
                    out.note(Notice::EvictionFailed { node: node.clone(), pod: pod(), error: error.clone() });
                    return Err(AbortReason::EvictionRefused { pod: eviction.pod.key(), error: error.clone() });
                }
                State::Due(time) | State::Refused { retry: time, .. } if out.reached(*time) => {
                    out.act(Action::Evict { node: node.clone(), pod: pod(), grace: eviction.grace });
                    eviction.state = State::Sent;
                }
                State::Accepted(time) if out.reached(*time + eviction.timeout) => {
                    return Err(AbortReason::PodLingers { pod: eviction.pod.key(), waited: eviction.timeout });
                }
                State::Accepted(_) => out.wake_at(out.now + RECHECK_INTERVAL),
                _ => {}
            }
        }
        Ok(false)
    }

    /// Fails if the pod, which a fresh read shows although the watch does not, has outlasted its timeout.
    pub fn check_lingering(&self, pod: &Pod, now: Time) -> Result<(), AbortReason> {
        let eviction = self.evictions.iter().find(|eviction| eviction.pod.uid == pod.uid);
        let timeout = eviction.map_or(EXTRA_TERMINATION_TIME, |eviction| eviction.timeout);
        if now < self.progress_at + timeout {
            Ok(())
        } else {
            Err(AbortReason::PodLingers { pod: pod.key(), waited: timeout })
        }
    }
}
