//! Reservations, signals, Spot risk and launches in a zone, with the RBAC of Cluster Autoscaler's chart.

use std::time::Duration;

use serde_json::json;
use tideline_lab::{Group, Kubelets, Prometheus, Samples, Workload, until};

use crate::controls::User;
use crate::inspecting::{run, says};
use crate::support::*;

const ZONE: &str = "topology.kubernetes.io/zone";

#[test]
fn a_reservation_brings_its_nodes_serves_its_pods_and_goes_when_it_is_cancelled_or_ends() {
    let world = world();
    let nodes = world.add_group(Group::new("workers", "m5.xlarge").size(1));
    world.deploy_on(&nodes[0], Workload::deployment("web", 1, "500m").one_to_a_node());
    let (user, admin) = (User::on_call(&world), User(world.control_plane.admin_kubeconfig()));
    let tideline = start(&world, &[]);
    tideline.let_scan(2);
    let has_nodes = |count| world.aws.desired("workers") == count;

    // One for tomorrow is priced at once, and adds nothing yet.
    let tomorrow = (jiff::Timestamp::now() + Duration::from_hours(24)).strftime("%FT%R");
    let later = format!("reserve deployment/web --from {tomorrow} --for 2h --reason sale");
    admin.expect("reserve deployment/wbe --replicas 3 --for 1h", 1, &["there is no Deployment \"wbe\""]);
    admin.expect(&format!("{later} --replicas 500"), 1, &["cannot be met in full", "max node group size reached"]);
    let priced = ["it adds 4 nodes, for $0.77 an hour and $1.60 in all", "This replaces", "taken as UTC"];
    admin.expect(&format!("{later} --replicas 5"), 0, &priced);
    assert_eq!(sizes_asked(&world, "workers"), [0; 0]);

    // Each replica needs a node of its own, although all would fit on one.
    user.expect("reserve deployment/web -n default --replicas 3 --for 1h", 0, &["it adds 2 nodes"]);
    tideline.until("the room is ready", || tideline.metric("nodes_count", &[("state", "ready")]) == Some(3.0));
    tideline.let_scan(6);
    user.expect("status", 0, &["3 replicas of Deployment default/web", "its room is ready"]);
    says(&invocation(&world, &[]), &["plan"], "Nothing to add or remove. Room held ahead:");
    let empty = format!("node/{}", Kubelets::node_name(&world.aws.instances("workers")[2]));
    says(&invocation(&world, &[]), &["explain", &empty], "run `tideline reserve deployment/web -n default --cancel`");
    assert_eq!(tideline.metric("tideline_reservations", &[("state", "in_force")]), Some(2.0));
    world.scale("web", 3);
    tideline.until("the pods run", || world.running("web") == 3);
    assert_eq!(sizes_asked(&world, "workers"), [3]);

    world.scale("web", 1);
    user.expect("reserve deployment/web --namespace default --cancel", 0, &["is cancelled"]);
    tideline.until("its nodes go", || has_nodes(1));

    user.expect("reserve --cpu 7 --group workers --for 30s", 0, &["7 CPUs in group workers", "it adds 1 node"]);
    tideline.until("a node comes", || has_nodes(2));
    expect_event(&world, "ControlEnded", "ConfigMap", "tideline-controls", "has expired");
    tideline.until("it goes by itself", || has_nodes(1));
    world.assert_no_harm();
}

#[test]
fn workloads_without_pods_get_room_for_their_templates_even_after_a_rollback() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge"));
    // The third revision takes up the first ReplicaSet again.
    for (revision, cpu) in [("1", "3"), ("2", "100m"), ("3", "3")] {
        world.deploy(Workload::deployment("nightly", 0, cpu));
        until(&format!("revision {revision} has a ReplicaSet"), || {
            let sets = world.api().list("/apis/apps/v1/replicasets");
            sets.iter().any(|set| set["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == revision)
        });
    }
    let user = User::on_call(&world);
    let tideline = start(&world, &[]);
    tideline.let_scan(2);

    user.expect("reserve deployment/nightly --replicas 2 --for 1h", 0, &["it adds 2 nodes"]);
    tideline.until("the room is ready", || tideline.metric("nodes_count", &[("state", "ready")]) == Some(2.0));
    tideline.let_scan(6);
    let command = invocation(&world, &[]);
    says(&command, &["plan"], "Nothing to add or remove. Room held ahead:");
    says(&command, &["nodes", "--all"], "reserved it holds room for the replicas that are reserved");
    let node = format!("node/{}", Kubelets::node_name(&world.aws.instances("workers")[0]));
    says(
        &command,
        &["explain", &node, "--all"],
        "needed for the reservation of 2 replicas of Deployment default/nightly",
    );
    let snapshot = world.control_plane.write_file("snapshot.json", "");
    let snapshot = snapshot.to_str().unwrap();
    assert!(run(&command, &["snapshot", snapshot]).status.success());
    says(&command, &["plan", "-f", snapshot], "held for Deployment default/nightly is left out");

    let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": "3"}}});
    let spec = json!({"suspend": true, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
    world.api().apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "etl"}, "spec": spec}));
    let tomorrow = (jiff::Timestamp::now() + Duration::from_hours(24)).strftime("%FT%RZ");
    user.expect(&format!("reserve job/etl --replicas 3 --from {tomorrow} --for 1h"), 0, &["it adds 3 nodes"]);
    let requests = world.control_plane.requests();
    assert!(requests.iter().all(|it| it.resource != "jobs" || it.verb != "get"), "Tideline's own role only lists Jobs");

    user.expect("reserve deployment/nihgtly --replicas 2 --for 1h", 1, &["there is no Deployment nihgtly"]);
    says(&command, &["doctor", Group::DISCOVERY_FLAG], "cannot be met in full: there is no Deployment nihgtly");
    assert_eq!((sizes_asked(&world, "workers"), world.aws.desired("workers")), (vec![2], 2));
    world.assert_no_harm();
}

#[test]
fn a_pod_gets_its_zone_at_once_and_a_group_with_a_low_placement_score_is_passed_over() {
    let world = world();
    world.add_group(Group::new("zonal", "m5.xlarge").zones(&['a', 'b', 'c']).without_rebalancing());
    for (name, size) in [("scarce", "xlarge"), ("plentiful", "2xlarge")] {
        let [first, second, third] = ["m5", "m5a", "m6i"].map(|family| format!("{family}.{size}"));
        world.add_group(Group::new(name, &first).with_other_types(&[&second, &third]).spot().label("market", "spot"));
    }
    world.aws.set_placement_score("m5.xlarge", 2);
    world.aws.run_out_of_capacity_in("zonal", 'b');
    grant_shipped_policy(&world, "iam-policy-ahead.json");
    let flags = ["--launch-in-zone", "--spot-risk", "--expander=least-waste", KEEP_NODES];
    let tideline = start(&world, &flags);
    let in_zone = |name, zone| Workload::deployment(name, 1, "3").in_pool("zonal").selecting(ZONE, zone);

    world.deploy(in_zone("queue", "us-east-1b"));
    tideline.until("the shortage is known", || tideline.log().contains("zone us-east-1b is not asked again for 5m"));
    world.deploy(in_zone("db", "us-east-1c"));
    tideline.until("the other zone's pod runs", || world.running("db") == 1);
    tideline.let_scan(3);
    let launches = world.aws.calls("autoscaling:LaunchInstances");
    let zones = Vec::from_iter(launches.iter().map(|call| call.param("AvailabilityZones.member.1")));
    assert_eq!(zones, ["us-east-1b", "us-east-1c"]);
    assert_eq!((sizes_asked(&world, "zonal"), world.aws.desired("zonal")), (vec![], 1));
    let command = invocation(&world, &[]);
    says(&command, &["explain", "deployment/queue"], "its last launch in zone us-east-1b has failed");

    let scores = || {
        ["scarce", "plentiful"].map(|group| tideline.metric("tideline_spot_placement_score", &[("node_group", group)]))
    };
    tideline.until("the scores are read", || scores() == [Some(2.0), Some(10.0)]);
    world.deploy(Workload::deployment("batch", 1, "3").selecting("market", "spot"));
    tideline.until("the Spot pod runs", || world.running("batch") == 1);
    assert_eq!(["scarce", "plentiful"].map(|group| world.aws.desired(group)), [0, 1]);
    says(&command, &["explain", "group/scarce"], "its Spot placement score is 2 of 10");
    world.assert_no_harm();

    world.aws.deny("ec2:GetSpotPlacementScores");
    let doctor = [&["doctor", Group::DISCOVERY_FLAG], &flags[..]].concat();
    says(&command, &doctor, "allow ec2:GetSpotPlacementScores, as deploy/iam-policy-ahead.json does");
}

#[test]
#[ignore = "needs promtool and prometheus"]
fn promtool_fills_a_prometheus_whose_signal_adds_nodes_and_is_held_when_it_fails() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge").size(1));
    let mut samples = Samples::default();
    let now = jiff::Timestamp::now().as_second();
    for (queue, jobs) in [("video", 3.0), ("mail", 2.0)] {
        samples.add("queued_jobs", &format!(r#"queue="{queue}""#), [(now - 60, jobs)]);
    }
    let prometheus = Prometheus::start(samples);
    let url = format!("--prometheus-url={}", prometheus.url);
    let authority = format!("--prometheus-ca-file={}", prometheus.authority.display());
    let works = r#"--signal=cpu=2 * sum(last_over_time(queued_jobs{queue=~"video|mail"}[1h]));group=workers"#;
    let faulty = [
        ("--signal=cpu=sum(queued_jbos)", "its query has no result"),
        ("--signal=cpu=last_over_time(queued_jobs[1h])", "its query gives 2 series"),
        ("--signal=cpu=0/0", "its value is NaN"),
        ("--signal=cpu=10000", "check its unit"),
        ("--signal=memory=sum(", "parse error"),
    ];
    let flags = [&[&url, &authority, works][..], &faulty.map(|(flag, _)| flag)].concat();
    says(
        &invocation(&world, &[]),
        &[&["plan", Group::DISCOVERY_FLAG], &flags[..]].concat(),
        "workers 2 1 -> 3 +$0.384 for a signal",
    );

    let doctor = [&["doctor", Group::DISCOVERY_FLAG], &flags[..]].concat();
    says(&invocation(&world, &[]), &doctor, "signals warning signal 2 (cpu) has no effect, as its query has no result");

    let tideline = start(&world, &flags);
    tideline.until("ten CPUs are ready", || tideline.metric("nodes_count", &[("state", "ready")]) == Some(3.0));
    assert_eq!(tideline.metric("tideline_signal_total", &[("signal", "1"), ("node_group", "workers")]), Some(10.0));
    for (_, warning) in faulty {
        tideline.until(warning, || tideline.log().contains(warning));
    }
    User::on_call(&world).expect("status", 0, &["signal 1 (cpu in group workers) asks for 10 CPUs", "has no result"]);

    drop(prometheus);
    tideline.until("it is held", || tideline.log().contains("is held at 10 CPUs for now"));
    tideline.let_scan(6);
    assert_eq!(tideline.metric("tideline_signal_failing", &[("signal", "1")]), Some(1.0));
    assert_eq!((sizes_asked(&world, "workers"), world.aws.desired("workers")), (vec![3], 3));
    says(&invocation(&world, &[]), &["nodes", "--all"], "signal");
}
