//! Writing a made-up cluster to a new API server.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};
use tideline_lab::{Api, ControlPlane};

use crate::aws::Aws;
use crate::synthetic::{CREATED, ClusterSpec};

const WRITERS: usize = 8;
const BATCH: usize = 2000;

pub struct Loaded {
    pub plane: ControlPlane,
    pub aws: Aws,
    /// Paths: of the nodes, of a sample of the running pods, and of all that are to be pending.
    pub nodes: Vec<String>,
    pub running: Vec<String>,
    pub waiting: Vec<String>,
}

/// No scheduler runs, so the pods of the burst ask for nothing until they are [`mark`]ed.
pub fn load(cluster_spec: ClusterSpec, burst: usize) -> Loaded {
    let plane = ControlPlane::start();
    let api = plane.api();
    let (mut running, mut waiting, mut batch) = (Vec::new(), Vec::new(), Vec::new());
    let mut namespaces = BTreeSet::from(["default".to_owned()]);
    let fleet = cluster_spec.generate(burst, &mut |kind, json| {
        let object = as_submitted(kind, json);
        if let Some(new) = object["metadata"]["namespace"].as_str().filter(|name| namespaces.insert((*name).into())) {
            api.create("/api/v1/namespaces", &json!({"metadata": {"name": new}}));
        }
        match (kind, object["spec"]["nodeName"].is_null()) {
            ("Pod", true) => waiting.push(path(kind, &object)),
            ("Pod", false) if running.len() < BATCH => running.push(path(kind, &object)),
            _ => {}
        }
        batch.push((kind.to_owned(), object));
        if batch.len() == BATCH {
            in_parallel(batch.drain(..), |(kind, object)| create(api, &kind, &object));
        }
    });
    in_parallel(batch.into_iter(), |(kind, object)| create(api, &kind, &object));
    let nodes = Vec::from_iter(fleet.nodes().map(|node| format!("/api/v1/nodes/{}", node.name())));
    Loaded { plane, aws: Aws::start(fleet), nodes, running, waiting }
}

/// Says what a scheduler says of a pod that fits nowhere.
pub fn mark(api: &Api, pod: &str) {
    let conditions = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    api.patch(&format!("{pod}/status"), &json!({"status": {"conditions": conditions}}));
}

pub fn in_parallel<T: Send>(items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items);
    let next = || items.lock().unwrap().next();
    std::thread::scope(|scope| {
        (0..WRITERS).for_each(|_| drop(scope.spawn(|| std::iter::from_fn(next).for_each(&work))))
    });
}

pub fn create(api: &Api, kind: &str, object: &Value) {
    let path = path(kind, object);
    api.create(path.rsplit_once('/').unwrap().0, object);
    if kind == "PodDisruptionBudget" {
        api.patch(&format!("{path}/status"), &json!({"status": object["status"]}));
    }
}

/// Returns the object without the fields that the API server fills in, and with those that it requires.
pub fn as_submitted(kind: &str, json: &str) -> Value {
    let yesterday = format!("{:.0}", jiff::Timestamp::now() - Duration::from_hours(24));
    let json = json.replace(CREATED, &yesterday).replace("@index", "0").replace("@name", "any");
    let mut object: Value = serde_json::from_str(&json).unwrap();
    object["metadata"].as_object_mut().unwrap().retain(|key, _| key != "uid" && key != "managedFields");
    if kind == "Job" {
        (object["spec"]["manualSelector"], object["spec"]["template"]["spec"]["restartPolicy"]) =
            (true.into(), "Never".into());
    }
    object
}

fn path(kind: &str, object: &Value) -> String {
    let group = match kind {
        "ReplicaSet" | "StatefulSet" | "DaemonSet" => "apis/apps",
        "Job" => "apis/batch",
        "PodDisruptionBudget" => "apis/policy",
        "CSINode" => "apis/storage.k8s.io",
        _ => "api",
    };
    let scope = object["metadata"]["namespace"].as_str().map(|name| format!("namespaces/{name}/")).unwrap_or_default();
    format!("/{group}/v1/{scope}{}s/{}", kind.to_lowercase(), object["metadata"]["name"].as_str().unwrap())
}
