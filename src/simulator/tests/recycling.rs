//! Replacing nodes for their age, their launch template, or an annotation.

use tideline_core::model::keys;
use tideline_core::planner::{BlockingPodReason, UnremovableReason};

use super::commands::explain;
use super::fixture::*;
use crate::network::Network;
use crate::scenario::Change;

fn drifting(rest: &str, pods: Object) -> Run<impl Network + use<>> {
    let mut run = group("a", rest).flags("--replace-drifted").with(pods).after("1s");
    run.change(Change::Revise("a".into()));
    run
}

fn drifted(run: &mut Run<impl Network>) -> usize {
    run.cloud_group("a").active().filter(|server| server.instance.drifted).count()
}

fn nobody_waited(run: &Run<impl Network>) -> bool {
    run.sim.world.kube.ledger.waits.iter().all(|wait| wait.is_zero())
}

#[test]
fn drifted_nodes_are_replaced_one_by_one_and_each_pod_moves_once_without_waiting() {
    let mut run = drifting("size: 3", small("web", 12));
    run.apply(budget("web", "maxUnavailable: 1")).wait("1h");
    assert_eq!((drifted(&mut run), run.sizes(), run.launched(), run.evicted().len()), (0, vec![3], 6, 12));
    assert!(nobody_waited(&run));
}

#[test]
fn drift_and_age_do_nothing_unless_asked() {
    let mut run = group("a", "size: 1").with(big("web", 1)).after("1s");
    assert_eq!(run.change(Change::Revise("a".into())).wait("2h").launched(), 1);
}

#[test]
fn a_node_is_replaced_each_time_that_it_reaches_the_age() {
    // The first is an hour old at the start.
    let run = group("a", "size: 1").flags("--max-node-age=2h").with(big("web", 1)).after("5h30m");
    assert_eq!((run.removed(), nobody_waited(&run)), (vec!["a-1".into(), "a-2".into(), "a-3".into()], true));
}

#[test]
fn an_annotation_asks_for_a_replacement_and_taking_it_off_calls_that_off() {
    let ask = |value| format!("metadata: {{annotations: {{{}: '{value}'}}}}", keys::REPLACE);
    let mut run = group("a", "size: 2, bootTime: 3m").with(big("web", 2)).after("1s");
    assert_eq!(run.patch_node("a-2", &ask(true)).wait("10m").removed(), ["a-2"]);
    run.patch_node("a-1", &ask(true)).wait("1m").patch_node("a-1", &ask(false)).wait("30m");
    assert_eq!((run.evicted().len(), run.sizes(), run.has_node("a-1")), (1, vec![2], true));
}

#[test]
fn a_group_at_its_minimum_grows_by_one_first_and_one_that_cannot_grow_says_so() {
    let mut run = drifting("size: 2, min: 2", small("web", 1));
    assert_eq!((drifted(run.wait("1h")), run.sizes(), run.launched()), (0, vec![2], 4));

    let mut run = drifting("size: 1, max: 1", big("web", 1));
    run.wait("5m");
    assert!(matches!(run.sim.report.scale_down.overdue[..], [(_, _, UnremovableReason::CannotGrow { .. })]));
    assert!(run.wait("5h").evicted().is_empty());
}

#[test]
fn under_rebalancing_every_zone_is_renewed_and_the_cloud_terminates_nothing() {
    let mut run =
        drifting("size: 6, max: 12, zones: [us-east-1a, us-east-1b, us-east-1c], azRebalance: true", big("web", 6));
    assert_eq!((drifted(run.wait("3h")), run.sizes(), run.pending()), (0, vec![6], 0));
}

#[test]
fn recycling_waits_for_an_instance_refresh_a_budget_and_a_guarded_pod() {
    let mut run = drifting("size: 1", big("web", 1));
    assert_eq!(run.change(Change::Refresh("a".into(), time("1h"))).wait("59m").launched(), 1);
    assert_eq!(run.wait("10m").removed(), ["a-1"]);

    let run = group("a", "size: 1")
        .flags("--max-node-age=1m --disruption-budget=0;reasons=expired")
        .with(big("web", 1))
        .after("1h");
    assert_eq!(run.launched(), 1);

    let mut run = drifting("size: 1", big("web", 1).annotated(keys::DO_NOT_DISRUPT, "true"));
    assert_eq!(run.wait("1h").launched(), 1);
    assert!(matches!(
        run.sim.report.scale_down.overdue[..],
        [(_, _, UnremovableReason::Blocked(_, BlockingPodReason::DoNotDisrupt))]
    ));
}

#[test]
fn no_pod_leaves_for_a_template_whose_nodes_never_join() {
    let mut run = drifting("size: 2, outages: [{cause: neverJoins}]", big("web", 2));
    assert_eq!((run.wait("6h").evicted().len(), run.pending()), (0, 0));
}

fn ask_to_replace<'r, N: Network>(run: &'r mut Run<N>, node: &str) -> &'r mut Run<N> {
    run.patch_node(node, &format!("metadata: {{annotations: {{{}: 'true'}}}}", keys::REPLACE))
}

/// The node of group `stuck` is the only place for its pod. That of group `usual` can be replaced.
fn stuck_and_usual(stuck: &str) -> Setup {
    let pinned = |name: &str| big(name, 1).spec(&format!("nodeSelector: {{pool: {name}}}"));
    let setup = group("stuck", &format!("size: 1, labels: {{pool: stuck}}, {stuck}"));
    setup.group("usual", "size: 1, labels: {pool: usual}").with(pinned("stuck")).with(pinned("usual"))
}

#[test]
fn a_replacement_that_cannot_start_says_why_and_holds_up_no_other() {
    for (stuck, why) in [
        ("max: 1", "no other node has room for pod default/stuck-1, and its group cannot grow: max node group size"),
        ("min: 1, max: 1", "below its minimum size, and its group cannot grow: max node group size"),
        ("outages: [{cause: quota}]", "its group cannot grow: in backoff"),
    ] {
        let mut run = stuck_and_usual(stuck).flags("--disruption-budget=1").after("1s");
        ask_to_replace(&mut run, "stuck-1").wait("30s");
        assert_eq!(ask_to_replace(&mut run, "usual-1").wait("3m").removed(), ["usual-1"], "{stuck}");
        let explanation = explain(&mut run, "stuck-1");
        assert!(explanation.reasons[0].message.contains(why), "{explanation:?}");
    }
}

#[test]
fn a_replacement_that_could_not_start_does_once_its_group_may_grow() {
    let mut run = stuck_and_usual("max: 1").after("1s");
    ask_to_replace(&mut run, "stuck-1").wait("3h").cloud_group("stuck").spec.max = 2;
    assert_eq!(run.wait("4m").removed(), ["stuck-1"]);
}

#[test]
fn a_move_that_a_budget_stalls_gives_up_its_turn_at_once_and_its_room_soon() {
    let mut run = stuck_and_usual("").flags("--disruption-budget=1 --scale-down-unneeded-time=1m").after("1s");
    ask_to_replace(&mut run, "stuck-1").until(|run| run.sizes() == [2, 1]).apply(budget("stuck", "minAvailable: 1"));
    assert_eq!(ask_to_replace(&mut run, "usual-1").wait("3m30s").removed(), ["usual-1"]);
    assert_eq!(run.wait("5m").removed(), ["usual-1", "stuck-2"]);
    assert_eq!(run.delete("PodDisruptionBudget/stuck").wait("3m").removed()[2..], ["stuck-1"]);
}

#[test]
fn a_node_that_a_pod_comes_to_keep_holds_no_idle_node_as_room() {
    let setup = group("a", "size: 1").flags("--scale-down-unneeded-time=1m").with(small("web", 3));
    let mut run = setup.after("1s");
    let guarded = small("guarded", 1).annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
    ask_to_replace(&mut run, "a-1").until(|run| run.sizes() == [2]).apply(guarded);
    assert_eq!((run.wait("4m").removed(), run.evicted().len()), (vec!["a-2".into()], 0));
    assert_eq!(run.wait("3h").launched(), 2);
}

#[test]
fn nodes_that_an_exhausted_group_cannot_even_out_hold_no_idle_node_and_add_none_elsewhere() {
    // The fullest zone's nodes are guarded, and no other may go before the group has grown.
    let zoned = "size: 3, zones: [us-east-1a, us-east-1b], azRebalance: true, outages: [{cause: quota, from: 1s}]";
    let in_zone = |name, zone| format!("nodeSelector: {{{}: {zone}, pool: {name}}}", keys::ZONE);
    let guarded = big("guarded", 2).annotated(keys::DO_NOT_DISRUPT, "true").spec(&in_zone("a", "us-east-1a"));
    let setup = group("a", &format!("{zoned}, labels: {{pool: a}}")).group("b", "").with(guarded).with(big("web", 1));
    let mut run = setup.flags("--replace-drifted --max-node-group-backoff-duration=5m").after("2s");
    run.change(Change::Revise("a".into())).wait("5m");
    assert_eq!(run.launched(), 3);
    let now = run.sim.world.now();
    run.sim.world.cloud.set_desired("b", 1, now).unwrap();
    assert_eq!((run.wait("20m").removed(), run.wait("3h").launched()), (vec!["b-1".into()], 4));
}

#[test]
fn a_refresh_that_begins_during_a_move_ends_it_with_nothing_evicted() {
    // The replacement is ready a minute after its order.
    for delay in ["0s", "55s"] {
        let mut run = drifting("size: 1", big("web", 1));
        run.until(|run| run.sizes() == [2]).wait(delay).change(Change::Refresh("a".into(), time("1h")));
        assert_eq!(run.wait("59m").evicted().len(), 0, "{delay}");
        assert_eq!(drifted(run.wait("10m")), 0, "{delay}");
    }
}

#[test]
fn replacements_count_against_the_limits_with_the_same_scans_scale_up() {
    let setup = group("a", "size: 2, min: 2").flags("--max-node-age=1m --max-drain-parallelism=2");
    let run = setup.flags("--max-nodes-per-scaleup=1").with(small("web", 1)).after("15s");
    assert_eq!(run.raises(), ["a 2>3"]);
}
