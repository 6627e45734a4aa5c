//! Requests in all their forms, and host ports.

use serde_json::{Value, json};

use super::{Mix, RUNTIME_CLASS, overhead};
use crate::model::random::Random;

pub fn spec(random: &Random, mix: Mix) -> Value {
    let (requesting, host_network) = (random.chance(mix.requests), random.chance(15));
    let pod_level = requesting && random.chance(20);
    let container = |name: String, first: bool, sidecar: bool| {
        json!({
            "name": name,
            "image": "pause",
            "restartPolicy": sidecar.then_some("Always"),
            "resources": (requesting && random.chance(80)).then(|| resources(random, pod_level)),
            "ports": (first && random.chance(mix.ports)).then(|| [port(random, host_network)]),
        })
    };
    let overhead = (requesting && random.chance(20)).then(overhead);
    json!({
        "containers": random.several(1..=2, |at| container(format!("app-{at}"), at == 0, false)),
        "initContainers": random.maybe(40, || random.several(1..=3, |at| container(format!("init-{at}"), at == 0, random.chance(50)))),
        "resources": pod_level.then(|| pod_resources(random)),
        "runtimeClassName": overhead.as_ref().map(|_| RUNTIME_CLASS),
        "overhead": overhead,
        "hostNetwork": host_network,
    })
}

fn amounts(random: &Random) -> Value {
    json!({
        "cpu": random.maybe_pick(80, &["0", "250m", "0.5", "500m", "1", "1500m"]),
        "memory": random.pick(&["0", "400m", "256Mi", "512Mi", "1Gi", "1.1Gi", "5e8"]),
    })
}

/// `small` keeps all containers together within any pod-level amount.
fn resources(random: &Random, small: bool) -> Value {
    let mut amounts =
        if small { json!({"cpu": random.maybe(60, || "100m"), "memory": "64Mi"}) } else { amounts(random) };
    amounts["ephemeral-storage"] = json!(random.maybe_pick(15, &["1Gi", "2Gi"]));
    let mut resources = match random.below(3) {
        0 => json!({"limits": amounts}),
        1 if !small => json!({"requests": amounts, "limits": {"cpu": "8"}}),
        _ => json!({"requests": amounts}),
    };
    resources["limits"]["nvidia.com/gpu"] = json!(random.maybe_pick(12, &["0", "1", "2"]));
    resources["limits"]["hugepages-2Mi"] = json!(random.maybe(if small { 35 } else { 12 }, || "2Mi"));
    resources
}

fn pod_resources(random: &Random) -> Value {
    let amounts =
        random.pick(&[json!({"cpu": "1500m"}), json!({"memory": "2Gi"}), json!({"cpu": "2", "memory": "1Gi"})]);
    let mut resources = json!({random.pick(&["requests", "limits"]): amounts});
    resources["limits"]["hugepages-2Mi"] = json!(random.maybe(35, || "10Mi"));
    resources
}

fn port(random: &Random, host_network: bool) -> Value {
    let number = random.pick(&[80, 80, 443]);
    json!({
        "containerPort": number,
        "hostPort": random.maybe(if host_network { 30 } else { 90 }, || number),
        "protocol": random.maybe_pick(40, &["TCP", "UDP"]),
        "hostIP": random.maybe_pick(50, &["0.0.0.0", "10.0.0.1", "10.0.0.2", "::"]),
    })
}

/// What a kubelet might report: mostly nothing, else an end or a resize under way.
pub fn status(random: &Random, spec: &Value) -> Value {
    if random.chance(6) {
        return json!({"phase": random.pick(&["Succeeded", "Failed"])});
    }
    if spec["containers"][0]["resources"].is_null() || random.chance(60) {
        return Value::Null;
    }
    let statuses = |list: &str| {
        Vec::from_iter(spec[list].as_array().into_iter().flatten().map(|container| {
            json!({
                "name": container["name"],
                "resources": random.maybe(80, || json!({"requests": amounts(random)})),
                "allocatedResources": random.maybe(60, || amounts(random)),
            })
        }))
    };
    let pending = |reason| json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
    json!({
        "phase": "Running",
        "containerStatuses": statuses("containers"),
        "initContainerStatuses": statuses("initContainers"),
        "conditions": random.maybe_pick(60, &["Infeasible", "Deferred"]).map(pending),
    })
}
