//! `doctor`, `plan`, `explain` and `snapshot` on a live cluster, as a newcomer runs them.

use std::process::{Command, Output};

use serde_json::{Value, json};
use tideline_lab::{Group, Invocation, Workload, World, until};

use crate::support::*;

const SECRET: &str = "not-a-real-password";

/// Runs a command with nothing but a current kubeconfig and AWS credentials.
pub fn run(invocation: &Invocation, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
    command
        .env_clear()
        .envs(&invocation.env)
        .env("KUBECONFIG", &invocation.kubeconfig)
        .args(arguments)
        .output()
        .unwrap()
}

#[track_caller]
pub fn answer(invocation: &Invocation, arguments: &[&str]) -> Value {
    let output = run(invocation, &[arguments, &["-o", "json"]].concat());
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

/// Checks that a command prints these words, however its lines are wrapped and whatever its exit code.
#[track_caller]
pub fn says(invocation: &Invocation, arguments: &[&str], words: &str) {
    let output = run(invocation, arguments);
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    println!("$ tideline {}\n{said}", arguments.join(" "));
    assert!(Vec::from_iter(said.split_whitespace()).join(" ").contains(words), "it does not say {words:?}");
}

/// A Cluster Autoscaler that is installed, and never acts.
pub fn install_an_autoscaler(world: &World) {
    let flag = Group::DISCOVERY_FLAG.replace("/lab", "/$(CLUSTER)");
    let container = json!({
        "name": "main", "image": "registry.example/autoscaling/cluster-autoscaler:v1.34.0",
        "command": ["./cluster-autoscaler", flag, "--scale-down-unneeded-time=7m", "--v=4"],
        "env": [{"name": "CLUSTER", "value": "lab"}, {"name": "AWS_SECRET_ACCESS_KEY", "value": SECRET}],
    });
    let spec = json!({"serviceAccountName": "installed", "nodeName": "elsewhere", "containers": [container]});
    let metadata = json!({"name": "autoscaler", "annotations": {"example.com/token": SECRET}});
    world.api().create("/api/v1/namespaces/kube-system/pods", &json!({"metadata": metadata, "spec": spec}));
}

/// Installs two pods with the autoscaler's image outside kube-system, of which only the second may update nodes.
fn install_an_impostor_and_an_autoscaler_elsewhere(world: &World) {
    for name in ["a-tenant", "scaling"] {
        let container = json!({"name": "main", "image": "cluster-autoscaler", "args": [Group::DISCOVERY_FLAG]});
        let spec = json!({"serviceAccountName": name, "nodeName": "elsewhere", "containers": [container]});
        world.api().create("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": name}}));
        world.api().create("/api/v1/namespaces/default/pods", &json!({"metadata": {"name": name}, "spec": spec}));
    }
    let binding = json!({
        "metadata": {"name": "scaling"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "scaling"}],
    });
    world.api().create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding);
}

fn is_unschedulable(world: &World, app: &str) -> bool {
    world.pods(app).first().is_some_and(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable")
}

pub fn findings<'d>(diagnosis: &'d Value, check: &str, status: &str) -> Vec<&'d str> {
    let found = items(&diagnosis["checks"]).iter().filter(|it| it["check"] == check && it["status"] == status);
    found.map(|it| text(&it["message"])).collect()
}

#[test]
fn a_newcomer_checks_plans_asks_why_and_saves_it_without_changing_anything() {
    let world = world();
    let nodes = world.add_group(Group::new("small", "m5.large").size(2));
    world.add_group(Group::new("large", "m5.2xlarge"));
    world.add_group(Group::new("dry", "m5.8xlarge").taint("team", "data"));
    let mut user = world.invocation(&[]);
    let restricted = world.control_plane.chart_kubeconfig("installed", &["nodes"]);
    let reader = std::mem::replace(&mut user.kubeconfig, world.control_plane.admin_kubeconfig());
    install_an_impostor_and_an_autoscaler_elsewhere(&world);
    until("the flags are those of the pod that may update nodes", || {
        answer(&user, &["doctor"])["notes"].to_string().contains("the flags are those of default/scaling")
    });
    install_an_autoscaler(&world);

    let diagnosis = answer(&user, &["doctor"]);
    let refused = findings(&diagnosis, "rbac", "problem");
    assert!(
        refused.len() == 2 && refused.iter().all(|it| it.contains("kube-system/installed") && it.ends_with(" nodes")),
        "{diagnosis:#}"
    );
    assert_eq!(run(&Invocation { kubeconfig: restricted, ..user.clone() }, &["doctor"]).status.code(), Some(1));
    world.control_plane.chart_kubeconfig("installed", &[]);
    until("the doctor finds no problem", || run(&user, &["doctor"]).status.success());

    world.deploy_on(&nodes[0], Workload::deployment("pinned", 1, "100m").safe_to_evict(false));
    world.deploy(Workload::deployment("web", 2, "5"));
    world.deploy(Workload::deployment("huge", 1, "20"));
    world.aws.run_out_of_capacity("dry", "We currently do not have sufficient m5.8xlarge capacity");
    world.aws.resize("dry", 1);
    until("the scheduler has refused them", || {
        is_unschedulable(&world, "huge") && items(&answer(&user, &["plan"])["add"]).iter().any(|it| it["nodes"] == 2)
    });

    user.kubeconfig = reader;
    let plan = answer(&user, &["plan"]);
    assert_eq!((&plan["add"][0]["group"], &plan["remove"][0]["node"]), (&json!("large"), &json!(nodes[1])), "{plan:#}");
    assert_eq!(plan["remove"][0]["waitsFor"], "after 7m unneeded", "the installed flags hold: {plan:#}");
    assert_eq!((&plan["costPerHour"]["before"], &plan["costPerHour"]["after"]), (&json!(0.192), &json!(0.864)));

    let huge = format!("pod/{}", text(&world.pods("huge")[0]["metadata"]["name"]));
    let why = answer(&user, &["explain", &huge, "-n", "default"]);
    let dry = items(&why["groups"][0]["obstacles"]);
    assert_eq!(Vec::from_iter(dry.iter().map(|it| text(&it["cause"]))), ["constraint", "inventory"], "{why:#}");
    assert!(text(&dry[1]["message"]).contains("do not have sufficient m5.8xlarge capacity"));
    let pinned = answer(&user, &["explain", "deployment/pinned"]);
    assert_eq!(pinned["keeps"][0]["nodes"], json!([nodes[0]]), "{pinned:#}");
    let failing = answer(&user, &["explain", "group/dry"]);
    assert!(text(&failing["obstaclesToGrowth"][0]["fix"]).contains("`tideline retry group/dry`"), "{failing:#}");
    let kept = answer(&user, &["explain", &format!("node/{}", nodes[0])]);
    assert!(text(&kept["reasons"][0]["pod"]).starts_with("default/pinned-"), "{kept:#}");

    let file = world.control_plane.write_file("snapshot.json", "");
    let path = file.to_str().unwrap();
    assert_eq!(answer(&user, &["snapshot", path])["groups"], 3);
    assert!(!std::fs::read_to_string(&file).unwrap().contains(SECRET));
    let offline = Invocation { kubeconfig: "/nowhere".into(), env: Default::default(), flags: Vec::new() };
    let replayed = answer(&offline, &["plan", "-f", path]);
    assert!(["add", "remove", "blocked", "costPerHour"].iter().all(|key| replayed[key] == plan[key]), "{replayed:#}");

    let dry =
        world.run(&Invocation { flags: vec!["--dry-run".into(), "--ui-address=127.0.0.1:0".into()], ..user.clone() });
    dry.until("a dry run has borrowed the flags", || dry.log().contains("would raise group large from 0 to 2"));
    world.aws.resize("large", 3);
    let difference = "raised group large from 0 to 3, where Tideline would have gone to 2";
    dry.until("the page has a verdict", || dry.page("/").body.contains("<strong>Differed after "));
    dry.signal("INT");
    assert!(dry.wait_for_exit().success());
    let log = dry.log();
    let (_, verdict) = log.split_once("\nDiffered after ").unwrap_or_else(|| panic!("{log}"));
    assert!(verdict.contains(difference) && verdict.contains("`tideline doctor` prints the commands"), "{verdict}");

    world.aws.deny("autoscaling:DescribeScalingActivities");
    assert!(findings(&answer(&user, &["doctor"]), "iam", "warning")[0].contains("DescribeScalingActivities"));
    world.aws.deny("autoscaling:DescribeAutoScalingGroups");
    assert!(findings(&answer(&user, &["doctor"]), "iam", "problem")[0].contains("DescribeAutoScalingGroups"));

    let writes = Vec::from_iter(
        world
            .control_plane
            .requests()
            .into_iter()
            .filter(|it| it.is_write() && !it.resource.ends_with("accessreviews")),
    );
    assert!(writes.is_empty() && world.aws.calls(RESIZE).is_empty(), "{writes:?}");
}
