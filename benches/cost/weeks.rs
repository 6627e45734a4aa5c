//! Made-up weeks. Savings are measured on them, so a change to them makes earlier figures incomparable.
//!
//! All groups are of one generation and one maker, so that no saving comes from a cheaper type of the same size.

use std::f64::consts::TAU;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

const DAY: u32 = 24 * 60;
const WEEK: u32 = 7 * DAY;
/// Minutes between two changes of a service's replicas.
const STEP: u32 = 10;
const ROLLOUTS_PER_WORKDAY: f64 = 0.5;
const TYPES: [&str; 6] = ["c6i.xlarge", "m6i.xlarge", "r6i.xlarge", "c6i.4xlarge", "m6i.4xlarge", "r6i.4xlarge"];
/// Each with its price, at 40% of on-demand.
const SPOT_TYPES: [(&str, f64); 3] = [("c6i.2xlarge", 0.136), ("m6i.2xlarge", 0.154), ("r6i.2xlarge", 0.202)];

pub struct Week {
    pub name: String,
    pub has_spot: bool,
    /// All services scale in the same minute, as on a schedule, and none is ever rolled out.
    pub is_in_step: bool,
    /// The timeline goes on for this many minutes.
    minutes: u32,
    /// The services' load at each minute, from 0 to 1.
    traffic: Box<dyn Fn(u32) -> f64>,
    rng: ChaCha8Rng,
    groups: Vec<Value>,
    workloads: Vec<Value>,
    /// Each step comes with its second.
    timeline: Vec<(u32, Value)>,
}

/// The state of whatever scales one service.
struct Scaler {
    service: String,
    peak: f64,
    replicas: f64,
}

/// Returns the weeks as this seed draws them.
pub fn all(seed: u64) -> Vec<Week> {
    let weeks = |[web, batch, spot]: [&'static str; 3], is_in_step| {
        [
            Week::new(web, 3 * seed + 1, is_in_step).with_services(24),
            Week::new(batch, 3 * seed + 2, is_in_step).with_services(3).with_jobs(8.0),
            Week::new(spot, 3 * seed + 3, is_in_step).with_services(14).with_jobs(3.0).with_spot(),
        ]
    };
    let in_step = weeks(["web-in-step", "batch-in-step", "spot-in-step"], true);
    weeks(["web", "batch", "spot"], false).into_iter().chain(in_step).collect()
}

fn group(name: &str, instance_type: &str, spot_percent: u32, outages: &[Value]) -> Value {
    json!({"name": name, "instanceType": instance_type, "max": 200, "bootTime": "90s", "diskGiB": 100,
        "zones": ["us-east-1a", "us-east-1b", "us-east-1c"], "spotPercent": spot_percent, "outages": outages})
}

fn workload(kind: &str, name: &str, (millicores, mebibytes): (u32, u32)) -> Value {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")});
    let pod = json!({"containers": [{"name": "main", "resources": {"requests": requests}}]});
    json!({"kind": kind, "metadata": {"name": name}, "spec": {"template": {"metadata": {"labels": {"app": name}}, "spec": pod}}})
}

/// From 0 at four in the morning to 1 at four in the afternoon, and less at the weekend.
fn traffic(minute: u32) -> f64 {
    let weekly = if minute % WEEK >= 5 * DAY { 0.6 } else { 1.0 };
    weekly * (1.0 - (TAU * (f64::from(minute) - 240.0) / f64::from(DAY)).cos()) / 2.0
}

impl Week {
    /// One service that follows the day's traffic.
    pub fn periodic(seed: u64) -> Self {
        Self::fortnight("one service, daily curve", seed, traffic).with_one_large_service()
    }

    /// Services like those of the week `web`.
    pub fn mixed(seed: u64) -> Self {
        Self::fortnight("8 services, daily curve", seed, traffic).with_services(8)
    }

    /// Such services, at their peak from nine to five on workdays.
    pub fn scheduled(seed: u64) -> Self {
        let is_open = |minute: u32| minute % WEEK < 5 * DAY && (9 * 60..17 * 60).contains(&(minute % DAY));
        Self::fortnight("8 services, office hours", seed, move |minute| is_open(minute).into()).with_services(8)
    }

    /// One service whose load is drawn anew each hour.
    pub fn noisy(seed: u64) -> Self {
        let load = move |minute: u32| ChaCha8Rng::seed_from_u64(seed << 32 | u64::from(minute / 60)).random();
        Self::fortnight("one service, noise", seed, load).with_one_large_service()
    }

    /// The week `batch`, for two weeks.
    pub fn batch(seed: u64) -> Self {
        Self::fortnight("batch", seed, traffic).with_services(3).with_jobs(8.0)
    }

    /// One service that follows a series of minutes and loads in straight lines.
    pub fn following(name: &str, seed: u64, series: Vec<(u32, f64)>) -> Self {
        let load = move |minute: u32| {
            let next = series.partition_point(|(at, _)| *at <= minute).clamp(1, series.len() - 1);
            let [(from, before), (to, after)] = [series[next - 1], series[next]];
            before + (after - before) * (f64::from(minute - from) / f64::from(to - from)).min(1.0)
        };
        Self::fortnight(name, seed, load).with_one_large_service()
    }

    fn fortnight(name: &str, seed: u64, traffic: impl Fn(u32) -> f64 + 'static) -> Self {
        Self { minutes: 2 * WEEK, traffic: Box::new(traffic), ..Self::new(name, seed, false) }
    }

    fn new(name: &str, seed: u64, is_in_step: bool) -> Self {
        Self {
            name: name.into(),
            minutes: WEEK,
            traffic: Box::new(traffic),
            has_spot: false,
            is_in_step,
            rng: ChaCha8Rng::seed_from_u64(seed),
            groups: TYPES.map(|instance_type| group(instance_type, instance_type, 0, &[])).into(),
            workloads: vec![workload("DaemonSet", "logs", (100, 256)), workload("DaemonSet", "network", (100, 128))],
            timeline: Vec::new(),
        }
    }

    /// The scenario of the first so many days.
    pub fn scenario(&self, days: u32) -> Value {
        let steps = self.timeline.iter().filter(|(second, _)| *second < days * DAY * 60);
        let timeline = Vec::from_iter(steps.map(|(_, step)| step));
        let spot_prices =
            SPOT_TYPES.iter().filter(|_| self.has_spot).map(|(name, price)| ((*name).into(), json!({"spot": price})));
        json!({"version": 1, "duration": format!("{days}d"), "groups": self.groups, "prices": Map::from_iter(spot_prices),
            "workloads": self.workloads, "timeline": timeline})
    }

    fn add_step(&mut self, second: u32, mut step: Value) {
        step["at"] = format!("{second}s").into();
        self.timeline.push((second, step));
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    fn size(&mut self, millicores: &[u32]) -> (u32, u32) {
        let millicores = self.pick(millicores);
        (millicores, millicores * self.pick(&[1, 2, 2, 3, 4, 4, 6, 8]) * 1024 / 1000)
    }

    /// Deployments that follow the day's traffic, down to a third, each under a budget. One in four is spread over
    /// zones, and one in eight keeps to one pod a node.
    fn with_services(mut self, count: usize) -> Self {
        let mut in_step = Vec::new();
        for number in 0..count {
            let (name, size) = (format!("service-{number}"), self.size(&[100, 250, 250, 500, 500, 1000, 1000, 2000]));
            let (mut service, selector) = (workload("Deployment", &name, size), json!({"matchLabels": {"app": name}}));
            let (pod, mut peak) = (&mut service["spec"]["template"]["spec"], self.pick(&[6, 10, 16, 24, 40, 60]));
            if number % 4 == 1 {
                pod["topologySpreadConstraints"] = json!([{"maxSkew": 2, "topologyKey": "topology.kubernetes.io/zone",
                    "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
            } else if number % 8 == 2 {
                let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": selector});
                pod["affinity"] =
                    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
                peak = 6;
            }
            let budget = json!({"selector": selector, "maxUnavailable": "25%"});
            self.workloads
                .extend([service, json!({"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": budget})]);
            let mut scaler = Scaler { service: name, peak: f64::from(peak), replicas: 0.0 };
            if self.is_in_step {
                in_step.push(scaler);
            } else {
                let phase = self.rng.random_range(0..STEP * 60);
                self.follow_traffic(std::slice::from_mut(&mut scaler), phase);
                self.roll_out_now_and_then(&scaler.service);
            }
        }
        self.follow_traffic(&mut in_step, 0);
        self
    }

    /// A Deployment of 50 to 150 pods of one core, which is scaled to the traffic, give or take 1%, every five minutes.
    fn with_one_large_service(mut self) -> Self {
        self.workloads.push(workload("Deployment", "service", (1000, 2048)));
        let phase = self.rng.random_range(0..5 * 60);
        for minute in (0..self.minutes).step_by(5) {
            let replicas = (50.0 + 100.0 * (self.traffic)(minute)) * self.rng.random_range(0.99..1.01);
            self.add_step(60 * minute + phase, json!({"scale": {"service": replicas.round() as u32}}));
        }
        self
    }

    /// Scales the services together, `phase` seconds into each step. Like a HorizontalPodAutoscaler, it ignores a tenth
    /// either way.
    fn follow_traffic(&mut self, scalers: &mut [Scaler], phase: u32) {
        for minute in (0..self.minutes).step_by(STEP as usize) {
            let mut scale = Map::new();
            for Scaler { service, peak, replicas } in scalers.iter_mut() {
                let wanted = *peak * (1.0 + 2.0 * (self.traffic)(minute)) / 3.0 * self.rng.random_range(0.92..1.08);
                if (wanted / *replicas - 1.0).abs() > 0.1 && wanted.ceil() != *replicas {
                    *replicas = wanted.ceil();
                    scale.insert(service.clone(), (*replicas as u32).into());
                }
            }
            let second = if minute == 0 { 0 } else { minute * 60 + phase };
            if !scale.is_empty() {
                self.add_step(second, json!({"scale": scale}));
            }
        }
    }

    /// Restarts the service on some workdays, in office hours.
    fn roll_out_now_and_then(&mut self, service: &str) {
        for day in (0..self.minutes / DAY).filter(|day| day % 7 < 5) {
            if self.rng.random_bool(ROLLOUTS_PER_WORKDAY) {
                let minute = day * DAY + self.rng.random_range(9 * 60..18 * 60);
                self.add_step(60 * minute, json!({"restart": [service]}));
            }
        }
    }

    /// Jobs of 5 minutes to 4 hours, most of them by day. Those of over half an hour may not be evicted.
    fn with_jobs(mut self, per_hour_at_the_peak: f64) -> Self {
        for minute in 0..self.minutes {
            if !self.rng.random_bool(per_hour_at_the_peak / 60.0 * (0.25 + 0.75 * traffic(minute))) {
                continue;
            }
            let size = self.size(&[500, 1000, 1000, 2000, 3000, 6000]);
            let (pods, minutes) = (self.pick(&[1, 2, 4, 4, 8, 16, 32]), (5.0 * 48f64.powf(self.rng.random())) as u32);
            let mut job = workload("Job", &format!("job-{minute}"), size);
            (job["spec"]["parallelism"], job["spec"]["completions"]) = (pods.into(), pods.into());
            let annotations = &mut job["spec"]["template"]["metadata"]["annotations"];
            annotations["tideline.io/run-time"] = format!("{minutes}m").into();
            if minutes > 30 {
                annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false".into();
            }
            self.add_step(60 * minute, json!({"apply": [job]}));
        }
        self
    }

    /// Spot groups, ranked first. On four days all of them are out of capacity for two to six hours, and lose nodes as
    /// that begins.
    fn with_spot(mut self) -> Self {
        let mut outages = Vec::new();
        for day in [0, 2, 3, 5] {
            let from = day * DAY + self.rng.random_range(6 * 60..20 * 60);
            let until = from + self.rng.random_range(2 * 60..6 * 60);
            outages.push(json!({"from": format!("{from}m"), "until": format!("{until}m")}));
            let reclaim = Map::from_iter(SPOT_TYPES.map(|(name, _)| (format!("spot-{name}"), 4.into())));
            self.add_step(60 * from, json!({"reclaim": reclaim}));
        }
        self.groups.extend(SPOT_TYPES.map(|(name, _)| group(&format!("spot-{name}"), name, 100, &outages)));
        let metadata = json!({"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"});
        let data = json!({"priorities": "{20: ['^spot-'], 10: ['.*']}"});
        self.workloads.push(json!({"kind": "ConfigMap", "metadata": metadata, "data": data}));
        Self { has_spot: true, ..self }
    }
}
