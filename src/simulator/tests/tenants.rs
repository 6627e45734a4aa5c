//! Odd objects, foreign controllers and schedulers, and optional kinds that fail: each holds up only itself.

use tideline_core::model::{Kind, Outage, Skip};
use tideline_core::planner::{BlockingPodReason, NoScaleUpReason, UnremovableReason};
use tideline_core::scheduler::FilterFailure;

use super::fixture::*;
use crate::network::Faultless;

fn with_too_many_tolerations(pods: Object) -> Object {
    pods.spec(&format!("tolerations: [{}]", vec!["{key: k}"; 1001].join(", ")))
}

/// The objects are applied once the kind has failed.
fn without(kind: Kind, setup: Setup, objects: &[Object]) -> Run<Faultless> {
    let mut run = setup.after("1s");
    run.sim.set_outage(kind, Some(Outage::NeverListed));
    objects.iter().for_each(|object| _ = run.apply(object.clone()));
    run
}

fn skipped(skip: Skip) -> NoScaleUpReason {
    NoScaleUpReason::FilterFailure(FilterFailure::Skipped(skip))
}

fn gang(pods: Object) -> Object {
    pods.spec("schedulerName: volcano").annotated("scheduling.k8s.io/group-name", "train")
}

#[test]
fn a_pending_pod_past_a_limit_gets_no_node_and_a_reason_while_others_are_served() {
    let run = group("a", "").with(with_too_many_tolerations(big("odd", 1))).with(big("web", 2)).after("5m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 0>2".into()], 1));
    let reason = run.sim.report.no_scale_ups[0].to_string();
    assert!(reason.contains("pod is set aside, as it has 1001 tolerations, and the limit is 1000"), "{reason}");
}

#[test]
fn a_running_pod_past_a_limit_keeps_its_node() {
    let odd = with_too_many_tolerations(small("odd", 1)).spec("nodeName: a-1");
    let run = group("a", "size: 1").group("spare", "min: 1").with(odd).after("15m");
    assert!(matches!(
        run.why_kept("a-1"),
        UnremovableReason::Blocked(_, BlockingPodReason::Skipped(Skip::TooLarge(_)))
    ));
}

#[test]
fn the_pod_of_a_custom_job_or_replica_set_keeps_its_node_and_that_of_a_custom_stateful_set_does_not() {
    for (kind, safe_to_evict, stays) in [
        ("Job", "", true),
        ("Job", "true", true),
        ("ReplicaSet", "", true),
        ("StatefulSet", "", false),
        ("DaemonSet", "", false),
    ] {
        let owner = format!("apiVersion: example.com/v1, kind: {kind}, name: boss, uid: x, controller: true");
        let pod = workload("Pod", "web", &format!("metadata: {{ownerReferences: [{{{owner}}}]}}"))
            .annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", safe_to_evict);
        let run = group("a", "size: 1").group("spare", "min: 1").with(pod).after("12m");
        assert_eq!(run.has_node("a-1"), stays, "{kind}");
    }
}

#[test]
fn a_pod_whose_scheduler_brings_its_own_machine_gets_no_node() {
    let refused = "conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]";
    for (scheduler, status) in [
        ("fargate-scheduler", "nominatedNodeName: booting"),
        ("fargate-scheduler", refused),
        ("other", "nominatedNodeName: booting"),
    ] {
        let mut run = group("a", "").with(big("web", 1).spec(&format!("schedulerName: {scheduler}"))).after("1s");
        let pod = run.pod("web-1");
        run.sim.world.kube.edit_pod(pod, |pod| pod.json["status"] = yaml(status));
        assert_eq!(run.wait("1m").sizes(), [0], "{scheduler}: {status}");
    }
}

#[test]
fn a_group_grows_from_zero_for_a_pod_that_needs_a_declared_feature() {
    let pods = big("web", 2).spec("hostNetwork: true, hostUsers: false");
    let run = group("a", "").with(pods).after("10m");
    assert_eq!((run.sizes(), run.pending()), (vec![2], 0));
}

#[test]
fn while_pod_groups_cannot_be_read_only_gangs_wait() {
    let mut run = without(Kind::PodGroup, group("a", ""), &[gang(big("worker", 3)), big("web", 1)]);
    assert_eq!(run.wait("5m").sizes(), [1]);
    assert_eq!(run.refusals(), [skipped(Skip::KindUnavailable(Kind::PodGroup))]);
    run.sim.set_outage(Kind::PodGroup, None);
    assert_eq!(run.wait("5m").sizes(), [4]);
}

#[test]
fn while_jobs_cannot_be_read_only_their_nodes_stay() {
    let job = workload("Job", "report", "").spec("nodeName: a-1");
    let mut run = without(Kind::Job, group("a", "size: 2").group("spare", "min: 1"), &[job]);
    assert_eq!(run.wait("15m").removed(), ["a-2"]);
    assert!(matches!(
        run.why_kept("a-1"),
        UnremovableReason::Blocked(_, BlockingPodReason::Skipped(Skip::KindUnavailable(Kind::Job)))
    ));
}

#[test]
fn until_quotas_are_listed_no_node_is_added_and_until_buffers_are_nothing_is_removed() {
    let setup = || group("a", "").group("idle", "size: 1, max: 1, resources: {cpu: 1}");
    let mut run = without(Kind::CapacityQuota, setup(), &[big("web", 1)]);
    assert_eq!(run.wait("25m").sizes(), [0, 0]);
    run.sim.set_outage(Kind::CapacityQuota, Some(Outage::Stale));
    assert_eq!(run.wait("1m").sizes(), [1, 0]);

    let mut run = without(Kind::CapacityBuffer, setup(), &[big("web", 1)]);
    assert_eq!(run.wait("25m").sizes(), [1, 1]);
    assert_eq!(run.why_kept("idle-1"), UnremovableReason::KindUnavailable(Kind::CapacityBuffer));
}

#[test]
fn a_gangs_task_may_be_named_in_a_label() {
    let task = |name: &str, pods| {
        gang(big(name, pods)).pod(&format!("metadata: {{labels: {{volcano.sh/task-spec: {name}}}}}"))
    };
    let pod_group = object("PodGroup", "train", "spec: {minMember: 3, minTaskMember: {chief: 1, worker: 2}}");
    let run = group("a", "").with(pod_group).with(task("chief", 1)).with(task("worker", 2)).after("1m");
    assert_eq!(run.raises(), ["a 0>3"]);
}

#[test]
fn a_gang_gets_nodes_only_if_enough_of_its_subgroups_can_be_complete() {
    let size = |max: u32, min_subgroups: u32| {
        let policy = format!("{{subGroupSize: 2, minSubGroups: {min_subgroups}, matchLabelKeys: [part]}}");
        let pod_group = object("PodGroup", "train", &format!("spec: {{minMember: 1, subGroupPolicy: [{policy}]}}"));
        let part = |name: &str| gang(big(name, 2)).pod(&format!("metadata: {{labels: {{part: {name}}}}}"));
        group("a", &format!("max: {max}")).with(pod_group).with(part("left")).with(part("right")).after("20s").sizes()
            [0]
    };
    assert_eq!([size(4, 2), size(3, 2), size(2, 1), size(1, 1), size(9, 3)], [4, 0, 2, 0, 0]);
}
