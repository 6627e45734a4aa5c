//! Removing nodes: which go, how they are drained, and how they are put back.

use serde_json::{Value, json};
use tideline_lab::{Group, Kubelets, Workload, World};

use crate::support::*;

#[test]
fn a_group_grows_from_zero_then_is_drained_and_shrunk_back_to_zero() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge"));
    world.deploy(Workload::daemon_set("agent", "100m"));
    let tideline = start(&world, &[]);

    world.deploy(Workload::deployment("sale", 3, "3"));
    tideline.until("the sale runs", || world.running("sale") == 3);
    assert_eq!(world.aws.desired("workers"), 3);
    let resizes = sizes_asked(&world, "workers");
    let nodes = world.hosts("sale");
    let [kept, drained, empty] = &nodes[..] else { unreachable!() };
    world.deploy_on(kept, Workload::deployment("pinned", 1, "200m").safe_to_evict(false));
    world.deploy_on(drained, Workload::deployment("web", 2, "200m"));
    let pinned = world.pods("pinned");

    // While evicted pods are still shutting down, their node is closed to others and its instance lives.
    world.scale("sale", 0);
    tideline.until("the sale's pods are gone", || world.pods("sale").is_empty());
    world.kubelets.hold_shutdowns(true);
    tideline.until("the evicted pods run elsewhere", || world.hosts("web") == [kept.as_str(); 2]);
    tideline.let_scan(3);
    assert!(has_taint(&world, drained, HARD_TAINT));
    assert_eq!(world.node(drained).unwrap()["spec"]["unschedulable"], true);
    assert!(world.aws.instances("workers").iter().any(|instance| Kubelets::node_name(instance) == *drained));

    world.kubelets.hold_shutdowns(false);
    tideline.until("both unneeded nodes are gone", || world.node(drained).is_none() && world.node(empty).is_none());
    tideline.let_scan(5);
    assert_eq!(world.aws.desired("workers"), 1);
    assert_eq!(world.pods("pinned"), pinned, "a pod that is not safe to evict keeps its node");

    expect_event(&world, "ScaleDown", "Pod", "web", "deleting pod for node scale down");
    expect_event(&world, "ScaleDown", "Node", drained, "marked the node as toBeDeleted/unschedulable");
    expect_status_event(&world, "ScaleDown", &format!("Scale-down: node {drained} removed with drain"));
    expect_status_event(&world, "ScaleDownEmpty", &format!("Scale-down: empty node {empty} removed"));
    assert_eq!(tideline.metric("scaled_down_nodes_total", &[("reason", "underutilized")]), Some(1.0));
    assert_eq!(tideline.metric("scaled_down_nodes_total", &[("reason", "empty")]), Some(1.0));
    assert_eq!(tideline.metric("evicted_pods_total", &[("eviction_result", "succeeded")]), Some(2.0));

    world.scale("pinned", 0);
    world.scale("web", 0);
    tideline.until("the group is empty", || world.aws.desired("workers") == 0);
    assert_eq!(sizes_asked(&world, "workers"), resizes, "instances are removed by id, never by lowering the size");
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

/// What a removal changes on a node. The soft taint is left out: it only says that the node is unneeded.
fn settings_of(world: &World, name: &str) -> Value {
    let node = world.node(name).unwrap();
    let taints: Vec<_> = items(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != SOFT_TAINT).collect();
    json!({
        "labels": node["metadata"]["labels"],
        "annotations": node["metadata"]["annotations"],
        "cordoned": node["spec"]["unschedulable"] == true,
        "taints": taints,
    })
}

#[test]
fn a_drain_that_a_budget_refuses_puts_the_node_back_and_leaves_an_operators_cordon() {
    let world = world();
    let nodes = world.add_group(Group::new("workers", "m5.xlarge").size(3));
    let [spare, open, cordoned] = &nodes[..] else { unreachable!() };
    disable_scale_down(&world, spare);
    for (node, app) in [(open, "ledger"), (cordoned, "journal")] {
        // The annotation gets the pod past planning, which leaves the budget to the Eviction API.
        world.deploy_on(node, Workload::deployment(app, 1, "200m").safe_to_evict(true));
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}});
        let budget = json!({"metadata": {"name": app}, "spec": spec});
        world.api().create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", &budget);
    }
    world.cordon(cordoned, true);
    let before = [open, cordoned].map(|node| settings_of(&world, node));
    let pods = || [world.pods("ledger"), world.pods("journal")];
    let pods_before = pods();

    let flags = ["--max-pod-eviction-time=4s", "--max-drain-parallelism=2", "--scale-down-delay-after-failure=1h"];
    let tideline = start(&world, &flags);
    for node in [open, cordoned] {
        expect_event(&world, "ScaleDownFailed", "Node", node, "failed to drain and delete node");
        tideline.until("the node is put back", || !has_taint(&world, node, HARD_TAINT));
    }
    tideline.let_scan(3);

    let requests = world.control_plane.requests();
    assert!(requests.iter().any(|request| request.resource == "pods/eviction" && request.status == 429));
    assert_eq!([open, cordoned].map(|node| settings_of(&world, node)), before);
    assert_eq!(pods(), pods_before);
    assert_eq!(world.aws.calls(TERMINATE).len(), 0);
    world.assert_no_harm();
}
