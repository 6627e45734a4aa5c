//! Disruption budgets, and Karpenter's annotation.

use tideline_core::model::keys;
use tideline_core::planner::{BlockingPodReason, RemovalReason, UnremovableReason};

use super::fixture::*;

#[test]
fn a_budget_counts_nodes_until_they_are_gone_and_a_percentage_rounds_up() {
    for (budget, at_once) in [("2", 2), ("25%", 3), ("nodes=1", 1), ("5;reasons=drifted", 9)] {
        let mut run = group("a", "size: 9").flags(&format!("--disruption-budget={budget}")).after("10m45s");
        assert_eq!(run.removals_started().len(), at_once, "{budget}");
        assert_eq!(run.wait("20m").sizes(), [0]);
    }
}

#[test]
fn nothing_goes_in_business_hours() {
    // The simulation begins at midnight UTC on a Tuesday, which is nine in the morning in Tokyo.
    let budget = "--disruption-budget=0;schedule=0 9 * * mon-fri;duration=8h;timezone=Asia/Tokyo";
    let mut run = group("a", "size: 2").flag(budget).flags("--scan-interval=1m").after("7h59m");
    assert_eq!(
        (run.sizes(), run.why_kept("a-1")),
        (vec![2], UnremovableReason::DisruptionBudget(RemovalReason::Empty))
    );
    assert_eq!(run.wait("3m").sizes(), [0]);
}

#[test]
fn unready_nodes_use_up_the_budget_of_others_but_not_their_own() {
    let mut run = group("a", "size: 2").flags("--disruption-budget=1").after("1s");
    assert_eq!(run.silence(&["a-1"]).wait("19m").sizes(), [2]);
    assert_eq!(run.wait("10m").removed(), ["a-1", "a-2"]);
}

#[test]
fn no_hour_has_more_evictions_than_the_cap_and_empty_nodes_go_regardless() {
    let setup =
        group("a", "size: 6").group("idle", "size: 1, taints: ['idle:NoSchedule']").flags("--max-evictions-per-hour=2");
    let mut run = setup.with(small("web", 6).requests("cpu: 100m")).after("1h");
    assert_eq!((run.sizes(), run.evicted().len()), (vec![4, 0], 2));
    let times: Vec<_> = run.wait("4h").sim.world.kube.ledger.evictions.iter().map(|eviction| eviction.at).collect();
    assert!(times.len() > 4 && times.windows(3).all(|three| three[2] - three[0] >= time("1h")), "{times:?}");
}

#[test]
fn do_not_disrupt_keeps_a_node_and_outranks_safe_to_evict() {
    let pods = small("web", 2)
        .annotated(keys::DO_NOT_DISRUPT, "true")
        .annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true");
    let mut run = group("a", "size: 3").with(pods).after("1s");
    run.patch_node("a-3", &format!("metadata: {{annotations: {{{}: 'true'}}}}", keys::DO_NOT_DISRUPT)).wait("1h");
    assert!(matches!(run.why_kept("a-1"), UnremovableReason::Blocked(_, BlockingPodReason::DoNotDisrupt)));
    assert_eq!((run.sizes(), run.why_kept("a-3")), (vec![3], UnremovableReason::Annotated));
}

#[test]
fn do_not_disrupt_with_a_duration_ends_that_long_after_the_pod_started() {
    let mut run = group("a", "size: 2").with(small("web", 2).annotated(keys::DO_NOT_DISRUPT, "1h")).after("1h");
    assert_eq!((run.sizes(), run.wait("20m").sizes()), (vec![2], vec![1]));
}
