//! What is in deploy/, applied to a real API server, with the binary run as its Deployment would run it.

use serde_json::{Value, json};
use tideline_lab::{Group, Workload, World, until};

use crate::chart_release::{Release, restrict, run_as};
use crate::support::*;

#[test]
fn the_manifest_and_the_priority_example_are_enough_to_scale_up_and_drain() {
    let manifest = shipped_text("tideline.yaml").replace("YOUR-CLUSTER-NAME", "lab");
    let yaml = format!("{manifest}\n---\n{}", shipped_text("priority-expander.yaml"));
    let world = world();
    restrict(&world, "kube-system");
    for object in serde_saphyr::from_multiple::<Value>(&yaml).unwrap() {
        world.api().apply(&object);
    }
    scale_up_and_drain(&world, "kube-system", &["--expander=priority"]);
}

#[test]
fn the_packaged_chart_is_enough_to_scale_up_and_drain_from_a_namespace_of_its_own() {
    let world = world();
    let values = json!({
        "autoDiscovery": {"clusterName": "lab"},
        "extraArgs": {"expander": "priority,least-waste", "enable-node-overlays": true, "capacity-quotas-enabled": 1},
        "customArgs": ["--enable-provisioning-requests", "--capacity_buffer_controller_enabled=1"],
        "expanderPriorities": {"50": ["spot"], "10": [".*"]},
    });
    restrict(&world, "autoscaling");
    Release::install(&world.control_plane, &values.to_string());
    scale_up_and_drain(&world, "autoscaling", &[]);
}

/// Returns the spec of the pod that the installed Deployment makes, once that pod runs.
pub fn running_pod(world: &World, namespace: &str) -> Value {
    let budgets = format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets");
    until("the pod is admitted, runs and is covered by its budget", || {
        world.api().list(&budgets).iter().any(|budget| budget["status"]["currentHealthy"] == 1)
    });
    world.api().list(&format!("/api/v1/namespaces/{namespace}/pods"))[0]["spec"].take()
}

/// The installed objects must prefer groups with `spot` in their name.
fn scale_up_and_drain(world: &World, namespace: &str, more_flags: &[&str]) {
    let system = world.add_group(Group::new("system", "m5.large").size(1).undiscoverable());
    // Only its priority speaks for the larger type.
    world.add_group(Group::new("workers-spot-a", "m5.2xlarge"));
    world.add_group(Group::new("workers-on-demand-a", "m5.xlarge"));
    let pod = running_pod(world, namespace);
    let container = &pod["containers"][0];
    let tideline = run_as(world, namespace, &pod, more_flags);

    world.deploy(Workload::deployment("sale", 1, "3").safe_to_evict(false));
    tideline.until("the sale runs", || world.running("sale") == 1);
    assert_eq!((world.aws.desired("workers-spot-a"), world.aws.desired("workers-on-demand-a")), (1, 0));
    world.deploy_on(&world.hosts("sale")[0], Workload::deployment("web", 1, "200m"));
    world.scale("sale", 0);
    tideline.until("the node is removed", || world.aws.desired("workers-spot-a") == 0);
    tideline.until("its pod runs elsewhere", || world.hosts("web") == system);
    expect_status_event(world, "ScaleDown", "removed with drain");
    assert_eq!(tideline.get(text(&container["livenessProbe"]["httpGet"]["path"])).status, 200);
    world.api().get(&format!("/api/v1/namespaces/{namespace}/configmaps/cluster-autoscaler-status"));

    let policy: Value = serde_json::from_str(&shipped_text("iam-policy.json")).unwrap();
    let allowed: Vec<_> =
        items(&policy["Statement"]).iter().flat_map(|each| items(&each["Action"])).map(text).collect();
    for call in world.aws.calls("") {
        assert!(allowed.contains(&call.action.as_str()), "the IAM policy lacks {}", call.action);
    }
    assert_nothing_forbidden(world);
    world.assert_no_harm();
}
