//! Tolerations, node selectors, pod affinity and spread.

use serde_json::{Value, json};

use super::{APPS, EFFECTS, NAMESPACES, TAINT_KEYS, ZONES};
use crate::model::dice::Dice;
use crate::model::keys;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const TOPOLOGY_KEYS: [&str; 3] = [keys::HOSTNAME, keys::ZONE, "rack"];

pub fn add(dice: &Dice, percent: usize, nodes: &[String], spec: &mut Value) {
    let terms = || json!({REQUIRED: dice.several(1..=2, |_| pod_term(dice))});
    spec["tolerations"] = json!(dice.maybe(50, || dice.several(1..=3, |_| toleration(dice))));
    spec["nodeSelector"] = json!(dice.maybe(percent / 3, || {
        dice.pick(&[json!({"tier": "gold"}), json!({"tier": ""}), json!({"rack": "r1", keys::ZONE: "a"})])
    }));
    spec["affinity"] = json!({
        "nodeAffinity": dice.maybe(percent * 2 / 3, || json!({REQUIRED: node_selector(dice, nodes)})),
        "podAffinity": dice.maybe(percent * 2 / 3, terms),
        "podAntiAffinity": dice.maybe(percent * 2 / 3, terms),
    });
    spec["topologySpreadConstraints"] = json!(dice.maybe(percent * 3 / 2, || {
        Vec::from_iter(dice.subset(1..=2, &TOPOLOGY_KEYS).into_iter().map(|key| spread(dice, key)))
    }));
}

fn toleration(dice: &Dice) -> Value {
    let (key, effect) = (dice.pick(&TAINT_KEYS), dice.maybe_pick(40, &EFFECTS));
    match dice.below(6) {
        0 => json!({"operator": "Exists", "effect": effect}),
        1 => json!({"key": keys::UNSCHEDULABLE_TAINT, "operator": "Exists", "effect": effect}),
        2 | 3 => json!({"key": key, "operator": "Exists", "effect": effect}),
        _ => {
            let (operator, value) = (dice.maybe(50, || "Equal"), dice.maybe_pick(70, &["x", "y"]));
            json!({"key": key, "operator": operator, "value": value, "effect": effect})
        }
    }
}

fn expression(dice: &Dice, key: &str, values: &[&str]) -> Value {
    let operator = dice.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist"]);
    json!({"key": key, "operator": operator, "values": operator.ends_with("In").then(|| dice.subset(1..=2, values))})
}

pub fn node_selector(dice: &Dice, nodes: &[String]) -> Value {
    let label = |_| match dice.below(3) {
        0 => expression(dice, keys::ZONE, &ZONES),
        1 => expression(dice, "tier", &["gold", "silver", ""]),
        _ => {
            json!({"key": "generation", "operator": dice.pick(&["Gt", "Lt"]), "values": [dice.pick(&["1", "5", "07", "10", "old"])]})
        }
    };
    let field =
        |_| json!({"key": "metadata.name", "operator": dice.pick(&["In", "NotIn"]), "values": [dice.pick(nodes)]});
    let term = |_| {
        json!({
            "matchExpressions": dice.maybe(80, || dice.several(1..=2, label)),
            "matchFields": dice.maybe(25, || dice.several(1..=2, field)),
        })
    };
    json!({"nodeSelectorTerms": dice.several(1..=3, term)})
}

fn pod_selector(dice: &Dice) -> Option<Value> {
    dice.maybe(95, || match dice.below(10) {
        0 => json!({}),
        1..=4 => json!({"matchExpressions": [expression(dice, "app", &APPS)]}),
        _ => json!({"matchLabels": {"app": dice.pick(&APPS)}}),
    })
}

fn pod_term(dice: &Dice) -> Value {
    let selector = pod_selector(dice);
    let folding = selector.as_ref().and(dice.maybe_pick(35, &["matchLabelKeys", "mismatchLabelKeys"]));
    let teams = [json!({}), json!({"matchExpressions": [expression(dice, "team", &["red", "blue"])]})];
    let mut term = json!({
        "labelSelector": selector,
        "topologyKey": dice.pick(&TOPOLOGY_KEYS),
        "namespaces": dice.maybe(20, || dice.subset(1..=2, &NAMESPACES)),
        "namespaceSelector": dice.maybe_pick(25, &teams),
    });
    if let Some(field) = folding {
        term[field] = json!(["version"]);
    }
    term
}

fn spread(dice: &Dice, key: &str) -> Value {
    let (selector, hard) = (pod_selector(dice), dice.chance(90));
    json!({
        "topologyKey": key,
        "maxSkew": dice.pick(&[1, 1, 1, 2]),
        "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
        "minDomains": dice.maybe_pick(30, &[2, 3, 4]).filter(|_| hard),
        "matchLabelKeys": selector.as_ref().and(dice.maybe(25, || ["version"])),
        "labelSelector": selector,
        "nodeAffinityPolicy": dice.maybe_pick(50, &["Honor", "Ignore"]),
        "nodeTaintsPolicy": dice.maybe_pick(60, &["Honor", "Honor", "Ignore"]),
    })
}
