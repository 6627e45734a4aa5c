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
    pub name: &'static str,
    pub has_spot: bool,
    /// All services scale in the same minute, as on a schedule, and none is ever rolled out.
    pub is_in_step: bool,
    rng: ChaCha8Rng,
    groups: Vec<Value>,
    workloads: Vec<Value>,
    timeline: Vec<Value>,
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
    let weekly = if minute >= 5 * DAY { 0.6 } else { 1.0 };
    weekly * (1.0 - (TAU * (f64::from(minute) - 240.0) / f64::from(DAY)).cos()) / 2.0
}

impl Week {
    fn new(name: &'static str, seed: u64, is_in_step: bool) -> Self {
        Self {
            name,
            has_spot: false,
            is_in_step,
            rng: ChaCha8Rng::seed_from_u64(seed),
            groups: TYPES.map(|instance_type| group(instance_type, instance_type, 0, &[])).into(),
            workloads: vec![workload("DaemonSet", "logs", (100, 256)), workload("DaemonSet", "network", (100, 128))],
            timeline: Vec::new(),
        }
    }

    pub fn scenario(&self) -> Value {
        let spot_prices =
            SPOT_TYPES.iter().filter(|_| self.has_spot).map(|(name, price)| ((*name).into(), json!({"spot": price})));
        json!({"version": 1, "duration": "7d", "groups": self.groups, "prices": Map::from_iter(spot_prices),
            "workloads": self.workloads, "timeline": self.timeline})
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

    /// Scales the services together, `phase` seconds into each step. Like a HorizontalPodAutoscaler, it ignores a tenth
    /// either way.
    fn follow_traffic(&mut self, scalers: &mut [Scaler], phase: u32) {
        for minute in (0..WEEK).step_by(STEP as usize) {
            let mut scale = Map::new();
            for Scaler { service, peak, replicas } in scalers.iter_mut() {
                let wanted = *peak * (1.0 + 2.0 * traffic(minute)) / 3.0 * self.rng.random_range(0.92..1.08);
                if (wanted / *replicas - 1.0).abs() > 0.1 && wanted.ceil() != *replicas {
                    *replicas = wanted.ceil();
                    scale.insert(service.clone(), (*replicas as u32).into());
                }
            }
            let second = if minute == 0 { 0 } else { minute * 60 + phase };
            self.timeline.extend((!scale.is_empty()).then(|| json!({"at": format!("{second}s"), "scale": scale})));
        }
    }

    /// Restarts the service on some workdays, in office hours.
    fn roll_out_now_and_then(&mut self, service: &str) {
        for day in 0..5 {
            if self.rng.random_bool(ROLLOUTS_PER_WORKDAY) {
                let minute = day * DAY + self.rng.random_range(9 * 60..18 * 60);
                self.timeline.push(json!({"at": format!("{minute}m"), "restart": [service]}));
            }
        }
    }

    /// Jobs of 5 minutes to 4 hours, most of them by day. Those of over half an hour may not be evicted.
    fn with_jobs(mut self, per_hour_at_the_peak: f64) -> Self {
        for minute in 0..WEEK {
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
            self.timeline.push(json!({"at": format!("{minute}m"), "apply": [job]}));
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
            self.timeline.push(json!({"at": format!("{from}m"), "reclaim": reclaim}));
        }
        self.groups.extend(SPOT_TYPES.map(|(name, _)| group(&format!("spot-{name}"), name, 100, &outages)));
        let metadata = json!({"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"});
        let data = json!({"priorities": "{20: ['^spot-'], 10: ['.*']}"});
        self.workloads.push(json!({"kind": "ConfigMap", "metadata": metadata, "data": data}));
        Self { has_spot: true, ..self }
    }
}
