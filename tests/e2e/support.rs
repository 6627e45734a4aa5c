//! What the tests share: command lines, and readers for what the autoscaler writes to the cluster.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tideline_lab::{Autoscaler, Group, Invocation, World};

pub const STATUS_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler";
pub const HARD_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
pub const SOFT_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
pub const RESIZE: &str = "autoscaling:SetDesiredCapacity";
pub const TERMINATE: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";

/// What Cluster Autoscaler's chart passes.
pub const CHART_FLAGS: &[&str] = &[
    "--cloud-provider=aws",
    "--namespace=kube-system",
    Group::DISCOVERY_FLAG,
    "--logtostderr=true",
    "--stderrthreshold=info",
    "--v=4",
];

/// Flags that set timers to seconds where the defaults are minutes.
pub const SHORT_TIMERS: &[&str] = &[
    "--scan-interval=1s",
    "--scale-down-unneeded-time=3s",
    "--scale-down-delay-after-add=0s",
    "--scale-down-delay-after-delete=0s",
    "--scale-down-delay-after-failure=2s",
    "--unremovable-node-recheck-timeout=2s",
    "--node-delete-delay-after-taint=1s",
];

pub const KEEP_NODES: &str = "--scale-down-unneeded-time=1h";
/// The default port would be taken when two tests run at once.
pub const ANY_PAGE_PORT: &str = "--ui-address=127.0.0.1:0";

pub fn world() -> World {
    World::start(env!("CARGO_BIN_EXE_tideline"))
}

pub fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy").join(name)
}

pub fn shipped_text(name: &str) -> String {
    std::fs::read_to_string(shipped(name)).unwrap()
}

/// Applies the cluster-wide objects of a shipped file, with its roles bound to the account that the tests use.
pub fn grant_shipped_roles(world: &World, file: &str) {
    for mut object in serde_saphyr::from_multiple::<Value>(&shipped_text(file)).unwrap() {
        match text(&object["kind"]) {
            "ClusterRoleBinding" => object["subjects"][0]["name"] = "cluster-autoscaler".into(),
            "ClusterRole" | "CustomResourceDefinition" => {}
            _ => continue,
        }
        world.api().apply(&object);
    }
}

/// Adds the actions of a shipped IAM policy to Cluster Autoscaler's.
pub fn grant_shipped_policy(world: &World, file: &str) {
    let policy: Value = serde_json::from_str(&shipped_text(file)).unwrap();
    world.aws.grant(items(&policy["Statement"]).iter().flat_map(|statement| items(&statement["Action"])).map(text));
}

/// The chart's flags and short timers. Of two values for one flag, that in `flags` wins.
pub fn invocation(world: &World, flags: &[&str]) -> Invocation {
    world.invocation(&[CHART_FLAGS, SHORT_TIMERS, &[ANY_PAGE_PORT], flags].concat())
}

pub fn start(world: &World, flags: &[&str]) -> Autoscaler {
    world.run(&invocation(world, flags))
}

/// The status ConfigMap's YAML, or null.
pub fn status(world: &World) -> Value {
    let map = world.api().find(STATUS_MAP).unwrap_or_default();
    map["data"]["status"].as_str().map_or(Value::Null, |yaml| serde_saphyr::from_str(yaml).unwrap())
}

pub fn lease_holder(world: &World) -> Option<String> {
    let lease = world.api().find(LEASE)?;
    Some(text(&lease["spec"]["holderIdentity"]).to_owned()).filter(|holder| !holder.is_empty())
}

/// One group's part of the status, or null.
pub fn group_status(world: &World, group: &str) -> Value {
    items(&status(world)["nodeGroups"]).iter().find(|entry| entry["name"] == group).cloned().unwrap_or_default()
}

/// The messages of the events with this reason, about objects of this kind whose name starts with `name`.
pub fn events(world: &World, reason: &str, kind: &str, name: &str) -> Vec<String> {
    let selector = format!("source%3Dcluster-autoscaler,reason%3D{reason},involvedObject.kind%3D{kind}");
    let events = world.api().list(&format!("/api/v1/events?fieldSelector={selector}"));
    let about = events.iter().filter(|event| text(&event["involvedObject"]["name"]).starts_with(name));
    about.map(|event| text(&event["message"]).to_owned()).collect()
}

/// Waits for an event whose message contains `words`. An event is written some time after what it reports.
#[track_caller]
pub fn expect_event(world: &World, reason: &str, kind: &str, name: &str, words: &str) {
    tideline_lab::until(&format!("{kind} {name} has a {reason} event that says {words:?}"), || {
        events(world, reason, kind, name).iter().any(|message| message.contains(words))
    });
}

#[track_caller]
pub fn expect_status_event(world: &World, reason: &str, words: &str) {
    expect_event(world, reason, "ConfigMap", "cluster-autoscaler-status", words);
}

pub fn has_taint(world: &World, node: &str, key: &str) -> bool {
    world.node(node).is_some_and(|node| items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == key))
}

/// Makes a node a destination for evicted pods that is never removed itself.
pub fn disable_scale_down(world: &World, node: &str) {
    let annotations = serde_json::json!({"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"});
    world.api().patch(&format!("/api/v1/nodes/{node}"), &serde_json::json!({"metadata": {"annotations": annotations}}));
}

/// The sizes that a group was asked to take, in order, whatever came of the calls.
pub fn sizes_asked(world: &World, group: &str) -> Vec<u32> {
    let calls = world.aws.calls(RESIZE);
    let for_group = calls.iter().filter(|call| call.param("AutoScalingGroupName") == group);
    for_group.map(|call| call.param("DesiredCapacity").parse().unwrap()).collect()
}

#[track_caller]
pub fn assert_nothing_forbidden(world: &World) {
    let mut requests = world.control_plane.requests();
    assert!(!requests.is_empty(), "the audit log is empty");
    requests.retain(|request| request.status == 403);
    assert!(requests.is_empty(), "RBAC forbade these requests: {requests:#?}");
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
