//! The history, across a crash and a hand-over, as a user without AWS credentials reads it.

use serde_json::{Value, json};
use tideline_lab::{Group, Invocation, Kubelets, Workload, World};

use crate::inspecting::{answer, run};
use crate::support::*;

/// `tideline-history 2`, a line break and `later`, in base64.
const LATER_FORMAT: &str = "dGlkZWxpbmUtaGlzdG9yeSAyCmxhdGVy";

fn entries(user: &Invocation, arguments: &[&str]) -> Vec<Value> {
    let output = run(user, &[&["history", "-o", "json"], arguments].concat());
    items(&serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()["entries"]).to_vec()
}

fn kinds(user: &Invocation, arguments: &[&str]) -> Vec<String> {
    entries(user, arguments).iter().map(|entry| text(&entry["kind"]).to_owned()).collect()
}

/// What a command prints on both streams, with the line breaks and the padding taken out.
fn words(user: &Invocation, arguments: &[&str]) -> String {
    let output = run(user, arguments);
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    Vec::from_iter(printed.split_whitespace()).join(" ")
}

#[track_caller]
fn assert_has(printed: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| printed.contains(part)), "{parts:?} are not all in: {printed}");
}

fn instance_of(world: &World, node: &str) -> String {
    text(&world.node(node).unwrap()["spec"]["providerID"]).rsplit('/').next().unwrap().to_owned()
}

#[test]
fn the_history_outlives_a_crash_and_a_hand_over_and_explains_nodes_that_have_gone() {
    let world = world();
    let group = Group::new("workers", "m5.xlarge").named_by_eks().size(2);
    let group_name = group.name().to_owned();
    let nodes = world.add_group(group);
    let [spare, drained] = &nodes[..] else { unreachable!() };
    let drained_instance = instance_of(&world, drained);
    disable_scale_down(&world, spare);
    world.deploy_on(drained, Workload::deployment("web", 2, "400m"));
    let left_by_a_later_release =
        json!({"metadata": {"name": "cluster-autoscaler-status"}, "binaryData": {"tideline-history": LATER_FORMAT}});
    world.api().create("/api/v1/namespaces/kube-system/configmaps", &left_by_a_later_release);
    let with_aws = Invocation { kubeconfig: world.control_plane.admin_kubeconfig(), ..world.invocation(&[]) };
    let mut user = with_aws.clone();
    user.env.retain(|name, _| !name.contains("ACCESS_KEY"));
    assert_has(&words(&user, &["history"]), &["error: cannot read the history", "format version 2"]);

    // Without an election, the successor need not wait for the Lease to run out.
    let crashed = start(&world, &["--leader-elect=false"]);
    crashed.until("the removal is recorded", || kinds(&user, &[drained]) == ["removed"]);
    expect_event(&world, "ScaleDown", "Node", drained, "nodes removed by cluster autoscaler; reason: it is underused");
    crashed.kill();
    assert_eq!(world.api().get(STATUS_MAP)["binaryData"]["tideline-history-unreadable"], LATER_FORMAT);

    let second = start(&world, &[KEEP_NODES]);
    world.deploy(Workload::deployment("api", 1, "3500m"));
    second.until("the new pod runs", || world.running("api") == 1);
    let added = world.hosts("api").remove(0);
    assert!(run(&user, &["pause", "scale-down", "--group=workers", "--reason=load test"]).status.success());
    second.signal("TERM");
    assert_eq!(second.wait_for_exit().code(), Some(0));
    let last_words = entries(&user, &[]).pop().unwrap();
    assert_eq!([&last_words["kind"], &last_words["reason"]], ["leader", "ended"], "the last write has the last entry");

    let third = start(&world, &[KEEP_NODES]);
    third.let_scan(2);
    world.aws.resize(&group_name, 1);
    let [survivor] = &world.aws.instances(&group_name)[..] else { panic!("one instance is left") };
    let vanished = if Kubelets::node_name(survivor) == added { spare } else { &added };
    third.until("the lost node is recorded", || kinds(&user, &[vanished]) == ["vanished"]);
    let until_the_crash = ["historyUnreadable", "leader", "removed"];
    let until_the_hand_over = ["leader", "scaledUp", "controlBegan", "leader"];
    let expected = [&until_the_crash[..], &until_the_hand_over, &["leader", "vanished"]].concat();
    assert_eq!(kinds(&user, &["--since=1h"])[..expected.len()], expected);

    let removal = entries(&user, &["deployment/web"]).remove(0);
    let fields = ["node", "instance", "group", "instanceType", "zone", "reason", "podCount", "costPerHour"];
    assert_eq!(
        json!(fields.map(|field| &removal[field])),
        json!([drained, drained_instance, group_name, "m5.xlarge", "us-east-1a", "underutilized", 2, 0.192])
    );
    assert_eq!(entries(&user, &["api"])[0]["costPerHour"], 0.192);
    assert_eq!(entries(&user, &["group/workers"])[2]["note"], "load test");
    let listed = words(&user, &["history"]);
    assert_has(&listed, &["+$0.192 group workers from 1 to 2, for 1 pod: default/api-", "The record goes back to"]);
    assert_has(&words(&user, &["history", "nothing"]), &["Nothing is recorded about \"nothing\"."]);

    let explained = words(&user, &["explain", &format!("node/{drained}")]);
    assert_has(
        &explained,
        &["has gone: Tideline removed it", "% of its cpu", "$0.192 an hour", "2 pods: default/web-"],
    );
    assert_has(&words(&user, &["explain", &format!("node/{vanished}")]), &["without Tideline removing it"]);
    assert_has(&words(&user, &["explain", "node/unknown"]), &["the history goes back to", "no node named"]);
    let present = answer(&with_aws, &["explain", &format!("node/{survivor}")]);
    assert_eq!(present["node"], Kubelets::node_name(survivor));

    // A later node gets the name of the one that was removed.
    world
        .api()
        .create("/api/v1/nodes", &json!({"metadata": {"name": drained}, "spec": {"providerID": "aws:///z/i-2"}}));
    let reused = answer(&with_aws, &["explain", &format!("node/{drained}")]);
    assert!(reused["gone"].is_null() && reused["notes"].to_string().contains(&drained_instance), "{reused}");
    assert_eq!(answer(&user, &["explain", &format!("node/{drained_instance}")])["gone"], removal);
    assert_nothing_forbidden(&world);
}
