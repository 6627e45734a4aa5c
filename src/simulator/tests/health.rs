//! Launches that fail, instances that never join, and nodes that fall silent.

use tideline_core::planner::{FailureKind, Halt, NoScaleUpReason, Notice};

use super::fixture::*;
use crate::network::Faultless;
use crate::scenario::Change;

fn spot_then_on_demand(spot: &str) -> Setup {
    group("on-demand", "")
        .group("spot", spot)
        .flags("--expander=priority")
        .with(priorities("20: [spot], 10: [on-demand]"))
}

fn backoffs_in_minutes(run: &Run<Faultless>) -> Vec<u64> {
    run.failures().iter().map(|(_, pause)| pause.as_secs() / 60).collect()
}

#[test]
fn a_failed_launch_is_named_and_the_next_group_is_tried_within_seconds() {
    for (cause, kind) in [
        ("noCapacity", FailureKind::NoCapacity),
        ("quota", FailureKind::Quota),
        ("subnetAddresses", FailureKind::SubnetAddresses),
        ("permission", FailureKind::Permission),
    ] {
        let run = spot_then_on_demand(&format!("outages: [{{cause: {cause}}}]")).with(big("web", 2)).after("7s");
        assert_eq!((run.sizes(), run.failures()[0].0.kind), (vec![2, 0], kind));
    }
}

#[test]
fn a_group_with_working_nodes_is_not_lowered_and_its_late_arrivals_are_removed_by_id() {
    let mut run = spot_then_on_demand("size: 2, outages: [{until: 5m}]").with(big("web", 4)).after("2m");
    assert_eq!((run.sizes(), run.pending()), (vec![2, 4], 0));
    run.wait("40m");
    assert_eq!((run.sizes(), run.removed()), (vec![2, 2], vec!["spot-3".into(), "spot-4".into()]));
}

#[test]
fn capacity_that_never_came_is_cancelled_when_every_instance_is_protected() {
    let run = spot_then_on_demand("size: 2, protected: true, outages: [{}]").with(big("web", 4)).after("1m");
    assert_eq!(run.sizes(), [2, 2]);
}

#[test]
fn a_group_with_unfilled_capacity_still_shrinks_to_nothing() {
    let mut run = spot_then_on_demand("size: 2, outages: [{}]").with(big("web", 4)).after("5m");
    assert_eq!(run.scale("web", 0).wait("40m").sizes(), [0, 0]);
}

#[test]
fn a_failed_group_is_not_retried_ahead_of_an_untried_one() {
    let setup = group("a", "outages: [{}]").group("b", "outages: [{cause: neverJoins}]").group("c", "");
    let run =
        setup.flags("--expander=priority").with(priorities("3: [a], 2: [b], 1: [c]")).with(big("web", 1)).after("20m");
    assert_eq!(run.raises(), ["a 0>1", "b 0>1", "c 0>1"]);
}

#[test]
fn the_favourite_gets_new_pods_again_once_its_backoff_is_over() {
    let mut run = spot_then_on_demand("outages: [{until: 1m}]").with(big("web", 1)).after("2m");
    assert_eq!(run.scale("web", 2).wait("4m").sizes(), [2, 0]);
    assert_eq!(run.scale("web", 3).wait("2m").sizes(), [2, 1]);
}

#[test]
fn the_backoff_doubles_up_to_its_ceiling_and_the_pod_runs_once_capacity_is_back() {
    let flags = "--initial-node-group-backoff-duration=2m --max-node-group-backoff-duration=10m";
    let mut run = group("a", "outages: [{until: 30m}]").flags(flags).with(big("web", 1)).after("29m");
    assert_eq!(backoffs_in_minutes(&run), [2, 4, 8, 10, 10]);
    assert!(matches!(run.refusals()[..], [NoScaleUpReason::BackedOff(_)]));
    assert_eq!(run.wait("10m").pending(), 0);
}

#[test]
fn a_failure_long_ago_does_not_lengthen_the_next_backoff() {
    let backoffs = |flags| {
        let mut run = group("a", "outages: [{until: 1m}, {from: 1h}]").flags(flags).with(big("web", 1)).after("61m");
        backoffs_in_minutes(run.scale("web", 2).wait("1m"))
    };
    assert_eq!(backoffs(""), [5, 10]);
    assert_eq!(backoffs("--node-group-backoff-reset-timeout=30m"), [5, 5]);
}

#[test]
fn an_instance_that_never_joins_is_terminated_at_the_provision_time() {
    for (flags, options) in [("--max-node-provision-time=5m", ""), ("", "options: {maxNodeProvisionTime: 5m}")] {
        let setup = spot_then_on_demand(&format!("size: 1, outages: [{{cause: neverJoins}}], {options}"));
        let mut run = setup.flags(flags).with(big("web", 3)).after("4m55s");
        assert_eq!(run.sizes(), [0, 3]);
        run.wait("30s");
        assert_eq!(
            (run.sizes(), run.failures().len(), run.failures()[0].0.kind),
            (vec![2, 1], 1, FailureKind::Timeout)
        );
    }
}

#[test]
fn at_the_minimum_an_instance_that_never_joins_is_replaced_only_by_force() {
    let terminated = |flags| {
        let mut run = group("a", "min: 1, outages: [{cause: neverJoins, until: 5m}]").flags(flags).after("1m");
        run.change(Change::Interrupt("a".into(), 1)).wait("30m");
        (
            run.notices().filter(|(_, notice)| matches!(notice, Notice::UnregisteredRemoved { .. })).count(),
            run.has_node("a-3"),
        )
    };
    assert_eq!(terminated(""), (0, false));
    assert_eq!(terminated("--force-delete-unregistered-nodes"), (1, true));
}

#[test]
fn a_group_that_may_not_launch_is_passed_over() {
    let mut run = spot_then_on_demand("").with(big("web", 2)).over(Faultless);
    run.cloud_group("spot").launches_suspended = true;
    assert_eq!(run.wait("2s").sizes(), [2, 0]);
}

#[test]
fn too_many_unready_nodes_halt_scaling_until_they_recover() {
    let mut run = group("a", "size: 6").group("b", "").with(big("web", 6)).after("1m");
    run.silence(&["a-1", "a-2", "a-3", "a-4"]).wait("1h");
    assert_eq!((run.sizes(), run.sim.report.halt), (vec![6, 0], Some(Halt::TooManyUnready)));
    let now = run.sim.world.now();
    run.sim.world.kube.ready_node(&"a-1".into(), now);
    assert_eq!(run.wait("3m").pending(), 0);
}

#[test]
fn a_cluster_is_unhealthy_only_above_both_the_count_and_the_percentage() {
    let halts = |flags| {
        group("a", "size: 6")
            .flags(flags)
            .after("1s")
            .silence(&["a-1", "a-2", "a-3"])
            .wait("1m")
            .sim
            .report
            .halt
            .is_some()
    };
    assert!(!halts(""));
    assert!(halts("--ok-total-unready-count=2"));
    assert!(!halts("--ok-total-unready-count=2 --max-total-unready-percentage=50"));
}

#[test]
fn an_unhealthy_group_gives_way_to_another_in_a_healthy_cluster() {
    let mut run = spot_then_on_demand("size: 4").group("static", "min: 8").with(big("web", 12)).after("1m");
    assert_eq!(run.silence(&["spot-1", "spot-2", "spot-3", "spot-4"]).wait("8m").pending(), 0);
    assert_eq!(run.sizes()[1], 4);
}

#[test]
fn a_node_that_never_finishes_starting_counts_as_unready_after_the_start_up_time() {
    let stuck = "real: {startupTaints: ['warming:NoSchedule'], startupTaintDelay: 10h}";
    let flags = "--startup-taint=warming --max-node-startup-time=5m";
    let mut run = spot_then_on_demand(stuck).flags(flags).with(big("web", 1)).after("5m");
    assert_eq!((run.sim.report.nodes.not_started, run.sim.report.nodes.unready), (1, 0));
    assert_eq!(run.wait("70s").sim.report.nodes.unready, 1);
    run.wait("1h");
    assert_eq!((run.sizes(), run.pending()), (vec![1, 0], 0));
}

#[test]
fn a_burst_of_nodes_that_never_become_ready_does_not_halt_the_cluster() {
    let stuck = "real: {startupTaints: ['warming:NoSchedule'], startupTaintDelay: 10h}";
    let run = spot_then_on_demand(stuck).flags("--startup-taint=warming").with(big("web", 6)).after("1h");
    assert_eq!((run.sizes(), run.launched(), run.pending()), (vec![6, 0], 12, 0));
}

#[test]
fn gpus_that_never_appear_do_not_scale_a_group_up_to_the_maximum() {
    for labels in ["", "labels: {k8s.amazonaws.com/accelerator: a10g}"] {
        let broken = format!("instanceType: g5.xlarge, max: 50, real: {{deviceDelay: 100h}}, {labels}");
        let setup = spot_then_on_demand(&broken).group("other", "instanceType: g5.2xlarge");
        let run = setup.with(small("train", 1).requests("nvidia.com/gpu: 1")).after("2h");
        assert_eq!((run.sizes(), run.launched(), run.pending()), (vec![0, 1, 0], 2, 0), "{labels}");
    }
}
