//! `explain` on a cluster with a dozen managed node groups, as somebody on call reads it at 80 columns.
#![cfg(feature = "aws")]

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const EKS: &str = "-f tests/data/eks";
const CHECKOUT_POD: &str = "pod/checkout-7d9f8c6b5-x2k4p";
const CART_NODE: &str = "ip-10-0-30-127.ec2.internal";

/// Returns standard output, or standard error if the command fails.
fn run_with(columns: Option<&str>, arguments: &str, input: &Value) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
    command.env_clear().envs(columns.map(|columns| ("COLUMNS", columns))).args(arguments.split(' '));
    if !input.is_null() {
        command.args(["-f", "-"]);
    }
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It reads nothing unless it is given `-f -`.
    let _ = child.stdin.take().unwrap().write_all(input.to_string().as_bytes());
    let output = child.wait_with_output().unwrap();
    String::from_utf8(if output.status.success() { output.stdout } else { output.stderr }).unwrap()
}

fn text(object: &str, more_objects: &Value) -> String {
    run_with(Some("80"), &format!("explain {object} {EKS}"), more_objects)
}

#[track_caller]
fn json_of(arguments: &str, input: &Value) -> Value {
    let printed = run_with(None, &format!("{arguments} -o json"), input);
    serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{printed}"))
}

#[track_caller]
fn answer(object: &str, more_objects: &Value) -> Value {
    json_of(&format!("explain {object} {EKS}"), more_objects)
}

#[track_caller]
fn assert_says(said: impl ToString, words: &str) {
    let said = said.to_string();
    assert!(Vec::from_iter(said.split_whitespace()).join(" ").contains(words), "{words:?} is not in\n{said}");
}

fn pod(name: &str, requests: Value, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "main", "resources": {"requests": requests}}]);
    json!({"kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

fn controls(entries: Value) -> Value {
    json!({"kind": "ConfigMap", "metadata": {"name": "tideline-controls", "namespace": "kube-system"}, "data": entries})
}

#[test]
fn the_manual_shows_how_a_dozen_groups_are_folded() {
    let printed = text(CHECKOUT_POD, &Value::Null);
    let manual = std::fs::read_to_string("docs/commands.md").unwrap();
    assert!(manual.contains(&format!("```text\n{printed}```")), "{printed}");
}

#[test]
fn every_answer_fits_the_screen_and_the_json_is_complete_without_all() {
    let node = format!("node/{CART_NODE}");
    for object in [CHECKOUT_POD, "deploy/checkout", "sts/warehouse", "group/general-on-demand-a", &node] {
        let (short, full) = (text(object, &Value::Null), text(&format!("{object} --all"), &Value::Null));
        assert!(short.lines().count() <= 24 && short.contains("Add --all") && !full.contains("--all"), "{short}");
        assert!(short.lines().chain(full.lines()).all(|line| line.len() <= 80), "{short}{full}");
        let json = answer(object, &Value::Null);
        assert_eq!(json, answer(&format!("{object} --all"), &Value::Null));
        assert_says(short.split("\n\n").next().unwrap(), json["verdict"].as_str().unwrap());
    }
    let widest = |columns| {
        run_with(columns, &format!("explain {CHECKOUT_POD} --all {EKS}"), &Value::Null).lines().map(str::len).max()
    };
    assert!((Some(81)..=Some(120)).contains(&widest(None)) && widest(Some("0")) > Some(120));

    let why = answer(CHECKOUT_POD, &Value::Null);
    assert_eq!(why["groups"].as_array().unwrap().len(), 12);
    assert!(why["nearest"].as_str().unwrap().starts_with("eks-general-on-demand-a-"), "{why:#}");
    assert_eq!(why["summary"], "no group can grow for it");
}

#[test]
fn the_nearest_group_is_the_one_that_the_pod_was_meant_for() {
    let spread = json!([{
        "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "new"}},
    }]);
    let amd64 = json!({"pool": "general", "kubernetes.io/arch": "amd64"});
    for (requests, spec, outlook) in [
        // The GPU groups lack only a toleration too, and are the only ones large enough.
        (json!({"memory": "200Gi"}), json!({}), "no group fits; graviton-workers-a is nearest (too little memory)"),
        (json!({"nvidia.com/gpu": 1}), json!({}), "no group fits; gpu-inference is nearest (untolerated taint)"),
        (json!({"cpu": 1}), json!({"nodeSelector": {"pool": "gpu"}}), "gpu-inference is nearest (untolerated taint)"),
        (json!({"cpu": 6}), json!({"nodeSelector": {"pool": "spot"}}), "general-spot-b is nearest (too little cpu)"),
        (
            json!({"cpu": "3500m"}),
            json!({"nodeSelector": amd64, "topologySpreadConstraints": spread}),
            "group general-on-demand-a may fit, but is at its maximum size",
        ),
    ] {
        assert_says(&answer("pod/new", &pod("new", requests, spec))["verdict"], outlook);
    }
}

#[test]
fn a_backoff_and_a_learned_shape_name_the_command_that_ends_them() {
    let mut snapshot: Value = serde_json::from_str(&run_with(None, &format!("snapshot {EKS}"), &Value::Null)).unwrap();
    let mut groups = snapshot["groups"].as_array_mut().unwrap().iter_mut();
    let spot = groups.find(|group| group["name"].as_str().unwrap().starts_with("eks-general-spot-b-")).unwrap();
    spot["desired"] = 1.into();
    let revision = spot["template"]["revision"].clone();
    let name = spot["name"].as_str().unwrap().to_owned();
    let failure = json!({"id": "1", "age": {"secs": 0, "nanos": 0}, "cause": "noCapacity", "message": "None is left."});
    snapshot["cloud"]["launchFailures"] = json!({&name: failure});
    let spot_pod = pod("new", json!({"cpu": 1}), json!({"nodeSelector": {"pool": "spot"}}));
    let file = tempfile::NamedTempFile::new().unwrap();
    let explain = |object: &str, snapshot: &Value| {
        std::fs::write(&file, snapshot.to_string()).unwrap();
        run_with(Some("80"), &format!("explain {object} -f {}", file.path().display()), &spot_pod)
    };

    let (of_pod, of_group) = (explain("pod/new", &snapshot), explain(&format!("group/{name}"), &snapshot));
    assert_says(&of_pod, "group general-spot-b fits, but is in backoff");
    assert_says(&of_group, "Group general-spot-b cannot grow (in backoff)");
    assert_says(&of_group, "default/new not now: in backoff");
    for said in [of_pod, of_group] {
        assert!(said.contains("`tideline retry group/general-spot-b`"), "{said}");
        assert_says(said, "no capacity: None is left.");
    }

    // The group's last node, which is gone, had a taint that the group does not declare.
    let (taken_at, millis) = ("2026-10-02T00:00:00Z", 1_790_899_200_000_i64);
    let learned = json!({
        "seenAt": millis, "sawLaunch": true, "newestNode": "last", "labels": {"pool": "spot"},
        "taints": [{"key": "broken", "value": "", "effect": "NoSchedule"}], "revision": revision,
    });
    snapshot["state"] =
        json!({"version": 1, "savedAt": millis, "groups": {&name: {"learned": learned}}}).to_string().into();
    snapshot["takenAt"] = taken_at.into();
    let said = explain("pod/new", &snapshot);
    assert!(said.contains("`tideline retry group/general-spot-b --relearn`"), "{said}");
    assert_says(explain("group/general-spot-b", &snapshot), "learned from node last");
}

#[test]
fn a_pause_and_a_drain_say_who_asked_and_how_to_end_them() {
    let everywhere = controls(json!({"pause-all": "{pause: all, by: alice, reason: load test}"}));
    let new = pod("new", json!({"cpu": 1}), json!({"nodeSelector": {"pool": "spot"}}));
    let objects = json!([everywhere, new]);
    for (object, verdict) in [
        ("pod/new", "is pending: scale-up is paused."),
        (&format!("node/{CART_NODE}"), "stays: scale-down is paused"),
        ("group/general-on-demand-a", "cannot grow (paused), and cannot shrink (scale-down is paused)."),
    ] {
        let said = text(object, &objects);
        for words in [verdict, "all scaling is paused (by alice: load test)", "`tideline resume all`"] {
            assert_says(&said, words);
        }
    }

    let one_group = controls(json!({
        "pause-spot": "{pause: scale-up, group: general-spot-b}",
        "drain": format!("{{drain: {CART_NODE}, by: bob, reason: bad disk}}"),
    }));
    let objects = json!([one_group, new]);
    assert_says(text("pod/new", &objects), "group general-spot-b fits, but is paused");
    assert_says(text("pod/new", &objects), "`tideline resume scale-up --group general-spot-b`");
    assert_eq!(answer("group/graviton-workers-a", &objects)["canGrow"], true);
    let drained = text(&format!("node/{CART_NODE}"), &objects);
    assert_says(&drained, "on request (by bob: bad disk).");
    assert_says(&drained, &format!("`tideline drain node/{CART_NODE} --cancel`"));
}

#[test]
fn a_workload_is_told_by_its_pending_its_missing_and_its_running_pods() {
    let checkout = answer("deployment/checkout", &Value::Null);
    assert_says(&checkout["verdict"], "3 of 6 replicas are pending: group general-on-demand-a fits");
    assert_eq!([&checkout["scheduled"], &checkout["notCreated"]["count"]], [1, 2]);
    assert_eq!(checkout["pending"].as_array().unwrap().len(), 1);
    assert_says(&checkout["notCreated"]["fix"], "`kubectl -n shop describe replicaset/checkout-7d9f8c6b5`");
    assert_says(&answer("sts/warehouse", &Value::Null)["notCreated"]["message"], "once those before it are ready");
    assert_eq!(text("job/nightly-report", &Value::Null), "Job shop/nightly-report has completed.\n");

    let cart = answer("deploy/cart --namespace=shop", &Value::Null);
    assert_says(&cart["verdict"], "2 of 2 replicas have a node; it keeps 1 node from being removed");
    assert_says(&cart["keeps"][0]["reason"], "PodDisruptionBudget shop/cart");
    assert_eq!([&cart["keeps"][0]["nodes"], &cart["keeps"][0]["keptAnyway"]], [&json!([CART_NODE]), &json!([])]);

    assert_says(text("deploy/chekout", &Value::Null), r#"no Deployment named "chekout"; did you mean "checkout"?"#);
    assert_says(text("deploy/cart -n other", &Value::Null), "is not in namespace other, but in shop");
}

#[test]
fn a_deployment_is_found_without_its_replica_sets_and_before_it_is_applied() {
    let mut orphan = pod("api-66b8c-a", json!({"cpu": 1}), json!({}));
    orphan["metadata"]["labels"] = json!({"pod-template-hash": "66b8c"});
    orphan["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "api-66b8c", "controller": true}]);
    // In the first, the ReplicaSet is missing among others. In the second, it is inferred.
    for why in [answer("deploy/api", &orphan), json_of("explain deploy/api", &orphan)] {
        assert_says(&why["verdict"], "Deployment default/api: its only replica is pending");
    }

    let template = pod("cart", json!({"cpu": 2}), json!({}));
    let manifest = json!({
        "kind": "Deployment", "metadata": {"name": "cart", "namespace": "shop"},
        "spec": {"replicas": 30, "template": template},
    });
    let grown = answer("deploy/cart", &manifest);
    // With the new request, one of the two running replicas no longer fits its node.
    assert_says(&grown["verdict"], "29 of 30 replicas are pending");
    assert!(grown["notCreated"].is_null() && grown["pending"].as_array().unwrap().len() < 5, "{grown:#}");
}

#[test]
fn a_group_says_whether_it_can_grow_and_shrink_and_what_its_next_node_is() {
    let full = answer("group/general-on-demand-a", &Value::Null);
    assert_eq!(full, answer(&format!("group/{}", full["group"].as_str().unwrap()), &Value::Null));
    assert_eq!([&full["canGrow"], &full["canShrink"]], [false, true]);
    assert_eq!([&full["costPerHour"], &full["nextNode"]["costPerHour"]], [0.384, 0.192]);
    assert_eq!([&full["pending"][0]["outcome"], &full["pending"][1]["outcome"]], ["waits", "doesNotFit"]);
    assert_eq!([&full["nextNode"]["learnedFrom"], &full["kept"][0]["nodes"][0]], [CART_NODE, CART_NODE]);
    assert_says(&answer("group/system", &Value::Null)["verdict"], "cannot shrink (at its minimum size)");

    let gpu = answer("group/gpu-inference", &Value::Null);
    assert!(gpu["canGrow"] == true && gpu["nextNode"]["learnedFrom"].is_null(), "{gpu:#}");
    assert_eq!(gpu["nextNode"]["free"]["nvidia.com/gpu"], "1");
    // No pending pod fits this group, so no scan has tested the limit for it.
    assert_says(text("group/gpu-inference --cores-total=0:30", &Value::Null), "limit of 30 cores in --cores-total");

    let new = pod("new", json!({"cpu": 1}), json!({"nodeSelector": {"pool": "spot"}}));
    assert_says(text("group/general-spot-b", &new), "would grow by 1 node now");
    assert_says(text("group/gpu-inferense", &Value::Null), r#"did you mean "gpu-inference"?"#);
}
