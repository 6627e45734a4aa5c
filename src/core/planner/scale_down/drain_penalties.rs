//! Learning from drains that ended in a purchase.
//!
//! The scheduler, not our rehearsal, places evicted pods, and may give the one gap that a large pod needs to a small
//! one. Left alone, the same drain and the same purchase would repeat for ever. So each time that it happens to a
//! workload, its pods must have more room to spare before they are moved again.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Key, Name, Pod, Time};

/// Beyond its grace period, how long a purchase for a workload is put down to its pod's eviction.
const AFTERMATH: Duration = Duration::from_mins(5);
const REMEMBERED: Duration = Duration::from_hours(24);
const MAX_SPARES: u32 = 64;

/// Both maps are by the pods' controller, and hold the time until which the entry matters.
#[derive(Default)]
pub(in crate::planner) struct DrainPenalties {
    moved: BTreeMap<Key, Time>,
    spares: BTreeMap<Key, (u32, Time)>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct SavedDrainPenalty {
    namespace: Name,
    controller: Name,
    spares: u32,
    until: Time,
}

impl DrainPenalties {
    pub(super) fn save(&self) -> Vec<SavedDrainPenalty> {
        let saved = self.spares.iter().map(|(key, &(spares, until))| SavedDrainPenalty {
            namespace: key.namespace.clone(),
            controller: key.name.clone(),
            spares,
            until,
        });
        saved.collect()
    }

    pub(super) fn restore(&mut self, saved: Vec<SavedDrainPenalty>) {
        for SavedDrainPenalty { namespace, controller, spares, until } in saved {
            self.spares.insert(Key::new(namespace, controller), (spares.min(MAX_SPARES), until));
        }
    }

    pub fn on_move(&mut self, pod: &Pod, now: Time) {
        self.moved.extend(workload(pod).map(|key| (key, now + pod.traits.grace + AFTERMATH)));
    }

    /// Any pod that has moved, or is `leaving`, may be what took a phantom's room.
    pub fn on_scale_up<'p>(&mut self, pods: &[&Pod], leaving: impl Iterator<Item = &'p Pod>, now: Time) {
        self.moved.retain(|_, until| now < *until);
        self.spares.retain(|_, (_, until)| now < *until);
        let suspects = match pods.iter().any(|pod| pod.is_fake()) {
            true => {
                leaving.for_each(|pod| self.on_move(pod, now));
                Vec::from_iter(self.moved.keys().cloned())
            }
            false if self.moved.is_empty() => return,
            false => pods.iter().filter_map(|pod| workload(pod)).collect(),
        };
        for key in suspects.into_iter().filter(|key| self.moved.remove(key).is_some()) {
            let (spares, until) = self.spares.entry(key).or_default();
            (*spares, *until) = ((*spares * 2).clamp(1, MAX_SPARES), now + REMEMBERED);
        }
    }

    /// How many more like it must still fit once the pod has been moved.
    pub fn spares(&self, pod: &Pod) -> u32 {
        let key = if self.spares.is_empty() { None } else { workload(pod) };
        key.and_then(|key| self.spares.get(&key)).map_or(0, |(spares, _)| *spares)
    }
}

fn workload(pod: &Pod) -> Option<Key> {
    Some(Key::new(pod.namespace().clone(), pod.traits.owner.as_ref()?.name.clone()))
}
