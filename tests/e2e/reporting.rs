//! What operators read: the status ConfigMap, events, metrics, the health check and the log.

use serde_json::{Value, json};
use tideline_lab::{Autoscaler, Group, Workload, World};

use crate::support::*;

#[test]
fn a_scale_up_is_reported_in_cluster_autoscalers_terms_and_rest_is_quiet() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge").bounds(1, 5).size(1));
    let idle = world.add_group(Group::new("idle", "m5.large").zone('b').bounds(0, 2).size(1));
    // The small burst makes the first listing last several scan intervals, which must not count as errors.
    let flags = ["--logging-format=json", "--v=1", "--emit-per-nodegroup-metrics", "--kube-client-burst=4", KEEP_NODES];
    let tideline = start(&world, &flags);

    world.kubelets.hold_boots(true);
    world.deploy(Workload::deployment("web", 2, "3"));
    world.deploy(Workload::deployment("huge", 1, "64"));
    tideline.until("a scale-up is shown", || group_status(&world, "workers")["scaleUp"]["status"] == "InProgress");
    assert_eq!(status(&world)["clusterWide"]["scaleUp"]["status"], "InProgress");
    world.kubelets.hold_boots(false);
    tideline.until("the pods run", || world.running("web") == 2);
    tideline.until("the idle node is marked", || has_taint(&world, &idle[0], SOFT_TAINT));
    tideline.until("the status has caught up", || {
        let cluster = &status(&world)["clusterWide"];
        cluster["scaleUp"]["status"] == "NoActivity" && cluster["scaleDown"]["candidates"] == 1
    });

    expect_event(&world, "TriggeredScaleUp", "Pod", "web", "pod triggered scale-up: [{workers 1->2 (max: 5)}]");
    expect_event(&world, "NotTriggerScaleUp", "Pod", "huge", "pod didn't trigger scale-up: 2 Insufficient cpu");
    expect_status_event(&world, "ScaledUpGroup", "Scale-up: group workers size set to 2 instead of 1 (max: 5)");
    tideline.let_scan(3);
    check_status(&world);
    check_metrics(&tideline);
    let health = tideline.get("/health-check");
    assert_eq!((health.status.as_u16(), health.body.as_str()), (200, "OK"));

    // At rest means with a pod that can never run, and a node that is waiting out its time.
    let writes = || {
        let mut requests = world.control_plane.requests();
        requests.retain(|request| request.is_write() && !["leases", "configmaps"].contains(&request.resource.as_str()));
        (requests.len(), world.aws.calls(RESIZE).len())
    };
    let (log, writes_before) = (tideline.log(), writes());
    tideline.let_scan(8);
    assert_eq!(&tideline.log()[log.len()..], "", "nothing is logged at rest");
    assert_eq!(writes(), writes_before, "nothing but the Lease and the status is written at rest");

    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(Value::is_object));
    assert!(log.contains("workers"), "the scale-up is logged");
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

fn check_status(world: &World) {
    let map = world.api().get(STATUS_MAP);
    let mut status: Value = serde_saphyr::from_str(text(&map["data"]["status"])).unwrap();
    let time = status["time"].take();
    assert_eq!(map["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/last-updated"], time);
    let in_go_layout = text(&time).strip_suffix(" +0000 UTC").map(str::parse::<jiff::civil::DateTime>);
    assert!(matches!(in_go_layout, Some(Ok(_))), "{time}");
    status["nodeGroups"].as_array_mut().unwrap().sort_by_key(|group| text(&group["name"]).to_owned());
    assert_eq!(take_condition_times(&mut status), 18, "each of nine conditions has two times");

    let counts = |ready: u32| {
        let unready = json!({"resourceUnready": 0, "total": 0});
        let registered = json!({"notStarted": 0, "ready": ready, "suspended": 0, "total": ready, "unready": unready});
        json!({"longUnregistered": 0, "registered": registered, "unregistered": 0})
    };
    let group = |name: &str, [min, size, max]: [u32; 3], scale_down: &Value| {
        let health = json!({
            "cloudProviderTarget": size, "minSize": min, "maxSize": max, "nodeCounts": counts(size), "status": "Healthy",
        });
        let scale_up = json!({"backoffInfo": {}, "status": "NoActivity"});
        json!({"name": name, "health": health, "scaleDown": scale_down, "scaleUp": scale_up})
    };
    let one_candidate = json!({"candidates": 1, "status": "CandidatesPresent"});
    let expected = json!({
        "autoscalerStatus": "Running",
        "clusterWide": {
            "health": {"nodeCounts": counts(3), "status": "Healthy"},
            "scaleDown": one_candidate,
            "scaleUp": {"status": "NoActivity"},
        },
        "nodeGroups": [
            group("idle", [0, 1, 2], &one_candidate),
            group("workers", [1, 2, 5], &json!({"status": "NoCandidates"})),
        ],
        "time": null,
    });
    assert_eq!(status, expected);
}

/// Removes and counts the conditions' times, each of which must be RFC 3339 in whole seconds.
fn take_condition_times(value: &mut Value) -> usize {
    match value {
        Value::Array(list) => list.iter_mut().map(take_condition_times).sum(),
        Value::Object(fields) => {
            let times: Vec<_> =
                ["lastProbeTime", "lastTransitionTime"].iter().filter_map(|key| fields.remove(*key)).collect();
            for time in &times {
                assert_eq!(*time, format!("{:.0}", text(time).parse::<jiff::Timestamp>().unwrap()));
            }
            times.len() + fields.values_mut().map(take_condition_times).sum::<usize>()
        }
        _ => 0,
    }
}

fn check_metrics(tideline: &Autoscaler) {
    let workers = Some(("node_group", "workers"));
    let values = [
        ("cluster_safe_to_autoscale", None, 1.0),
        ("nodes_count", Some(("state", "ready")), 3.0),
        ("nodes_count", Some(("state", "unready")), 0.0),
        ("node_groups_count", Some(("node_group_type", "autoscaled")), 2.0),
        ("unschedulable_pods_count", Some(("type", "unschedulable")), 1.0),
        ("max_nodes_count", None, 7.0),
        ("cluster_cpu_current_cores", None, 10.0),
        ("cpu_limits_cores", Some(("direction", "maximum")), 320_000.0),
        ("unneeded_nodes_count", None, 1.0),
        ("pending_node_deletions", None, 0.0),
        ("scale_down_in_cooldown", None, 0.0),
        ("node_taints_count", Some(("type", SOFT_TAINT)), 1.0),
        ("scaled_up_nodes_total", None, 1.0),
        ("scaled_down_nodes_total", Some(("reason", "empty")), 0.0),
        ("failed_scale_ups_total", Some(("reason", "timeout")), 0.0),
        ("evicted_pods_total", Some(("eviction_result", "failed")), 0.0),
        ("errors_total", None, 0.0),
        ("old_unregistered_nodes_removed_count", None, 0.0),
        ("skipped_scale_events_count", Some(("direction", "up")), 0.0),
        ("node_group_min_count", workers, 1.0),
        ("node_group_max_count", workers, 5.0),
        ("node_group_target_count", workers, 2.0),
        ("node_group_healthiness", workers, 1.0),
        ("aws_request_duration_seconds_count", Some(("endpoint", "SetDesiredCapacity")), 1.0),
    ];
    let positive = [
        ("cluster_memory_current_bytes", None),
        ("memory_limits_bytes", Some(("direction", "maximum"))),
        ("unremovable_nodes_count", None),
        ("last_activity", Some(("activity", "main"))),
        ("function_duration_seconds_bucket", Some(("function", "main"))),
        ("function_duration_quantile_seconds_count", Some(("function", "main"))),
    ];
    let mut wrong = Vec::new();
    for (name, label, expected) in values {
        let found = tideline.metric(name, label.as_slice());
        if found != Some(expected) {
            wrong.push(format!("{name} {label:?} is {found:?}, not {expected}"));
        }
    }
    for (name, label) in positive {
        let found = tideline.metric(name, label.as_slice());
        if found.is_none_or(|value| value <= 0.0) {
            wrong.push(format!("{name} {label:?} is {found:?}, not above 0"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
