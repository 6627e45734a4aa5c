//! Objects that an API server accepts, and that between them set every field of the protobuf schema.

use serde_json::{Value, json};

use crate::decode::fixtures::manifest;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const THEN: &str = "2024-05-06T07:08:09Z";

/// The fields of the schema that nodes never have, and those that Kubernetes 1.34 lacks or drops.
pub const UNSET_FIELDS: [&str; 8] = [
    "Node.metadata.generation",
    "Node.metadata.namespace",
    "Node.status.declaredFeatures",
    "Pod.spec.containers.restartPolicy",
    "Pod.spec.containers.restartPolicyRules",
    "Pod.spec.initContainers.restartPolicyRules",
    "Pod.status.allocatedResources",
    "Pod.status.resources",
];

pub fn all() -> Vec<Value> {
    let controllers = [
        controller("ReplicaSet", json!({"replicas": 7}), json!({"replicas": 5, "readyReplicas": 3})),
        controller(
            "StatefulSet",
            json!({"replicas": 7, "podManagementPolicy": "Parallel"}),
            json!({"replicas": 5, "readyReplicas": 3}),
        ),
        controller(
            "Job",
            json!({"parallelism": 4, "completions": 9, "suspend": true, "manualSelector": true}),
            json!({"active": 2, "succeeded": 3}),
        ),
    ];
    [running_pod(), gated_pod(), nominated_pod(), node()].into_iter().chain(controllers).collect()
}

pub fn classes() -> [Value; 2] {
    [
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"},
            "value": -7, "preemptionPolicy": "Never"}),
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandboxed"},
            "handler": "sandboxed", "overhead": {"podFixed": {"cpu": "250m"}}}),
    ]
}

/// The finalizer keeps the object once it has been deleted.
fn metadata() -> Value {
    json!({
        "labels": {"app": "web", "tier": "", "version": "2"},
        "annotations": {"tideline.io/note": "\"quoted\" \\ é\n", "example.com/unread": "x"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "1", "controller": true}],
        "finalizers": ["example.com/keep"],
    })
}

fn condition(kind: &str) -> Value {
    json!([{"type": kind, "status": "False", "reason": "Because", "lastTransitionTime": THEN}])
}

fn running_pod() -> Value {
    let resources = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "1500m", "memory": "1Gi"}});
    let container = |name: &str, port: u16| {
        json!({
            "name": name, "image": "pause", "resources": resources, "restartPolicy": "Always",
            "restartPolicyRules": [{"action": "Restart", "exitCodes": {"operator": "In", "values": [1]}}],
            "ports": [{"containerPort": port, "hostPort": port + 1, "protocol": "UDP", "hostIP": "10.0.0.1"}],
        })
    };
    let container_status =
        |name: &str| json!([{"name": name, "allocatedResources": {"cpu": "1"}, "resources": resources}]);
    let spec = json!({
        "nodeName": "a", "schedulerName": "volcano", "priorityClassName": "low", "runtimeClassName": "sandboxed",
        "terminationGracePeriodSeconds": 45, "nodeSelector": {"pool": "web"}, "hostUsers": true,
        "containers": [container("main", 80)], "initContainers": [container("sidecar", 90)],
        "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "4"}},
        "tolerations": [{"key": "spot", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}],
        "resourceClaims": [{"name": "one", "resourceClaimName": "gpu"}, {"name": "two", "resourceClaimTemplateName": "gpus"}],
        "volumes": volumes(), "affinity": affinity(),
        "topologySpreadConstraints": [{
            "maxSkew": 2, "minDomains": 3, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector(), "matchLabelKeys": ["version"], "nodeAffinityPolicy": "Ignore",
            "nodeTaintsPolicy": "Honor",
        }],
    });
    let status = json!({
        "phase": "Running", "startTime": THEN, "conditions": condition("Ready"), "resize": "Infeasible",
        "containerStatuses": container_status("main"), "initContainerStatuses": container_status("sidecar"),
        "resourceClaimStatuses": [{"name": "two", "resourceClaimName": "made"}],
    });
    manifest("Pod", "running", json!({"metadata": metadata(), "spec": spec, "status": status}))
}

fn volumes() -> Value {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!([
        {"name": "a", "hostPath": {"path": "/data"}},
        {"name": "b", "emptyDir": {"medium": "Memory"}},
        {"name": "c", "gcePersistentDisk": {"pdName": "disk", "readOnly": true}},
        {"name": "d", "awsElasticBlockStore": {"volumeID": "vol-1", "readOnly": true}},
        {"name": "e", "iscsi": {"targetPortal": "10.0.0.2", "iqn": "iqn.2001-04.com.example:disk", "lun": 0, "readOnly": true}},
        {"name": "f", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "g", "rbd": {"monitors": ["10.0.0.3"], "image": "disk", "pool": "fast", "readOnly": true}},
        {"name": "h", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}},
    ])
}

fn selector() -> Value {
    json!({"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "team", "operator": "In", "values": ["a", "b"]}]})
}

fn affinity() -> Value {
    let term = json!({
        "labelSelector": selector(), "namespaces": ["shop", "mail"], "namespaceSelector": selector(),
        "topologyKey": "zone", "matchLabelKeys": ["version"], "mismatchLabelKeys": ["tenant"],
    });
    let nodes = json!({
        "matchExpressions": selector()["matchExpressions"],
        "matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}],
    });
    // An empty selector selects every pod, and an absent one none.
    let everything = json!({"labelSelector": {}, "topologyKey": "rack"});
    json!({
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [nodes]}},
        "podAffinity": {REQUIRED: [term, {"topologyKey": "rack"}]},
        "podAntiAffinity": {REQUIRED: [term, everything]},
    })
}

fn plain_spec() -> Value {
    json!({"containers": [{"name": "main", "image": "pause"}]})
}

fn gated_pod() -> Value {
    let mut spec = plain_spec();
    spec["schedulingGates"] = json!([{"name": "quota"}]);
    spec["hostNetwork"] = true.into();
    manifest("Pod", "gated", json!({"spec": spec}))
}

fn nominated_pod() -> Value {
    manifest("Pod", "nominated", json!({"spec": plain_spec(), "status": {"nominatedNodeName": "a"}}))
}

fn node() -> Value {
    let spec = json!({
        "providerID": "aws:///a/i-1", "unschedulable": true,
        "taints": [{"key": "spot", "value": "yes", "effect": "NoExecute"}],
    });
    let status = json!({"capacity": {"cpu": "4"}, "allocatable": {"cpu": "3920m"}, "conditions": condition("Ready")});
    manifest("Node", "a", json!({"metadata": metadata(), "spec": spec, "status": status}))
}

fn controller(kind: &str, mut spec: Value, mut status: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": "web"}});
    spec["template"] = json!({"metadata": {"labels": {"app": "web"}}, "spec": plain_spec()});
    spec["template"]["spec"]["restartPolicy"] = if kind == "Job" { "Never" } else { "Always" }.into();
    status["conditions"] = condition("Odd");
    manifest(kind, "web", json!({"metadata": metadata(), "spec": spec, "status": status}))
}
