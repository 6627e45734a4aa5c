//! Which nodes are unneeded, and when they go.

use tideline_core::model::keys;
use tideline_core::planner::UnremovableReason;

use super::fixture::*;
use crate::network::Faultless;

#[test]
fn an_empty_node_goes_after_the_unneeded_time_of_the_flag_or_of_its_group() {
    for (flags, options, wait) in [
        ("", "", "9m59s"),
        ("--scale-down-unneeded-time=2m", "", "1m59s"),
        ("--scale-down-unneeded-time=2m", "options: {scaleDownUnneededTime: 30m}", "29m59s"),
    ] {
        let mut run = group("a", &format!("size: 1, {options}")).flags(flags).after(wait);
        assert_eq!(run.removals_started().len(), 0);
        assert_eq!(run.wait("20s").sizes(), [0]);
    }
}

#[test]
fn a_moment_of_use_restarts_the_timer() {
    let mut run = group("a", "size: 1").with(big("web", 0)).after("8m");
    run.scale("web", 1).wait("30s").scale("web", 0);
    assert_eq!(run.wait("9m").sizes(), [1]);
    assert_eq!(run.wait("2m").sizes(), [0]);
}

#[test]
fn nothing_goes_with_scale_down_turned_off() {
    let run = group("a", "size: 2").flags("--scale-down-enabled=false").after("1h");
    assert_eq!((run.sizes(), run.tainted(keys::DELETION_CANDIDATE_TAINT).len()), (vec![2], 0));
}

/// Whether one of two nodes goes when each runs one such pod.
fn consolidates(rest: &str, flags: &str, objects: &[Object]) -> bool {
    let setup = objects.iter().cloned().fold(group("a", &format!("size: 2, {rest}")), Setup::with);
    setup.flags(flags).after("12m").sizes() == [1]
}

#[test]
fn a_node_at_the_threshold_may_go_and_one_above_it_stays() {
    let (half, memory) = ([small("web", 2).requests("cpu: 2")], [small("web", 2).requests("memory: 7Gi")]);
    assert!(consolidates("", "", &half));
    assert!(!consolidates("", "--scale-down-utilization-threshold=0.49", &half));
    assert!(!consolidates("options: {scaleDownUtilizationThreshold: 0.49}", "", &half));
    assert!(!consolidates("", "--scale-down-utilization-threshold=0.4", &memory));
}

#[test]
fn a_gpu_node_is_judged_by_its_gpus_alone() {
    let (gpus, pods) = ("resources: {nvidia.com/gpu: 4}", [small("train", 2).requests("cpu: 2, nvidia.com/gpu: 1")]);
    assert!(consolidates(gpus, "--scale-down-utilization-threshold=0.1", &pods));
    assert!(!consolidates(gpus, "--scale-down-gpu-utilization-threshold=0.2", &pods));
}

#[test]
fn daemons_and_mirror_pods_count_unless_they_are_ignored() {
    let daemons = [daemon_set("logs", "1500m"), small("web", 2)];
    assert!(!consolidates("", "", &daemons));
    assert!(consolidates("", "--ignore-daemonsets-utilization", &daemons));
    assert!(consolidates("options: {ignoreDaemonSetsUtilization: true}", "", &daemons));
    let mirror = |node: &str| {
        let pod = workload("Pod", &format!("proxy-{node}"), "").spec(&format!("nodeName: {node}"));
        pod.requests("cpu: 1500m").annotated("kubernetes.io/config.mirror", "x")
    };
    let mirrors = [mirror("a-1"), mirror("a-2"), small("web", 2)];
    assert!(!consolidates("", "", &mirrors));
    assert!(consolidates("", "--ignore-mirror-pods-utilization", &mirrors));
}

#[test]
fn heavy_daemons_do_not_keep_an_empty_node() {
    assert_eq!(group("a", "size: 2").with(daemon_set("logs", "3")).after("12m").sizes(), [0]);
}

#[test]
fn room_elsewhere_is_counted_only_once_so_no_pod_is_left_without_a_node() {
    let setup = group("a", "size: 6").flags("--max-drain-parallelism=10").with(small("web", 6).requests("cpu: 1800m"));
    let run = setup.after("1h");
    assert_eq!((run.sizes(), run.launched(), run.evicted().len()), (vec![3], 6, 3));
    assert!(run.sim.world.kube.ledger.waits.iter().all(|wait| wait.is_zero()));
}

#[test]
fn a_node_stays_if_its_pod_may_not_join_the_others() {
    let run = group("a", "size: 2").with(small("web", 2).apart_by(keys::HOSTNAME)).after("30m");
    assert!(matches!(
        (run.why_kept("a-1"), run.why_kept("a-2")),
        (UnremovableReason::NoRoomFor(_), UnremovableReason::NoRoomFor(_))
    ));
}

#[test]
fn an_unmanaged_or_annotated_node_never_goes_but_takes_pods() {
    let run = group("a", "size: 1").group("static", "size: 2, managed: false").with(small("web", 1)).after("30m");
    assert_eq!((run.sizes(), run.why_kept("static-2")), (vec![0, 2], UnremovableReason::NotManaged));

    let mut run = group("a", "size: 2").with(small("web", 1)).after("1s");
    run.patch_node("a-2", "metadata: {annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: 'true'}}");
    assert_eq!(run.wait("30m").removed(), ["a-1"]);
}

#[test]
fn a_silent_node_goes_after_the_unready_time_unless_that_is_turned_off() {
    let silent = |flags| {
        let mut run = group("a", "size: 2").flags(flags).with(big("web", 2)).after("1m");
        run.silence(&["a-1"]).wait("20m");
        run
    };
    assert_eq!(silent("").removed().len(), 0);
    assert_eq!(silent("").wait("10m").removed(), ["a-1"]);
    assert_eq!(silent("--scale-down-unready-time=10m").removed(), ["a-1"]);
    assert_eq!(
        silent("--scale-down-unready-enabled=false").wait("1h").why_kept("a-1"),
        UnremovableReason::UnreadyRemovalDisabled
    );
}

fn idle_beside_a_scale_up_at_9m(flags: &str) -> Run<Faultless> {
    let setup = group("busy", "labels: {pool: busy}").group("idle", "size: 1").flags(flags);
    let mut run = setup.after("9m");
    run.apply(big("web", 1).spec("nodeSelector: {pool: busy}")).until(|run| !run.removals_started().is_empty());
    run
}

#[test]
fn a_scale_up_holds_back_removals_in_every_group_unless_delays_are_local() {
    let minute = |flags| idle_beside_a_scale_up_at_9m(flags).elapsed().as_secs() / 60;
    assert_eq!(minute(""), 19);
    assert_eq!(minute("--scale-down-delay-after-add=3m"), 12);
    assert_eq!(minute("--scale-down-delay-type-local"), 10);
}

#[test]
fn a_removal_holds_back_the_next_for_the_delay_after_delete() {
    let mut run =
        group("a", "size: 2").flags("--max-scale-down-parallelism=1 --scale-down-delay-after-delete=5m").after("14m");
    assert_eq!(run.sizes(), [1]);
    assert_eq!(run.wait("2m").sizes(), [0]);
}

#[test]
fn a_node_that_could_not_be_emptied_is_looked_at_again_after_the_recheck_timeout() {
    let minute = |flags| {
        let setup = group("a", "size: 2").flags(flags).with(small("web", 2)).with(budget("web", "maxUnavailable: 0"));
        let mut run = setup.after("30s");
        run.delete("poddisruptionbudget/web").until(|run| !run.removals_started().is_empty()).elapsed().as_secs() / 60
    };
    assert_eq!((minute(""), minute("--unremovable-node-recheck-timeout=1m")), (15, 11));
}

#[test]
fn the_soft_taint_follows_the_unneeded_nodes_a_few_at_a_scan() {
    let mut run = group("a", "size: 5").flags("--max-bulk-soft-taint-count=2").with(big("web", 0)).after("5s");
    assert_eq!(run.tainted(keys::DELETION_CANDIDATE_TAINT).len(), 2);
    assert_eq!(run.wait("30s").tainted(keys::DELETION_CANDIDATE_TAINT).len(), 5);
    assert_eq!(run.scale("web", 4).wait("30s").tainted(keys::DELETION_CANDIDATE_TAINT), ["a-5"]);
}

#[test]
fn with_soft_taints_off_none_is_added_and_nodes_still_go() {
    let mut run = group("a", "size: 2").flags("--max-bulk-soft-taint-count=0").after("5m");
    assert_eq!(run.tainted(keys::DELETION_CANDIDATE_TAINT).len(), 0);
    assert_eq!(run.wait("6m").sizes(), [0]);
}

#[test]
fn no_more_removals_or_drains_run_at_once_than_the_flags_allow() {
    let first_wave = |flags, pods| {
        group("a", "size: 8").flags(flags).with(small("web", pods)).after("10m3s").removals_started().len()
    };
    assert_eq!(first_wave("", 0), 8);
    assert_eq!(first_wave("--max-scale-down-parallelism=3", 0), 3);
    assert_eq!(first_wave("", 8), 1);
    assert_eq!(first_wave("--max-drain-parallelism=4", 8), 4);
    assert_eq!(first_wave("--max-drain-parallelism=4 --max-scale-down-parallelism=2", 8), 2);
}

#[test]
fn a_drain_whose_pods_the_scheduler_cannot_place_is_not_repeated_until_there_is_more_room() {
    // Each node has one gap. The scheduler gives the larger to the small pod, which is evicted first.
    let anchor = |name, cpu, node| {
        let pod = small(name, 1).requests(cpu).spec(&format!("nodeSelector: {{kubernetes.io/hostname: {node}}}"));
        pod.annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")
    };
    let setup =
        group("a", "size: 2").with(anchor("left", "cpu: 2300m", "a-1")).with(anchor("right", "cpu: 3400m", "a-2"));
    let mut run =
        setup.with(small("wide", 0).requests("cpu: 1500m")).with(small("slim", 0).requests("cpu: 400m")).after("1m");
    run.patch_node("a-1", "spec: {unschedulable: true}").patch_node("a-2", "spec: {unschedulable: true}");
    run.scale("slim", 1).wait("1s").scale("wide", 1).wait("2m");
    run.patch_node("a-1", "spec: {unschedulable: false}").patch_node("a-2", "spec: {unschedulable: false}");
    assert_eq!((run.wait("6h").launched(), run.removed().len(), run.pending()), (4, 1, 0));
    assert_eq!(run.delete("right").wait("1h").sizes(), [2]);
}

#[test]
fn a_thin_cluster_is_packed_and_then_left_alone() {
    let mut run = group("a", "size: 8").with(small("web", 8)).after("40m");
    let settled = (run.sizes(), run.evicted().len(), run.launched());
    assert_eq!(settled, (vec![2], 6, 8));
    run.wait("3h");
    assert_eq!((run.sizes(), run.evicted().len(), run.launched()), settled);
}

#[test]
fn a_node_whose_use_cannot_be_known_stays() {
    let setup = group("a", "instanceType: m5.xlarge, size: 1").group("spare", "instanceType: m5.large, min: 1");
    for (flags, resource) in [("", "cpu"), ("", "memory"), ("--consolidate", "cpu")] {
        let mut run = setup.clone().with(small("web", 1)).flags(flags).after("1s");
        run.patch_node("a-1", &format!("status: {{allocatable: {{{resource}: '0'}}}}")).wait("1h");
        assert_eq!(run.why_kept("a-1"), UnremovableReason::NoAllocatable(resource.into()));
    }
}

#[test]
fn an_unready_node_that_offers_nothing_and_runs_nothing_goes() {
    let mut run = group("a", "size: 1").after("1s");
    run.patch_node("a-1", "status: {allocatable: {cpu: '0'}}").silence(&["a-1"]);
    assert_eq!(run.wait("1h").removed(), ["a-1"]);
}
