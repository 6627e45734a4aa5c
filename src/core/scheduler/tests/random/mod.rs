//! Seeded random clusters, as manifests that an API server accepts.
//!
//! Values come from short lists, so that they often collide. Each feature is rare in any one pod, so that early filters
//! leave the later ones something to decide.

mod containers;
mod devices;
mod rules;
mod storage;

use serde_json::{Value, json};

use self::devices::Devices;
use self::storage::Storage;
pub use self::storage::{TRACKING_DRIVER, csi_drivers, csi_node};
use crate::decode::fixtures::{manifest, without_nulls};
use crate::model::keys;
use crate::model::random::Random;

pub const NAMESPACES: [&str; 3] = ["shop", "mail", "test"];
pub const RUNTIME_CLASS: &str = "sandboxed";
const ZONES: [&str; 3] = ["a", "b", "c"];
const APPS: [&str; 3] = ["web", "db", "cache"];
const TAINT_KEYS: [&str; 2] = ["dedicated", "spot"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
const DELETED: &str = "2020-01-01T00:00:00Z";

pub fn overhead() -> Value {
    json!({"cpu": "250m", "memory": "256Mi"})
}

/// What pods have besides labels and tolerations, in percent.
#[derive(Clone, Copy)]
pub struct Mix {
    /// Node selectors, pod affinity and spread.
    pub rules: usize,
    pub requests: usize,
    pub ports: usize,
    pub volumes: usize,
    /// Of the incoming pods alone.
    pub devices: usize,
}

impl Mix {
    pub const TOPOLOGY: Self = Self { rules: 40, requests: 0, ports: 0, volumes: 0, devices: 0 };
    pub const DEVICES: Self = Self { rules: 3, requests: 3, ports: 0, volumes: 0, devices: 95 };

    /// Consecutive seeds take turns at being dense in one thing and sparse in the others.
    pub fn of(seed: u64) -> Self {
        let sparse = Self { rules: 6, requests: 10, ports: 6, volumes: 12, devices: 0 };
        match seed % 3 {
            0 => Self { volumes: 90, ..sparse },
            1 => Self { rules: 35, ..sparse },
            _ => Self { requests: 80, ports: 40, ..sparse },
        }
    }
}

pub struct World {
    /// Namespaces, nodes, bound pods, storage and devices.
    pub objects: Vec<Value>,
    pub incoming: Vec<Value>,
}

impl World {
    pub fn new(random: &Random, mix: Mix, incoming: usize) -> Self {
        let nodes = random.several(4..=8, |number| format!("node-{number}"));
        let mut storage = Storage::new(random, &nodes);
        let mut objects = Vec::from(NAMESPACES.map(|name| {
            manifest(
                "Namespace",
                name,
                json!({"metadata": {"labels": {"team": random.maybe_pick(75, &["red", "blue"])}}}),
            )
        }));
        objects.extend(nodes.iter().map(|name| node(random, name)));
        objects.extend(random.several(4..=20, |number| {
            let node = if random.chance(7) { "vanished".into() } else { random.pick(&nodes) };
            let mut pod = pod(random, mix, &format!("bound-{number}"), &nodes, &mut storage);
            pod["spec"]["nodeName"] = json!(node);
            pod["metadata"]["deletionTimestamp"] = json!(random.maybe(15, || DELETED));
            pod["status"] = containers::status(random, &pod["spec"]);
            pod
        }));
        let incoming =
            (0..incoming).map(|number| pod(random, mix, &format!("incoming-{number}"), &nodes, &mut storage));
        let mut incoming = Vec::from_iter(incoming);
        if mix.devices > 0 {
            let mut devices = Devices::new(random, &nodes);
            incoming.iter_mut().filter(|_| random.chance(mix.devices)).for_each(|pod| devices.claim(pod));
            objects.append(&mut devices.objects);
        }
        let incoming = incoming.into_iter().map(without_nulls).collect();
        objects.extend(csi_drivers().into_iter().chain(storage.objects));
        Self { objects: objects.into_iter().map(without_nulls).collect(), incoming }
    }
}

fn node(random: &Random, name: &str) -> Value {
    let zone = random.maybe_pick(88, &ZONES);
    let labels = json!({
        keys::HOSTNAME: random.maybe(95, || name),
        keys::ZONE: zone.filter(|_| random.chance(92)),
        keys::BETA_ZONE: zone.filter(|_| random.chance(30)),
        keys::EBS_ZONE: zone.filter(|_| random.chance(80)),
        keys::REGION: zone.and(random.maybe_pick(85, &["east", "east", "west"])),
        "rack": random.maybe_pick(75, &["r1", "r2"]),
        "tier": random.maybe_pick(70, &["gold", "silver", ""]),
        "generation": random.maybe_pick(80, &["1", "5", "07", "10", "new"]),
    });
    let taint = |key| json!({"key": key, "value": random.maybe_pick(70, &["x", "y"]), "effect": random.pick(&EFFECTS)});
    let taints = random.maybe(20, || Vec::from_iter(random.subset(1..=2, &TAINT_KEYS).into_iter().map(taint)));
    let allocatable = json!({
        "cpu": random.pick(&["2", "3", "3500m", "4", "6"]),
        "memory": random.pick(&["2Gi", "3Gi", "4Gi", "6G"]),
        "pods": random.pick(&["2", "3", "5", "110", "110", "110", "110", "110"]),
        "ephemeral-storage": random.maybe_pick(85, &["2Gi", "4Gi"]),
        "nvidia.com/gpu": random.maybe_pick(60, &["0", "1", "2", "4"]),
        "hugepages-2Mi": random.maybe_pick(70, &["4Mi", "10Mi", "16Mi"]),
    });
    let fields = json!({
        "metadata": {"labels": labels},
        "spec": {"taints": taints, "unschedulable": random.chance(7)},
        "status": {"allocatable": allocatable, "capacity": {"cpu": "64", "memory": "64Gi", "pods": "250"}},
    });
    manifest("Node", name, fields)
}

pub fn pod_labels(random: &Random) -> Value {
    json!({"app": random.maybe_pick(92, &APPS), "version": random.maybe_pick(70, &["1", "2"])})
}

fn pod(random: &Random, mix: Mix, name: &str, nodes: &[String], storage: &mut Storage) -> Value {
    let namespace = random.maybe_pick(35, &NAMESPACES).unwrap_or(NAMESPACES[0]);
    let mut spec = containers::spec(random, mix);
    rules::add(random, mix.rules, nodes, &mut spec);
    spec["volumes"] = json!(random.maybe(mix.volumes, || storage.volumes(namespace, name)));
    manifest("Pod", name, json!({"metadata": {"namespace": namespace, "labels": pod_labels(random)}, "spec": spec}))
}
