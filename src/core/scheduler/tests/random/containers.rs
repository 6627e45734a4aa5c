//! Requests in all their forms, and host ports.

use serde_json::{Value, json};

use super::{Mix, RUNTIME_CLASS, overhead};
use crate::model::dice::Dice;

pub fn spec(dice: &Dice, mix: Mix) -> Value {
    let (requesting, host_network) = (dice.chance(mix.requests), dice.chance(15));
    let pod_level = requesting && dice.chance(20);
    let container = |name: String, first: bool, sidecar: bool| {
        json!({
            "name": name,
            "image": "pause",
            "restartPolicy": sidecar.then_some("Always"),
            "resources": (requesting && dice.chance(80)).then(|| resources(dice, pod_level)),
            "ports": (first && dice.chance(mix.ports)).then(|| [port(dice, host_network)]),
        })
    };
    let overhead = (requesting && dice.chance(20)).then(overhead);
    json!({
        "containers": dice.several(1..=2, |at| container(format!("app-{at}"), at == 0, false)),
        "initContainers": dice.maybe(40, || dice.several(1..=3, |at| container(format!("init-{at}"), at == 0, dice.chance(50)))),
        "resources": pod_level.then(|| pod_resources(dice)),
        "runtimeClassName": overhead.as_ref().map(|_| RUNTIME_CLASS),
        "overhead": overhead,
        "hostNetwork": host_network,
    })
}

fn amounts(dice: &Dice) -> Value {
    json!({
        "cpu": dice.maybe_pick(80, &["0", "250m", "0.5", "500m", "1", "1500m"]),
        "memory": dice.pick(&["0", "400m", "256Mi", "512Mi", "1Gi", "1.1Gi", "5e8"]),
    })
}

/// `small` keeps all containers together within any pod-level amount.
fn resources(dice: &Dice, small: bool) -> Value {
    let mut amounts = if small { json!({"cpu": dice.maybe(60, || "100m"), "memory": "64Mi"}) } else { amounts(dice) };
    amounts["ephemeral-storage"] = json!(dice.maybe_pick(15, &["1Gi", "2Gi"]));
    let mut resources = match dice.below(3) {
        0 => json!({"limits": amounts}),
        1 if !small => json!({"requests": amounts, "limits": {"cpu": "8"}}),
        _ => json!({"requests": amounts}),
    };
    resources["limits"]["nvidia.com/gpu"] = json!(dice.maybe_pick(12, &["0", "1", "2"]));
    resources["limits"]["hugepages-2Mi"] = json!(dice.maybe(if small { 35 } else { 12 }, || "2Mi"));
    resources
}

fn pod_resources(dice: &Dice) -> Value {
    let amounts = dice.pick(&[json!({"cpu": "1500m"}), json!({"memory": "2Gi"}), json!({"cpu": "2", "memory": "1Gi"})]);
    let mut resources = json!({dice.pick(&["requests", "limits"]): amounts});
    resources["limits"]["hugepages-2Mi"] = json!(dice.maybe(35, || "10Mi"));
    resources
}

fn port(dice: &Dice, host_network: bool) -> Value {
    let number = dice.pick(&[80, 80, 443]);
    json!({
        "containerPort": number,
        "hostPort": dice.maybe(if host_network { 30 } else { 90 }, || number),
        "protocol": dice.maybe_pick(40, &["TCP", "UDP"]),
        "hostIP": dice.maybe_pick(50, &["0.0.0.0", "10.0.0.1", "10.0.0.2", "::"]),
    })
}

/// What a kubelet might report: mostly nothing, else an end or a resize under way.
pub fn status(dice: &Dice, spec: &Value) -> Value {
    if dice.chance(6) {
        return json!({"phase": dice.pick(&["Succeeded", "Failed"])});
    }
    if spec["containers"][0]["resources"].is_null() || dice.chance(60) {
        return Value::Null;
    }
    let statuses = |list: &str| {
        Vec::from_iter(spec[list].as_array().into_iter().flatten().map(|container| {
            json!({
                "name": container["name"],
                "resources": dice.maybe(80, || json!({"requests": amounts(dice)})),
                "allocatedResources": dice.maybe(60, || amounts(dice)),
            })
        }))
    };
    let pending = |reason| json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
    json!({
        "phase": "Running",
        "containerStatuses": statuses("containers"),
        "initContainerStatuses": statuses("initContainers"),
        "conditions": dice.maybe_pick(60, &["Infeasible", "Deferred"]).map(pending),
    })
}
