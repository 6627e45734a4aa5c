//! Weighing a consolidation against its evictions, under `--eviction-price`.

use super::commands::explain;
use super::fixture::*;

/// Four m5.xlarge at $0.192/h, each with three pods. Any one can go.
fn with_a_spare_node(pods: Object, price: &str) -> Setup {
    group("a", "instanceType: m5.xlarge, size: 4").with(pods).flags(&format!("--consolidate --eviction-price={price}"))
}

#[test]
fn a_node_goes_only_if_three_hours_of_its_price_pay_for_its_evictions() {
    let evictions = |price| with_a_spare_node(small("web", 12), price).after("2h").evicted().len();
    assert_eq!(["0", "0.19", "0.20"].map(evictions), [3, 3, 0]);
    // The three pods take up about three fifths of their node.
    assert_eq!(["4h", "6h"].map(evictions), [3, 0]);
}

#[test]
fn in_a_pool_that_has_been_steady_for_a_day_the_move_is_made_after_all() {
    let mut run = with_a_spare_node(small("web", 12), "1").flags("--scan-interval=5m").after("20h");
    assert_eq!([run.sizes(), run.wait("5h").sizes()], [[4], [3]]);
}

#[test]
fn a_cheaper_type_is_worth_more_evictions_than_the_same_saving_from_less_room() {
    let is_replaced = |dear: &str, pods: u32| {
        let setup = group("cheap", "instanceType: c5.xlarge").group("dear", &format!("instanceType: {dear}, size: 1"));
        let setup = setup.flags("--consolidate --scale-down-utilization-threshold=0.1 --eviction-price=0.15");
        setup.with(small("web", pods)).after("1h").sizes() == [1, 0]
    };
    // The first saves $0.082/h with as many cores, and the second $0.170/h with half as many.
    assert_eq!([is_replaced("r5.xlarge", 4), is_replaced("c5.2xlarge", 4)], [true, false]);
}

#[test]
fn jobs_are_left_to_finish_where_replicas_would_be_moved() {
    let job =
        || workload("Job", "batch", "spec: {parallelism: 12, completions: 12}").annotated("tideline.io/run-time", "9h");
    let run = with_a_spare_node(job(), "0").after("4h");
    assert!(run.evicted().len() == 3 && run.sim.world.kube.ledger.redone_core_hours > 0.0);
    assert_eq!(with_a_spare_node(job(), "4h").after("8h").evicted().len(), 0);
}

#[test]
fn the_utilization_threshold_holds_whatever_the_price() {
    let run = with_a_spare_node(small("web", 4), "100").after("1h");
    assert!(run.sizes()[0] < 4 && !run.evicted().is_empty());
}

#[test]
fn explain_says_why_a_move_is_or_is_not_worth_it() {
    let best_move = |price| {
        let mut run = with_a_spare_node(small("web", 12), price).flags("--consolidate-after=1h").after("1m");
        let moves = ["a-1", "a-2", "a-3", "a-4"].map(|node| explain(&mut run, node).best_move);
        moves.into_iter().flatten().next().unwrap()
    };
    let refused = best_move("0.25").message;
    let expected = "Moving its pods to other nodes is not worth it: that saves $0.192/h for an expected 3h, or $0.58, \
                    and --eviction-price puts 3 evictions at $0.75.";
    assert_eq!((refused.as_str(), best_move("0.10").worthwhile), (expected, true));
}
