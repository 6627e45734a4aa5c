//! Tolerations, node selectors, pod affinity and spread.

use serde_json::{Value, json};

use super::{APPS, EFFECTS, NAMESPACES, TAINT_KEYS, ZONES};
use crate::model::keys;
use crate::model::random::Random;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const TOPOLOGY_KEYS: [&str; 3] = [keys::HOSTNAME, keys::ZONE, "rack"];

pub fn add(random: &Random, percent: usize, nodes: &[String], spec: &mut Value) {
    let terms = || json!({REQUIRED: random.several(1..=2, |_| pod_term(random))});
    spec["tolerations"] = json!(random.maybe(50, || random.several(1..=3, |_| toleration(random))));
    spec["nodeSelector"] = json!(random.maybe(percent / 3, || {
        random.pick(&[json!({"tier": "gold"}), json!({"tier": ""}), json!({"rack": "r1", keys::ZONE: "a"})])
    }));
    spec["affinity"] = json!({
        "nodeAffinity": random.maybe(percent * 2 / 3, || json!({REQUIRED: node_selector(random, nodes)})),
        "podAffinity": random.maybe(percent * 2 / 3, terms),
        "podAntiAffinity": random.maybe(percent * 2 / 3, terms),
    });
    spec["topologySpreadConstraints"] = json!(random.maybe(percent * 3 / 2, || {
        Vec::from_iter(random.subset(1..=2, &TOPOLOGY_KEYS).into_iter().map(|key| spread(random, key)))
    }));
}

fn toleration(random: &Random) -> Value {
    let (key, effect) = (random.pick(&TAINT_KEYS), random.maybe_pick(40, &EFFECTS));
    match random.below(6) {
        0 => json!({"operator": "Exists", "effect": effect}),
        1 => json!({"key": keys::UNSCHEDULABLE_TAINT, "operator": "Exists", "effect": effect}),
        2 | 3 => json!({"key": key, "operator": "Exists", "effect": effect}),
        _ => {
            let (operator, value) = (random.maybe(50, || "Equal"), random.maybe_pick(70, &["x", "y"]));
            json!({"key": key, "operator": operator, "value": value, "effect": effect})
        }
    }
}

fn expression(random: &Random, key: &str, values: &[&str]) -> Value {
    let operator = random.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist"]);
    json!({"key": key, "operator": operator, "values": operator.ends_with("In").then(|| random.subset(1..=2, values))})
}

pub fn node_selector(random: &Random, nodes: &[String]) -> Value {
    let label = |_| match random.below(3) {
        0 => expression(random, keys::ZONE, &ZONES),
        1 => expression(random, "tier", &["gold", "silver", ""]),
        _ => {
            json!({"key": "generation", "operator": random.pick(&["Gt", "Lt"]), "values": [random.pick(&["1", "5", "07", "10", "old"])]})
        }
    };
    let field =
        |_| json!({"key": "metadata.name", "operator": random.pick(&["In", "NotIn"]), "values": [random.pick(nodes)]});
    let term = |_| {
        json!({
            "matchExpressions": random.maybe(80, || random.several(1..=2, label)),
            "matchFields": random.maybe(25, || random.several(1..=2, field)),
        })
    };
    json!({"nodeSelectorTerms": random.several(1..=3, term)})
}

fn pod_selector(random: &Random) -> Option<Value> {
    random.maybe(95, || match random.below(10) {
        0 => json!({}),
        1..=4 => json!({"matchExpressions": [expression(random, "app", &APPS)]}),
        _ => json!({"matchLabels": {"app": random.pick(&APPS)}}),
    })
}

fn pod_term(random: &Random) -> Value {
    let selector = pod_selector(random);
    let folding = selector.as_ref().and(random.maybe_pick(35, &["matchLabelKeys", "mismatchLabelKeys"]));
    let teams = [json!({}), json!({"matchExpressions": [expression(random, "team", &["red", "blue"])]})];
    let mut term = json!({
        "labelSelector": selector,
        "topologyKey": random.pick(&TOPOLOGY_KEYS),
        "namespaces": random.maybe(20, || random.subset(1..=2, &NAMESPACES)),
        "namespaceSelector": random.maybe_pick(25, &teams),
    });
    if let Some(field) = folding {
        term[field] = json!(["version"]);
    }
    term
}

fn spread(random: &Random, key: &str) -> Value {
    let (selector, hard) = (pod_selector(random), random.chance(90));
    json!({
        "topologyKey": key,
        "maxSkew": random.pick(&[1, 1, 1, 2]),
        "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
        "minDomains": random.maybe_pick(30, &[2, 3, 4]).filter(|_| hard),
        "matchLabelKeys": selector.as_ref().and(random.maybe(25, || ["version"])),
        "labelSelector": selector,
        "nodeAffinityPolicy": random.maybe_pick(50, &["Honor", "Ignore"]),
        "nodeTaintsPolicy": random.maybe_pick(60, &["Honor", "Honor", "Ignore"]),
    })
}
