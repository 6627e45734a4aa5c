//! Topology: spread, zonal volumes, and groups that span zones.

use tideline_core::model::keys;
use tideline_core::planner::UnremovableReason;

use super::fixture::*;
use crate::ledger::TerminationCause;

fn a_group_per_zone() -> Setup {
    group("a", "zones: [us-east-1a]").group("b", "zones: [us-east-1b]").group("c", "zones: [us-east-1c]")
}

fn ebs() -> Object {
    object("StorageClass", "ebs", "provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer")
}

fn database(replicas: u32) -> Object {
    let claim = "metadata: {name: data}, spec: {storageClassName: ebs, resources: {requests: {storage: 1Gi}}}";
    let spec =
        format!("spec: {{replicas: {replicas}, podManagementPolicy: Parallel, volumeClaimTemplates: [{{{claim}}}]}}");
    workload("StatefulSet", "db", &spec)
}

#[test]
fn spread_pods_open_every_zone_from_zero_in_one_decision() {
    let mut run = a_group_per_zone().with(small("web", 6).spread_over_zones(3)).after("1s");
    assert_eq!(run.sizes(), [1, 1, 1]);
    run.wait("30m");
    assert_eq!((run.launched(), run.pending(), run.removed().len()), (3, 0, 0));
}

#[test]
fn a_large_spread_burst_is_shared_evenly_and_scales_up_once() {
    let mut run = a_group_per_zone().with(big("web", 12).spread_over_zones(3)).after("1s");
    assert_eq!(run.sizes(), [4, 4, 4]);
    run.wait("5m");
    assert_eq!((run.launched(), run.pending()), (12, 0));
}

#[test]
fn one_group_over_three_zones_serves_pods_that_avoid_each_others_zone() {
    let run = group("a", THREE_ZONES).with(small("web", 4).apart_by(keys::ZONE)).after("30m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 0>3".into()], 1));
}

#[test]
fn a_pod_that_needs_the_last_zone_of_a_group_gets_there_and_the_extra_nodes_go() {
    let pod = small("web", 1).spec("nodeSelector: {topology.kubernetes.io/zone: us-east-1c}");
    let mut run = group("a", THREE_ZONES).with(pod).after("6m");
    assert_eq!((run.launched(), run.pending()), (3, 0));
    assert_eq!(run.wait("30m").zones_of("a"), ["us-east-1c"]);
}

#[test]
fn a_zone_that_never_delivers_does_not_drive_its_group_to_the_maximum() {
    let pod = small("web", 1).spec("nodeSelector: {topology.kubernetes.io/zone: us-east-1b}");
    let run =
        group("a", "zones: [us-east-1a, us-east-1b], max: 50, outages: [{zones: [us-east-1b]}]").with(pod).after("1h");
    assert!(run.launched() <= 4, "{}", run.launched());
}

#[test]
fn a_spread_that_waits_for_an_exhausted_zone_does_not_keep_scaling_up_in_the_others() {
    let setup = group("a", "zones: [us-east-1a], outages: [{until: 4h}]").group("b", "zones: [us-east-1b]");
    let mut run = setup.with(big("web", 4).spread_over_zones(2)).after("3h");
    assert_eq!((run.launched(), run.pending()), (2, 3));
    assert_eq!((run.wait("2h").sizes(), run.pending()), (vec![2, 2], 0));
}

#[test]
fn a_pod_comes_back_to_the_zone_of_its_volume() {
    let mut run = a_group_per_zone().with(ebs()).with(database(1)).after("3m");
    let first = run.sizes();
    assert_eq!(run.scale("db", 0).wait("30m").sizes(), [0, 0, 0]);
    run.scale("db", 1).wait("3m");
    assert_eq!((run.sizes(), run.launched(), run.pending()), (first, 2, 0));
}

#[test]
fn a_pod_is_not_moved_away_from_its_volume() {
    let setup = group("a", "size: 1").group("b", "zones: [us-east-1b], min: 1").with(ebs()).with(database(1));
    assert!(matches!(setup.after("30m").why_kept("a-1"), UnremovableReason::NoRoomFor(_)));
}

#[test]
fn the_attachment_limit_counts_from_zero() {
    let run = group("a", "").with(ebs()).with(database(30).requests("cpu: 10m")).after("3m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 0>2".into()], 0));
}

#[test]
fn a_pod_whose_claim_is_missing_adds_no_node() {
    let pod = small("web", 1).spec("volumes: [{name: data, persistentVolumeClaim: {claimName: lost}}]");
    assert_eq!(group("a", "").with(pod).after("5m").launched(), 0);
}

#[test]
fn removals_keep_a_groups_zones_even() {
    let run = group("a", &format!("{THREE_ZONES}, min: 3, size: 9")).after("30m");
    assert_eq!(run.zones_of("a"), ["us-east-1a", "us-east-1b", "us-east-1c"]);
}

#[test]
fn under_rebalancing_a_tie_between_zones_is_not_broken_while_a_launch_may_have_gone_unseen() {
    let setup = group("a", "zones: [us-east-1a, us-east-1b], size: 2, azRebalance: true, outages: [{until: 1h}]");
    let mut run = setup.with(big("web", 3)).after("1m");
    let idle = if run.scale("web", 1).wait("50m").spread_of("web") == [1, 0] { "a-2" } else { "a-1" };
    assert_eq!((run.sizes(), run.why_kept(idle)), (vec![3], UnremovableReason::ZonesWouldBeUneven));
    assert_eq!(run.wait("1h").sizes(), [1]);
}

#[test]
fn no_removal_makes_aws_rebalance_a_group_that_is_busy_in_one_zone() {
    let pods = big("web", 3).spec("nodeSelector: {topology.kubernetes.io/zone: us-east-1a}");
    let run = group("a", "zones: [us-east-1a, us-east-1b], size: 6, azRebalance: true").with(pods).after("1h");
    assert_eq!((run.sizes(), run.launched(), run.why_kept("a-6")), (vec![5], 6, UnremovableReason::ZonesWouldBeUneven));
}

#[test]
fn a_zone_that_the_cloud_never_picks_is_given_up_although_the_other_node_of_each_order_fits() {
    let setup = group("a", "zones: [us-east-1a, us-east-1b], size: 2, max: 3").group("b", "min: 1, max: 1");
    let flags = "--scale-down-unready-enabled=false --scale-down-unneeded-time=1m --scale-down-delay-after-add=0s";
    let mut run = setup.flags(flags).with(small("web", 0).spread_over_zones(1)).after("1s");
    let world = &mut run.sim.world;
    world.cloud.terminate("i-00000001", true, TerminationCause::Interruption, &mut world.kube).unwrap();
    run.silence(&["a-2"]).wait("2m").scale("web", 4).wait("1h");
    assert_eq!(run.raises(), ["a 1>3"; 3]);
}
