//! One thread that plays Cluster API's controllers, and an infrastructure provider with Azure's scale sets.
//!
//! Unlike Cluster API it drains no node, so a pod on a deleted Machine counts as killed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::objects::{self, FAILS, REVISION, name_of};
use super::{ClusterApi, collection_of, path_of};
use crate::kubelets::Fleet;
use crate::kubernetes::Api;
use crate::nodes;
use crate::process::lock;
use crate::wait::Repeating;
use crate::world::World;

/// A Machine stays this long without a provider id, and this long again once it has been deleted.
const STEP_TIME: Duration = Duration::from_secs(1);

/// The controllers stop when this is dropped.
pub struct Controllers {
    _thread: Repeating,
}

impl Controllers {
    pub(super) fn start(cluster_api: ClusterApi, world: &World) -> Self {
        let fleet = Arc::<Mutex<Fleet>>::default();
        let shown = fleet.clone();
        world.kubelets.add_fleet(move || lock(&shown).clone());
        let mut state =
            State { cluster_api, workload: world.api().clone(), created: BTreeMap::new(), since: BTreeMap::new() };
        // A write may meet a conflict. What was not done is tried again.
        Self { _thread: Repeating::start(move || _ = state.step().map(|running| *lock(&fleet) = running)) }
    }
}

struct State {
    cluster_api: ClusterApi,
    workload: Api,
    /// How many instances each group has had. Every group's numbers begin at 0.
    created: BTreeMap<String, u32>,
    /// When each Machine was first seen, by its name and by whether it is being deleted.
    since: BTreeMap<(String, bool), Instant>,
}

impl State {
    fn step(&mut self) -> Result<Fleet, String> {
        let sets = self.list("MachineSet")?;
        for deployment in self.list("MachineDeployment")? {
            self.tend_deployment(&deployment, &sets)?;
        }
        // The Machines are read after the sets, so no mark that came before a lower size is missed.
        let machines = self.list("Machine")?;
        for set in &sets {
            self.tend_set(set, machines.iter().filter(|machine| is_owned_by(machine, set)).collect())?;
        }
        let mut fleet = Fleet::new();
        for machine in &machines {
            self.tend_machine(machine, &mut fleet)?;
        }
        for pool in self.list("MachinePool")? {
            self.tend_pool(&pool, &mut fleet)?;
        }
        Ok(fleet)
    }

    fn tend_deployment(&self, deployment: &Value, sets: &[Value]) -> Result<(), String> {
        let is_first = |set: &&Value| is_owned_by(set, deployment) && set["metadata"]["annotations"][REVISION] == "1";
        let Some(set) = sets.iter().find(is_first) else {
            return self.create(&objects::machine_set(deployment, 1, replicas(deployment)));
        };
        if replicas(set) != replicas(deployment) {
            self.send("PATCH", &path_of(set), &json!({"spec": {"replicas": replicas(deployment)}}))?;
        }
        self.report(deployment, set["status"]["replicas"].as_u64().unwrap_or_default())
    }

    /// Machines that are being deleted count, both as present and as part of the surplus.
    fn tend_set(&mut self, set: &Value, mut machines: Vec<&Value>) -> Result<(), String> {
        for _ in machines.len() as u64..replicas(set) {
            let name = self.next_name(set);
            self.create(&objects::machine(set, &name))?;
        }
        machines.sort_by_key(|machine| {
            let is_marked = machine["metadata"]["annotations"][ClusterApi::DELETE_MARK].is_string();
            (!is_deleting(machine), !is_marked, machine["status"]["nodeRef"].is_object())
        });
        for machine in &machines[..machines.len().saturating_sub(replicas(set) as usize)] {
            self.send("DELETE", &path_of(machine), &json!({}))?;
        }
        self.report(set, machines.len() as u64)
    }

    fn tend_machine(&mut self, machine: &Value, fleet: &mut Fleet) -> Result<(), String> {
        let (name, path) = (name_of(machine), path_of(machine));
        let since = self.since.entry((name.into(), is_deleting(machine))).or_insert_with(Instant::now);
        if since.elapsed() < STEP_TIME {
            return Ok(());
        }
        if is_deleting(machine) {
            return self.send("PATCH", &path, &json!({"metadata": {"finalizers": null}}));
        }
        if machine["metadata"]["labels"][FAILS] == "true" {
            return self.send("PATCH", &format!("{path}/status"), &objects::failed(self.cluster_api.version));
        }
        if machine["spec"]["providerID"].is_null() {
            return self.send("PATCH", &path, &json!({"spec": {"providerID": provider_id(name)}}));
        }
        fleet.insert(name.into(), node(name));
        let has_joined = || self.workload.request("GET", &format!("/api/v1/nodes/{name}"), None);
        if machine["status"]["nodeRef"].is_null() && has_joined()?.status.is_success() {
            self.send("PATCH", &format!("{path}/status"), &objects::running(name))?;
        }
        Ok(())
    }

    /// The cloud scales a pool in by its oldest instances.
    fn tend_pool(&mut self, pool: &Value, fleet: &mut Fleet) -> Result<(), String> {
        let listed = pool["spec"]["providerIDList"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut names = Vec::from_iter(listed.map(node_name));
        if names.len() as u64 != replicas(pool) {
            names.drain(..names.len().saturating_sub(replicas(pool) as usize));
            names.resize_with(replicas(pool) as usize, || self.next_name(pool));
            let ids = Vec::from_iter(names.iter().map(|name| provider_id(name)));
            self.send("PATCH", &path_of(pool), &json!({"spec": {"providerIDList": ids}}))?;
        }
        fleet.extend(names.iter().map(|name| (name.clone(), node(name))));
        self.report(pool, names.len() as u64)
    }

    fn next_name(&mut self, owner: &Value) -> String {
        let group = owner["metadata"]["labels"]["group"].as_str().expect("an owner has its group's label");
        let created = self.created.entry(group.into()).or_default();
        *created += 1;
        format!("{group}-{}", *created - 1)
    }

    fn report(&self, object: &Value, replicas: u64) -> Result<(), String> {
        let status = json!({"replicas": replicas, "observedGeneration": object["metadata"]["generation"]});
        if object["status"] == status {
            return Ok(());
        }
        self.send("PATCH", &format!("{}/status", path_of(object)), &json!({"status": status}))
    }

    fn list(&self, kind: &str) -> Result<Vec<Value>, String> {
        let reply = self.cluster_api.api.request("GET", &self.cluster_api.collection(kind), None)?;
        reply.json()["items"].as_array().cloned().ok_or(reply.body)
    }

    fn create(&self, object: &Value) -> Result<(), String> {
        self.send("POST", &collection_of(object), object)
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> Result<(), String> {
        let reply = self.cluster_api.api.request(method, path, Some(body))?;
        if reply.status.is_success() { Ok(()) } else { Err(reply.body) }
    }
}

fn replicas(object: &Value) -> u64 {
    object["spec"]["replicas"].as_u64().unwrap_or_default()
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn is_owned_by(object: &Value, owner: &Value) -> bool {
    object["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
}

const SCALE_SETS: &str =
    "azure:///subscriptions/1/resourceGroups/lab/providers/Microsoft.Compute/virtualMachineScaleSets/";

fn group_and_number(node: &str) -> (&str, &str) {
    node.rsplit_once('-').expect("a node's name ends in its number")
}

/// Its last segment is the same for the first nodes of all groups.
fn provider_id(node: &str) -> String {
    let (group, number) = group_and_number(node);
    format!("{SCALE_SETS}{group}/virtualMachines/{number}")
}

fn node_name(provider_id: &str) -> String {
    provider_id.trim_start_matches(SCALE_SETS).replace("/virtualMachines/", "-")
}

fn node(name: &str) -> Value {
    nodes::on_another_cloud(name, group_and_number(name).0, &provider_id(name))
}
