//! What containers use, from the kubelet's cAdvisor, and their OOM kills and autoscalers, from kube-state-metrics.

use std::collections::BTreeMap;

use anyhow::Result;
use tideline_core::model::{HashMap, Key, Name};

use super::{DAY, DAYS, Prometheus, Series};
use crate::inventory::Controller;

const CPU: &str = "container_cpu_usage_seconds_total";
const MEMORY: &str = "container_memory_working_set_bytes";
const CADVISOR: &str = "the kubelets' /metrics/cadvisor";
/// This leaves out the totals of whole pods, and their pause containers.
const CONTAINERS: &str = r#"container!="",container!="POD""#;
/// Taking the maximum drops the duplicates of a target that is scraped twice.
const BY_CONTAINER: &str = "max by (namespace, pod, container)";
const POINTS_PER_HOUR: f64 = 12.0;

/// What a pod uses on average, in millicores and bytes.
#[derive(Clone, Copy, Default)]
pub struct PodUsage {
    pub cpu: f64,
    pub memory: f64,
}

/// What one container of one pod used on one day.
#[derive(Clone, Copy, Default)]
pub struct ContainerUsage {
    /// The 95th percentile in millicores, and the hours that it covers.
    pub cpu: f64,
    pub cpu_hours: f64,
    /// The peak in bytes, and the hours that it covers.
    pub memory: f64,
    pub memory_hours: f64,
}

/// The last week, by pod and container.
#[derive(Default)]
pub struct UsageHistory {
    pub days: Vec<BTreeMap<(Key, Name), ContainerUsage>>,
    /// The owner of each pod, those that are gone included. It is empty without kube-state-metrics.
    pub owners: HashMap<Key, Controller>,
    /// The containers that were OOM-killed, each with its memory limit at the time, if it had one.
    pub oom_kills: BTreeMap<(Key, Name), Option<f64>>,
    /// Each workload whose HorizontalPodAutoscaler has a utilization target, with the resource.
    pub utilization_targets: Vec<(Controller, Name)>,
}

impl Series {
    fn pod(&self) -> Key {
        Key::new(self.label("namespace"), self.label("pod"))
    }

    fn container(&self) -> (Key, Name) {
        (self.pod(), self.label("container").into())
    }
}

impl Prometheus<'_> {
    /// What each pod has used over the last hour.
    pub fn present_usage(&self) -> Result<HashMap<Key, PodUsage>> {
        let by_pod = |metric: &str, function: &str| {
            let selector = self.select(metric, CONTAINERS);
            let query = format!("sum by (namespace, pod) ({BY_CONTAINER} ({function}({selector}[1h])))");
            let found = self.query(&query, self.now)?;
            if found.is_empty() { Err(self.lacks(metric, CADVISOR)) } else { Ok(found) }
        };
        let amounts = |all: Vec<Series>| all.into_iter().filter_map(|series| Some((series.pod(), series.amount()?)));
        let cores = HashMap::from_iter(amounts(by_pod(CPU, "rate")?));
        let usage = |(pod, memory)| Some((PodUsage { cpu: 1000.0 * cores.get(&pod)?, memory }, pod));
        Ok(amounts(by_pod(MEMORY, "avg_over_time")?).filter_map(usage).map(|(usage, pod)| (pod, usage)).collect())
    }

    pub fn usage_history(&self) -> Result<UsageHistory> {
        let days = (0..DAYS).map(|days_ago| self.usage_of_day(self.now - days_ago * DAY));
        let mut history = UsageHistory { days: days.collect::<Result<_>>()?, ..UsageHistory::default() };
        let has_any = |hours: fn(&ContainerUsage) -> f64| history.days.iter().flatten().any(|(_, it)| hours(it) > 0.0);
        if !has_any(|usage| usage.memory_hours) {
            return Err(self.lacks(MEMORY, CADVISOR));
        }
        if !has_any(|usage| usage.cpu_hours) {
            return Err(self.lacks(CPU, &format!("{CADVISOR} at least every 2 minutes")));
        }

        let ever = |metric: &str, matchers: &str| format!("max_over_time({}[{DAYS}d])", self.select(metric, matchers));
        let owners = ever("kube_pod_owner", r#"owner_is_controller!="false""#);
        for series in self.query(&format!("max by (namespace, pod, owner_kind, owner_name) ({owners})"), self.now)? {
            history.owners.insert(series.pod(), series.owner());
        }

        let killed = ever("kube_pod_container_status_last_terminated_reason", r#"reason="OOMKilled""#);
        let killed = format!("{BY_CONTAINER} ({killed}) > 0");
        history.oom_kills.extend(self.query(&killed, self.now)?.iter().map(|series| (series.container(), None)));
        let limits = ever("kube_pod_container_resource_limits", r#"resource="memory""#);
        let limits = self.query(&format!("{BY_CONTAINER} ({limits}) and {killed}"), self.now)?;
        history.oom_kills.extend(limits.iter().map(|series| (series.container(), series.amount())));

        history.utilization_targets = self.utilization_targets()?;
        Ok(history)
    }

    fn usage_of_day(&self, end: i64) -> Result<BTreeMap<(Key, Name), ContainerUsage>> {
        type Field = fn(&mut ContainerUsage) -> &mut f64;
        let cores = format!("{BY_CONTAINER} (rate({}[5m]))[1d:5m]", self.select(CPU, CONTAINERS));
        let memory = self.select(MEMORY, CONTAINERS);
        // The peak is taken from the raw samples, since steps of five minutes would miss a short spike.
        let queries: [(String, Field); 4] = [
            (format!("1000 * quantile_over_time(0.95, {cores})"), |usage| &mut usage.cpu),
            (format!("count_over_time({cores}) / {POINTS_PER_HOUR}"), |usage| &mut usage.cpu_hours),
            (format!("{BY_CONTAINER} (max_over_time({memory}[1d]))"), |usage| &mut usage.memory),
            (format!("count_over_time({BY_CONTAINER} ({memory})[1d:5m]) / {POINTS_PER_HOUR}"), |usage| {
                &mut usage.memory_hours
            }),
        ];
        let mut day = BTreeMap::<_, ContainerUsage>::new();
        let mut unreadable = Vec::new();
        for (query, field) in queries {
            for series in self.query(&query, end)? {
                match series.amount() {
                    Some(amount) => *field(day.entry(series.container()).or_default()) = amount,
                    None => unreadable.push(series.container()),
                }
            }
        }
        // Otherwise a value that is not a number would count as no use at all.
        for container in unreadable {
            day.remove(&container);
        }
        Ok(day)
    }

    fn utilization_targets(&self) -> Result<Vec<(Controller, Name)>> {
        let targets =
            self.select("kube_horizontalpodautoscaler_spec_target_metric", r#"metric_target_type="utilization""#);
        let info = self.select("kube_horizontalpodautoscaler_info", "");
        let hpa = "namespace, horizontalpodautoscaler";
        let workload = "scaletargetref_kind, scaletargetref_name";
        let query = format!(
            "max by ({hpa}, metric_name) ({targets}) * on ({hpa}) group_left ({workload}) \
             topk by ({hpa}) (1, max by ({hpa}, {workload}) ({info}))"
        );
        let target = |series: &Series| {
            let [namespace, kind, name, resource] =
                ["namespace", "scaletargetref_kind", "scaletargetref_name", "metric_name"].map(|it| series.label(it));
            (Controller::new(namespace, kind, name), resource.into())
        };
        Ok(self.query(&query, self.now)?.iter().map(target).collect())
    }
}
