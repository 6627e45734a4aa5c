//! Which pending pods may ask for a node, and when.

use tideline_core::planner::Halt;

use super::fixture::*;

#[test]
fn a_pod_below_the_priority_cutoff_asks_for_no_node() {
    let nodes = |priority: i32, flags| {
        group("a", "").flags(flags).with(big("batch", 1).spec(&format!("priority: {priority}"))).after("1m").launched()
    };
    assert_eq!(nodes(-10, ""), 1);
    assert_eq!(nodes(-11, ""), 0);
    assert_eq!(nodes(-1, "--expendable-pods-priority-cutoff=0"), 0);
}

#[test]
fn a_pod_that_preempts_an_expendable_one_gets_no_node_while_it_waits() {
    let filler = big("filler", 1).spec("priority: -100").annotated("tideline.io/stop-time", "30s");
    let mut run = group("a", "size: 1").with(filler).after("1m");
    run.apply(big("web", 1)).wait("20s");
    assert_eq!(run.pending(), 2);
    run.wait("5m");
    assert_eq!((run.launched(), run.pending()), (1, 1));
}

#[test]
fn a_pod_that_never_preempts_gets_a_node_although_expendable_pods_fill_the_others() {
    let mut run = group("a", "size: 1").with(big("filler", 1).spec("priority: -100")).after("1m");
    run.apply(big("web", 1).spec("preemptionPolicy: Never")).wait("2m");
    assert_eq!((run.launched(), run.pending()), (2, 0));
}

#[test]
fn a_preempted_placeholder_gets_a_node_and_the_nominated_pod_does_not() {
    let placeholder = big("headroom", 1).spec("priorityClassName: spare").annotated("tideline.io/stop-time", "30s");
    let mut run =
        group("a", "size: 1").with(object("PriorityClass", "spare", "value: -1")).with(placeholder).after("1m");
    run.apply(big("web", 1)).wait("3m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 1>2".into()], 0));
}

#[test]
fn a_young_pod_waits_for_the_longer_of_the_flag_and_its_annotation() {
    for (annotation, wait) in [("1s", "1m"), ("3m", "3m"), ("soon", "1m")] {
        let pod = big("web", 1).annotated("cluster-autoscaler.kubernetes.io/pod-scale-up-delay", annotation);
        let mut run = group("a", "").flags("--new-pod-scale-up-delay=1m").with(pod).after(wait);
        assert_eq!(run.sizes(), [0]);
        assert_eq!(run.wait("11s").sizes(), [1]);
    }
}

#[test]
fn a_pod_that_no_scheduler_has_judged_counts_only_if_its_scheduler_is_bypassed() {
    let nodes =
        |flags| group("a", "").flags(flags).with(big("job", 1).spec("schedulerName: yunikorn")).after("5m").launched();
    assert_eq!(nodes(""), 0);
    assert_eq!(nodes("--bypassed-scheduler-names=yunikorn"), 1);
}

#[test]
fn pods_of_a_scheduler_that_is_not_allowed_ask_for_no_node_but_keep_theirs() {
    let run = group("a", "size: 1").flags("--allowed-scheduler-names=yunikorn").with(big("web", 2)).after("30m");
    assert_eq!((run.sizes(), run.pending(), run.evicted().len()), (vec![1], 1, 0));
}

#[test]
fn no_node_is_added_for_room_that_a_terminating_pod_is_about_to_give_up() {
    let launched = |grace: u32, kubelet| {
        let slow = big("web", 1).spec(&format!("terminationGracePeriodSeconds: {grace}"));
        let mut run = group("a", "size: 1").with(slow.annotated("tideline.io/stop-time", "1h")).after("1m");
        run.sim.world.kube.nodes.get_mut("a-1").unwrap().kubelet = kubelet;
        let pod = run.pod("web-1");
        run.sim.world.kube.delete_pod(pod, None);
        assert_eq!(run.wait("2m").pending(), 0);
        run.launched()
    };
    use crate::kube::Kubelet::{Stuck, Working};
    assert_eq!([launched(30, Working), launched(600, Working), launched(30, Stuck)], [1, 2, 2]);
}

#[test]
fn a_gated_pod_asks_for_no_node() {
    assert_eq!(group("a", "").with(big("web", 1).spec("schedulingGates: [{name: quota}]")).after("5m").launched(), 0);
}

#[test]
fn without_frequent_loops_a_pod_waits_for_the_scan_interval() {
    let flags = "--frequent-loops-enabled=false --scan-interval=1m";
    let mut run = group("a", "").flags(flags).with(big("web", 0)).after("5s");
    assert_eq!(run.scale("web", 1).wait("54s").sizes(), [0]);
    assert_eq!(run.wait("2s").sizes(), [1]);
}

#[test]
fn without_scale_up_from_zero_a_cluster_with_no_node_stays_empty() {
    let run = group("a", "").flags("--scale-up-from-zero=false").with(big("web", 1)).after("5m");
    assert_eq!((run.launched(), run.sim.report.halt), (0, Some(Halt::NoNodes)));
}
