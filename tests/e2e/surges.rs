//! `--surge-lone-replicas`, with the real Deployment, ReplicaSet, disruption and HPA controllers.

use serde_json::{Value, json};
use tideline_lab::{Group, Workload, World};

use crate::support::*;

const FLAGS: [&str; 2] = ["--surge-lone-replicas", "--leader-elect=false"];
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
/// These Deployments can be surged. Each has one replica.
const SURGED: [&str; 3] = ["guarded", "guarded-by-share", "scaled"];

fn surge_pods(world: &World) -> Vec<String> {
    let pods = world.api().list("/api/v1/pods");
    let surging = pods.iter().filter(|pod| pod["metadata"]["annotations"]["tideline.io/surge"].is_string());
    surging.map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect()
}

/// Every version of every Deployment since the given one, so that no moment can be missed.
fn versions_since(world: &World, version: &str) -> Vec<Value> {
    let watch = format!("{DEPLOYMENTS}?watch=true&timeoutSeconds=1&resourceVersion={version}");
    let events = world.api().request("GET", &watch, None).unwrap().body;
    events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["object"].take()).collect()
}

fn add_budget(world: &World, app: &str, min_available: Value) {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
    let budget = json!({"metadata": {"name": app}, "spec": spec});
    world.api().create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", &budget);
}

#[test]
fn a_lone_replica_stays_ready_through_a_refusal_a_crash_and_its_move() {
    let world = world();
    let nodes = world.add_group(Group::new("workers", "m5.xlarge").size(2));
    let [spare, drained] = &nodes[..] else { unreachable!() };
    disable_scale_down(&world, spare);
    for app in SURGED.into_iter().chain(["exclusive"]) {
        world.deploy_on(drained, Workload::deployment(app, 1, "100m"));
    }
    let recreate = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}});
    world.api().patch(&format!("{DEPLOYMENTS}/exclusive"), &recreate);
    add_budget(&world, "guarded", 1.into());
    add_budget(&world, "guarded-by-share", "50%".into());
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"});
    let hpa = json!({"metadata": {"name": "scaled"}, "spec": {"scaleTargetRef": target, "maxReplicas": 1}});
    world.api().create("/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers", &hpa);
    tideline_lab::until("the Deployments are ready", || {
        world.api().list(DEPLOYMENTS).iter().all(|deployment| deployment["status"]["readyReplicas"] == 1)
    });
    let before = world.api().get(DEPLOYMENTS);
    let old_pods = SURGED.map(|app| world.pods(app).remove(0));

    // Under Cluster Autoscaler's role the usual rules apply, and the budgets keep the node.
    let tideline = start(&world, &[&FLAGS[..], &["--write-status-configmap=false"]].concat());
    expect_event(&world, "SurgeFailed", "Pod", "guarded", "forbidden");
    expect_event(&world, "ScaleDownFailed", "Node", drained, "PodDisruptionBudget default/guarded");
    tideline.until("the node is put back", || !has_taint(&world, drained, HARD_TAINT));
    tideline.kill();

    // The next leader deletes the surge pods that a crash has left.
    grant_shipped_roles(&world, "surge.yaml");
    world.kubelets.hold_starts(true);
    let tideline = start(&world, &FLAGS);
    tideline.until("each lone replica has a surge pod", || surge_pods(&world).len() == SURGED.len());
    expect_event(&world, "SurgeFailed", "Pod", "exclusive", "Recreate");
    tideline.kill();
    let tideline = start(&world, &[&FLAGS[..], &[KEEP_NODES]].concat());
    tideline.until("nothing is left", || surge_pods(&world).is_empty() && !has_taint(&world, drained, HARD_TAINT));
    assert_eq!(SURGED.map(|app| world.pods(app)), old_pods.clone().map(|pod| vec![pod]));
    tideline.kill();

    world.kubelets.hold_starts(false);
    let tideline = start(&world, &FLAGS);
    tideline.until("the node is gone", || world.node(drained).is_none() && surge_pods(&world).is_empty());
    for (app, old) in SURGED.into_iter().zip(old_pods) {
        let [new] = &world.pods(app)[..] else { panic!("{app} has not exactly one pod") };
        assert_eq!(new["spec"]["nodeName"], **spare);
        for field in ["labels", "annotations", "ownerReferences"] {
            assert_eq!(new["metadata"][field], old["metadata"][field], "{app} has other {field} than before");
        }
    }
    let versions = versions_since(&world, text(&before["metadata"]["resourceVersion"]));
    for deployment in items(&before["items"]) {
        let name = &deployment["metadata"]["name"];
        let own = Vec::from_iter(versions.iter().filter(|version| version["metadata"]["name"] == *name));
        let was_down = own.iter().any(|version| version["status"]["readyReplicas"].is_null());
        assert_eq!(was_down, name == "exclusive", "whether {name} had no ready replica");
        assert!(own.iter().all(|version| version["spec"] == deployment["spec"]), "{name} was changed");
    }
    world.assert_no_harm();
}
