//! Draining and replacing the nodes that `--interruption-queue` warns of.

use tideline_cloudprovider::{InterruptionCause, LifecycleAction};
use tideline_core::model::keys;
use tideline_core::planner::{Action, Notice};

use super::fixture::*;
use super::scripted::Scripted;
use crate::network::{Crash, Network};
use crate::scenario::Change;

fn spot(rest: &str, pods: Object) -> Run<Scripted> {
    let setup = group("a", &format!("spotPercent: 100, {rest}")).flags("--interruption-queue=q --disruption-budget=0");
    let mut run = setup.with(pods).over(Scripted::observing());
    run.wait("1m");
    run
}

fn lost(run: &Run<impl Network>) -> usize {
    run.sim.world.kube.ledger.losses.len()
}

#[test]
fn a_spot_warning_orders_one_replacement_at_once_and_drains_even_a_guarded_pod() {
    let mut run = spot("size: 2", big("web", 2).annotated(keys::DO_NOT_DISRUPT, "true"));
    assert_eq!(run.change(Change::Reclaim("a".into(), 1)).wait("3s").raises(), ["a 2>3"]);
    assert_eq!((run.wait("10m").sizes(), run.launched(), run.evicted().len(), lost(&run)), (vec![2], 3, 1, 0));
    assert!(run.sim.world.cloud.queue.is_empty());
}

#[test]
fn a_budget_is_not_overspent_even_then_and_a_slow_drain_leaves_the_instance_to_the_cloud() {
    let mut run = spot("size: 1", small("web", 4).annotated("tideline.io/start-time", "40s"));
    run.apply(budget("web", "maxUnavailable: 1")).change(Change::Reclaim("a".into(), 1)).wait("30m");
    assert_eq!((run.evicted().len() + lost(&run), run.sim.network.terminations(), run.pending()), (4, 0, 0));
    assert!(lost(&run) > 0);
}

#[test]
fn under_a_spot_warning_another_group_is_asked_as_soon_as_one_zone_has_failed() {
    let spot = format!("size: 1, spotPercent: 100, {THREE_ZONES}, outages: [{{cause: noCapacity}}]");
    let setup = group("fallback", "").group("spot", &spot).flags("--interruption-queue=q --expander=priority");
    let mut run = setup.with(priorities("20: [spot], 10: [fallback]")).with(big("web", 1)).after("1m");
    assert_eq!(run.change(Change::Reclaim("spot".into(), 1)).wait("10s").raises(), ["spot 1>2", "fallback 0>1"]);
}

#[test]
fn under_a_spot_warning_the_order_stands_until_the_other_zones_have_been_tried() {
    let setup = group("a", &format!("size: 1, spotPercent: 100, {THREE_ZONES}, outages: [{{cause: noCapacity}}]"));
    let mut run = setup.flags("--interruption-queue=q --protect-instances").with(big("web", 1)).after("1m");
    let has_cancelled =
        |run: &Run<_>| run.notices().any(|(_, notice)| matches!(notice, Notice::CapacityCancelled { .. }));
    run.change(Change::Reclaim("a".into(), 1)).wait("110s");
    assert_eq!((run.failures().len(), has_cancelled(&run)), (1, false));
    assert!(has_cancelled(run.wait("1m")));
}

#[test]
fn maintenance_gets_its_replacement_first_whatever_the_budgets() {
    let mut run = spot("size: 1", big("web", 1));
    run.change(Change::Maintain("a".into(), 1)).wait("10m");
    assert_eq!((run.removed(), run.sim.world.kube.ledger.waits.clone()), (vec!["a-1".into()], vec![time("0s")]));
}

#[test]
fn a_lifecycle_action_is_completed_after_the_drain_and_the_clouds_replacement_is_counted_on() {
    let mut run = spot("size: 2, lifecycleHook: 30m", big("web", 2).annotated("tideline.io/stop-time", "25s"));
    run.change(Change::Interrupt("a".into(), 1)).wait("3m");
    assert_eq!((run.has_node("a-1"), lost(&run), run.sim.world.kube.ledger.cut_short.len()), (false, 0, 0));
    assert_eq!((run.sim.network.terminations(), run.launched(), run.pending()), (0, 3, 0));
}

#[test]
fn the_hook_of_our_own_termination_is_completed_at_once() {
    let mut run = group("a", "size: 1, lifecycleHook: 30m").flags("--interruption-queue=q").over(Scripted::observing());
    assert!(!run.wait("11m30s").has_node("a-1"));
    assert_eq!(run.sim.network.calls.iter().filter(|call| matches!(call, Action::CompleteLifecycle(_))).count(), 1);
}

#[test]
fn a_crash_at_any_moment_loses_no_warning() {
    for seconds in [1, 2, 5, 14, 20] {
        let mut run = spot("size: 1", big("web", 1).annotated("tideline.io/stop-time", "25s"));
        run.change(Change::Reclaim("a".into(), 1)).wait(&format!("{seconds}s"));
        run.sim.crash(Crash { downtime: time("15s"), keeps_state: true });
        assert_eq!((run.wait("5m").evicted().len(), lost(&run), run.pending()), (1, 0, 0), "after {seconds} s");
    }
}

#[test]
fn a_forwarded_lifecycle_action_drains_the_node_and_is_completed_only_if_its_hook_is_named() {
    let completed = |flags| {
        let setup = group("a", "size: 2, lifecycleHook: 30m").flags("--interruption-queue=q").flags(flags);
        let mut run = setup.with(big("web", 2)).over(Scripted::observing());
        let now = run.wait("1m").change(Change::Interrupt("a".into(), 1)).sim.world.now();
        let action = LifecycleAction { group: "a".into(), hook: "save-logs".into(), instance: "i-00000001".into() };
        run.sim.world.cloud.queue.send("i-00000001", InterruptionCause::ForwardedLifecycle(action), now);
        assert_eq!(run.wait("3m").evicted().len(), 1);
        let hook = |call: &Action| if let Action::CompleteLifecycle(it) = call { Some(it.hook.clone()) } else { None };
        Vec::from_iter(run.sim.network.calls.iter().filter_map(hook))
    };
    assert_eq!(completed(""), ["drain"]);
    assert_eq!(completed("--lifecycle-hook=save-logs"), ["save-logs", "drain"]);
}
