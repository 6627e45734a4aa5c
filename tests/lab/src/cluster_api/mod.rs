//! Cluster API's kinds on a real API server, with a stand-in for its controllers.

mod controllers;
mod definitions;
mod objects;

use std::path::PathBuf;

use serde_json::{Value, json};

pub use self::controllers::Controllers;
use self::objects::NAMESPACE;
pub use self::objects::{ApiVersion, GroupKind, MachineGroup};
use crate::kubernetes::{Api, ControlPlane};
use crate::world::World;

/// The objects of one workload cluster in a management cluster.
#[derive(Clone)]
pub struct ClusterApi {
    api: Api,
    version: ApiVersion,
}

impl ClusterApi {
    /// The flag that finds this cluster's groups.
    pub const DISCOVERY_FLAG: &str = "--node-group-auto-discovery=clusterapi:namespace=fleet,clusterName=shop";
    pub const DELETE_MARK: &str = "cluster.x-k8s.io/delete-machine";

    /// Makes the control plane a management cluster that serves only this version.
    pub fn install(management: &ControlPlane, version: ApiVersion) -> Self {
        let api = management.api().clone();
        definitions::install(&api, version);
        api.create("/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE}}));
        Self { api, version }
    }

    /// Gives a service account in kube-system what Cluster Autoscaler's chart grants for Cluster API, and returns its
    /// kubeconfig. The chart grants no access to infrastructure templates, so users add that.
    pub fn chart_kubeconfig(management: &ControlPlane, account: &str, reads_templates: bool) -> PathBuf {
        for object in definitions::roles(account, reads_templates) {
            management.api().apply(&object);
        }
        management.service_account_kubeconfig("kube-system", account)
    }

    /// From now on Machines are created and deleted, and their nodes join the world's cluster.
    pub fn start_controllers(&self, world: &World) -> Controllers {
        Controllers::start(self.clone(), world)
    }

    pub fn add(&self, group: &MachineGroup) -> Value {
        self.create(&objects::infrastructure_template(group));
        self.create(&objects::group(group, self.version))
    }

    /// Adds a MachineDeployment with a running Machine for each node's name and provider id. It needs no controllers.
    pub fn add_running(&self, group: &MachineGroup, nodes: &[(String, String)]) {
        let deployment = self.add(&group.clone().size(nodes.len() as u32));
        let set = self.create(&objects::machine_set(&deployment, 1, nodes.len() as u64));
        for (node, provider_id) in nodes {
            let mut machine = objects::machine(&set, node);
            machine["spec"]["providerID"] = provider_id.as_str().into();
            self.api.patch(&format!("{}/status", path_of(&self.create(&machine))), &objects::running(node));
        }
    }

    #[track_caller]
    pub fn group(&self, name: &str) -> Value {
        let found =
            GroupKind::ALL.iter().find_map(|kind| self.api.find(&format!("{}/{name}", self.collection(kind.name()))));
        found.unwrap_or_else(|| panic!("there is no group {name}"))
    }

    #[track_caller]
    pub fn replicas(&self, group: &str) -> u64 {
        self.group(group)["spec"]["replicas"].as_u64().expect("a group has replicas")
    }

    /// The names of a group's Machines, which are also those of their nodes. Unless one has a delete mark, the first is
    /// deleted first.
    pub fn machines(&self, group: &str) -> Vec<String> {
        let machines = self.api.list(&format!("{}?labelSelector=group%3D{group}", self.collection("Machine")));
        machines.iter().map(|machine| objects::name_of(machine).to_owned()).collect()
    }

    #[track_caller]
    pub fn machine(&self, name: &str) -> Value {
        self.api.get(&format!("{}/{name}", self.collection("Machine")))
    }

    /// Applies a merge patch to a group or a Machine.
    pub fn patch(&self, object: &Value, patch: &Value) {
        self.api.patch(&path_of(object), patch);
    }

    /// Sets an annotation of a group or a Machine, or removes it.
    pub fn annotate(&self, object: &Value, key: &str, value: Option<&str>) {
        self.patch(object, &json!({"metadata": {"annotations": {key: value}}}));
    }

    /// While held, a MachineDeployment has a newer MachineSet that has no Machines yet.
    pub fn hold_rollout(&self, group: &str, held: bool) {
        let set = objects::machine_set(&self.group(group), 2, 0);
        if held { drop(self.create(&set)) } else { self.api.delete(&path_of(&set)) }
    }

    fn create(&self, object: &Value) -> Value {
        self.api.create(&collection_of(object), object)
    }

    fn collection(&self, kind: &str) -> String {
        collection_of(&json!({"apiVersion": self.version.api_version(), "kind": kind}))
    }
}

fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), objects::name_of(object))
}

fn collection_of(object: &Value) -> String {
    let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().expect("an object has a type"));
    format!("/apis/{version}/namespaces/{NAMESPACE}/{}s", kind.to_lowercase())
}
