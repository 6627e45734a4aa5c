//! `--spot-risk`: pools that have just been hit, rebalance recommendations, interruption rates and placement scores.

use super::fixture::*;
use crate::scenario::Change;

const FLAGS: &str = "--interruption-queue=q --spot-risk";
const SPOT: &str = "spotPercent: 100, instanceType: m5.xlarge";

fn preferring_a(rest_of_a: &str) -> Setup {
    group("a", &format!("{SPOT}, zones: [us-east-1a], {rest_of_a}"))
        .group("b", &format!("{SPOT}, zones: [us-east-1b]"))
        .flags("--expander=priority")
        .with(priorities("2: [a], 1: [b]"))
}

#[test]
fn a_pool_that_was_just_hit_is_avoided_for_ten_minutes_and_only_on_request() {
    for (flags, sizes) in [(FLAGS, [0, 1]), ("--interruption-queue=q", [1, 0])] {
        let mut run = preferring_a("size: 1").flags(flags).with(big("web", 1)).after("1m");
        assert_eq!(run.change(Change::Reclaim("a".into(), 1)).wait("11m").sizes(), sizes);
        assert_eq!(run.scale("web", 2).wait("5s").sizes(), [sizes[0] + 1, sizes[1]]);
    }
}

#[test]
fn a_group_that_is_avoided_still_grows_if_no_other_can() {
    let mut run = group("a", &format!("{SPOT}, size: 1")).flags(FLAGS).with(big("web", 1)).after("1m");
    assert_eq!(run.change(Change::Reclaim("a".into(), 1)).wait("3s").raises(), ["a 1>2"]);
    let risk = run.wait("5m").sim.report.groups[0].spot_risk.unwrap();
    assert!(risk.avoidance.is_some() && (0.009..0.01).contains(&risk.surcharge), "{risk}");
}

#[test]
fn a_rebalance_recommendation_replaces_the_node_first_except_in_a_managed_node_group() {
    for (rest, flags, evictions) in [("", FLAGS, 1), ("eksNodeGroup: a", FLAGS, 0), ("", "--interruption-queue=q", 0)] {
        let mut run = preferring_a(&format!("size: 1, {rest}")).flags(flags).with(big("web", 1)).after("1m");
        assert_eq!(run.change(Change::Rebalance("a".into(), 1)).wait("50s").evicted().len(), 0);
        assert_eq!(
            (run.wait("10m").evicted().len(), run.sizes()[1] as usize),
            (evictions, evictions),
            "{rest} {flags}"
        );
        assert!(run.sim.world.cloud.queue.is_empty());
    }
}

#[test]
fn a_group_with_a_low_placement_score_is_not_tried_first() {
    let mut run = preferring_a("outages: [{until: 2h}]").flags(FLAGS).after("1m");
    assert_eq!(run.apply(big("web", 1)).wait("5m").raises(), ["b 0>1"]);
}

#[test]
fn interruptions_make_the_cheaper_group_the_dearer_one() {
    let setup =
        group("a", &format!("{SPOT}, size: 9, max: 20")).group("b", "spotPercent: 100, instanceType: m5a.xlarge");
    let mut run = setup.flags(FLAGS).flags("--expander=price").with(big("web", 9)).over(crate::network::Faultless);
    let prices = "{m5.xlarge: {spot: 0.1}, m5a.xlarge: {spot: 0.104}}";
    run.sim.world.cloud.prices = serde_json::from_value(yaml(&prices[1..prices.len() - 1])).unwrap();
    assert_eq!(run.wait("1m").scale("web", 10).wait("5m").sizes(), [10, 0]);
    let before = run.change(Change::Reclaim("a".into(), 8)).wait("1h").sizes();
    assert_eq!(run.scale("web", 11).wait("5s").sizes(), [before[0], before[1] + 1]);
}
