//! Finding groups, knowing their nodes before there are any, and choosing among them.

use serde_json::json;
use tideline_lab::{Group, Launch, Outcome, Port, REGION, Workload, World};

use crate::support::*;

#[test]
fn every_kind_of_group_grows_from_zero_by_just_what_its_pods_need() {
    let world = world();
    let kinds = [
        ("template", Launch::Template),
        ("configuration", Launch::Configuration),
        ("mixed", Launch::MixedPolicy),
        ("managed", Launch::ManagedNodeGroup),
    ];
    for (name, launch) in kinds {
        world.add_group(Group::new(name, "m5.xlarge").launch(launch).taint("team", name));
    }
    world.add_group(Group::new("named", "m5.xlarge").undiscoverable());
    world.add_group(Group::new("foreign", "m5.xlarge").undiscoverable());
    world.deploy(Workload::daemon_set("agent", "500m").tolerating("team"));
    let tideline = start(&world, &["--nodes=0:2:named", "--nodes=0:2:does-not-exist", KEEP_NODES]);

    // Taints are known from tags or from EKS, and a group that is neither named nor discovered is not ours.
    for pool in ["template", "managed", "foreign"] {
        let app = format!("unwelcome-in-{pool}");
        world.deploy(Workload::deployment(&app, 1, "100m").in_pool(pool));
        expect_event(&world, "NotTriggerScaleUp", "Pod", &app, "pod didn't trigger scale-up");
    }
    assert_eq!(world.aws.calls(RESIZE).len(), 0);

    // Two of these pods would fit one node, were it not for the DaemonSet.
    world.kubelets.hold_boots(true);
    for (name, _) in kinds {
        world.deploy(Workload::deployment(name, 2, "1800m").in_pool(name).tolerating("team"));
    }
    world.deploy(Workload::deployment("named", 3, "1800m").in_pool("named"));
    let ours = ["template", "configuration", "mixed", "managed", "named"];
    tideline.until("each group has been raised", || ours.iter().all(|group| world.aws.desired(group) >= 2));
    tideline.let_scan(5);
    assert_eq!(ours.map(|group| world.aws.desired(group)), [2; 5], "upcoming nodes are not added again");

    world.kubelets.hold_boots(false);
    tideline.until("the pods run", || ours.iter().all(|app| world.running(app) == 2));
    expect_event(&world, "NotTriggerScaleUp", "Pod", "named", "max node group size reached");
    tideline.let_scan(3);
    assert_eq!(ours.map(|group| world.aws.desired(group)), [2; 5]);
    assert_eq!(world.aws.desired("foreign"), 0);
    assert!(tideline.log().contains("does-not-exist"), "a missing group is named in the log");
    world.assert_no_harm();
}

#[test]
fn groups_grow_without_any_ec2_permission_at_the_endpoints_of_a_cloud_config() {
    let world = world();
    world.add_group(Group::new("configuration", "m5.xlarge").launch(Launch::Configuration));
    world.add_group(Group::new("mixed", "m5.xlarge").launch(Launch::MixedPolicy));
    world.add_group(Group::new("running", "m5.xlarge").launch(Launch::Template).size(1));
    // Its instance type is in its launch template alone, which cannot be read.
    world.add_group(Group::new("unknowable", "m5.xlarge").launch(Launch::Template));
    world.aws.deny("ec2:");

    let overrides = ["autoscaling", "ec2", "eks"].map(|service| {
        let url = world.aws.url();
        format!(
            "[ServiceOverride \"{service}\"]\nService={service}\nRegion={REGION}\nURL={url}\nSigningRegion={REGION}\n"
        )
    });
    let config = world.control_plane.write_file("cloud.conf", &format!("[Global]\n{}", overrides.concat()));
    let mut invocation = invocation(&world, &[&format!("--cloud-config={}", config.display()), KEEP_NODES]);
    let nothing_listens = Port::reserve();
    invocation.env.insert("AWS_ENDPOINT_URL".into(), nothing_listens.url());
    let tideline = world.run(&invocation);

    let pools = ["configuration", "mixed", "running"];
    for pool in pools {
        world.deploy(Workload::deployment(pool, 4, "1500m").in_pool(pool));
    }
    tideline.until("the pods run", || pools.iter().all(|app| world.running(app) == 4));
    tideline.let_scan(3);
    assert_eq!(pools.map(|group| world.aws.desired(group)), [2; 3]);
    assert_eq!(world.aws.desired("unknowable"), 0);
    let denied = world.aws.calls("ec2:");
    assert!(denied.iter().any(|call| call.outcome == Outcome::Denied));
    assert!(tideline.log().contains("ec2:DescribeLaunchTemplateVersions"), "the missing action is named in the log");
    assert_eq!(tideline.get("/health-check").status, 200);
    world.assert_no_harm();
}

fn set_priorities(world: &World, priorities: &str) {
    world.api().apply(&json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"},
        "data": {"priorities": priorities},
    }));
}

#[test]
fn the_priority_expander_follows_its_config_map_without_a_restart() {
    let world = world();
    let groups = [("small", "m5.large"), ("medium", "m5.xlarge"), ("large", "m5.2xlarge")];
    for (name, instance_type) in groups {
        world.add_group(Group::new(name, instance_type));
    }
    let sizes = || groups.map(|(name, _)| world.aws.desired(name));
    let tideline = start(&world, &["--expander=priority,least-waste", KEEP_NODES]);
    // The pods ask for more than the nodes added so far have left.
    let run = |app: &str, replicas: u32| {
        tideline.let_scan(3);
        world.deploy(Workload::deployment(app, replicas, "1700m"));
        tideline.until(&format!("{app} runs"), || world.running(app) == replicas as usize);
    };

    run("without-a-map", 1);
    assert_eq!(sizes(), [1, 0, 0], "least-waste decides");

    set_priorities(&world, "50: ['^large$']\n10: ['.*']\n");
    run("under-the-first-map", 4);
    assert_eq!(sizes(), [1, 0, 1]);

    set_priorities(&world, "50: ['^large$']\n90: ['med']\n10: ['.*']\n");
    run("under-the-second-map", 2);
    assert_eq!(sizes(), [1, 1, 1]);

    set_priorities(&world, "90: ['(']\n");
    run("under-a-broken-map", 1);
    assert_eq!(sizes(), [2, 1, 1], "least-waste decides again");
    let map = "cluster-autoscaler-priority-expander";
    expect_event(&world, "PriorityConfigMapInvalid", "ConfigMap", map, "Wrong configuration for priority expander");
    world.assert_no_harm();
}

#[test]
fn pods_move_on_from_a_group_without_capacity_and_its_late_launch_kills_nothing() {
    const SHORTAGE: &str = "Could not launch Spot Instances. InsufficientInstanceCapacity - There is no Spot capacity \
                            available that matches your request. Launching EC2 instance failed.";
    let world = world();
    let busy = world.add_group(Group::new("spot", "m5.xlarge").size(1));
    world.add_group(Group::new("spot-empty", "m5.xlarge"));
    world.add_group(Group::new("on-demand", "m5.xlarge"));
    world.deploy_on(&busy[0], Workload::deployment("batch", 1, "3").safe_to_evict(false));
    world.aws.run_out_of_capacity("spot", SHORTAGE);
    world.aws.run_out_of_capacity("spot-empty", SHORTAGE);
    set_priorities(&world, "30: ['^spot$']\n20: ['^spot-empty$']\n10: ['on-demand']\n");
    let tideline = start(&world, &["--expander=priority"]);

    world.deploy(Workload::deployment("web", 1, "3"));
    tideline.until("the pod runs", || world.running("web") == 1);
    assert_eq!(world.aws.desired("on-demand"), 1);
    expect_status_event(&world, "ScaleUpFailed", "There is no Spot capacity available that matches your request");
    tideline.until("the status shows the backoff", || group_status(&world, "spot")["scaleUp"]["status"] == "Backoff");
    let backoff = &group_status(&world, "spot")["scaleUp"]["backoffInfo"];
    assert!(text(&backoff["errorMessage"]).contains("InsufficientInstanceCapacity"), "{backoff}");
    assert_eq!(tideline.metric("failed_scale_ups_total", &[]), Some(2.0));

    // Only where AWS has no instance to pick is it safe to take the request back.
    tideline.until("the empty group's request is withdrawn", || world.aws.desired("spot-empty") == 0);
    assert_eq!(sizes_asked(&world, "spot-empty"), [1, 0]);
    world.aws.restore_capacity("spot");
    tideline.until("the late node is removed", || world.aws.desired("spot") == 1);
    assert_eq!(sizes_asked(&world, "spot"), [2]);
    assert_eq!(world.hosts("batch"), busy);
    world.assert_no_harm();
}

#[test]
fn a_burst_with_anti_affinity_and_a_spread_opens_every_zone_from_zero_and_runs_whole() {
    let world = world();
    let zones = ['a', 'b', 'c'];
    for zone in zones {
        world.add_group(Group::new(&format!("workers-{zone}"), "m5.xlarge").zone(zone).bounds(0, 20));
    }
    let apps = [("plain", 12), ("apart", 4), ("spread", 12)];
    world.deploy(Workload::deployment("plain", 12, "500m"));
    world.deploy(Workload::deployment("apart", 4, "1").one_to_a_node());
    world.deploy(Workload::deployment("spread", 12, "750m").spread_over_zones(3));
    let refused =
        |app| world.pods(app).iter().filter(|pod| pod["status"]["conditions"][0]["status"] == "False").count();
    tideline_lab::until("the scheduler has refused them all", || apps.iter().all(|(app, pods)| refused(app) == *pods));

    world.kubelets.hold_boots(true);
    let tideline = start(&world, &[KEEP_NODES]);
    tideline.let_scan(6);
    let resizes = zones.map(|zone| sizes_asked(&world, &format!("workers-{zone}")));
    assert!(resizes.iter().all(|sizes| sizes.len() == 1), "one decision serves the burst: {resizes:?}");
    world.kubelets.hold_boots(false);
    tideline.until("every pod runs", || apps.iter().all(|(app, pods)| world.running(app) == *pods));
    world.assert_no_harm();
}
