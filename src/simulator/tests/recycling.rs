//! Replacing nodes for their age, their launch template, or an annotation.

use super::fixture::*;
use crate::model::keys;
use crate::planner::{Blocker, Keep};
use crate::simulator::network::Network;
use crate::simulator::scenario::Change;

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
    assert!(matches!(run.sim.report.scale_down.overdue[..], [(_, _, Keep::NoRoomFor(_))]));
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
    assert!(matches!(run.sim.report.scale_down.overdue[..], [(_, _, Keep::Blocked(_, Blocker::DoNotDisrupt))]));
}

#[test]
fn no_pod_leaves_for_a_template_whose_nodes_never_join() {
    let mut run = drifting("size: 2, outages: [{cause: neverJoins}]", big("web", 2));
    assert_eq!((run.wait("6h").evicted().len(), run.pending()), (0, 0));
}
