//! `--cost-mode`, with the real scheduler and the real Deployment and ReplicaSet controllers.

use serde_json::{Value, json};
use tideline_lab::{Group, Workload, World, until};

use crate::support::*;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const FIRST_TO_GO: &str = "tideline.io/exit-order-3";
/// The unneeded time does not apply to an empty node, so no node with pods is drained.
const FLAGS: [&str; 4] =
    ["--consolidate-empty-after=2s", "--price-source=built-in", "--leader-elect=false", KEEP_NODES];

/// The node of each pod of the app that has a deletion cost, or Tideline's record of one.
fn marked(world: &World, app: &str) -> Vec<String> {
    let is_marked = |pod: &&Value| {
        [DELETION_COST, "tideline.io/deletion-cost"].iter().any(|key| pod["metadata"]["annotations"][key].is_string())
    };
    world.pods(app).iter().filter(is_marked).map(|pod| text(&pod["spec"]["nodeName"]).to_owned()).collect()
}

#[test]
fn a_node_empties_through_a_rollout_and_a_scale_in_and_goes_without_an_eviction() {
    let world = world();
    grant_shipped_policy(&world, "iam-policy-cost.json");
    let nodes = world.add_group(Group::new("workers", "m5.xlarge").size(3));
    let [leaving, first, second] = &nodes[..] else { unreachable!() };
    world.deploy(Workload::deployment("web", 9, "200m"));
    until("each node has three replicas", || {
        nodes.iter().all(|node| world.hosts("web").iter().filter(|host| *host == node).count() == 3)
    });
    world.deploy_on(leaving, Workload::deployment("api", 2, "750m"));
    world.deploy_on(first, Workload::deployment("cache", 1, "1700m"));
    world.deploy_on(second, Workload::deployment("queue", 1, "1800m"));
    let run = |mode: &str| start(&world, &[&FLAGS[..], &[&format!("--cost-mode={mode}")]].concat());

    // Under Cluster Autoscaler's role, only the deletion costs are missing.
    let tideline = run("full");
    let warnings = || tideline.log().matches("deploy/deletion-cost.yaml").count();
    tideline.until("the emptiest node is tainted", || has_taint(&world, leaving, FIRST_TO_GO) && warnings() > 0);
    tideline.let_scan(3);
    assert_eq!((warnings(), marked(&world, "web").len()), (1, 0));
    tideline.kill();

    // After a crash, a successor without the mode removes the taints and the costs.
    grant_shipped_roles(&world, "deletion-cost.yaml");
    let tideline = run("full");
    tideline.until("its replicas are marked", || marked(&world, "web") == [&**leaving; 3]);
    tideline.kill();
    let tideline = run("off");
    tideline.until("nothing is left", || {
        marked(&world, "web").is_empty()
            && !nodes.iter().any(|node| has_taint(&world, node, "tideline.io/exit-order-1"))
    });
    tideline.kill();

    let tideline = run("full");
    tideline.until("it is tainted and marked again", || {
        has_taint(&world, leaving, FIRST_TO_GO) && marked(&world, "web") == [&**leaving; 3]
    });
    let restart = json!({"spec": {"template": {"metadata": {"annotations": {"restartedAt": "now"}}}}});
    world.api().patch("/apis/apps/v1/namespaces/default/deployments/api", &restart);
    tideline
        .until("the rollout has left the node", || world.running("api") == 2 && !world.hosts("api").contains(leaving));
    world.scale("web", 6);
    tideline.until("the node is gone", || world.node(leaving).is_none());

    assert_eq!((world.aws.desired("workers"), world.running("web"), world.running("api")), (2, 6, 2));
    assert!(world.control_plane.requests().iter().all(|request| request.resource != "pods/eviction"));
    world.assert_no_harm();
}
