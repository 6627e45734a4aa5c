//! Taking a node away: taint, drain, terminate, and putting it back when that fails.

use std::time::Duration;

use tideline_core::model::keys;
use tideline_core::planner::{AbortReason, Action, Notice, Outcome};

use super::fixture::*;
use super::scripted::Scripted;
use crate::START;
use crate::kube::Kubelet;
use crate::ledger::TerminationCause;
use crate::network::Faultless;

const STOP_TIME: &str = "tideline.io/stop-time";

/// Plays until `a-1`, which runs all of `objects`, has just been tainted. `spare-1` has room for them.
fn tainted(objects: &[Object], flags: &str) -> Run<Faultless> {
    let setup = objects.iter().cloned().fold(group("a", "size: 1").group("spare", "min: 1"), Setup::with);
    let mut run = setup.flags(flags).over(Faultless);
    run.patch_node("spare-1", "spec: {taints: [{key: later, effect: PreferNoSchedule}]}").wait("0s");
    run.patch_node("spare-1", "spec: {taints: []}").until(|run| run.tainted(keys::TO_BE_DELETED_TAINT) == ["a-1"]);
    run
}

/// Whole seconds from now until the node has been removed.
fn time_to_go(run: &mut Run<Faultless>) -> u64 {
    let start = run.elapsed();
    (run.until(|run| !run.removed().is_empty()).wait("0s").elapsed() - start).as_secs()
}

fn assert_in_service(run: &Run<Faultless>) {
    let node = run.node("a-1");
    assert!(!node.is_marked_for_removal() && !node.unschedulable && node.removal_record.is_none());
    assert_eq!((node.labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS), run.sizes()), (None, vec![1, 1]));
}

#[test]
fn the_node_is_cordoned_with_the_taint_unless_that_is_turned_off() {
    assert!(tainted(&[], "").node("a-1").unschedulable);
    assert!(!tainted(&[], "--cordon-node-before-terminating=false").node("a-1").unschedulable);
}

#[test]
fn nothing_is_evicted_until_the_delay_after_the_taint_is_over() {
    let mut run = tainted(&[small("web", 1)], "--node-delete-delay-after-taint=40s");
    assert_eq!(run.wait("39s").evicted().len(), 0);
    assert_eq!(run.wait("2s").evicted(), ["web-1"]);
}

#[test]
fn the_instance_outlives_its_pods_grace_period_which_the_flag_caps() {
    let slow = [small("web", 1).spec("terminationGracePeriodSeconds: 900").annotated(STOP_TIME, "1h")];
    for (flags, grace) in
        [("", 600), ("--max-graceful-termination-sec=60", 60), ("--max-graceful-termination-sec=0", 900)]
    {
        let mut run = tainted(&slow, flags);
        assert_eq!(time_to_go(&mut run), 5 + grace);
        let ledger = &run.sim.world.kube.ledger;
        assert_eq!((ledger.evictions[0].grace.as_secs(), ledger.cut_short.len()), (grace, 0));
    }
}

#[test]
fn tiers_are_drained_from_the_lowest_priority_up_each_with_its_own_grace() {
    let pod = |name, priority: u32| {
        small(name, 1).requests("cpu: 100m").spec(&format!("priority: {priority}")).annotated(STOP_TIME, "1h")
    };
    let mut run = tainted(
        &[pod("high", 2000), pod("low", 0), pod("middle", 1500)],
        "--drain-priority-config=0:20,1000:10,2000:25",
    );
    assert_eq!(time_to_go(&mut run), 5 + 20 + 10 + 25);
    assert_eq!(run.evicted(), ["low-1", "middle-1", "high-1"]);
}

#[test]
fn daemons_are_evicted_as_the_flags_and_their_annotation_say() {
    let evicts = |annotation: Option<&str>, pods, flags| {
        let daemon = annotation.iter().fold(daemon_set("logs", "100m"), |set, value| {
            set.annotated("cluster-autoscaler.kubernetes.io/enable-ds-eviction", value)
        });
        let mut run = tainted(&[daemon, small("web", pods)], flags);
        run.wait("1m").evicted().iter().any(|pod| pod.starts_with("logs"))
    };
    assert!(evicts(None, 1, ""));
    assert!(!evicts(None, 1, "--daemonset-eviction-for-occupied-nodes=false"));
    assert!(!evicts(Some("false"), 1, ""));
    assert!(!evicts(None, 0, ""));
    assert!(evicts(None, 0, "--daemonset-eviction-for-empty-nodes"));
    assert!(evicts(Some("true"), 0, ""));
}

#[test]
fn the_node_leaves_load_balancers_some_time_before_it_is_terminated() {
    let service = [object("Service", "web", "spec: {type: LoadBalancer}")];
    assert!(tainted(&service, "").node("a-1").labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS).is_some());
    assert_eq!(time_to_go(&mut tainted(&[], "")), 5);
    assert_eq!(time_to_go(&mut tainted(&service, "")), 20);
    assert_eq!(time_to_go(&mut tainted(&service, "--load-balancer-drain-time=90s")), 90);
}

#[test]
fn an_annotation_delays_the_termination_until_it_is_lifted_or_times_out() {
    const HOLD: &str = "metadata: {annotations: {delay-deletion.cluster-autoscaler.kubernetes.io/backup: x}}";
    assert_eq!(time_to_go(tainted(&[], "--node-deletion-delay-timeout=1m").patch_node("a-1", HOLD)), 65);
    let mut run = tainted(&[], "");
    run.patch_node("a-1", HOLD).wait("30s").patch_node("a-1", "metadata: {annotations: null}");
    assert_eq!(time_to_go(&mut run), 0);
}

#[test]
fn the_batcher_holds_a_drained_node_for_its_interval() {
    assert_eq!(time_to_go(&mut tainted(&[], "--node-deletion-batcher-interval=45s")), 50);
}

#[test]
fn a_tight_budget_paces_the_drain_and_the_removal_stays_with_its_node() {
    let web = small("web", 4).requests("cpu: 100m").annotated("tideline.io/start-time", "90s");
    let mut run = tainted(&[web, budget("web", "maxUnavailable: 1")], "");
    assert!(time_to_go(&mut run) >= 3 * 90);
    assert_eq!((run.removals_started().len(), run.aborts(), run.evicted().len()), (1, vec![], 4));
}

#[test]
fn a_refused_eviction_puts_the_node_back_after_the_eviction_time() {
    let web = small("web", 1).annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true");
    let objects = [web, budget("web", "maxUnavailable: 0"), daemon_set("logs", "100m")];
    let mut run = tainted(&objects, "--max-pod-eviction-time=1m");
    run.wait("60s");
    assert_eq!(run.aborts(), []);
    run.wait("15s");
    assert!(matches!(run.aborts()[..], [AbortReason::EvictionRefused { .. }]));
    assert_in_service(&run);
    assert_eq!(run.evicted().len(), 0);
}

#[test]
fn a_budget_that_appears_after_the_decision_calls_the_removal_off() {
    let mut run = tainted(&[small("web", 1)], "");
    run.apply(budget("web", "maxUnavailable: 0")).wait("10s");
    assert!(matches!(run.aborts()[..], [AbortReason::PodBlocks(..)]));
    assert_in_service(&run);
}

#[test]
fn a_pod_that_never_ends_puts_the_node_back() {
    let mut run = tainted(&[small("web", 1)], "--max-graceful-termination-sec=30");
    run.sim.world.kube.nodes.get_mut("a-1").unwrap().kubelet = Kubelet::Stuck;
    run.wait("70s");
    assert!(matches!(run.aborts()[..], [AbortReason::PodLingers { .. }]));
    assert_in_service(&run);
}

#[test]
fn a_pod_that_binds_as_the_node_is_tainted_calls_the_removal_off() {
    let mut run = tainted(&[small("late", 1).spec("schedulerName: slow")], "");
    let pod = run.pod("late-1");
    run.sim.world.kube.bind_pod(pod, &"a-1".into());
    assert!(matches!(run.wait("10s").aborts()[..], [AbortReason::PodArrived(_)]));
    assert_in_service(&run);
}

#[test]
fn an_operator_can_overrule_a_removal() {
    let annotate = "metadata: {annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: 'true'}}";
    for patch in ["spec: {taints: []}", annotate] {
        let mut run = tainted(&[small("web", 1)], "");
        assert_eq!(run.patch_node("a-1", patch).wait("10s").aborts(), [AbortReason::Overruled]);
        assert_in_service(&run);
    }
}

#[test]
fn an_operators_cordon_outlasts_a_failed_removal() {
    let mut run = group("a", "size: 1").after("1m");
    run.patch_node("a-1", "spec: {unschedulable: true}")
        .until(|run| !run.tainted(keys::TO_BE_DELETED_TAINT).is_empty());
    run.cloud_group("a").spec.min = 1;
    run.wait("1m");
    assert_eq!((run.aborts(), run.node("a-1").unschedulable), (vec![AbortReason::GroupAtMinimum], true));
    assert!(!run.node("a-1").is_marked_for_removal());
}

#[test]
fn a_failed_removal_holds_back_the_next_for_the_delay_after_failure() {
    let mut run = tainted(&[], "--scale-down-unneeded-time=10s --scale-down-delay-after-failure=7m");
    run.patch_node("a-1", "spec: {taints: []}").wait("10m");
    let at = |wanted: fn(&Notice) -> bool| run.notices().filter(|(_, notice)| wanted(notice)).last().unwrap().0;
    let pause = at(|n| matches!(n, Notice::RemovalStarted { .. })) - at(|n| matches!(n, Notice::RemovalFailed { .. }));
    assert!((time("7m")..time("7m") + Duration::from_secs(11)).contains(&pause), "{pause:?}");
}

#[test]
fn a_pod_whose_room_is_taken_during_the_drain_gets_a_new_node() {
    let web = small("web", 2).annotated("tideline.io/start-time", "90s");
    let mut run = tainted(&[web, budget("web", "maxUnavailable: 1")], "");
    run.apply(big("newcomer", 1)).wait("10m");
    assert_eq!((run.pending(), run.launched()), (0, 3));
}

#[test]
fn an_instance_once_seen_terminating_is_not_terminated_on_a_read_from_before() {
    let (mut before, mut reads) = (Vec::new(), 0);
    let relapsing = Scripted::new(move |action, world| match action {
        Action::ReadGroups(read) if read.names.is_some() => {
            reads += 1;
            if reads == 1 {
                before = world.cloud.read(None);
                world.cloud.terminate("i-00000002", false, TerminationCause::Interruption, &mut world.kube).unwrap();
            }
            (reads > 1 && world.now() < START + time("10m20s"))
                .then(|| Outcome::GroupsRead(read.clone(), Ok(before.clone().into())))
        }
        _ => None,
    });
    let balanced = object("Service", "front", "spec: {type: LoadBalancer}");
    let mut run = group("a", "size: 2")
        .with(big("web", 1))
        .with(balanced)
        .flags("--load-balancer-drain-time=12s")
        .over(relapsing);
    assert_eq!(run.wait("10m40s").sim.network.terminations(), 0);
    assert_eq!(run.removals_started(), ["a-2"]);
}
