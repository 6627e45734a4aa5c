//! Sums up the usage of all pods that a workload has had, for each of its containers.

use std::collections::BTreeMap;

use tideline_core::model::{HashMap, Key, Name, Pod};

use crate::inventory::{Controller, Inventory};
use crate::prometheus::{ContainerUsage, DAYS, UsageHistory};

/// The percentile of a pod that ran for less than this on a day is mostly that of its start.
const MIN_HOURS_FOR_A_PERCENTILE: f64 = 1.0;

pub(super) struct Observed(BTreeMap<(Controller, Name), Usage>);

/// What one container of a workload has used.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    /// The highest 95th percentile that any pod had on any day, in millicores.
    pub cpu: Option<f64>,
    /// The highest peak, in bytes.
    pub memory: f64,
    /// For how long both resources have been observed.
    pub hours: f64,
    /// This is set if it was OOM-killed, and holds the highest limit at which that happened.
    pub oom_kill: Option<Option<i64>>,
}

impl Usage {
    /// Whether a part of the week is missing, and so perhaps the busiest day.
    pub fn is_short(self) -> bool {
        self.hours < 24.0 * (DAYS - 1) as f64
    }
}

impl Observed {
    pub fn of(history: &UsageHistory, present: &BTreeMap<Controller, Vec<&Pod>>, inventory: &Inventory) -> Self {
        let of_present_pods = HashMap::from_iter(
            present.iter().flat_map(|(workload, pods)| pods.iter().map(move |pod| (pod.key(), workload))),
        );
        let workload_of = |pod: &Key| {
            let known = |owner| present.get_key_value(&inventory.controllers.of_past_owner(owner)).map(|(it, _)| it);
            let by_owner = || match history.owners.get(pod) {
                Some(owner) => known(owner.clone()),
                // Controllers name a pod after themselves.
                None => ["ReplicaSet", "StatefulSet", "DaemonSet", "Job"]
                    .into_iter()
                    .find_map(|kind| known(Controller::new(&pod.namespace, kind, pod.name.rsplit_once('-')?.0))),
            };
            of_present_pods.get(pod).copied().or_else(by_owner)
        };

        let mut all = BTreeMap::<_, Usage>::new();
        for day in &history.days {
            let mut by_container = BTreeMap::<_, Vec<&ContainerUsage>>::new();
            for ((pod, container), usage) in day {
                if let Some(workload) = workload_of(pod) {
                    by_container.entry((workload, container)).or_default().push(usage);
                }
            }
            for ((workload, container), pods) in by_container {
                all.entry((workload.clone(), container.clone())).or_default().add_day(&pods, present[workload].len());
            }
        }
        for ((pod, container), limit) in &history.oom_kills {
            if let Some(workload) = workload_of(pod) {
                let usage = all.entry((workload.clone(), container.clone())).or_default();
                usage.oom_kill = usage.oom_kill.max(Some(limit.map(|bytes| bytes as i64)));
            }
        }
        Self(all)
    }

    pub fn of_container(&self, workload: &Controller, container: &Name) -> Usage {
        self.0.get(&(workload.clone(), container.clone())).copied().unwrap_or_default()
    }
}

impl Usage {
    fn add_day(&mut self, pods: &[&ContainerUsage], replicas: usize) {
        let lasting = pods.iter().filter(|pod| pod.cpu_hours >= MIN_HOURS_FOR_A_PERCENTILE);
        self.cpu = lasting.map(|pod| pod.cpu).chain(self.cpu).reduce(f64::max);
        self.memory = pods.iter().map(|pod| pod.memory).fold(self.memory, f64::max);
        // Many replicas that ran side by side for an hour have still shown only an hour of the day.
        let hours = || pods.iter().map(|pod| pod.cpu_hours.min(pod.memory_hours));
        self.hours += hours().fold(hours().sum::<f64>() / replicas as f64, f64::max).min(24.0);
    }
}
