//! Tests of how each expander, and a chain of them, chooses among candidates.

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use tideline_expanders::{Candidate, Chain, ChainError, Context, Priorities, PrioritiesError, Remark, Size};

type ConfigMap = Result<Priorities, PrioritiesError>;

fn size(cores: i64, gib: i64) -> Size {
    Size { cpu_millis: cores * 1000, memory_bytes: gib << 30 }
}

/// `nodes` of the given size, for `pods` that each ask for one core and 2 GiB.
fn candidate(group: &str, nodes: u32, node_capacity: Size, pods: u32) -> Candidate<'_> {
    Candidate { group, nodes, pods, node_capacity, requested: size(pods.into(), 2 * i64::from(pods)), node_price: None }
}

#[test]
fn price_weighs_the_whole_order_against_the_work_that_it_places() {
    let priced =
        |group, nodes, pods, price| Candidate { node_price: price, ..candidate(group, nodes, size(4, 16), pods) };
    let candidates = [
        priced("cheap-nodes", 4, 4, Some(0.1)),
        priced("few-pods", 1, 2, Some(0.2)),
        priced("best", 1, 7, Some(0.4)),
        priced("unpriced", 1, 9, None),
    ];
    assert_eq!(winners("price", &candidates, None), ["best"]);
    assert_eq!(winners("price,most-pods", &[priced("a", 1, 1, None), priced("b", 1, 2, None)], None), ["b"]);
}

fn alike<const N: usize>(groups: [&str; N]) -> [Candidate<'_>; N] {
    groups.map(|group| candidate(group, 1, size(4, 16), 3))
}

fn choose(chain: &str, candidates: &[Candidate], map: Option<&ConfigMap>, seed: u64) -> (Option<usize>, Vec<Remark>) {
    let mut remarks = Vec::new();
    let mut context = Context { rng: &mut ChaCha8Rng::seed_from_u64(seed), priorities: map, remarks: &mut remarks };
    (chain.parse::<Chain>().unwrap().choose(candidates, &mut context), remarks)
}

/// Every group that wins under some seed.
fn winners<'a>(chain: &str, candidates: &[Candidate<'a>], map: Option<&ConfigMap>) -> Vec<&'a str> {
    let winners = (0..64).map(|seed| candidates[choose(chain, candidates, map, seed).0.unwrap()].group);
    winners.collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn each_strategy_keeps_its_own_best() {
    let candidates = [
        candidate("snug", 3, size(2, 4), 6),
        candidate("huge", 1, size(64, 256), 7),
        candidate("roomy", 2, size(8, 32), 9),
    ];
    assert_eq!(winners("least-waste", &candidates, None), ["snug"]);
    assert_eq!(winners("least-nodes", &candidates, None), ["huge"]);
    assert_eq!(winners("most-pods", &candidates, None), ["roomy"]);
    assert_eq!(winners("random", &candidates, None), ["huge", "roomy", "snug"]);
}

#[test]
fn least_waste_adds_the_two_shares_rather_than_looking_at_cpu_first() {
    let candidates = [candidate("idle-memory", 1, size(4, 64), 4), candidate("idle-cpu", 1, size(8, 8), 4)];
    assert_eq!(winners("least-waste", &candidates, None), ["idle-cpu"]);
}

#[test]
fn a_template_without_capacity_does_not_win_on_waste() {
    let candidates = [candidate("blank", 1, Size::default(), 1), candidate("real", 1, size(64, 256), 1)];
    assert_eq!(winners("least-waste", &candidates, None), ["real"]);
}

#[test]
fn later_strategies_and_then_chance_settle_only_ties() {
    let candidates = [
        candidate("a", 2, size(4, 8), 8),
        candidate("b", 2, size(4, 16), 8),
        candidate("many", 4, size(2, 4), 8),
        candidate("few-pods", 1, size(4, 8), 4),
    ];
    assert_eq!(winners("most-pods,least-nodes", &candidates, None), ["a", "b"]);
    assert_eq!(winners("most-pods,least-nodes,least-waste", &candidates, None), ["a"]);
    assert_eq!(winners("least-nodes,most-pods", &candidates, None), ["few-pods"]);
}

#[test]
fn chance_is_even_and_repeats_with_the_seed() {
    let candidates = alike(["a", "b", "c"]);
    let draws = || (0..900).map(|seed| choose("random", &candidates, None, seed).0).collect::<Vec<_>>();
    assert_eq!(draws(), draws());
    for index in 0..3 {
        assert!((250..350).contains(&draws().iter().filter(|drawn| **drawn == Some(index)).count()));
    }
}

#[test]
fn no_candidates_give_no_choice() {
    assert_eq!(choose("priority,random", &[], Some(&Priorities::parse(None)), 0), (None, vec![]));
}

#[test]
fn priority_keeps_all_of_the_highest_rank_and_remarks_on_unlisted_groups() {
    let map = Priorities::parse(Some("50: [spot]\n10: [demand]"));
    let candidates = alike(["demand", "spot-a", "other", "spot-b"]);
    assert_eq!(winners("priority", &candidates, Some(&map)), ["spot-a", "spot-b"]);
    assert_eq!(choose("priority", &candidates, Some(&map), 0).1, [Remark::GroupNotMatched("other".into())]);
}

#[test]
fn a_very_negative_priority_beats_a_lower_one_and_none() {
    let map = Priorities::parse(Some("-20: [better]\n-30: [worse]"));
    assert_eq!(winners("priority", &alike(["worse", "unlisted", "better"]), Some(&map)), ["better"]);
}

#[test]
fn priority_keeps_every_group_when_it_has_no_answer() {
    let candidates = alike(["a", "b"]);
    for (map, reasons) in [
        (None, vec![]),
        (Some(Priorities::parse(Some("1: [z]"))), vec!["PriorityConfigMapNoGroupMatched"]),
        (Some(Priorities::parse(Some("2: [a]\n1: ['(']"))), vec!["PriorityConfigMapInvalid"]),
    ] {
        assert_eq!(winners("priority", &candidates, map.as_ref()), ["a", "b"]);
        let (_, remarks) = choose("priority", &candidates, map.as_ref(), 0);
        assert_eq!(remarks.iter().map(Remark::reason).collect::<Vec<_>>(), reasons);
    }
}

#[test]
fn a_broken_config_map_is_reported_even_with_one_candidate() {
    let (chosen, remarks) = choose("priority", &alike(["only"]), Some(&Priorities::parse(None)), 0);
    assert_eq!(chosen, Some(0));
    assert_eq!(
        remarks.iter().map(Remark::to_string).collect::<Vec<_>>(),
        ["Wrong configmap for priority expander, doesn't contain priorities key. Ignoring update."]
    );
}

#[test]
fn grpc_keeps_what_its_server_keeps_and_everything_without_an_answer() {
    let candidates = [candidate("two", 2, size(2, 8), 3), candidate("one", 1, size(4, 16), 3)];
    assert_eq!(winners("grpc", &candidates, None), ["one", "two"]);
    assert_eq!(winners("grpc,least-nodes", &candidates, None), ["one"]);
    let chosen = |answer: Option<Vec<usize>>| {
        let context =
            &mut Context { rng: &mut ChaCha8Rng::seed_from_u64(0), priorities: None, remarks: &mut Vec::new() };
        "grpc,least-nodes".parse::<Chain>().unwrap().choose_with(&candidates, context, &mut |_| answer.clone())
    };
    assert_eq!([Some(vec![0]), Some(vec![0, 1]), Some(vec![]), None].map(chosen), [Some(0), Some(1), None, Some(1)]);
}

#[test]
fn a_chain_prints_as_it_was_written_and_knows_whether_it_needs_the_config_map() {
    for (text, uses_priorities) in [("least-waste,priority,random", true), ("most-pods", false)] {
        let chain: Chain = text.parse().unwrap();
        assert_eq!((chain.to_string().as_str(), chain.uses_priorities()), (text, uses_priorities));
    }
}

#[test]
fn a_bad_chain_is_refused_with_its_cause() {
    for (text, error) in [
        ("", ChainError::Unknown(String::new())),
        ("priority, random", ChainError::Unknown(" random".into())),
        ("most-pods,priority,most-pods", ChainError::Repeated("most-pods".into())),
        ("random,priority", ChainError::AfterRandom),
    ] {
        assert_eq!(text.parse::<Chain>(), Err(error));
    }
}
