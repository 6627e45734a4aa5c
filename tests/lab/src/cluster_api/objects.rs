//! A group as a test describes it, and the objects that Cluster API has for it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::nodes::{OTHER_CLOUDS_CPU, OTHER_CLOUDS_MEMORY};
use crate::now;

pub(super) const API_GROUP: &str = "cluster.x-k8s.io";
pub(super) const INFRASTRUCTURE_GROUP: &str = "infrastructure.cluster.x-k8s.io";
pub(super) const TEMPLATE_KIND: &str = "LabMachineTemplate";
/// This differs from Cluster API's own version, as it does for most infrastructure providers.
pub(super) const TEMPLATE_VERSION: &str = "v1alpha7";
pub(super) const NAMESPACE: &str = "fleet";
pub(super) const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
/// A label of the Machines that are to fail.
pub(super) const FAILS: &str = "fails";
const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApiVersion {
    V1beta1,
    V1beta2,
}

impl ApiVersion {
    pub(super) fn name(self) -> &'static str {
        if self == Self::V1beta1 { "v1beta1" } else { "v1beta2" }
    }

    pub(super) fn api_version(self) -> String {
        format!("{API_GROUP}/{}", self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupKind {
    MachineDeployment,
    MachineSet,
    /// The stand-in's pools have no Machines.
    MachinePool,
}

impl GroupKind {
    pub(super) const ALL: [Self; 3] = [Self::MachineDeployment, Self::MachineSet, Self::MachinePool];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::MachineDeployment => "MachineDeployment",
            Self::MachineSet => "MachineSet",
            Self::MachinePool => "MachinePool",
        }
    }
}

#[derive(Clone, Debug)]
pub struct MachineGroup {
    kind: GroupKind,
    name: String,
    cluster: String,
    replicas: u32,
    annotations: BTreeMap<String, String>,
    fails: bool,
}

impl MachineGroup {
    /// An empty MachineDeployment of up to ten Machines with 4 CPUs, which only its infrastructure template states. Its
    /// nodes have the label `pool=<name>`.
    pub fn new(name: &str) -> Self {
        let group = Self {
            kind: GroupKind::MachineDeployment,
            name: name.into(),
            cluster: "shop".into(),
            replicas: 0,
            annotations: BTreeMap::new(),
            fails: false,
        };
        group.bounds("0", "10").capacity("labels", &format!("pool={name}"))
    }

    pub fn kind(self, kind: GroupKind) -> Self {
        Self { kind, ..self }
    }

    pub fn size(self, replicas: u32) -> Self {
        Self { replicas, ..self }
    }

    pub fn in_cluster(self, cluster: &str) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// Its Machines fail before they have a node.
    pub fn failing(self) -> Self {
        Self { fails: true, ..self }
    }

    pub fn bounds(self, min: &str, max: &str) -> Self {
        let key = |end| format!("{API_GROUP}/cluster-api-autoscaler-node-group-{end}-size");
        self.annotated(&key("min"), min).annotated(&key("max"), max)
    }

    /// States the nodes' CPU and memory in annotations too.
    pub fn with_annotated_size(self) -> Self {
        self.capacity("cpu", OTHER_CLOUDS_CPU).capacity("memory", OTHER_CLOUDS_MEMORY)
    }

    /// Sets one of the annotations that describe a new node.
    pub fn capacity(self, key: &str, value: &str) -> Self {
        self.annotated(&format!("{CAPACITY}/{key}"), value)
    }

    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }
}

pub(super) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("an object has a name")
}

pub(super) fn infrastructure_template(group: &MachineGroup) -> Value {
    json!({
        "apiVersion": format!("{INFRASTRUCTURE_GROUP}/{TEMPLATE_VERSION}"),
        "kind": TEMPLATE_KIND,
        "metadata": {"name": group.name},
        "status": {"capacity": {"cpu": OTHER_CLOUDS_CPU, "memory": OTHER_CLOUDS_MEMORY}},
    })
}

pub(super) fn group(group: &MachineGroup, version: ApiVersion) -> Value {
    let MachineGroup { kind, name, cluster, replicas, annotations, fails } = group;
    let mut infrastructure = json!({"kind": TEMPLATE_KIND, "name": name});
    match version {
        ApiVersion::V1beta1 => {
            infrastructure["apiVersion"] = format!("{INFRASTRUCTURE_GROUP}/{TEMPLATE_VERSION}").into()
        }
        ApiVersion::V1beta2 => infrastructure["apiGroup"] = INFRASTRUCTURE_GROUP.into(),
    }
    let labels = json!({format!("{API_GROUP}/cluster-name"): cluster, "group": name, FAILS: fails.to_string()});
    let machine = json!({
        "clusterName": cluster,
        "version": "v1.34.1",
        "bootstrap": {"dataSecretName": format!("{name}-bootstrap")},
        "infrastructureRef": infrastructure,
    });
    let mut spec = json!({"clusterName": cluster, "replicas": replicas, "template": {"metadata": {"labels": labels}, "spec": machine}});
    if *kind != GroupKind::MachinePool {
        spec["selector"] = json!({"matchLabels": labels});
    }
    json!({
        "apiVersion": version.api_version(),
        "kind": kind.name(),
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": spec,
    })
}

/// As in Cluster API, the set inherits the annotations, and so looks like a group itself.
pub(super) fn machine_set(deployment: &Value, revision: u32, replicas: u64) -> Value {
    let mut set = owned_by(deployment, "MachineSet", &format!("{}-r{revision}", name_of(deployment)));
    set["metadata"]["annotations"] = deployment["metadata"]["annotations"].clone();
    set["metadata"]["annotations"][REVISION] = revision.to_string().into();
    set["spec"] = deployment["spec"].clone();
    set["spec"]["replicas"] = replicas.into();
    set
}

pub(super) fn machine(set: &Value, name: &str) -> Value {
    let mut machine = owned_by(set, "Machine", name);
    machine["metadata"]["finalizers"] = json!(["machine.cluster.x-k8s.io"]);
    machine["spec"] = set["spec"]["template"]["spec"].clone();
    machine
}

fn owned_by(owner: &Value, kind: &str, name: &str) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true,
        "name": name_of(owner), "uid": owner["metadata"]["uid"],
    });
    let labels = &owner["spec"]["template"]["metadata"]["labels"];
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": kind,
        "metadata": {"name": name, "labels": labels, "ownerReferences": [reference]},
    })
}

/// The status of a Machine that has a node. It is about as large as a real one.
pub(super) fn running(node: &str) -> Value {
    let conditions = [
        "Available",
        "Ready",
        "UpToDate",
        "BootstrapConfigReady",
        "InfrastructureReady",
        "NodeHealthy",
        "NodeReady",
        "HealthCheckSucceeded",
        "Updating",
        "Paused",
        "Deleting",
    ];
    let conditions = conditions.map(|name| {
        let status = if ["Updating", "Paused", "Deleting"].contains(&name) { "False" } else { "True" };
        json!({"type": name, "status": status, "reason": name, "message": "", "lastTransitionTime": now(), "observedGeneration": 2})
    });
    let addresses = [("InternalIP", "10.0.0.1"), ("InternalDNS", node), ("Hostname", node)];
    let node_info = json!({
        "architecture": "amd64", "operatingSystem": "linux", "osImage": "Ubuntu 24.04.3 LTS", "kernelVersion": "6.8.0",
        "containerRuntimeVersion": "containerd://2.1.4", "kubeletVersion": "v1.34.1", "kubeProxyVersion": "",
        "bootID": format!("{node:0>36}"), "machineID": format!("{node:0>32}"), "systemUUID": format!("{node:0>36}"),
    });
    json!({"status": {
        "phase": "Running",
        "nodeRef": {"name": node},
        "nodeInfo": node_info,
        "addresses": addresses.map(|(kind, address)| json!({"type": kind, "address": address})),
        "conditions": conditions,
    }})
}

/// The status of a Machine that the infrastructure has no room for.
pub(super) fn failed(version: ApiVersion) -> Value {
    let failure = json!({"failureReason": "InsufficientResources", "failureMessage": "no host has room"});
    json!({"status": if version == ApiVersion::V1beta1 { failure } else { json!({"deprecated": {"v1beta1": failure}}) }})
}
