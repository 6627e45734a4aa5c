//! `status`, and the other commands for a user who has a kubeconfig and no AWS credentials.

use std::collections::BTreeSet;
use std::net::TcpListener;

use serde_json::{Value, json};
use tideline_lab::{Group, Invocation, Workload, World, until};

use crate::inspecting::{answer, run};
use crate::support::*;

/// A user at an 80-column terminal, whose AWS endpoint is a closed port on loopback.
fn without_aws(world: &World, has_keys: bool) -> Invocation {
    let mut user = Invocation { kubeconfig: world.control_plane.admin_kubeconfig(), ..world.invocation(&[]) };
    user.env.retain(|name, _| has_keys || name == "AWS_EC2_METADATA_DISABLED");
    user.env.extend([("AWS_ENDPOINT_URL".into(), "http://127.0.0.1:9".into()), ("COLUMNS".into(), "80".into())]);
    user
}

/// Returns what a command prints, having checked that its result fits the terminal.
#[track_caller]
fn printed(user: &Invocation, arguments: &[&str]) -> String {
    let output = run(user, arguments);
    let [result, notes] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(result.lines().all(|line| line.chars().count() <= 80), "{result}");
    assert!(arguments != ["status"] || result.lines().count() < 24, "{result}");
    result + &notes
}

/// Waits until a command says these words, wherever its lines break.
#[track_caller]
fn expect_words(user: &Invocation, arguments: &[&str], words: &[&str]) {
    let mut seen = BTreeSet::new();
    until(&format!("`tideline {}` says {words:?}", arguments.join(" ")), || {
        let text = printed(user, arguments);
        // A failed test shows each different output once, whatever the times in it.
        if seen.insert(text.replace(char::is_numeric, "")) {
            println!("$ tideline {}\n{text}", arguments.join(" "));
        }
        let unwrapped = Vec::from_iter(text.split_whitespace()).join(" ");
        words.iter().all(|words| unwrapped.contains(words))
    });
}

fn create_status_map(world: &World, namespace: &str, data: &Value) {
    world.api().create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}}));
    let map = json!({"metadata": {"name": "cluster-autoscaler-status"}, "data": data});
    world.api().create(&format!("/api/v1/namespaces/{namespace}/configmaps"), &map);
}

#[test]
fn the_person_on_call_sees_what_is_wrong_without_aws_credentials() {
    let world = world();
    let nodes = world.add_group(Group::new("general", "m5.xlarge").bounds(1, 5).size(3).named_by_eks());
    let gpu = Group::new("gpu", "g5.xlarge").taint("gpu", "true").named_by_eks();
    let gpu_name = gpu.name().to_owned();
    world.add_group(gpu);
    let (user, user_with_keys) = (without_aws(&world, false), without_aws(&world, true));
    expect_words(&user, &["status"], &["no autoscaler was found in kube-system"]);

    world.aws.deny("autoscaling:DescribeAutoScalingGroups");
    let tideline = start(&world, &[KEEP_NODES, "--unremovable-node-recheck-timeout=1h"]);
    expect_words(&user, &["status"], &["Nothing is scaled: the node groups cannot be read from AWS.", "no scan yet"]);
    world.aws.clear_faults();
    world.deploy_on(&nodes[0], Workload::deployment("pinned", 1, "100m").safe_to_evict(false));
    world.deploy_on(&nodes[1], Workload::deployment("web", 1, "3"));
    expect_words(&user, &["status"], &["All is well.", "3 ready", "$0.58 an hour"]);

    world.aws.run_out_of_capacity(&gpu_name, "We currently do not have sufficient g5.xlarge capacity");
    world.deploy(Workload::deployment("train", 2, "1").requesting("nvidia.com/gpu").tolerating("gpu"));
    world.deploy(Workload::deployment("huge", 1, "20"));
    let verdict = "Needs attention: 3 stuck pods, 1 group in trouble.";
    expect_words(&user, &["status"], &[verdict, "Run: tideline retry group/gpu", "Run: tideline explain pod/huge-"]);
    let status = answer(&user, &["status"]);
    assert_eq!(status["leader"]["identity"].as_str(), lease_holder(&world).as_deref());
    assert_eq!((&status["groups"]["items"][0]["group"], &status["version"]), (&json!(gpu_name), &json!(1)));
    let status_map = world.api().get(STATUS_MAP);

    // The timer shows that the controller's flags hold, although it runs in no pod.
    expect_words(&user, &["nodes"], &["as the controller read them", "safe-to-evict=false", "goes in 60m", "general"]);
    expect_words(&user, &["explain", "group/gpu"], &["sufficient g5.xlarge capacity"]);
    let with_aws = answer(&world.invocation(&[]), &["plan"]);
    assert!(!with_aws["notes"].to_string().contains("as the controller read them"), "{with_aws:#}");
    let silent_endpoint = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut unanswered = user_with_keys.clone();
    unanswered.env.insert("AWS_ENDPOINT_URL".into(), format!("http://{}", silent_endpoint.local_addr().unwrap()));
    for user in [&user, &user_with_keys, &unanswered] {
        let plan = answer(user, &["plan"]);
        assert!(plan["notes"].to_string().contains("since they cannot be read from here"), "{plan:#}");
        assert!(["add", "blocked", "costPerHour"].iter().all(|key| plan[key] == with_aws[key]), "{plan:#}");
    }
    let file = world.control_plane.write_file("snapshot.json", "");
    assert_eq!(answer(&user, &["snapshot", file.to_str().unwrap()])["groups"], 2);
    expect_words(&user, &["nodes", "--nodes=0:1:other"], &["cannot read the node groups", "differs from its own"]);
    let doctor = answer(&user, &["doctor", Group::DISCOVERY_FLAG]);
    assert!(items(&doctor["checks"]).iter().any(|it| it["check"] == "iam" && it["status"] == "problem"), "{doctor:#}");

    assert!(run(&user, &["pause", "scale-down", "--for=3h", "--reason=database failover"]).status.success());
    assert!(run(&user, &["drain", &format!("node/{}", nodes[0]), "--reason=failing disk"]).status.success());
    let pause = "scale-down is paused for another 3h (by ";
    expect_words(&user, &["status"], &[pause, "database failover", "Run: tideline resume scale-down", "failing disk"]);
    expect_words(&user, &["nodes"], &["paused", "database failover", "failing disk"]);

    tideline.signal("TERM");
    assert!(tideline.wait_for_exit().success());
    expect_words(&user, &["status"], &["Tideline is not running.", "nobody holds the Lease", "Tideline stopped"]);
    assert_eq!(run(&user, &["status"]).status.code(), Some(1));

    // Cluster Autoscaler keeps the keys that it does not know.
    let annotations = json!({"cluster-autoscaler.kubernetes.io/last-updated": "2099-01-02 03:04:05.6 +0000 UTC"});
    world.api().patch(STATUS_MAP, &json!({"metadata": {"annotations": annotations}}));
    expect_words(&user, &["status"], &["by Cluster Autoscaler", "`tideline doctor` prints the commands"]);
    expect_words(&user, &["nodes"], &["cannot read the node groups"]);
    world.api().delete(STATUS_MAP);

    // A copy of the status counts only beside an autoscaler that may update nodes, or where the user says.
    let mut summary: Value = serde_json::from_str(text(&status_map["data"]["tideline-summary"])).unwrap();
    summary["scanIntervalSeconds"] = 3600.into();
    summary["lease"] = Value::Null;
    // However much is wrong, the status fits one screen.
    let entry = json!({"severity": "trouble", "message": "word ".repeat(60), "fix": "word ".repeat(60)});
    for section in ["health", "controls", "groups", "pending"] {
        summary["summary"][section] = json!({"total": 900, "troubles": 900, "items": vec![&entry; 8]});
    }
    let verdict = "Needs attention: 3 stuck pods, 900 health problems, and more.";
    create_status_map(&world, "tenant", &json!({"tideline-summary": summary.to_string()}));
    let container = json!({"name": "main", "image": "tideline", "args": ["--namespace=tenant"]});
    let spec = json!({"serviceAccountName": "scaling", "nodeName": "elsewhere", "containers": [container]});
    world.api().create("/api/v1/namespaces/tenant/serviceaccounts", &json!({"metadata": {"name": "scaling"}}));
    world.api().create("/api/v1/namespaces/tenant/pods", &json!({"metadata": {"name": "scaling"}, "spec": spec}));
    expect_words(&user, &["status"], &["there is a status ConfigMap in tenant, but any tenant can make one"]);
    expect_words(&user, &["status", "-n", "tenant"], &[verdict]);
    expect_words(&user, &["status", "-n", "tenant", "--all"], &["and 892 more"]);
    let stranger =
        Invocation { kubeconfig: world.control_plane.chart_kubeconfig("x", &["configmaps"]), ..user.clone() };
    expect_words(&stranger, &["status"], &["you may not read ConfigMap kube-system/cluster-autoscaler-status"]);
    let binding = json!({
        "metadata": {"name": "scaling"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "tenant", "name": "scaling"}],
    });
    world.api().create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding);
    expect_words(&user, &["status"], &[verdict]);

    // The flags of an autoscaler in kube-system say what its ConfigMap is called.
    let flag = "--status-config-map-name=renamed";
    let spec = json!({"nodeName": "elsewhere", "containers": [{"name": "main", "image": "tideline", "args": [flag]}]});
    world.api().create("/api/v1/namespaces/kube-system/pods", &json!({"metadata": {"name": "own"}, "spec": spec}));
    world.api().delete("/api/v1/namespaces/tenant/configmaps/cluster-autoscaler-status");
    expect_words(&user, &["status"], &["there is no ConfigMap kube-system/renamed"]);
    summary["writtenAt"] = "2020-01-01T00:00:00Z".into();
    let renamed = json!({"metadata": {"name": "renamed"}, "data": {"tideline-summary": summary.to_string()}});
    world.api().create("/api/v1/namespaces/kube-system/configmaps", &renamed);
    expect_words(&user, &["status"], &["Tideline is not running.", "last wrote ConfigMap kube-system/renamed"]);
    world.assert_no_harm();
}
