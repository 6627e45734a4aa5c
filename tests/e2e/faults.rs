//! AWS and the API server misbehaving.

use std::time::Duration;

use tideline_lab::{Group, Outcome, Workload};

use crate::support::*;

#[test]
fn throttled_calls_are_repeated_and_calls_whose_reply_was_lost_take_effect_once() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge"));
    // More than the three attempts that the SDK makes by itself.
    world.aws.throttle("autoscaling:DescribeAutoScalingGroups", 4);
    world.aws.throttle("ec2:", 4);
    world.aws.throttle(RESIZE, 4);
    // A backoff would outlast the test: being throttled is no reason for one.
    let tideline = start(&world, &["--initial-node-group-backoff-duration=20m"]);

    world.deploy(Workload::deployment("web", 1, "3"));
    tideline.until("the first pod runs", || world.running("web") == 1);
    assert_eq!(sizes_asked(&world, "workers"), [1; 5]);

    world.aws.lose_reply(RESIZE);
    world.scale("web", 2);
    tideline.until("the second pod runs", || world.running("web") == 2);
    tideline.let_scan(3);
    assert_eq!(sizes_asked(&world, "workers").into_iter().max(), Some(2));

    world.aws.throttle(TERMINATE, 1);
    world.aws.lose_reply(TERMINATE);
    world.scale("web", 1);
    tideline.until("a node is removed", || world.aws.desired("workers") == 1);
    tideline.until("the removal is over", || tideline.metric("scaled_down_nodes_total", &[]) == Some(1.0));
    tideline.let_scan(5);
    let outcomes: Vec<_> = world.aws.calls(TERMINATE).iter().map(|call| call.outcome).collect();
    assert_eq!(outcomes, [Outcome::Throttled, Outcome::ReplyLost]);
    assert_eq!((world.aws.desired("workers"), world.running("web")), (1, 1));
    world.assert_no_harm();
}

#[test]
fn scaling_carries_on_after_the_api_server_restarts() {
    let mut world = world();
    let nodes = world.add_group(Group::new("workers", "m5.xlarge").size(1));
    world.deploy_on(&nodes[0], Workload::deployment("web", 1, "3"));
    // An outage longer than the renew deadline rightly ends the process.
    let tideline = start(&world, &["--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=5m"]);
    tideline.let_scan(2);

    world.control_plane.restart_api_server(|| std::thread::sleep(Duration::from_secs(3)));

    world.scale("web", 2);
    tideline.until("the new pod runs", || world.running("web") == 2);
    assert_eq!(sizes_asked(&world, "workers"), [2]);
    world.scale("web", 1);
    tideline.until("the empty node is removed", || world.aws.desired("workers") == 1);
    assert_eq!(tideline.get("/health-check").status, 200);
    world.assert_no_harm();
}

#[test]
fn an_instance_that_never_joins_is_removed_by_id_and_its_busy_neighbour_is_spared() {
    let world = world();
    let busy = world.add_group(Group::new("workers", "m5.xlarge").size(1));
    let original = world.aws.instances("workers");
    world.deploy_on(&busy[0], Workload::deployment("web", 1, "3"));
    world.kubelets.hold_boots(true);
    let tideline = start(&world, &["--max-node-provision-time=8s"]);

    world.scale("web", 2);
    tideline.until("an instance is terminated", || !world.aws.calls(TERMINATE).is_empty());
    expect_status_event(&world, "ScaleUpTimedOut", "Nodes added to group workers failed to register within");
    expect_status_event(&world, "DeleteUnregistered", "Removed unregistered node aws:///us-east-1a/i-");
    expect_event(&world, "NotTriggerScaleUp", "Pod", "web", "1 in backoff after failed scale-up");
    assert_eq!((world.aws.desired("workers"), world.aws.instances("workers")), (1, original));
    assert_eq!(sizes_asked(&world, "workers"), [2]);
    assert_eq!(tideline.metric("old_unregistered_nodes_removed_count", &[]), Some(1.0));
    world.assert_no_harm();
}
