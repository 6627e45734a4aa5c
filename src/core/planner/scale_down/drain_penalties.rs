//! Learns from drains that ended in a scale-up.
//!
//! kube-scheduler, not Tideline's simulation, places evicted pods, and may give the one gap that a large pod needs to a
//! small one. The same drain and the same scale-up would then repeat for ever. So each time that this happens to a
//! workload, it gets a larger penalty: its pods are moved again only if there is also room for some extra copies.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Key, Name, Pod, Time};

/// A scale-up for a workload is blamed on the eviction of its pod for this long after the pod's grace period.
const BLAME_PERIOD: Duration = Duration::from_mins(5);
const PENALTY_DURATION: Duration = Duration::from_hours(24);
const MAX_EXTRA_COPIES: u32 = 64;

/// The penalties, and the evictions that may yet earn one. Both maps are keyed by the pods' controller.
#[derive(Clone, Default)]
pub(in crate::planner) struct DrainPenalties {
    /// Until when a scale-up is blamed on a recent eviction.
    moved: BTreeMap<Key, Time>,
    /// The number of extra copies, and when that penalty expires.
    penalties: BTreeMap<Key, (u32, Time)>,
}

/// One workload's penalty in the saved state.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct SavedDrainPenalty {
    namespace: Name,
    controller: Name,
    #[serde(rename = "spares")]
    extra_copies: u32,
    until: Time,
}

impl DrainPenalties {
    pub(super) fn save(&self) -> Vec<SavedDrainPenalty> {
        let saved = self.penalties.iter().map(|(key, &(extra_copies, until))| SavedDrainPenalty {
            namespace: key.namespace.clone(),
            controller: key.name.clone(),
            extra_copies,
            until,
        });
        saved.collect()
    }

    pub(super) fn restore(&mut self, saved: Vec<SavedDrainPenalty>) {
        for SavedDrainPenalty { namespace, controller, extra_copies, until } in saved {
            self.penalties.insert(Key::new(namespace, controller), (extra_copies.min(MAX_EXTRA_COPIES), until));
        }
    }

    pub fn on_pod_moved(&mut self, pod: &Pod, now: Time) {
        self.moved.extend(workload(pod).map(|key| (key, now + pod.traits.grace + BLAME_PERIOD)));
    }

    /// Penalises the recently moved workloads among the `pods` that caused a scale-up. If one of them is a fake pod,
    /// any pod that has moved or is `leaving` may have taken its room, so all of those are penalised.
    pub fn on_scale_up<'p>(&mut self, pods: &[&Pod], leaving: impl Iterator<Item = &'p Pod>, now: Time) {
        self.moved.retain(|_, until| now < *until);
        self.penalties.retain(|_, (_, until)| now < *until);
        let suspects = if pods.iter().any(|pod| pod.is_fake()) {
            leaving.for_each(|pod| self.on_pod_moved(pod, now));
            Vec::from_iter(self.moved.keys().cloned())
        } else if self.moved.is_empty() {
            return;
        } else {
            pods.iter().filter_map(|pod| workload(pod)).collect()
        };
        for key in suspects.into_iter().filter(|key| self.moved.remove(key).is_some()) {
            let (extra_copies, until) = self.penalties.entry(key).or_default();
            *extra_copies = (*extra_copies * 2).clamp(1, MAX_EXTRA_COPIES);
            *until = now + PENALTY_DURATION;
        }
    }

    /// The extra copies of every workload that has a penalty.
    pub fn all_extra_copies(&self) -> Vec<(Key, u32)> {
        self.penalties.iter().map(|(key, (extra_copies, _))| (key.clone(), *extra_copies)).collect()
    }

    /// How many more copies of the pod must still fit once it has been moved.
    pub fn extra_copies(&self, pod: &Pod) -> u32 {
        let key = if self.penalties.is_empty() { None } else { workload(pod) };
        key.and_then(|key| self.penalties.get(&key)).map_or(0, |(extra_copies, _)| *extra_copies)
    }
}

fn workload(pod: &Pod) -> Option<Key> {
    Some(Key::new(pod.namespace().clone(), pod.traits.owner.as_ref()?.name.clone()))
}
