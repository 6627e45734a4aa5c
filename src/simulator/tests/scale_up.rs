//! Which pods get a node, and how many nodes they get.

use tideline_core::model::keys;
use tideline_core::planner::NoScaleUpReason;
use tideline_core::scheduler::FilterFailure;

use super::fixture::*;
use crate::scenario::Change;

#[test]
fn a_burst_is_served_by_one_scale_up_and_no_node_is_added_twice_while_it_boots() {
    let mut run = group("a", "size: 1, bootTime: 8m").with(small("web", 4)).after("1m");
    run.scale("web", 21).wait("2s");
    assert_eq!(run.raises(), ["a 1>6"]);
    run.wait("9m");
    assert_eq!((run.pending(), run.launched()), (0, 6));
}

#[test]
fn pods_that_come_while_nodes_boot_take_their_spare_room_first() {
    let mut run = group("a", "bootTime: 5m").with(small("web", 1)).after("1m");
    run.scale("web", 4).wait("1m").scale("web", 5).wait("6m");
    assert_eq!(run.raises(), ["a 0>1", "a 1>2"]);
    assert_eq!(run.pending(), 0);
}

#[test]
fn one_scan_serves_pods_that_need_different_groups() {
    let run = group("arm", "instanceType: m7g.xlarge")
        .group("gpu", "instanceType: g5.xlarge")
        .group("tainted", "labels: {team: data}, taints: ['team=data:NoSchedule']")
        .with(big("on-arm", 2).spec("nodeSelector: {kubernetes.io/arch: arm64}"))
        .with(small("train", 3).requests("nvidia.com/gpu: 1"))
        .with(big("etl", 1).spec("nodeSelector: {team: data}, tolerations: [{key: team, operator: Exists}]"))
        .after("1s");
    assert_eq!(run.sizes(), [2, 3, 1]);
}

#[test]
fn a_pod_that_fits_no_group_adds_no_node_and_every_group_says_why() {
    let run = group("a", "")
        .group("b", "resources: {cpu: 16}, taints: ['team=data:NoSchedule']")
        .with(small("huge", 1).requests("cpu: 8"))
        .after("5m");
    assert_eq!(run.launched(), 0);
    assert!(matches!(
        run.refusals()[..],
        [
            NoScaleUpReason::FilterFailure(FilterFailure::Insufficient(_)),
            NoScaleUpReason::FilterFailure(FilterFailure::Taint(_))
        ]
    ));
}

#[test]
fn daemons_take_their_share_of_each_new_node_unless_they_will_not_land_there() {
    let with_daemon = |daemon: Object| group("a", "").with(daemon).with(small("web", 12)).after("3m").raises();
    assert_eq!(with_daemon(daemon_set("logs", "1")), ["a 0>4"]);
    assert_eq!(with_daemon(daemon_set("logs", "1").spec("nodeSelector: {disk: ssd}")), ["a 0>3"]);
}

#[test]
fn a_daemon_that_does_not_fit_adds_no_node() {
    let mut run = group("a", "size: 1").with(big("web", 1)).after("1m");
    assert_eq!(run.apply(daemon_set("logs", "1")).wait("5m").sizes(), [1]);
}

#[test]
fn each_kind_of_constraint_decides_how_many_nodes_three_small_pods_need() {
    let web = || small("web", 3);
    for (pods, nodes) in [
        (web(), 1),
        (web().requests("memory: 6Gi"), 2),
        (web().requests("ephemeral-storage: 10Gi"), 3),
        (web().spec("overhead: {cpu: 1}"), 2),
        (web().spec("initContainers: [{name: i, resources: {requests: {cpu: 3}}}]"), 3),
        (web().spec("initContainers: [{name: i, restartPolicy: Always, resources: {requests: {cpu: 1}}}]"), 2),
        (web().spec("resources: {requests: {cpu: 3}}"), 3),
        (web().container("ports: [{containerPort: 80, hostPort: 80}]"), 3),
        (web().apart_by(keys::HOSTNAME), 3),
    ] {
        let run = group("a", "").with(pods).after("3m");
        assert_eq!((run.raises(), run.pending()), (vec![format!("a 0>{nodes}")], 0));
    }
}

#[test]
fn the_pod_limit_of_the_instance_type_counts_from_zero() {
    let run = group("a", "instanceType: m5.large").with(small("web", 60).requests("cpu: 1m")).after("3m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 0>3".into()], 0));
}

#[test]
fn a_pod_that_must_be_near_another_gets_a_node_together_with_it() {
    let term = "labelSelector: {matchLabels: {app: cache}}, topologyKey: kubernetes.io/hostname";
    let near = format!("affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}}}");
    let run = group("a", "").with(small("web", 2).spec(&near)).with(small("cache", 1)).after("3m");
    assert_eq!((run.launched(), run.pending()), (1, 0));
}

#[test]
fn a_node_that_somebody_else_asked_for_is_counted_on() {
    let mut run = group("a", "size: 1, bootTime: 5m").with(big("web", 1)).after("15s");
    let now = run.sim.world.now();
    run.sim.world.cloud.set_desired("a", 3, now).unwrap();
    run.wait("5s").scale("web", 3).wait("6m");
    assert_eq!((run.launched(), run.pending()), (3, 0));
}

#[test]
fn the_replacement_of_an_interrupted_instance_is_counted_on() {
    let mut run = group("a", "size: 3, bootTime: 3m").with(big("web", 3)).after("65s");
    run.change(Change::Interrupt("a".into(), 2)).wait("5m");
    assert_eq!((run.sizes(), run.pending()), (vec![3], 0));
}

#[test]
fn a_cordoned_node_is_no_room() {
    let mut run = group("a", "size: 1").with(big("web", 0)).after("1m");
    run.patch_node("a-1", "spec: {unschedulable: true}").scale("web", 1).wait("2m");
    assert_eq!((run.sizes(), run.pending()), (vec![2], 0));
}

#[test]
fn a_node_deleted_from_under_a_running_instance_is_made_up_for() {
    let mut run = group("a", "size: 1").with(big("web", 1)).after("65s");
    run.sim.world.kube.delete_node(&"a-1".into());
    assert_eq!(run.wait("80s").pending(), 0);
}

#[test]
fn present_nodes_are_used_again_once_a_spread_has_enough_domains() {
    let rule = "maxSkew: 1, minDomains: 3, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule";
    let spread = format!("topologySpreadConstraints: [{{{rule}, labelSelector: {{matchLabels: {{app: web}}}}}}]");
    let run = group("a", "size: 1, max: 50").with(small("web", 20).requests("cpu: 100m").spec(&spread)).after("5m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 1>3".into()], 0));
}

#[test]
fn a_new_zone_lets_a_spread_use_the_room_in_the_others() {
    let setup = group("a", "zones: [us-east-1a, us-east-1b, us-east-1c], size: 2");
    let run = setup.with(small("web", 12).spread_over_zones(3)).after("5m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 2>3".into()], 0));
}
