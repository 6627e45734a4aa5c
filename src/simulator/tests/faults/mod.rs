//! The fault simulation: the real planner in random clusters, behind a network that injects faults. A seed decides
//! everything in a run.
//!
//! A run has a fault phase, in which demand changes and faults occur, and then a calm phase, in which the cluster must
//! settle and stay settled. `random_cluster` makes the cluster, `faulty_network` injects the faults, and `invariants`
//! checks every step.
//!
//! `TIDELINE_FAULT_SEEDS` sets how many runs there are, and `TIDELINE_FAULT_SEED` the first. A single run prints all
//! that happened in it.

mod ahead;
mod disruption;
mod fault_rates;
mod fault_run;
mod faulty_network;
mod invariants;
mod lone_replicas;
mod operator;
mod random_cluster;
mod safeguards;
mod scale_ups;
mod settled;
mod tally;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use tideline_core::model::random::setting;
use tideline_input::settings::Provider;

use self::fault_run::FaultRun;
use self::invariants::Violation;
use self::tally::Tally;

const QUICK_SEEDS: u64 = 200;

#[test]
fn every_invariant_holds_on_aws() {
    play_seeds(Provider::Aws);
}

#[test]
fn every_invariant_holds_on_cluster_api() {
    play_seeds(Provider::ClusterApi);
}

#[test]
fn every_invariant_holds_on_external_grpc() {
    play_seeds(Provider::ExternalGrpc);
}

fn play_seeds(provider: Provider) {
    let first = setting("TIDELINE_FAULT_SEED", 0);
    let count = setting("TIDELINE_FAULT_SEEDS", QUICK_SEEDS);
    let next = AtomicU64::new(first);
    let work = || {
        let mut tally = Tally::default();
        let mut violations = BTreeMap::<u64, Violation>::new();
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| *seed < first + count) {
            let mut run = FaultRun::on(provider, seed, count == 1);
            if let Err(violation) = run.play() {
                violations.insert(seed, violation);
            }
            tally.merge(run.tally());
            if count == 1 {
                println!("{}", run.transcript());
            }
        }
        (tally, violations)
    };
    let mut tally = Tally::default();
    let mut violations = BTreeMap::new();
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)));
        for (own_tally, own_violations) in workers.into_iter().map(|worker| worker.join().unwrap()) {
            tally.merge(own_tally);
            violations.extend(own_violations);
        }
    });
    println!("{tally}");
    for (seed, violation) in &violations {
        println!("TIDELINE_FAULT_SEEDS=1 TIDELINE_FAULT_SEED={seed}  {violation}");
    }
    assert!(violations.is_empty(), "{} of {count} seeds broke an invariant", violations.len());
    if count >= QUICK_SEEDS {
        tally.assert_complete(provider);
    }
}

/// `TIDELINE_REPLAY_SEEDS` sets how many seeds are played twice.
#[test]
fn a_seed_replays_exactly_even_if_no_scan_keeps_results_from_the_one_before() {
    for seed in 0..setting("TIDELINE_REPLAY_SEEDS", 12) {
        let [usual, plain] = [false, true].map(|takes_no_shortcuts| {
            let mut run = FaultRun::new(seed, true);
            // The exit order of an unchanged cluster is kept on purpose, although a fresh one might differ.
            run.takes_no_shortcuts = takes_no_shortcuts && !run.features().has_cost_mode;
            (run.play(), run.transcript())
        });
        assert_eq!(usual, plain, "seed {seed}");
    }
}

#[test]
fn another_clusters_group_is_not_lowered_after_a_hand_over_when_replies_lack_its_instances() {
    assert_eq!(FaultRun::new(15050, false).play(), Ok(()));
}

#[test]
fn a_lagging_read_does_not_make_a_second_cancellation_raise_a_paused_group() {
    assert_eq!(FaultRun::new(18054, false).play(), Ok(()));
}

#[test]
fn neither_a_gangs_last_ready_member_nor_a_pod_that_binds_after_a_termination_counts_as_a_violation() {
    for seed in [764, 8165, 17564] {
        assert_eq!(FaultRun::new(seed, false).play(), Ok(()), "seed {seed}");
    }
}

#[test]
fn no_headroom_is_added_for_spread_pods_that_fit_only_beside_a_node_that_keeps_failing() {
    assert_eq!(FaultRun::new(17470, false).play(), Ok(()));
}

#[test]
fn a_busy_group_is_not_lowered_when_two_replies_in_a_row_lack_its_instances() {
    assert_eq!(FaultRun::new(3251, false).play(), Ok(()));
}
