//! Evicting one node's pods, tier by tier, and waiting for them to end.

use std::time::Duration;

use crate::model::{Cluster, Name, Pod, Time, Uid};
use crate::planner::groups::has_ended;
use crate::planner::settings::RemovalSettings;
use crate::planner::types::{AbortReason, Action, Notice, Outbox, PodRef};

const RETRY: Duration = Duration::from_secs(3);
/// Beyond its grace period, how long a pod may take to disappear.
const SLACK: Duration = Duration::from_secs(30);
const RECHECK: Duration = Duration::from_secs(5);

pub(super) struct Drain {
    /// Lowest tier first.
    evictions: Vec<Eviction>,
    /// When an eviction last went through or a pod ended. As long as that goes on, a refusal is only a budget's pacing.
    progress_at: Time,
}

struct Eviction {
    pod: Pod,
    tier: usize,
    grace: Duration,
    /// The longest that it is waited for once evicted.
    patience: Duration,
    awaited: bool,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Due(Time),
    Refused { retry: Time, error: String },
    Sent,
    Accepted(Time),
    Over,
}

impl Drain {
    pub fn new(pods: impl Iterator<Item = Pod>, empty: bool, settings: &RemovalSettings, now: Time) -> Self {
        let tiers = &settings.drain_tiers;
        let evict_daemons =
            if empty { settings.evict_daemons_from_empty_nodes } else { settings.evict_daemons_from_occupied_nodes };
        let wanted = pods.filter(|pod| {
            !pod.traits.mirror && (!pod.traits.daemon || pod.traits.evict_daemon_set_pod.unwrap_or(evict_daemons))
        });
        let eviction = |pod: Pod| {
            let tier = tiers.iter().rposition(|tier| tier.priority <= pod.traits.priority.unwrap_or(0)).unwrap_or(0);
            let cap =
                tiers.get(tier).map_or(settings.max_grace, |tier| Some(tier.max_grace)).filter(|cap| !cap.is_zero());
            let grace = cap.map_or(pod.traits.grace, |cap| cap.min(pod.traits.grace));
            // One that is already on its way out keeps the grace period that it was given.
            let state = if pod.deleted.is_some() { State::Accepted(now) } else { State::Due(now) };
            let awaited = !pod.traits.daemon || !empty && !tiers.is_empty();
            Eviction { pod, tier, grace, patience: cap.unwrap_or(grace) + SLACK, awaited, state }
        };
        let mut evictions: Vec<_> = wanted.map(eviction).collect();
        evictions.sort_by_key(|eviction| eviction.tier);
        Self { evictions, progress_at: now }
    }

    pub fn covers(&self, pod: Uid) -> bool {
        self.evictions.iter().any(|eviction| eviction.pod.uid == pod)
    }

    /// Returns the pod if it has now been evicted.
    pub fn on_evicted(&mut self, node: &Name, uid: Uid, result: Result<(), String>, out: &mut Outbox) -> Option<&Pod> {
        let eviction =
            self.evictions.iter_mut().find(|eviction| eviction.pod.uid == uid && eviction.state == State::Sent)?;
        eviction.state = match result {
            Ok(()) => State::Accepted(out.now),
            Err(error) if eviction.awaited => State::Refused { retry: out.now + RETRY, error },
            Err(_) => State::Over,
        };
        let State::Accepted(_) = eviction.state else { return None };
        self.progress_at = out.now;
        out.note(Notice::PodEvicted { node: node.clone(), pod: (&eviction.pod).into(), awaited: eviction.awaited });
        Some(&eviction.pod)
    }

    /// Returns whether the watch shows every awaited pod gone.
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
                (eviction.state, self.progress_at) = (State::Over, out.now);
            }
        }
        let Some(tier) = self.evictions.iter().find(|eviction| eviction.state != State::Over).map(|first| first.tier)
        else {
            return Ok(true);
        };
        let mut current: Vec<_> = self.evictions.iter_mut().filter(|eviction| eviction.tier == tier).collect();
        // Daemons serve the other pods, so they stay until it is sure that those are going.
        let others_are_going =
            current.iter().all(|e| e.pod.traits.daemon || matches!(e.state, State::Accepted(_) | State::Over));
        let some_are_ending = current.iter().any(|eviction| matches!(eviction.state, State::Accepted(_)));
        for eviction in current.iter_mut().filter(|eviction| others_are_going || !eviction.pod.traits.daemon) {
            let pod = || PodRef::from(&eviction.pod);
            match &eviction.state {
                State::Refused { error, .. }
                    if !some_are_ending && out.now >= self.progress_at + settings.max_eviction_time =>
                {
                    out.note(Notice::EvictionFailed { node: node.clone(), pod: pod(), error: error.clone() });
                    return Err(AbortReason::EvictionRefused { pod: eviction.pod.key(), error: error.clone() });
                }
                State::Due(at) | State::Refused { retry: at, .. } if out.reached(*at) => {
                    out.act(Action::Evict { node: node.clone(), pod: pod(), grace: eviction.grace });
                    eviction.state = State::Sent;
                }
                State::Accepted(at) if out.reached(*at + eviction.patience) => {
                    return Err(AbortReason::PodLingers { pod: eviction.pod.key(), waited: eviction.patience });
                }
                State::Accepted(_) => drop(out.reached(out.now + RECHECK)),
                _ => {}
            }
        }
        Ok(false)
    }

    /// A fresh read shows a pod that the watch did not. Fails once that has gone on for too long.
    pub fn still_there(&self, pod: &Pod, now: Time) -> Result<(), AbortReason> {
        let patience = self.evictions.iter().find(|eviction| eviction.pod.uid == pod.uid).map_or(SLACK, |e| e.patience);
        if now < self.progress_at + patience {
            Ok(())
        } else {
            Err(AbortReason::PodLingers { pod: pod.key(), waited: patience })
        }
    }
}
