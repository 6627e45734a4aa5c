//! One thread that plays every kubelet, Fargate, and the cloud controller that deletes the Nodes of terminated instances.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::StatusCode;
use serde_json::{Value, json};

use crate::aws::Aws;
use crate::kubernetes::Api;
use crate::process::lock;
use crate::wait::Repeating;
use crate::{nodes, now};

/// Booting takes long enough for a scan to see an instance that has no Node yet.
const BOOT_TIME: Duration = Duration::from_secs(2);
/// A pod's shutdown takes long enough to catch a termination that does not wait for evicted pods.
const SHUTDOWN_TIME: Duration = Duration::from_secs(1);

pub(crate) const FARGATE_SCHEDULER: &str = "fargate-scheduler";
pub(crate) const FARGATE_NODE_PREFIX: &str = "fargate-";

/// The Nodes that a cloud's running instances register, by name.
pub(crate) type Fleet = BTreeMap<String, Value>;

pub struct Kubelets {
    shared: Arc<Mutex<Shared>>,
    _thread: Repeating,
}

#[derive(Default)]
struct Shared {
    clouds: Vec<Box<dyn Fn() -> Fleet + Send>>,
    killed: BTreeSet<String>,
    shutdowns_held: bool,
    starts_held: bool,
    boots_held: bool,
    fargate_held: bool,
}

impl Shared {
    fn fleet(&self) -> Fleet {
        self.clouds.iter().flat_map(|fleet| fleet()).collect()
    }
}

impl Kubelets {
    pub(crate) fn start(api: Api, aws: &Aws) -> Self {
        let shared = Arc::<Mutex<Shared>>::default();
        let mut state = State { api, shared: shared.clone(), machines: BTreeMap::new(), stopping: BTreeMap::new() };
        // The API server may be down. What was not done is tried again.
        let kubelets = Self { shared, _thread: Repeating::start(move || _ = state.step()) };
        let instances = aws.fleet();
        kubelets.add_fleet(move || {
            let named = instances().into_iter().map(|instance| (Self::node_name(&instance.id), instance));
            named.map(|(name, instance)| (name.clone(), nodes::on_ec2(&name, &instance))).collect()
        });
        kubelets
    }

    /// Plays the kubelets of another cloud's instances too.
    pub(crate) fn add_fleet(&self, fleet: impl Fn() -> Fleet + Send + 'static) {
        lock(&self.shared).clouds.push(Box::new(fleet));
    }

    pub(crate) fn fleet(&self) -> Fleet {
        lock(&self.shared).fleet()
    }

    /// The name of an instance's Node. As on AWS, it is not the instance's id.
    pub fn node_name(instance: &str) -> String {
        format!("ip-{}.ec2.internal", &instance[instance.len() - 8..])
    }

    /// The pods, other than those of DaemonSets, that had not shut down when their instance was terminated.
    pub fn killed_pods(&self) -> Vec<String> {
        lock(&self.shared).killed.iter().cloned().collect()
    }

    /// While held, deleted pods stay in `Terminating`.
    pub fn hold_shutdowns(&self, held: bool) {
        lock(&self.shared).shutdowns_held = held;
    }

    /// While held, new pods get a node but do not become ready.
    pub fn hold_starts(&self, held: bool) {
        lock(&self.shared).starts_held = held;
    }

    /// While held, new instances do not join the cluster.
    pub fn hold_boots(&self, held: bool) {
        lock(&self.shared).boots_held = held;
    }

    /// While held, Fargate's new pods stay pending, each nominated to a name that no Node has.
    pub fn hold_fargate(&self, held: bool) {
        lock(&self.shared).fargate_held = held;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Machine {
    Booting(Instant),
    Joined,
    Terminated,
    Forgotten,
    /// A Fargate node has no instance, and is never removed.
    Fargate,
}

struct State {
    api: Api,
    shared: Arc<Mutex<Shared>>,
    /// The machines by node name.
    machines: BTreeMap<String, Machine>,
    /// When each deleted pod was first seen so, by UID.
    stopping: BTreeMap<String, Instant>,
}

impl State {
    fn step(&mut self) -> Result<(), String> {
        let running = lock(&self.shared).fleet();
        for (name, node) in &running {
            let machine = self.machines.entry(name.clone()).or_insert_with(|| Machine::Booting(Instant::now()));
            let booted = matches!(machine, Machine::Booting(since) if since.elapsed() >= BOOT_TIME);
            if booted && !lock(&self.shared).boots_held {
                settle(&self.api, "POST", "/api/v1/nodes", Some(node), StatusCode::CONFLICT)?;
                *machine = Machine::Joined;
            }
        }
        for (name, machine) in &mut self.machines {
            if !running.contains_key(name) && !matches!(machine, Machine::Forgotten | Machine::Fargate) {
                *machine = Machine::Terminated;
            }
        }
        // Pods come before Nodes, so that once a Node is gone, the pods that died with it are on record.
        let pods = self.api.request("GET", "/api/v1/pods", None)?;
        for pod in pods.json()["items"].as_array().ok_or(&pods.body)? {
            self.tend(pod)?;
        }
        for (name, machine) in self.machines.iter_mut().filter(|(_, machine)| **machine == Machine::Terminated) {
            settle(&self.api, "DELETE", &format!("/api/v1/nodes/{name}"), None, StatusCode::NOT_FOUND)?;
            *machine = Machine::Forgotten;
        }
        Ok(())
    }

    fn tend(&mut self, pod: &Value) -> Result<(), String> {
        let text = |pointer| pod.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (name, uid) = (text("/metadata/name"), text("/metadata/uid"));
        let path = format!("/api/v1/namespaces/{}/pods/{name}", text("/metadata/namespace"));
        if text("/spec/schedulerName") == FARGATE_SCHEDULER && text("/spec/nodeName").is_empty() {
            return self.start_on_fargate(pod, &path);
        }
        let Some(machine) = self.machines.get(text("/spec/nodeName")) else { return Ok(()) };
        let remove = || {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            settle(&self.api, "DELETE", &path, Some(&options), StatusCode::NOT_FOUND)
        };
        if matches!(machine, Machine::Terminated | Machine::Forgotten) {
            if text("/metadata/ownerReferences/0/kind") != "DaemonSet" {
                lock(&self.shared).killed.insert(name.into());
            }
            remove()
        } else if !text("/metadata/deletionTimestamp").is_empty() {
            let since = self.stopping.entry(uid.into()).or_insert_with(Instant::now);
            let stopped = since.elapsed() >= SHUTDOWN_TIME && !lock(&self.shared).shutdowns_held;
            if stopped { remove() } else { Ok(()) }
        } else if text("/status/phase") == "Pending" && !lock(&self.shared).starts_held {
            let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
                .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now()}));
            let running = json!({"status": {"phase": "Running", "startTime": now(), "conditions": conditions}});
            settle(&self.api, "PATCH", &format!("{path}/status"), Some(&running), StatusCode::NOT_FOUND)
        } else {
            Ok(())
        }
    }

    /// Fargate first nominates the pod to the id of its task, and binds it once the task's Node has registered.
    fn start_on_fargate(&mut self, pod: &Value, path: &str) -> Result<(), String> {
        let task = pod["metadata"]["uid"].as_str().unwrap_or_default().replace('-', "");
        if pod["status"]["nominatedNodeName"].is_null() {
            let nomination = json!({"status": {"nominatedNodeName": task}});
            return settle(&self.api, "PATCH", &format!("{path}/status"), Some(&nomination), StatusCode::NOT_FOUND);
        }
        if lock(&self.shared).fargate_held {
            return Ok(());
        }
        let node = format!("{FARGATE_NODE_PREFIX}{}", Kubelets::node_name(&task));
        settle(&self.api, "POST", "/api/v1/nodes", Some(&nodes::on_fargate(&node, &task)), StatusCode::CONFLICT)?;
        let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"kind": "Node", "name": node}});
        self.machines.insert(node, Machine::Fargate);
        settle(&self.api, "POST", &format!("{path}/binding"), Some(&binding), StatusCode::NOT_FOUND)
    }
}

/// Makes a change, unless the server answers `needless`.
fn settle(api: &Api, method: &str, path: &str, body: Option<&Value>, needless: StatusCode) -> Result<(), String> {
    let reply = api.request(method, path, body)?;
    if reply.status.is_success() || reply.status == needless {
        return Ok(());
    }
    eprintln!("kubelets: {method} {path}: {}", reply.body);
    Err(reply.body)
}
