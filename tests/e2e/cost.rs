//! The features that save money or replace nodes, each with only the permissions that deploy/ grants it.

use std::fs;

use serde_json::{Value, json};
use tideline_lab::{Group, Kubelets, Workload, World, until};

use crate::support::*;

const OVERLAYS: &str = "/apis/karpenter.sh/v1alpha1/nodeoverlays";

fn world_with_the_cost_policy() -> World {
    let world = world();
    grant_shipped_policy(&world, "iam-policy-cost.json");
    world
}

fn overlay(name: &str, group: &str, price: &str) -> Value {
    let requirements = json!([{"key": "karpenter.sh/nodepool", "operator": "In", "values": [group]}]);
    json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": name},
        "spec": {"requirements": requirements, "price": price}})
}

fn instance_of(world: &World, group: &str, node: &str) -> String {
    world.aws.instances(group).into_iter().find(|instance| Kubelets::node_name(instance) == node).unwrap()
}

#[test]
fn prices_come_from_aws_and_overlays_from_a_file_and_the_cluster() {
    let world = world_with_the_cost_policy();
    for (name, instance_type, price) in [("small", "m5.xlarge", 0.5), ("large", "m5.2xlarge", 0.3)] {
        world.add_group(Group::new(name, instance_type));
        world.aws.set_on_demand_price(instance_type, price);
    }
    world.add_group(Group::new("spot", "m5.large").spot().size(1).taint("spot", "true"));
    grant_shipped_roles(&world, "node-overlays.yaml");
    until("overlays are served", || world.api().find(OVERLAYS).is_some());
    let file = world.control_plane.write_file("overlays.yaml", "[]");
    let file_flag = format!("--overlay-file={}", file.display());
    let tideline = start(&world, &[KEEP_NODES, "--expander=price", "--enable-node-overlays", &file_flag]);
    let cost = |group| tideline.metric("tideline_node_group_cost_per_hour", &[("node_group", group)]);

    // By the built-in prices, the smaller type would be the cheaper.
    tideline.until("both lists are read", || {
        ["on-demand", "spot"].iter().all(|kind| {
            tideline.metric("tideline_price_age_seconds", &[("capacity_type", kind), ("source", "aws")]).is_some()
        })
    });
    world.deploy(Workload::deployment("web", 1, "3").one_to_a_node());
    tideline.until("the pod runs, and its node is counted", || world.running("web") == 1 && cost("large") == Some(0.3));
    assert_eq!((world.aws.desired("small"), cost("spot")), (0, Some(0.00001)), "moto has one price for all Spot");
    tideline.until("the requests are counted", || {
        tideline.metric("tideline_cost_per_requested_core_hour", &[]).is_some_and(|cost| (cost - 0.1).abs() < 0.001)
    });

    fs::write(&file, overlay("licence", "large", "2").to_string()).unwrap();
    tideline.until("the file is read again", || cost("large") == Some(2.0));
    fs::write(&file, overlay("licence", "large", "-1").to_string()).unwrap();
    tideline
        .until("the bad edit is reported", || tideline.log().contains("overlay licence: price \"-1\" is not a number"));
    world.scale("web", 2);
    tideline.until("the last good content still decides", || world.running("web") == 2 && cost("small") == Some(0.5));

    let ready = |name: &str| {
        let overlay = world.api().get(&format!("{OVERLAYS}/{name}"));
        let condition = items(&overlay["status"]["conditions"]).iter().find(|it| it["type"] == "Ready").cloned();
        condition.map(|it| format!("{} {}", text(&it["status"]), text(&it["reason"]))).unwrap_or_default()
    };
    for (name, price) in [("a", "0.1"), ("b", "0.2"), ("c", "dear")] {
        world.api().apply(&overlay(name, "small", price));
    }
    let verdicts = ["False Conflict", "True Ready", "False RuntimeValidation"];
    tideline
        .until("each overlay has its verdict", || ["a", "b", "c"].map(ready) == verdicts && cost("small") == Some(0.2));
    world.api().delete(&format!("{OVERLAYS}/b"));
    tideline.until("the conflict has ended", || ready("a") == "True Ready" && cost("small") == Some(0.1));
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

#[test]
fn a_node_is_consolidated_only_within_budgets_and_after_its_replacement_is_ready() {
    let world = world_with_the_cost_policy();
    world.add_group(Group::new("cheap", "m5.xlarge"));
    let dear = world.add_group(Group::new("dear", "m5.2xlarge").size(1));
    world.deploy(Workload::deployment("web", 3, "1"));
    until("the pods run", || world.running("web") == 3);
    let consolidating = ["--consolidate", "--consolidate-after=2s", "--price-source=built-in", "--leader-elect=false"];
    for limit in
        ["--disruption-budget=0;reasons=underutilized;schedule=* * * * *;duration=1h", "--max-evictions-per-hour=2"]
    {
        start(&world, &[&consolidating[..], &[limit]].concat()).let_scan(7);
        assert_eq!(sizes_asked(&world, "cheap"), [0; 0], "{limit}");
    }

    let protect = |value: Value| {
        let patch = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": value}}});
        world.api().patch(
            &format!("/api/v1/namespaces/default/pods/{}", text(&world.pods("web")[0]["metadata"]["name"])),
            &patch,
        );
    };
    protect("true".into());
    let tideline = start(&world, &[&consolidating[..], &["--disruption-budget=10%"]].concat());
    tideline.let_scan(7);
    assert_eq!(sizes_asked(&world, "cheap"), [0; 0]);

    world.kubelets.hold_boots(true);
    protect(Value::Null);
    tideline.until("the replacement is ordered", || world.aws.desired("cheap") == 1);
    tideline.let_scan(5);
    assert_eq!((world.hosts("web"), has_taint(&world, &dear[0], HARD_TAINT)), (vec![dear[0].clone(); 3], false));
    world.kubelets.hold_boots(false);
    tideline.until("the pods have moved", || world.aws.desired("dear") == 0 && world.running("web") == 3);
    tideline.let_scan(7);
    assert_eq!((sizes_asked(&world, "cheap"), sizes_asked(&world, "dear")), (vec![1], vec![]));
    expect_event(&world, "Consolidating", "Node", &dear[0], "1 new node of group cheap, which saves $0.192/h");
    world.assert_no_harm();
}

#[test]
fn nodes_are_recycled_for_drift_on_request_and_for_age_but_not_during_an_upgrade_or_a_refresh() {
    let world = world_with_the_cost_policy();
    let first = world.add_group(Group::new("workers", "m5.xlarge").size(1));
    world.deploy(Workload::deployment("web", 1, "3"));
    until("the pod runs", || world.running("web") == 1);
    let flags = ["--replace-drifted", "--leader-elect=false"];
    world.aws.begin_upgrade("workers");
    let tideline = start(&world, &flags);
    tideline.until("the upgrade is seen", || tideline.log().contains("an instance refresh is running"));
    drop(tideline);

    world.aws.set_refreshing("workers", true);
    world.aws.abandon_upgrade("workers");
    let tideline = start(&world, &flags);
    tideline.until("the refresh is seen", || tideline.log().contains("an instance refresh is running"));
    assert_eq!(sizes_asked(&world, "workers"), [0; 0]);
    drop(tideline);

    world.aws.set_refreshing("workers", false);
    let tideline = start(&world, &flags);
    let is_replaced = |node: &str| world.node(node).is_none() && world.running("web") == 1;
    tideline.until("the drifted node is replaced", || is_replaced(&first[0]));
    tideline.let_scan(3);
    assert_eq!(sizes_asked(&world, "workers"), [2], "the new node is of the new template");

    let second = world.hosts("web").remove(0);
    let request = json!({"metadata": {"annotations": {"tideline.io/replace": "true"}}});
    world.api().patch(&format!("/api/v1/nodes/{second}"), &request);
    tideline.until("the annotated node is replaced", || is_replaced(&second));
    assert_eq!(tideline.metric("scaled_down_nodes_total", &[("reason", "drifted")]), Some(1.0));
    expect_event(&world, "Replacing", "Node", &second, "an operator asked for that");
    drop(tideline);

    let third = world.hosts("web").remove(0);
    let tideline = start(&world, &["--max-node-age=15s", "--leader-elect=false"]);
    tideline.until("the old node is replaced", || is_replaced(&third));
    let refused = world.api().list("/api/v1/events?fieldSelector=reason%3DFailedScheduling");
    assert!(refused.len() <= 1, "only the first pod may have waited, for its node's start-up taint: {refused:?}");
    world.assert_no_harm();
}

#[test]
fn headroom_is_kept_without_a_pod_to_hold_it() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge").size(1));
    world.add_group(Group::new("data", "m5.large").size(1).taint("data", "true").tag("tideline.io/headroom", "60%"));
    world.deploy(Workload::deployment("web", 3, "1"));
    world.deploy(Workload::deployment("etl", 1, "1").in_pool("data").tolerating("data"));
    until("the pods run", || world.running("web") == 3 && world.running("etl") == 1);
    let tideline = start(&world, &["--headroom=30%", "--headroom=90%;schedule=0 0 29 2 *;duration=1m"]);
    tideline.until("each has a node to spare", || world.api().list("/api/v1/nodes").len() == 4);
    tideline.let_scan(10);
    assert_eq!((sizes_asked(&world, "workers"), sizes_asked(&world, "data")), (vec![2], vec![2]));
    assert_eq!(world.aws.calls(TERMINATE).len(), 0);

    world.scale("web", 2);
    tideline.until("one node gives enough again", || world.aws.desired("workers") == 1 && world.running("web") == 2);
    world.assert_no_harm();
}

#[test]
fn warnings_from_the_queue_get_a_replacement_and_a_drain() {
    let world = world_with_the_cost_policy();
    let nodes = world.add_group(Group::new("spot", "m5.xlarge").spot().size(3));
    let [reclaimed, maintained, hooked] = [0, 1, 2].map(|at| instance_of(&world, "spot", &nodes[at]));
    world.deploy_on(&nodes[0], Workload::deployment("guarded", 1, "3").safe_to_evict(false));
    world.deploy_on(&nodes[1], Workload::deployment("web", 1, "3"));
    world.deploy_on(&nodes[2], Workload::deployment("api", 1, "3"));
    let queue = world.aws.create_queue("interruptions");
    let send = |kind: &str, detail: Value| {
        queue.send(&json!({"version": "0", "detail-type": kind, "detail": detail}).to_string())
    };
    let tideline = start(&world, &[KEEP_NODES, "--interruption-queue=interruptions", "--disruption-budget=0"]);

    queue.send("not JSON");
    send("EC2 Spot Instance Interruption Warning", json!({"instance-id": "i-of-another-cluster"}));
    send("EC2 Spot Instance Interruption Warning", json!({"instance-id": reclaimed}));
    tideline.until("the guarded pod has moved", || world.node(&nodes[0]).is_none() && world.running("guarded") == 1);
    expect_event(&world, "Interrupted", "Node", &nodes[0], "AWS is taking Spot node");

    let entities = json!([{"entityValue": maintained}]);
    send(
        "AWS Health Event",
        json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": entities}),
    );
    tideline.until("the node under maintenance is replaced", || {
        world.node(&nodes[1]).is_none() && world.running("web") == 1
    });
    assert_eq!((sizes_asked(&world, "spot"), world.aws.desired("spot")), (vec![4, 4], 3));

    let completions = || world.aws.calls("autoscaling:CompleteLifecycleAction");
    world.kubelets.hold_shutdowns(true);
    let action = json!({"LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING", "EC2InstanceId": hooked,
        "AutoScalingGroupName": "spot", "LifecycleHookName": "drain"});
    queue.send(&action.to_string());
    tideline.until("its pod is evicted", || world.pods("api").len() == 2);
    tideline.let_scan(3);
    assert!(completions().is_empty(), "the pod is still shutting down");
    world.kubelets.hold_shutdowns(false);
    tideline
        .until("the action is completed, and every message deleted", || completions().len() == 1 && queue.is_empty());
    assert_eq!((completions()[0].param("InstanceId"), world.aws.calls(TERMINATE).len()), (hooked.as_str(), 2));
    assert_eq!(tideline.metric("tideline_interruptions_total", &[]), Some(3.0));
    world.assert_no_harm();
}
