//! Kubernetes objects with the bulk that real ones have.

use serde_json::{Value, json};
use tideline_cloudprovider::ResourceList;

use super::fleet::{Node, POOL, is_tainted};

pub const CREATED: &str = "2027-01-14T08:00:00Z";

pub fn node(node: Node) -> Value {
    let (group, mut labels) = (node.group, node.group.labels());
    labels.insert("kubernetes.io/hostname".into(), node.name());
    let quantities = |amounts: ResourceList| -> Value {
        amounts.iter().map(|(name, n)| (name, if name == "cpu" { format!("{n}m") } else { n.to_string() })).collect()
    };
    let taint = json!({"key": POOL, "value": group.pool.to_string(), "effect": "NoSchedule"});
    let image =
        |n| json!({"names": [format!("images.example.com/team/service-{n}@sha256:{n:064}")], "sizeBytes": 123_456_789});
    json!({
        "metadata": {"name": node.name(), "creationTimestamp": CREATED, "labels": labels},
        "spec": {
            "providerID": format!("aws:///{}/{}", group.zone, node.instance_id()),
            "taints": Vec::from_iter(is_tainted(group.pool).then_some(taint)),
        },
        "status": {
            "capacity": quantities(group.instance_type.capacity()),
            "allocatable": quantities(group.instance_type.allocatable()),
            "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": CREATED, "lastTransitionTime": CREATED}],
            "images": (0..30).map(image).collect::<Vec<_>>(),
        },
    })
}

/// A pod's spec, to which constraints can be added.
pub fn pod_spec(app: &str, millicores: i64, mebibytes: i64) -> Value {
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10, "failureThreshold": 3});
    let tolerate = |state| json!({"key": format!("node.kubernetes.io/{state}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    json!({
        "containers": [{
            "name": "main",
            "image": format!("images.example.com/team/{app}:1.2.3"),
            "env": (0..12).map(|n| json!({"name": format!("OPTION_{n}"), "value": format!("{app}-{n}")})).collect::<Vec<_>>(),
            "ports": [{"containerPort": 8080, "protocol": "TCP"}],
            "resources": {"requests": {"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")}},
            "livenessProbe": probe,
            "readinessProbe": probe,
            "volumeMounts": [{"name": "settings", "mountPath": "/etc/settings"}],
        }],
        "volumes": [{"name": "settings", "configMap": {"name": app}}],
        "tolerations": [tolerate("not-ready"), tolerate("unreachable")],
    })
}

/// A pod in which `@name`, `@uid`, `@index` and `@node` are still to be filled in.
pub fn pod(namespace: &str, labels: &Value, owner: (&str, &str), mut spec: Value, bound: bool) -> String {
    let api_version = if owner.0 == "Job" { "batch/v1" } else { "apps/v1" };
    let condition =
        |kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": CREATED});
    let status = if bound {
        spec["nodeName"] = "@node".into();
        let container = json!({"name": "main", "ready": true, "restartCount": 0, "image": spec["containers"][0]["image"],
            "containerID": "containerd://@uid@uid", "state": {"running": {"startedAt": CREATED}}});
        let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(condition);
        json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]})
    } else {
        json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]})
    };
    let metadata = json!({
        "name": "@name", "namespace": namespace, "uid": "@uid", "creationTimestamp": CREATED, "labels": labels,
        "ownerReferences": [{"apiVersion": api_version, "kind": owner.0, "name": owner.1, "uid": owner.1, "controller": true}],
        "managedFields": [{"manager": "kube-controller-manager", "fieldsV1": {"f:spec": field_set(&spec), "f:status": field_set(&status)}}],
    });
    json!({"metadata": metadata, "spec": spec, "status": status}).to_string()
}

fn field_set(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| (format!("f:{name}"), field_set(value))).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(at, item)| (format!("k:{{\"n\":{at}}}"), field_set(item))).collect()
        }
        _ => json!({}),
    }
}

/// A bound claim and its volume.
pub fn storage(namespace: &str, claim: &str, serial: usize, zone: &str) -> [(&'static str, Value); 2] {
    let (volume, size) = (format!("pvc-{serial:036}"), json!({"storage": "10Gi"}));
    let in_zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]});
    let bound = json!({
        "metadata": {"name": claim, "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": volume, "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}},
        "status": {"phase": "Bound"},
    });
    let backing = json!({
        "metadata": {"name": volume},
        "spec": {"accessModes": ["ReadWriteOnce"], "capacity": size, "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": format!("vol-{serial:017x}")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}}},
        "status": {"phase": "Bound"},
    });
    [("PersistentVolumeClaim", bound), ("PersistentVolume", backing)]
}
