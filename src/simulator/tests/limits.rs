//! The bounds of groups and of the cluster.

use tideline_core::model::{Key, Kind};
use tideline_core::planner::{NoScaleUpReason, UnremovableReason};

use super::fixture::*;

const T4: &str = "instanceType: g4dn.xlarge, labels: {k8s.amazonaws.com/accelerator: t4}";

#[test]
fn a_full_group_hands_the_rest_to_the_next_and_then_pods_wait() {
    let run = group("a", "max: 2").group("b", "max: 3").with(big("web", 7)).after("5m");
    assert_eq!((run.sizes(), run.pending(), run.refusals()), (vec![2, 3], 2, vec![NoScaleUpReason::AtMaximum]));
}

#[test]
fn the_nodes_flag_narrows_a_groups_own_bounds() {
    let mut run = group("a", "").flags("--nodes=2:4:a").with(big("web", 7)).after("5m");
    assert_eq!(run.sizes(), [4]);
    assert_eq!(run.scale("web", 0).wait("30m").sizes(), [2]);
}

#[test]
fn the_node_limit_counts_unmanaged_and_upcoming_nodes() {
    let setup = group("a", "bootTime: 3m").group("static", "managed: false, size: 2").flags("--max-nodes-total=5");
    let mut run = setup.with(big("web", 4)).after("1m");
    run.scale("web", 9).wait("5m");
    assert_eq!((run.sizes(), run.refusals()), (vec![3, 2], vec![NoScaleUpReason::MaxNodesTotal]));
}

#[test]
fn the_limits_on_cores_and_memory_trim_a_scale_up() {
    for (flag, resource) in [("--cores-total=0:15", "cpu"), ("--memory-total=0:63", "memory")] {
        let run = group("a", "size: 1").flags(flag).with(big("web", 6)).after("5m");
        assert_eq!((run.sizes(), run.refusals()), (vec![3], vec![NoScaleUpReason::OverLimit(vec![resource.into()])]));
    }
}

#[test]
fn a_smaller_group_uses_what_is_left_of_a_limit() {
    let setup = group("a", "resources: {cpu: 8}").group("b", "").flags("--cores-total=0:12 --expander=priority");
    assert_eq!(setup.with(priorities("2: [a], 1: [b]")).with(big("web", 6)).after("5m").sizes(), [1, 1]);
}

#[test]
fn the_gpu_limit_holds_while_the_devices_are_still_loading() {
    let setup = group("gpu", &format!("{T4}, real: {{deviceDelay: 3m}}")).flags("--gpu-total=t4:0:2");
    let run = setup.with(small("train", 5).requests("nvidia.com/gpu: 1")).after("10m");
    assert_eq!((run.launched(), run.pending()), (2, 3));
}

#[test]
fn one_scan_adds_no_more_than_the_limit_for_a_scale_up() {
    let run = group("a", "").flags("--max-nodes-per-scaleup=3").with(big("web", 7)).after("3m");
    assert_eq!(run.raises(), ["a 0>3", "a 3>6", "a 6>7"]);
}

#[test]
fn a_group_under_its_minimum_grows_only_when_that_is_enforced() {
    let size = |flags| group("a", "size: 1").flags("--nodes=3:10:a").flags(flags).after("30m").launched();
    assert_eq!(size(""), 1);
    assert_eq!(size("--enforce-node-group-min-size"), 3);
    assert_eq!(size("--enforce-node-group-min-size --max-nodes-total=2"), 2);
}

#[test]
fn a_group_never_shrinks_below_its_minimum() {
    let run = group("a", "min: 2, size: 5").after("30m");
    assert_eq!((run.sizes(), run.why_kept("a-5"), run.aborts()), (vec![2], UnremovableReason::GroupAtMinimum, vec![]));
}

#[test]
fn the_clusters_minima_stop_removals_and_add_no_node() {
    let left = |rest: &str, flag| group("a", &format!("size: 5, {rest}")).flags(flag).after("40m").sizes()[0];
    assert_eq!(left("", "--cores-total=9:100"), 3);
    assert_eq!(left("", "--memory-total=32:1000"), 2);
    assert_eq!(left(T4, "--gpu-total=t4:4:10"), 4);
    assert_eq!(left("", "--cores-total=90:100"), 5);
}

fn quota(name: &str, selected: &str, limits: &str) -> Object {
    let spec = format!("spec: {{selector: {{matchLabels: {{{selected}}}}}, limits: {{resources: {{{limits}}}}}}}");
    object("CapacityQuota", name, &spec)
}

#[test]
fn a_quota_limits_the_nodes_that_it_selects_across_groups_and_reports_their_use() {
    let setup = group("a", "size: 1, labels: {team: ml}").group("b", "labels: {team: ml}").group("c", "max: 1");
    let setup = setup.with(quota("ml", "team: ml", "cpu: 13, nodes: 9")).with(big("web", 6));
    assert_eq!(setup.clone().after("5m").pending(), 0, "it needs its flag");

    let mut run = setup.flags("--capacity-quotas-enabled").after("5m");
    assert_eq!((run.launched(), run.pending()), (4, 2));
    assert!(run.refusals().contains(&NoScaleUpReason::OverQuota { quota: "ml".into(), resources: vec!["cpu".into()] }));
    let status = &run.sim.world.kube.object(Kind::CapacityQuota, &Key::new("", "ml")).unwrap()["status"];
    assert_eq!(status["used"], yaml("resources: {cpu: '12', nodes: '3'}"));
    assert_eq!(run.conditions(Kind::CapacityQuota, "ml")[0], "Valid True ValidationSucceeded");
    assert_eq!(run.apply(quota("ml", "team: ml", "nodes: 0")).wait("30m").evicted().len(), 0, "it removes nothing");
    assert_eq!(run.delete("ml").wait("5m").pending(), 0);
}

#[test]
fn a_quota_holds_for_headroom_and_for_whichever_zone_the_cloud_picks() {
    let launched = |setup: Setup| setup.flags("--capacity-quotas-enabled").after("10m").launched();
    assert_eq!(
        launched(group("a", "").flags("--headroom=80%").with(quota("all", "", "nodes: 2")).with(big("web", 1))),
        2
    );
    let zonal = quota("b", "topology.kubernetes.io/zone: us-east-1b", "nodes: 1");
    assert_eq!(launched(group("a", "zones: [us-east-1a, us-east-1b]").with(zonal).with(big("web", 6))), 2);
}
