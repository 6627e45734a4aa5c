//! How many pods each owner had over the last week, and what they requested, from kube-state-metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{DAY, DAYS, Prometheus, Series};
use crate::inventory::Controller;

/// Fine steps show short jobs as they were, and matter most where one node is a large part of the bill. In a cluster of
/// more pods, they would make the answers too large.
const FINE_STEP: Duration = Duration::from_mins(2);
const COARSE_STEP: Duration = Duration::from_mins(10);
const MAX_PODS_FOR_FINE_STEPS: usize = 1000;
const OWNERS: &str = "kube_pod_owner";
const REQUESTS: &str = "kube_pod_container_resource_requests";
const EXPORTER: &str = "kube-state-metrics, version 2 or later";
const BY_OWNER: &str = "by (namespace, owner_kind, owner_name)";
/// kube-state-metrics has had both spellings for the kind of owner that a pod without one has.
const NO_OWNER: &str = "<none>|";

type Levels = BTreeMap<Controller, BTreeMap<usize, Level>>;

/// Whole days of demand, each of which ends at the time of day that it is now.
pub struct DemandHistory {
    pub duration: Duration,
    pub step: Duration,
    /// The steps, counted from the start, at which Prometheus has any data. At the others it was not scraping.
    pub observed_steps: BTreeSet<usize>,
    /// Each owner's level at the steps at which it had pods. DaemonSets are left out.
    pub owners: Levels,
}

/// An owner's pods at one moment, and what they requested together, in millicores, bytes and GPUs.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub pods: f64,
    pub cpu: f64,
    pub memory: f64,
    pub gpus: f64,
}

impl DemandHistory {
    /// Keeps at most so many days in a row: those whose requests are nearest to the average of all.
    pub fn most_typical(self, max_days: u32) -> Self {
        let days = (self.duration.as_secs() / DAY as u64) as usize;
        let kept = days.min(max_days as usize);
        let mut cpu_by_day = vec![0.0; days];
        for (step, level) in self.owners.values().flatten() {
            cpu_by_day[step / steps_per_day(self.step)] += level.cpu;
        }
        let mean = |days: &[f64]| days.iter().sum::<f64>() / days.len() as f64;
        let distance = |first: &usize| (mean(&cpu_by_day[*first..first + kept]) - mean(&cpu_by_day)).abs();
        let first = (0..=days - kept).min_by(|one, other| distance(one).total_cmp(&distance(other))).unwrap_or(0);
        Self::of_days(self.owners, self.step, first..first + kept)
    }

    /// Keeps these days of the owners' levels, and counts the steps from the first of them.
    fn of_days(mut owners: Levels, step: Duration, days: Range<usize>) -> Self {
        let steps = days.start * steps_per_day(step)..days.end * steps_per_day(step);
        for levels in owners.values_mut() {
            *levels = levels.range(steps.clone()).map(|(step, level)| (step - steps.start, *level)).collect();
        }
        Self {
            duration: Duration::from_secs(days.len() as u64 * DAY as u64),
            step,
            observed_steps: owners.values().flat_map(|levels| levels.keys().copied()).collect(),
            owners,
        }
    }
}

fn steps_per_day(step: Duration) -> usize {
    DAY as usize / step.as_secs() as usize
}

impl Series {
    pub(super) fn owner(&self) -> Controller {
        let kind = Some(self.label("owner_kind")).filter(|kind| !["", "<none>"].contains(kind));
        Controller::new(self.label("namespace"), kind.unwrap_or("Pod"), self.label("owner_name"))
    }
}

impl Prometheus<'_> {
    /// Fails if there is less than a day, since part of a day would misstate the daily cycle.
    pub fn demand_history(&self, pods_now: usize) -> Result<DemandHistory> {
        type Field = fn(&mut Level) -> &mut f64;
        let pods = self.unfinished_pods();
        let requested = |resource: &str| {
            let requests = self.select(REQUESTS, &format!("resource=\"{resource}\""));
            let by_pod = format!("sum by (namespace, pod) (max by (namespace, pod, container) ({requests}))");
            format!("sum {BY_OWNER} ({by_pod} * on (namespace, pod) group_right () {pods})")
        };
        let queries: [(String, Field); 4] = [
            (format!("count {BY_OWNER} {pods}"), |level| &mut level.pods),
            (format!("1000 * {}", requested("cpu")), |level| &mut level.cpu),
            (requested("memory"), |level| &mut level.memory),
            (requested("nvidia_com_gpu"), |level| &mut level.gpus),
        ];
        let step = if pods_now <= MAX_PODS_FOR_FINE_STEPS { FINE_STEP } else { COARSE_STEP };
        let step_seconds = step.as_secs() as i64;
        let start = self.now - DAYS * DAY + step_seconds;
        let mut owners = Levels::new();
        for first in (0..DAYS).map(|day| start + day * DAY) {
            for (query, field) in &queries {
                for series in self.query_range(query, [first, first + DAY - step_seconds, step_seconds])? {
                    let levels = owners.entry(series.owner()).or_default();
                    for (at, number) in series.values {
                        let step = ((at - start as f64) / step_seconds as f64).round() as usize;
                        *field(levels.entry(step).or_default()) = number.amount().unwrap_or(0.0);
                    }
                }
            }
        }
        if owners.is_empty() {
            return Err(self.lacks(OWNERS, EXPORTER));
        }
        if !owners.values().flatten().any(|(_, level)| level.cpu + level.memory > 0.0) {
            return Err(self.lacks(REQUESTS, EXPORTER));
        }
        self.whole_days(owners, step)
    }

    /// An expression that is 1 for each pod that is pending or running, and has the labels of its owner.
    fn unfinished_pods(&self) -> String {
        let not_counted = format!(r#"owner_kind!~"{NO_OWNER}|DaemonSet|Node",owner_is_controller!="false""#);
        let owned = self.select(OWNERS, &not_counted);
        let bare = self.select(OWNERS, &format!(r#"owner_kind=~"{NO_OWNER}""#));
        let bare = format!(r#"label_replace({bare}, "owner_name", "$1", "pod", "(.*)")"#);
        let finished = self.select("kube_pod_status_phase", r#"phase=~"Succeeded|Failed""#);
        format!(
            "(max by (namespace, pod, owner_kind, owner_name) ({owned} or {bare}) unless on (namespace, pod) {finished} == 1)"
        )
    }

    fn whole_days(&self, owners: Levels, step: Duration) -> Result<DemandHistory> {
        let per_day = steps_per_day(step);
        let all_steps = DAYS as usize * per_day;
        let first = owners.values().filter_map(|levels| levels.keys().next()).min().copied().unwrap_or(all_steps);
        // A day counts if at most its first hour is missing.
        let days = (all_steps.saturating_sub(first) + per_day / 24) / per_day;
        ensure!(days > 0, "{} has less than a day of {OWNERS}", self.name());
        let history = DemandHistory::of_days(owners, step, DAYS as usize - days..DAYS as usize);
        ensure!(
            2 * history.observed_steps.len() >= days * per_day,
            "{} lacks {OWNERS} for over half of the time since it first had it",
            self.name()
        );
        Ok(history)
    }
}
