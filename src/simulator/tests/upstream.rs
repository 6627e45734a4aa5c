//! Where Cluster Autoscaler's source does the wrong thing, and a drop-in must not follow it.

use tideline_cloudprovider::CloudErrorKind;
use tideline_core::model::{Name, keys};
use tideline_core::planner::{AbortReason, Action, BlockingPodReason, FailureKind, Notice, UnremovableReason};

use super::fixture::*;
use super::scripted::{Scripted, failure};
use crate::network::Faultless;

#[test]
fn a_pod_whose_nominated_node_is_gone_gets_a_node() {
    let mut run = group("a", "").with(big("web", 1).spec("schedulerName: other")).after("1s");
    let pod = run.pod("web-1");
    let status =
        yaml("nominatedNodeName: gone, conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]");
    run.sim.world.kube.edit_pod(pod, |pod| pod.json["status"] = status);
    assert_eq!(run.wait("15s").sizes(), [1]);
}

#[test]
fn a_kube_proxy_daemon_set_is_counted_once() {
    let run = group("a", "").with(daemon_set("kube-proxy", "100m")).with(small("web", 6).requests("cpu: 1300m"));
    assert_eq!(run.after("5m").raises(), ["a 0>2"]);
}

#[test]
fn a_balancing_label_does_not_hide_resources_that_only_tags_declare() {
    let setup = group("a", "min: 1, resources: {example.com/fpga: 1}, labels: {team: x}, real: {deviceDelay: 1s}");
    let mut run = setup.flags("--balance-similar-node-groups --balancing-label=team").over(Faultless);
    run.patch_node("a-1", "status: {allocatable: {example.com/fpga: '0'}, capacity: {example.com/fpga: '0'}}");
    run.wait("5m").apply(small("job", 1).requests("example.com/fpga: 1")).wait("3m");
    assert_eq!((run.sizes(), run.pending()), (vec![2], 0));
}

#[test]
fn raising_a_group_to_its_minimum_stays_within_the_clusters_node_limit() {
    let flags = "--nodes=4:10:a --enforce-node-group-min-size --max-nodes-total=5";
    assert_eq!(group("a", "").group("b", "min: 3").flags(flags).after("5m").sizes(), [2, 3]);
}

#[test]
fn a_timeout_gives_up_only_the_nodes_that_did_not_come() {
    let partly = "zones: [us-east-1a, us-east-1b], outages: [{cause: neverJoins, zones: [us-east-1b]}]";
    let setup = group("a", partly).group("b", "").flags("--expander=priority").with(priorities("2: [a], 1: [b]"));
    let run = setup.with(big("web", 4)).after("20m");
    assert_eq!((run.sizes(), run.pending()), (vec![2, 2], 0));
}

#[test]
fn a_group_that_refuses_every_write_holds_up_no_other() {
    for (kind, denied) in [(CloudErrorKind::Rejected, false), (CloudErrorKind::Denied, true)] {
        let refusing = Scripted::new(move |action, _| {
            matches!(action, Action::SetDesired { group, .. } if group == "a").then(|| failure(action.clone(), kind))
        });
        let setup = group("a", "").group("b", "").flags("--expander=priority").with(priorities("2: [a], 1: [b]"));
        let mut run = setup.with(big("web", 2)).over(refusing);
        assert_eq!(run.wait("2s").sizes(), [0, 2]);
        let (failure, _) = &run.failures()[0];
        assert_eq!((failure.kind, failure.denied), (FailureKind::Resize, denied));
    }
}

#[test]
fn a_pod_that_comes_while_a_raise_is_in_flight_is_named_in_the_next_raise() {
    let mut slow = Scripted::observing();
    slow.reply_time = Box::new(|action, _| matches!(action, Action::SetDesired { .. }).then(|| time("3s")));
    let mut run = group("a", "").with(big("first", 1)).over(slow);
    run.until(|run| !run.sim.network.sizes_written().is_empty()).apply(big("second", 2)).wait("20s");
    let pods = run.noticed(|notice| if let Notice::ScaledUp { pods, .. } = notice { Some(pods.len()) } else { None });
    assert_eq!((run.raises(), pods), (vec!["a 0>1".into(), "a 1>3".into()], vec![1, 2]));
}

#[test]
fn an_old_system_pod_that_is_not_safe_to_evict_keeps_its_node() {
    let pod = small("dns", 1).patch("metadata: {namespace: kube-system}");
    let pod = pod.annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
    let run = group("a", "size: 1").group("spare", "min: 1").with(pod).after("3h");
    assert!(matches!(run.why_kept("a-1"), UnremovableReason::Blocked(_, BlockingPodReason::NotSafeToEvict)));
}

#[test]
fn a_replacement_of_the_same_name_is_not_taken_for_the_evicted_pod() {
    let mut run = group("a", "size: 1").group("spare", "min: 1").with(workload("StatefulSet", "db", "")).after("1s");
    let first = run.pod("db-0");
    run.wait("11m");
    assert_eq!((run.evicted(), run.removed(), run.aborts()), (vec!["db-0"], vec!["a-1".into()], vec![]));
    assert_ne!(run.pod("db-0"), first);
}

#[test]
fn a_refused_termination_puts_back_its_own_node_and_no_other() {
    let refusing = Scripted::new(|action, _| {
        matches!(action, Action::Terminate { instance, .. } if instance.ends_with('2'))
            .then(|| failure(action.clone(), CloudErrorKind::Rejected))
    });
    let mut run = group("a", "size: 3").over(refusing);
    run.until(|run| run.removed().len() == 2 && !run.aborts().is_empty()).wait("5s");
    assert!(matches!(run.aborts()[..], [AbortReason::CannotTerminate(_)]));
    assert_eq!((run.tainted(keys::TO_BE_DELETED_TAINT), run.sizes()), (vec!["a-1", "a-3"], vec![1]));
}

#[test]
fn the_groups_real_minimum_is_read_before_anything_is_evicted() {
    let mut run = group("a", "size: 2").with(small("web", 2)).over(Faultless);
    run.until(|run| !run.tainted(keys::TO_BE_DELETED_TAINT).is_empty()).cloud_group("a").spec.min = 2;
    run.wait("1m");
    assert_eq!((run.aborts(), run.evicted().len()), (vec![AbortReason::GroupAtMinimum], 0));
}

#[test]
fn a_departing_instance_does_not_hide_that_its_replacement_failed() {
    let setup = group("a", "size: 1, outages: [{}]").group("b", "").with(big("web", 1));
    let mut run = setup.after("1m");
    run.cloud_group("a").shutdown_time = time("1h");
    run.change(crate::scenario::Change::Interrupt(Name::new("a"), 1)).wait("8m");
    assert_eq!((run.failures()[0].0.kind, run.sizes()[1], run.pending()), (FailureKind::NoCapacity, 1, 0));
}
