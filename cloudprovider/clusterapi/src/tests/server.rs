//! Enough of an API server for the provider: discovery, paged lists, and updates with a precondition.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::{ClusterApiConfig, ClusterApiProvider, ManagementApi, ManagementError};

pub const WEB: &str = "MachineDeployment/fleet/web";
pub const MARK: &str = "cluster.x-k8s.io/delete-machine";
const KINDS: [&str; 5] = ["Machine", "MachineSet", "MachineDeployment", "MachinePool", "LabMachineTemplate"];

#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<Store>>);

#[derive(Default)]
pub struct Store {
    /// The objects by their resource's plural and their name.
    objects: BTreeMap<(String, String), Value>,
    last_version: u64,
    /// What a path that contains this text is answered with, in place of the truth.
    pub wrong_answer: Option<(&'static str, Result<&'static str, u16>)>,
}

impl Server {
    /// Has the MachineDeployment `web`, its MachineSet `web-set`, and the Machines `web-0` and so on.
    pub fn with_web(replicas: u32) -> Self {
        let server = Self::default();
        let mut store = server.store();
        store.add(group("MachineDeployment", "web", replicas));
        store.add(owned("web", group("MachineSet", "web-set", replicas)));
        (0..replicas).for_each(|number| store.add(machine("web-set", &format!("web-{number}"))));
        drop(store);
        server
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap()
    }

    pub fn provider(&self) -> ClusterApiProvider {
        ClusterApiProvider::new(Arc::new(self.clone()), ClusterApiConfig::default())
    }
}

/// A group of 0 to 2,000 Machines with 4 CPUs. An object's UID is its name.
pub fn group(kind: &str, name: &str, replicas: u32) -> Value {
    let annotations = json!({
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "2000",
        "capacity.cluster-autoscaler.kubernetes.io/cpu": "4",
        "capacity.cluster-autoscaler.kubernetes.io/memory": "16Gi",
    });
    json!({
        "kind": kind,
        "metadata": {"name": name, "annotations": annotations, "generation": 1},
        "spec": {"clusterName": "shop", "replicas": replicas},
        "status": {"replicas": replicas, "observedGeneration": 1},
    })
}

pub fn machine(owner: &str, name: &str) -> Value {
    let spec = json!({"providerID": format!("lab://{name}")});
    owned(
        owner,
        json!({"kind": "Machine", "metadata": {"name": name}, "spec": spec, "status": {"nodeRef": {"name": name}}}),
    )
}

pub fn owned(owner: &str, mut object: Value) -> Value {
    let kind = if object["kind"] == "Machine" { "MachineSet" } else { "MachineDeployment" };
    object["metadata"]["ownerReferences"] = json!([{"kind": kind, "uid": owner}]);
    object
}

fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

fn refusal(status: u16) -> ManagementError {
    ManagementError { status: Some(status), message: format!("status {status}") }
}

impl Store {
    pub fn add(&mut self, mut object: Value) {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        self.last_version += 1;
        object["metadata"]["resourceVersion"] = self.last_version.to_string().into();
        object["metadata"]["namespace"] = "fleet".into();
        object["metadata"]["uid"] = name.as_str().into();
        self.objects.insert((plural(object["kind"].as_str().unwrap()), name), object);
    }

    /// Names are unique across kinds.
    pub fn find(&self, name: &str) -> Option<&Value> {
        self.objects.values().find(|object| object["metadata"]["name"] == name)
    }

    pub fn replicas(&self, name: &str) -> u64 {
        self.find(name).unwrap()["spec"]["replicas"].as_u64().unwrap()
    }

    pub fn change(&mut self, name: &str, change: impl FnOnce(&mut Value)) {
        let before = self.find(name).unwrap();
        let mut object = before.clone();
        change(&mut object);
        if object["spec"] != before["spec"] {
            object["metadata"]["generation"] = (before["metadata"]["generation"].as_u64().unwrap_or(1) + 1).into();
        }
        if object != *before {
            self.add(object);
        }
    }

    pub fn annotate(&mut self, name: &str, key: &str, value: &str) {
        self.change(name, |object| object["metadata"]["annotations"][key] = value.into());
    }

    pub fn remove(&mut self, name: &str) {
        self.objects.retain(|(_, stored), _| stored != name);
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.objects.values().filter(|object| object["kind"] == kind).cloned().collect()
    }

    pub fn get(&self, url: &str) -> Result<Vec<u8>, ManagementError> {
        if let Some((_, answer)) = self.wrong_answer.filter(|(part, _)| url.contains(part)) {
            return answer.map(Into::into).map_err(refusal);
        }
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let answer = match Vec::from_iter(path.split('/').skip(3))[..] {
            [] => json!({"versions": [{"version": "v1beta2"}]}),
            [_] => json!({"resources": KINDS.map(|kind| json!({"name": plural(kind), "kind": kind}))}),
            [_, resource] | [_, "namespaces", _, resource] => self.page(resource, query),
            [.., name] => self.find(name).ok_or_else(|| refusal(404))?.clone(),
        };
        Ok(answer.to_string().into())
    }

    /// It does not apply label selectors, which only save the provider work.
    fn page(&self, resource: &str, query: &str) -> Value {
        let parameters = BTreeMap::from_iter(form_urlencoded::parse(query.as_bytes()));
        let only = parameters.get("fieldSelector").and_then(|selector| selector.strip_prefix("metadata.name="));
        let after = parameters.get("continue").map_or("", |name| name);
        let listed = self.objects.iter().filter(|((plural, name), _)| {
            plural == resource && name.as_str() > after && only.is_none_or(|only| name == only)
        });
        let limit = parameters["limit"].parse().unwrap();
        let items = Vec::from_iter(listed.map(|(_, object)| object).take(limit));
        let token = items.get(limit - 1).map_or(json!(""), |last| last["metadata"]["name"].clone());
        json!({"metadata": {"continue": token}, "items": items})
    }

    pub fn put(&mut self, url: &str, object: &Value) -> Result<(), ManagementError> {
        let name = object["metadata"]["name"].as_str().unwrap();
        let stored = self.find(name).ok_or_else(|| refusal(404))?;
        if stored["metadata"]["resourceVersion"] != object["metadata"]["resourceVersion"] {
            return Err(refusal(409));
        }
        if url.contains("/scale") {
            self.change(name, |stored| stored["spec"]["replicas"] = object["spec"]["replicas"].clone());
        } else {
            self.change(name, |stored| stored.clone_from(object));
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl ManagementApi for Server {
    async fn get(&self, path: &str) -> Result<Vec<u8>, ManagementError> {
        self.store().get(path)
    }

    async fn put(&self, path: &str, object: &Value) -> Result<(), ManagementError> {
        self.store().put(path, object)
    }
}
