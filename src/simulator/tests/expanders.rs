//! Which group an expander chooses, and how a scale-up is balanced between similar groups.

use tideline_core::planner::Notice;

use super::fixture::*;

fn three_sizes() -> Setup {
    group("a-small", "")
        .group("b-medium", "resources: {cpu: 8, memory: 32Gi}")
        .group("c-large", "resources: {cpu: 32, memory: 128Gi}")
}

#[test]
fn least_waste_is_the_default_and_picks_the_snuggest_group() {
    assert_eq!(three_sizes().with(big("web", 1)).after("5s").sizes(), [1, 0, 0]);
    assert_eq!(three_sizes().with(small("web", 3).requests("cpu: 2500m")).after("5s").sizes(), [0, 1, 0]);
}

#[test]
fn least_nodes_picks_the_largest_and_a_second_expander_settles_its_ties() {
    let sizes =
        |pods| three_sizes().flags("--expander=least-nodes,least-waste").with(big("web", pods)).after("5s").sizes();
    assert_eq!(sizes(8), [0, 0, 1]);
    assert_eq!(sizes(2), [0, 1, 0]);
}

#[test]
fn most_pods_picks_the_group_that_takes_every_pod() {
    let setup = three_sizes().flags("--expander=most-pods").with(small("web", 2));
    assert_eq!(setup.with(small("db", 1).requests("cpu: 12")).after("5s").sizes(), [0, 0, 1]);
}

#[test]
fn random_uses_every_group_in_time() {
    let mut run =
        group("a", "max: 20").group("b", "max: 20").flags("--expander=random").with(big("web", 0)).after("1s");
    (1..=16).for_each(|replicas| _ = run.scale("web", replicas).wait("5s"));
    assert!(matches!(run.sizes()[..], [a, b] if a > 0 && b > 0 && a + b == 16));
}

#[test]
fn priorities_are_picked_up_live_and_a_full_favourite_gives_way() {
    let setup = group("a", "").group("b", "max: 2").flags("--expander=priority").with(priorities("20: [a], 10: [b]"));
    let mut run = setup.with(big("web", 2)).after("1m");
    assert_eq!(run.sizes(), [2, 0]);
    assert_eq!(run.apply(priorities("20: [b], 10: [a]")).scale("web", 5).wait("5s").sizes(), [3, 2]);
}

#[test]
fn groups_of_one_priority_are_left_to_the_next_expander() {
    let setup =
        three_sizes().flags("--expander=priority,least-waste").with(priorities("20: [medium, large], 10: [.*]"));
    assert_eq!(setup.with(big("web", 1)).after("5s").sizes(), [0, 1, 0]);
}

#[test]
fn broken_priorities_are_reported_and_stop_nothing() {
    let run = three_sizes()
        .flags("--expander=priority,least-waste")
        .with(priorities("high: [a]"))
        .with(big("web", 1))
        .after("5s");
    assert_eq!(run.sizes(), [1, 0, 0]);
    assert!(run.notices().any(|(_, notice)| matches!(notice, Notice::Expander(_))));
}

/// The sizes of two groups after six nodes are asked for, where the first is the expander's choice.
fn shared(second: &str, flags: &str) -> Vec<u32> {
    let setup = group("a", "zones: [us-east-1a], labels: {pool: web}");
    let setup = setup.group("b", &format!("zones: [us-east-1b], {second}")).with(priorities("20: [a], 10: [b]"));
    setup.flags("--expander=priority").flags(flags).with(big("web", 6)).after("5s").sizes()
}

#[test]
fn similar_groups_share_a_scale_up_only_when_asked() {
    assert_eq!(shared("labels: {pool: web}", ""), [6, 0]);
    assert_eq!(shared("labels: {pool: web}", "--balance-similar-node-groups"), [3, 3]);
    assert_eq!(shared("labels: {pool: web}, max: 1", "--balance-similar-node-groups"), [5, 1]);
}

#[test]
fn labels_and_sizes_decide_which_groups_are_similar() {
    let (other_label, more_memory) =
        ("labels: {pool: web, rack: r7}", "labels: {pool: web}, resources: {memory: 18Gi}");
    let ratios =
        ["--memory-difference-ratio=0.2", "--max-allocatable-difference-ratio=0.2", "--max-free-difference-ratio=0.2"];
    let balanced = |second, flags: &str| shared(second, &format!("--balance-similar-node-groups {flags}")) == [3, 3];
    assert!(!balanced(other_label, ""));
    assert!(balanced(other_label, "--balancing-ignore-label=rack"));
    assert!(balanced(other_label, "--balancing-label=pool"));
    assert!(!balanced(other_label, "--balancing-label=rack"));
    assert!(balanced(more_memory, &ratios.join(" ")));
    for left_out in ratios {
        assert!(!balanced(more_memory, &ratios.join(" ").replace(left_out, "")), "{left_out}");
    }
}

#[test]
fn a_similar_group_that_refuses_the_pods_gets_no_share() {
    assert_eq!(shared("labels: {pool: web}, taints: ['x:NoSchedule']", "--balance-similar-node-groups"), [6, 0]);
}

#[test]
fn an_empty_group_catches_up_with_a_running_one_whose_nodes_differ_from_the_prediction() {
    let real = "instanceType: m5.xlarge, real: {labels: {ami: v7}, allocatable: {memory: 15Gi, pods: 110}}";
    let setup = group("a", &format!("{real}, size: 2")).group("b", &format!("{real}, zones: [us-east-1b]"));
    let mut run = setup.flags("--balance-similar-node-groups").with(big("web", 2)).after("2m");
    assert_eq!(run.scale("web", 6).wait("5s").sizes(), [3, 3]);
}
