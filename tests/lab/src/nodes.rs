//! The Node objects that the stand-in kubelets register.

use serde_json::{Value, json};

use crate::aws::{DISK_GIB, IMAGE, Instance, Launch, REGION};
use crate::now;

/// Elsewhere than on AWS, every node has this size.
pub(crate) const OTHER_CLOUDS_CPU: &str = "4";
pub(crate) const OTHER_CLOUDS_MEMORY: &str = "16Gi";

/// The Node that an EKS image registers: the kernel and the kubelet keep a good part of the advertised size.
pub(crate) fn on_ec2(name: &str, instance: &Instance) -> Value {
    let Instance { id, zone, group } = instance;
    let (cores, advertised_mib, pods, reserved_millicores) = match group.instance_type.as_str() {
        "m5.large" => (2, 8192, 29, 70),
        "m5.xlarge" => (4, 16384, 58, 80),
        "m5.2xlarge" => (8, 32768, 58, 90),
        "p4d.24xlarge" => (96, 1_179_648, 250, 310),
        other => panic!("the stand-in kubelets do not know the size of {other}"),
    };
    let memory_mib = advertised_mib * 95 / 100;
    let mut labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": group.instance_type,
        "topology.kubernetes.io/region": REGION,
        "topology.kubernetes.io/zone": zone,
    });
    for (key, value) in &group.labels {
        labels[key] = json!(value);
    }
    if group.launch == Launch::ManagedNodeGroup {
        labels["eks.amazonaws.com/nodegroup"] = json!(group.node_group);
        labels["eks.amazonaws.com/nodegroup-image"] = json!(IMAGE);
        labels["eks.amazonaws.com/sourceLaunchTemplateId"] = json!(format!("lt-{}", group.node_group));
        labels["eks.amazonaws.com/sourceLaunchTemplateVersion"] = json!("1");
        labels["eks.amazonaws.com/capacityType"] = json!("ON_DEMAND");
    }
    let taints: Vec<_> =
        group.taints.iter().map(|(key, value)| json!({"key": key, "value": value, "effect": "NoSchedule"})).collect();
    let mut node = json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("aws:///{zone}/{id}"), "taints": taints},
        "status": {
            "capacity": {
                "cpu": cores.to_string(),
                "memory": format!("{memory_mib}Mi"),
                "ephemeral-storage": format!("{DISK_GIB}Gi"),
                "pods": pods.to_string(),
            },
            "allocatable": {
                "cpu": format!("{}m", cores * 1000 - reserved_millicores),
                "memory": format!("{}Mi", memory_mib - (255 + 11 * pods) - 100),
                "ephemeral-storage": format!("{}Gi", DISK_GIB * 9 / 10 - 1),
                "pods": pods.to_string(),
            },
            "conditions": ready(),
        },
    });
    for (resource, count) in &group.devices {
        node["status"]["capacity"][resource] = json!(count.to_string());
        node["status"]["allocatable"][resource] = json!(count.to_string());
    }
    node
}

/// A Node that has no zone and no instance type, as on many small clouds.
pub(crate) fn on_another_cloud(name: &str, pool: &str, provider_id: &str) -> Value {
    let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "pool": pool});
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": provider_id},
        "status": {
            "capacity": {"cpu": OTHER_CLOUDS_CPU, "memory": OTHER_CLOUDS_MEMORY, "pods": "110"},
            "allocatable": {"cpu": "3900m", "memory": "15Gi", "pods": "110"},
            "conditions": ready(),
        },
    })
}

/// The Node that Fargate registers for one pod. It belongs to no group, and its provider id names no instance.
pub(crate) fn on_fargate(name: &str, task: &str) -> Value {
    let (zone, compute_type) = (format!("{REGION}a"), "eks.amazonaws.com/compute-type");
    let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": zone, compute_type: "fargate"});
    let taint = json!({"key": compute_type, "value": "fargate", "effect": "NoSchedule"});
    let size = json!({"cpu": "2", "memory": "3700Mi", "pods": "1"});
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("aws:///{zone}/{task}/{name}"), "taints": [taint]},
        "status": {"capacity": size, "allocatable": size, "conditions": ready()},
    })
}

fn ready() -> Value {
    json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": now(), "lastTransitionTime": now()}])
}
