//! The real planner in random worlds, behind a network that does its worst. A seed decides everything.
//!
//! Each run is a *storm* of changing demand and faults, then a calm in which all must settle and stay settled.
//! `TIDELINE_FAULT_SEEDS` sets how many runs there are, and `TIDELINE_FAULT_SEED` the first. A single run prints all
//! that happened in it.

mod disruption;
mod faulty_network;
mod invariants;
mod random_cluster;
mod scale_ups;
mod settled;
mod storm;
mod teeth;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use tideline_core::model::random::setting;

use self::invariants::Violation;
use self::storm::{Storm, Tally};

const QUICK_SEEDS: u64 = 200;

#[test]
fn every_invariant_holds_in_every_storm() {
    let (first, count) = (setting("TIDELINE_FAULT_SEED", 0), setting("TIDELINE_FAULT_SEEDS", QUICK_SEEDS));
    let next = AtomicU64::new(first);
    let work = || {
        let (mut tally, mut violations) = (Tally::default(), BTreeMap::<u64, Violation>::new());
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| *seed < first + count) {
            let mut storm = Storm::new(seed, count == 1);
            violations.extend(storm.play().err().map(|violation| (seed, violation)));
            tally.merge(storm.tally());
            if count == 1 {
                println!("{}", storm.transcript());
            }
        }
        (tally, violations)
    };
    let (mut tally, mut violations) = (Tally::default(), BTreeMap::new());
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
        tally.assert_complete();
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..4 {
        let [first, second] = [(); 2].map(|()| {
            let mut storm = Storm::new(seed, true);
            (storm.play(), storm.transcript())
        });
        assert_eq!(first, second, "seed {seed}");
    }
}
