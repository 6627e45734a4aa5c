//! Watching it work: a dry run, the reasons in events, and where the time went.

use serde_json::json;
use tideline_lab::{Group, Workload};

use crate::monitoring::metrics_in;
use crate::support::*;

#[test]
fn a_dry_run_writes_nothing_and_says_where_the_other_autoscaler_differs() {
    let world = world();
    let idle = world.add_group(Group::new("idle", "m5.large").size(1));
    world.add_group(Group::new("fitting", "m5.xlarge"));
    world.add_group(Group::new("wasteful", "m5.2xlarge"));
    let mut beside = invocation(&world, &["--dry-run"]);
    beside.kubeconfig = world.control_plane.chart_kubeconfig("dry", &[]);
    let dry = world.run(&beside);
    let counted =
        |action, outcome| dry.metric("tideline_dry_run_decisions_total", &[("action", action), ("outcome", outcome)]);
    world.deploy(Workload::deployment("web", 1, "3"));
    dry.until("it would add one node and remove another", || {
        dry.metric("tideline_dry_run_would_add_nodes", &[("node_group", "fitting")]) == Some(1.0)
    });
    dry.let_scan(5);
    assert_eq!(dry.log().matches("would raise group fitting from 0 to 1 for 1 pod: default/web-").count(), 1);
    assert_eq!(dry.log().matches(&format!("would remove node {}", idle[0])).count(), 1);
    assert!(world.aws.calls(RESIZE).is_empty() && world.aws.calls(TERMINATE).is_empty());

    let _other = start(&world, &["--nodes=0:0:fitting"]);
    dry.until("both decisions are compared", || {
        (counted("scale_up", "different"), counted("scale_down", "same")) == (Some(1.0), Some(1.0))
    });
    assert!(dry.log().contains("raised group wasteful from 0 to 1, where Tideline would have raised fitting"));
    let own = Vec::from_iter(world.control_plane.requests().into_iter().filter(|it| it.account == "dry"));
    assert!(!own.is_empty() && own.iter().all(|it| !it.is_write() && it.resource != "leases"), "{own:?}");
    world.assert_no_harm();
}

#[test]
fn a_horizontal_pod_autoscaler_leads_to_new_nodes_and_back_and_each_stage_is_timed() {
    let world = world();
    world.add_group(Group::new("workers", "m5.large").size(1));
    world.deploy(Workload::deployment("web", 1, "1500m"));
    let tideline = start(&world, &[]);
    // There is no metrics server, so its bounds are what move it.
    let bound = |min: u32, max: u32| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = json!({"scaleTargetRef": target, "minReplicas": min, "maxReplicas": max});
        world.api().apply(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec}));
    };
    tideline.until("the first replica runs", || world.running("web") == 1);
    bound(3, 5);
    tideline
        .until("three replicas run on three nodes", || world.running("web") == 3 && world.aws.desired("workers") == 3);
    tideline
        .until("both new pods are timed", || tideline.metric("tideline_scale_up_pod_seconds_count", &[]) == Some(2.0));
    let stages =
        ["unschedulable", "resize_requested", "instance_launched", "node_registered", "node_ready", "pod_ready"];
    let seconds = |stage| tideline.metric("tideline_scale_up_stage_seconds_sum", &[("stage", stage)]).unwrap();
    let whole = tideline.metric("tideline_scale_up_pod_seconds_sum", &[]).unwrap();
    assert!(whole > 0.0 && (stages.map(seconds).iter().sum::<f64>() - whole).abs() < 1e-6);
    tideline.until("the log has the stages", || {
        tideline.log().lines().any(|line| stages.iter().all(|it| line.contains(it)))
    });

    bound(1, 1);
    tideline.until("one replica runs on one node", || world.running("web") == 1 && world.aws.desired("workers") == 1);
    world.assert_no_harm();
}

#[test]
fn events_and_the_status_json_give_the_reasons_and_the_monitoring_names_real_metrics() {
    let world = world();
    let nodes = world.add_group(Group::new("full", "m5.large").size(2).bounds(0, 2));
    world.add_group(Group::new("data", "m5.2xlarge").taint("team", "data"));
    world.deploy_on(&nodes[0], Workload::deployment("first", 1, "100m").safe_to_evict(false));
    world.deploy_on(&nodes[0], Workload::deployment("second", 1, "100m").safe_to_evict(false));
    world.deploy_on(&nodes[1], Workload::deployment("busy", 1, "1500m"));
    world.deploy(Workload::deployment("wide", 1, "3"));
    let tideline = start(&world, &[]);
    let nearest_first = "no group fits; data is nearest (untolerated taint) | data: [constraint] its nodes have the \
                         taint team=data:NoSchedule, which the pod does not tolerate (fix: if the pod belongs there, \
                         give it a toleration for team) | full: too little cpu";
    expect_event(&world, "ScaleUpBlocked", "Pod", "wide-", nearest_first);
    let counted = "pod didn't trigger scale-up: 1 node(s) had untolerated taint {team: data}, 1 max node group size";
    expect_event(&world, "NotTriggerScaleUp", "Pod", "wide-", counted);
    expect_event(&world, "ScaleDownBlocked", "Node", &nodes[0], "default/first-");
    expect_event(&world, "ScaleDownBlocked", "Node", &nodes[0], "default/second-");

    let board = tideline.page("/status.json?q=wide").json();
    assert_eq!(
        (&board["pending"]["total"], &board["kept"]["total"], &board["costPerHour"]),
        (&json!(1), &json!(0), &json!(0.192))
    );
    assert_eq!(board["pending"]["items"][0]["reasons"][0]["obstacles"][0]["cause"], "constraint");
    assert_eq!(tideline.get("/status.json").status, 404, "the metrics' port names no workload");

    world.add_group(Group::new("scarce", "m5.xlarge").taint("launch", "fails"));
    world.aws.run_out_of_capacity("scarce", "Insufficient capacity");
    world.deploy(Workload::deployment("unlucky", 1, "3").tolerating("launch"));
    tideline.until("the failed scale-up is exported with its group", || {
        let name = "tideline_node_group_last_failed_scale_up_timestamp_seconds";
        tideline.metric(name, &[("node_group", "scarce")]).is_some()
    });
    assert_eq!(tideline.metric("tideline_leader", &[("dry_run", "false")]), Some(1.0));
    assert_eq!(tideline.metric("tideline_build_info", &[("version", env!("CARGO_PKG_VERSION"))]), Some(1.0));

    // These exist only with troubles and features that this story lacks. Unit tests hold them against the queries.
    let rare = [
        "tideline_node_group_last_refused_write_timestamp_seconds",
        "tideline_node_group_owed_capacity_seconds",
        "tideline_paused",
        "tideline_reservations",
        "tideline_signal_failing",
        "tideline_signal_total",
        "tideline_forecast_score",
        "tideline_spot_interruptions_per_node_hour",
    ];
    let metrics = tideline.get("/metrics").body;
    let queries = shipped_text("monitoring/alerts.yaml") + &shipped_text("monitoring/dashboard.json");
    for name in metrics_in(&queries).into_iter().filter(|name| !rare.contains(name)) {
        assert!(metrics.contains(&format!("\n{name}")), "{name} is not exported");
    }
}
