//! Which pods block the removal of their node.

use tideline_core::model::Key;
use tideline_core::planner::{BlockingPodReason, UnremovableReason};

use super::commands::{explain, messages};
use super::fixture::*;
use super::scripted::Scripted;
use crate::network::{Crash, Faultless};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// The pod lands on `a-1`, and `spare-1` has room for it.
fn beside_a_spare(objects: &[Object], flags: &str) -> Run<Faultless> {
    objects.iter().cloned().fold(group("a", "size: 1").group("spare", "min: 1"), Setup::with).flags(flags).after("12m")
}

fn blocking_reason(objects: &[Object], flags: &str) -> Option<BlockingPodReason> {
    let run = beside_a_spare(objects, flags);
    (run.removed() != ["a-1"]).then(|| match run.why_kept("a-1") {
        UnremovableReason::Blocked(_, reason) => reason,
        other => panic!("it stays because {other}"),
    })
}

fn owned_by(api_version: &str, kind: &str) -> Object {
    let owner = format!("apiVersion: {api_version}, kind: {kind}, name: boss, uid: x, controller: true");
    workload("Pod", "web", &format!("metadata: {{ownerReferences: [{{{owner}}}]}}"))
}

#[test]
fn pods_of_the_built_in_controllers_may_move() {
    for kind in ["Deployment", "ReplicaSet", "StatefulSet", "Job"] {
        let run = beside_a_spare(&[workload(kind, "web", "")], "");
        assert_eq!((run.removed().len(), run.evicted().len(), run.pending()), (1, 1, 0), "{kind}");
    }
}

#[test]
fn a_bare_pod_keeps_its_node_unless_it_is_safe_to_evict() {
    assert_eq!(blocking_reason(&[workload("Pod", "web", "")], ""), Some(BlockingPodReason::NoController));
    assert_eq!(blocking_reason(&[workload("Pod", "web", "").annotated(SAFE_TO_EVICT, "true")], ""), None);
}

#[test]
fn a_pod_that_is_not_safe_to_evict_keeps_its_node_unless_it_is_a_daemon() {
    assert_eq!(
        blocking_reason(&[small("web", 1).annotated(SAFE_TO_EVICT, "false")], ""),
        Some(BlockingPodReason::NotSafeToEvict)
    );
    assert_eq!(blocking_reason(&[daemon_set("logs", "100m").annotated(SAFE_TO_EVICT, "false")], ""), None);
}

#[test]
fn a_pod_annotated_as_a_daemon_goes_with_its_node() {
    let pod = workload("Pod", "agent", "").annotated("cluster-autoscaler.kubernetes.io/daemonset-pod", "true");
    assert_eq!(blocking_reason(&[pod], ""), None);
}

#[test]
fn a_custom_or_missing_controller_keeps_the_node_unless_that_rule_is_off() {
    let (custom, orphan) = ([owned_by("argoproj.io/v1", "Workflow")], [owned_by("apps/v1", "ReplicaSet")]);
    assert_eq!(blocking_reason(&custom, ""), Some(BlockingPodReason::CustomController("Workflow".into())));
    assert_eq!(blocking_reason(&orphan, ""), Some(BlockingPodReason::OwnerMissing));
    assert_eq!(blocking_reason(&custom, "--skip-nodes-with-custom-controller-pods=false"), None);
    assert_eq!(blocking_reason(&orphan, "--skip-nodes-with-custom-controller-pods=false"), None);
}

#[test]
fn too_few_replicas_keep_their_node() {
    assert_eq!(blocking_reason(&[small("web", 1)], "--min-replica-count=2"), Some(BlockingPodReason::TooFewReplicas));
    assert_eq!(blocking_reason(&[small("web", 2)], "--min-replica-count=2"), None);
}

#[test]
fn local_storage_keeps_its_node_unless_it_is_memory_or_waived() {
    let with = |volume: &str| small("web", 1).spec(&format!("volumes: [{{name: tmp, {volume}}}]"));
    let waived =
        with("emptyDir: {}").annotated("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "x,tmp");
    assert_eq!(blocking_reason(&[with("emptyDir: {}")], ""), Some(BlockingPodReason::LocalStorage("tmp".into())));
    assert_eq!(
        blocking_reason(&[with("hostPath: {path: /tmp}")], ""),
        Some(BlockingPodReason::LocalStorage("tmp".into()))
    );
    assert_eq!(blocking_reason(&[with("emptyDir: {medium: Memory}")], ""), None);
    assert_eq!(blocking_reason(&[waived], ""), None);
    assert_eq!(blocking_reason(&[with("emptyDir: {}")], "--skip-nodes-with-local-storage=false"), None);
}

#[test]
fn a_system_pod_keeps_its_node_while_it_is_young_and_has_no_budget() {
    const IN_SYSTEM: &str = "metadata: {namespace: kube-system}";
    const NO_WAIT: &str = "--blocking-system-pod-distruption-timeout=0";
    let dns = || small("dns", 1).patch(IN_SYSTEM);
    assert_eq!(blocking_reason(&[dns()], ""), Some(BlockingPodReason::YoungSystemPod));
    assert_eq!(blocking_reason(&[dns()], "--skip-nodes-with-system-pods=false"), None);
    assert_eq!(blocking_reason(&[dns(), budget("dns", "maxUnavailable: 1").patch(IN_SYSTEM)], ""), None);
    assert_eq!(beside_a_spare(&[dns()], "").wait("65m").removed(), ["a-1"]);
    assert_eq!(
        blocking_reason(&[dns().annotated(SAFE_TO_EVICT, "false")], NO_WAIT),
        Some(BlockingPodReason::NotSafeToEvict)
    );
}

#[test]
fn a_budget_with_nothing_to_spare_keeps_the_node() {
    let spent = Some(BlockingPodReason::Budget(Key::new("default", "web")));
    assert_eq!(blocking_reason(&[small("web", 2), budget("web", "minAvailable: 2")], ""), spent);
    assert_eq!(blocking_reason(&[small("web", 2), budget("web", "minAvailable: 1")], ""), None);
    assert_eq!(blocking_reason(&[small("web", 2), budget("other", "maxUnavailable: 0")], ""), None);
}

#[test]
fn a_pod_under_two_budgets_keeps_its_node_since_it_could_not_be_evicted() {
    let second = budget("web", "maxUnavailable: 1").patch("metadata: {name: second}");
    assert_eq!(
        blocking_reason(&[small("web", 2), budget("web", "maxUnavailable: 1"), second], ""),
        Some(BlockingPodReason::SeveralBudgets)
    );
}

#[test]
fn a_node_waits_for_a_pod_that_must_complete_and_then_goes_at_once() {
    let job = workload("Job", "report", "")
        .annotated(SAFE_TO_EVICT, "on-completion")
        .annotated("tideline.io/run-time", "20m");
    let mut run = beside_a_spare(&[job], "");
    assert!(matches!(run.why_kept("a-1"), UnremovableReason::AwaitsCompletion(_)));
    run.wait("9m");
    assert_eq!((run.removed().len(), run.evicted().len()), (1, 0));
}

#[test]
fn an_expendable_pod_keeps_no_node_but_is_evicted_before_it_goes() {
    let run = group("a", "size: 1").with(big("filler", 1).spec("priority: -100")).after("30m");
    assert_eq!((run.sizes(), run.launched(), run.evicted()), (vec![0], 1, vec!["filler-1"]));
}

/// Its pod is on `a-1`, and is put there again whenever it is evicted.
fn returning(kind: &str, how: &str) -> Object {
    workload(kind, "web", "").spec(how)
}

const TOLERATES_ALL: &str = "tolerations: [{operator: Exists}]";
const PINNED: &str = "nodeName: a-1";

/// `a-1` is the larger node, so the scheduler prefers it to `spare-1`.
fn with_a_small_spare(pods: Object, flags: &str) -> Setup {
    let setup = group("a", "instanceType: m5.4xlarge, size: 1, max: 1");
    setup.group("spare", "instanceType: m5.xlarge, min: 1, max: 1").with(pods).flags(flags)
}

#[test]
fn a_drain_whose_pod_comes_back_is_not_repeated_for_any_reason() {
    let only_if_empty = "--scale-down-utilization-threshold=0.01";
    for flags in [String::new(), format!("{only_if_empty} --consolidate"), format!("{only_if_empty} --max-node-age=1m")]
    {
        for (kind, how) in [("Deployment", TOLERATES_ALL), ("Deployment", PINNED), ("StatefulSet", PINNED)] {
            let mut run = with_a_small_spare(returning(kind, how), &flags).after("3h");
            assert_eq!((run.evicted().len(), run.has_node("a-1")), (1, true), "{kind} {how} {flags}");
            assert!(messages(&explain(&mut run, "a-1")).contains("would come back if evicted"), "{how} {flags}");
        }
    }
}

#[test]
fn an_expendable_pod_that_comes_back_is_evicted_once_too() {
    let run = with_a_small_spare(returning("Deployment", PINNED).spec("priority: -100"), "").after("3h");
    assert_eq!(run.evicted().len(), 1);
}

#[test]
fn a_futile_drain_is_remembered_across_a_restart() {
    let mut run = with_a_small_spare(returning("Deployment", TOLERATES_ALL), "").over(Scripted::observing());
    run.wait("30m").sim.crash(Crash { downtime: time("1h"), keeps_state: true });
    assert_eq!(run.wait("3h").evicted().len(), 1);
    assert!(matches!(run.why_kept("a-1"), UnremovableReason::Blocked(_, BlockingPodReason::ComesBack)));
}

#[test]
fn a_futile_drain_is_forgotten_when_its_workload_changes_or_leaves() {
    let mut run = with_a_small_spare(returning("Deployment", TOLERATES_ALL), "").after("30m");
    run.apply(small("web", 1)).scale("web", 0).wait("5s").scale("web", 1).wait("1h");
    assert_eq!((run.removed(), run.pending()), (vec!["a-1".into()], 0));

    let mut run = with_a_small_spare(returning("Deployment", PINNED), "").after("30m");
    let is_remembered = |run: &mut Run<Faultless>| {
        let now = run.sim.world.now();
        run.sim.planner().unwrap().saved_state(now).unwrap().contains("futileDrains")
    };
    assert!(is_remembered(&mut run));
    assert!(!is_remembered(run.delete("web").wait("15m")));
    assert_eq!(run.removed(), ["a-1"]);
}
