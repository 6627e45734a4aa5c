//! The gRPC expander, proactive scale-up, a scheduler's configuration, `/snapshotz`, and definitions that are missing.

use std::process::Command;

use serde_json::{Value, json};
use tideline_lab::{Expander, Group, Workload, output_of};

use crate::support::*;

#[test]
fn the_grpc_expander_chooses_or_declines_and_a_slow_or_dead_one_falls_through() {
    let world = world();
    world.add_group(Group::new("snug", "m5.xlarge"));
    world.add_group(Group::new("roomy", "m5.2xlarge"));
    let expander = Expander::start(&world.control_plane);
    let [url, certificate] = expander.flags();
    let flags = [KEEP_NODES, "--expander=grpc,least-waste", &url, &certificate];
    let sizes = || ["snug", "roomy"].map(|group| world.aws.desired(group));
    expander.prefer("nothing");
    let tideline = start(&world, &flags);

    world.deploy(Workload::deployment("web", 1, "3").one_to_a_node());
    expect_event(&world, "NotTriggerScaleUp", "Pod", "web", "2 declined by the gRPC expander");
    let option = |group: &str, cpu: &str| json!({"group": group, "nodes": 1, "pool": group, "cpu": cpu, "pods": [["web", "3000m"]], "older form agrees": true});
    assert_eq!(
        (&expander.questions()[0], sizes()),
        (&json!([option("roomy", "8000m"), option("snug", "4000m")]), [0, 0])
    );
    expander.prefer("roomy");
    tideline.until("its choice is followed", || world.running("web") == 1);
    assert_eq!(sizes(), [0, 1]);

    expander.hang();
    world.scale("web", 2);
    tideline.until("the next expander chooses", || world.running("web") == 2);
    assert!(sizes() == [1, 1] && tideline.log().contains("the gRPC expander is passed over, as it took more than 5s"));

    expander.kill();
    tideline.signal("TERM");
    tideline.wait_for_exit();
    let tideline = start(&world, &flags);
    world.scale("web", 3);
    tideline.until("it does so without a server too", || world.running("web") == 3);
    assert_eq!((sizes(), tideline.log().matches("the gRPC expander is passed over").count()), ([2, 1], 1));
    world.assert_no_harm();
}

#[test]
fn replicas_get_nodes_before_they_exist_under_the_schedulers_configuration_and_a_snapshot_shows_it() {
    let world = world();
    world.add_group(Group::new("cheap", "m5.xlarge"));
    world.add_group(Group::new("allowed", "m5.2xlarge"));
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["allowed"]}]});
    let added =
        json!({"addedAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let config = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [{"name": "NodeAffinity", "args": added}]}]});
    let config = world.control_plane.write_file("scheduler.yaml", &config.to_string());
    let tideline = start(
        &world,
        &[
            "--enable-proactive-scaleup",
            "--pod-injection-limit=6",
            "--debugging-snapshot-enabled",
            "--node-removal-latency-tracking-enabled",
            &format!("--scheduler-config-file={}", config.display()),
        ],
    );

    // A Job that is managed elsewhere gets no pods, so it stands for a controller that is slow to make them.
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "none", "resources": {"requests": {"cpu": "3"}}}]});
    let spec = json!({"parallelism": 9, "managedBy": "example.com/slow", "template": {"spec": pod}});
    world.kubelets.hold_boots(true);
    let job =
        world.api().apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "etl"}, "spec": spec}));
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "etl", "uid": job["metadata"]["uid"], "controller": true});
    world.api().apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etl-0", "ownerReferences": [owner]}, "spec": pod}));
    let counted = |kind| tideline.metric("unschedulable_pods_count", &[("type", kind)]);
    tideline.until("the limit is shared with the real pod", || {
        counted("injected") == Some(5.0) && counted("skipped_injection") == Some(3.0)
    });
    tideline.let_scan(3);
    assert_eq!(["cheap", "allowed"].map(|group| world.aws.desired(group)), [0, 3]);

    let snapshot = tideline.get("/snapshotz");
    assert_eq!((snapshot.status.as_u16(), &snapshot.json()["kind"]), (200, &json!("TidelineSnapshot")));
    let mut explain = Command::new(env!("CARGO_BIN_EXE_tideline"));
    explain
        .args(["explain", "pod/etl-0", "-o", "json", "-f"])
        .arg(world.control_plane.write_file("snapshot.json", &snapshot.body));
    let explanation: Value = serde_json::from_str(&output_of(&mut explain)).unwrap();
    assert_eq!(explanation["state"], "nodeComing");
    assert!(explanation["groups"][1]["obstacles"].to_string().contains("addedAffinity"), "{explanation}");

    world.kubelets.hold_boots(false);
    world.api().patch("/apis/batch/v1/namespaces/default/jobs/etl", &json!({"spec": {"suspend": true}}));
    tideline.until("the nodes of a suspended Job go", || world.aws.desired("allowed") == 1);
    tideline.until("their removal is timed", || {
        tideline.metric("node_removal_latency_seconds_count", &[("deleted", "true")]) >= Some(1.0)
    });
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

#[test]
fn a_missing_definition_gives_one_warning_and_a_feature_that_is_off_reads_nothing() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge"));
    grant_shipped_roles(&world, "capacity-apis.yaml");
    let tideline = start(&world, &["--enable-provisioning-requests", "--capacity-buffer-pod-injection-enabled"]);
    world.deploy(Workload::deployment("web", 1, "3"));
    tideline.until("the pod runs", || world.running("web") == 1);
    tideline.let_scan(5);

    let (log, requests) = (tideline.log(), world.control_plane.requests());
    for resource in ["provisioningrequests", "capacitybuffers"] {
        let lines = Vec::from_iter(log.lines().filter(|line| line.contains(resource)));
        assert!(matches!(lines[..], [line] if line.contains("until their definition is installed")), "{lines:?}");
    }
    for resource in ["capacityquotas", "resourcequotas", "podgroups", "resourceclaims", "deviceclasses"] {
        assert!(requests.iter().all(|request| request.resource != resource), "{resource} were read");
    }
    assert_eq!((tideline.get("/health-check").status.as_u16(), tideline.get("/snapshotz").status.as_u16()), (200, 404));
}
