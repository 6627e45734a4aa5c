//! Dynamic Resource Allocation, with the real scheduler and claim controller. The test plays the driver.

use serde_json::{Value, json};
use tideline_lab::{Group, Workload, World};

use crate::support::*;

const VERSION: &str = "resource.k8s.io/v1";

fn nodes_of(world: &World, group: &str) -> Vec<String> {
    let nodes = world.api().list(&format!("/api/v1/nodes?labelSelector=pool%3D{group}"));
    nodes.iter().map(|node| text(&node["metadata"]["name"]).to_owned()).collect()
}

/// Publishes two devices on each of the group's nodes.
fn publish(world: &World, group: &str, memory: &str) {
    for node in nodes_of(world, group) {
        let devices = ["gpu-0", "gpu-1"].map(|name| json!({"name": name, "capacity": {"memory": {"value": memory}}}));
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "gpu.example.com", "nodeName": node, "pool": pool, "devices": devices});
        world
            .api()
            .apply(&json!({"apiVersion": VERSION, "kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}));
    }
}

fn claiming(world: &World, name: &str, replicas: u32, mut request: Value) -> Workload {
    request["deviceClassName"] = json!("gpu");
    let spec = json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}});
    world.api().apply(
        &json!({"apiVersion": VERSION, "kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": spec}),
    );
    Workload::deployment(name, replicas, "100m").claiming(name)
}

#[test]
fn nodes_are_added_and_drained_by_their_devices_which_are_remembered_for_an_empty_group() {
    let world = world();
    world.add_group(Group::new("plain", "m5.large"));
    for (group, memory) in [("small", "16Gi"), ("large", "80Gi")] {
        world.add_group(Group::new(group, "m5.xlarge").size(1));
        publish(&world, group, memory);
    }
    let class = json!({"selectors": [{"cel": {"expression": "device.driver == 'gpu.example.com'"}}]});
    world
        .api()
        .apply(&json!({"apiVersion": VERSION, "kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": class}));
    let tideline = start(&world, &[]);
    tideline.until("the idle nodes are gone", || world.api().list("/api/v1/nodes").is_empty());
    tideline.signal("TERM");
    tideline.wait_for_exit();

    let tideline = start(&world, &[]);
    let roomy = "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0";
    world.deploy(claiming(&world, "train", 3, json!({"selectors": [{"cel": {"expression": roomy}}]})));
    tideline.until("two nodes have joined", || nodes_of(&world, "large").len() == 2);
    tideline.let_scan(8);
    assert_eq!((sizes_asked(&world, "large"), world.aws.desired("large")), (vec![2], 2), "a slow driver is waited for");
    publish(&world, "large", "80Gi");
    tideline.until("the pods run", || world.running("train") == 3);
    tideline.let_scan(8);
    assert_eq!(
        ["plain", "small", "large"].map(|group| world.aws.desired(group)),
        [0, 0, 2],
        "three devices need two nodes"
    );

    let mut hosts = world.hosts("train");
    hosts.sort();
    let pods = world.pods("train");
    let doubled = pods.iter().find(|pod| pod["spec"]["nodeName"] == hosts[1]).unwrap();
    let first_to_go = json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}});
    world.api().patch(&format!("/api/v1/namespaces/default/pods/{}", text(&doubled["metadata"]["name"])), &first_to_go);
    world.scale("train", 2);
    tideline.until("the two pods share a node", || world.aws.desired("large") == 1 && world.running("train") == 2);
    expect_status_event(&world, "ScaleDown", "removed with drain");

    world.deploy(claiming(&world, "shared", 1, json!({"count": 3})));
    expect_event(&world, "NotTriggerScaleUp", "Pod", "shared", "cannot allocate all claims");
    let unknown = "ip('10.0.0.1').family() == 4";
    world.deploy(claiming(
        &world,
        "exotic",
        1,
        json!({"selectors": [{"cel": {"expression": format!("{roomy} && {unknown}")}}]}),
    ));
    expect_event(&world, "NotTriggerScaleUp", "Pod", "exotic", "a device selector cannot be evaluated");
    assert_eq!(["plain", "small", "large"].map(|group| world.aws.desired(group)), [0, 0, 1]);
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}
