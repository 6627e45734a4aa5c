//! The real planner in random worlds, behind a network that does its worst. A seed decides everything.
//!
//! Each run is a *storm* of changing demand and faults, then a calm in which all must settle and stay settled.
//! `TIDELINE_FAULT_SEEDS` sets how many runs there are, and `TIDELINE_FAULT_SEED` the first. A single run prints all
//! that happened in it.

mod adversary;
mod cast;
mod disruption;
mod invariants;
mod purchases;
mod settled;
mod storm;
mod teeth;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use tideline_core::model::random::setting;

use self::invariants::Breach;
use self::storm::{Storm, Tally};

const QUICK_SEEDS: u64 = 200;

#[test]
fn every_invariant_holds_in_every_storm() {
    let (first, count) = (setting("TIDELINE_FAULT_SEED", 0), setting("TIDELINE_FAULT_SEEDS", QUICK_SEEDS));
    let next = AtomicU64::new(first);
    let work = || {
        let (mut tally, mut breaches) = (Tally::default(), BTreeMap::<u64, Breach>::new());
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| *seed < first + count) {
            let mut storm = Storm::new(seed, count == 1);
            breaches.extend(storm.play().err().map(|breach| (seed, breach)));
            tally.absorb(storm.tally());
            if count == 1 {
                println!("{}", storm.story());
            }
        }
        (tally, breaches)
    };
    let (mut tally, mut breaches) = (Tally::default(), BTreeMap::new());
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)));
        for (own_tally, own_breaches) in workers.into_iter().map(|worker| worker.join().unwrap()) {
            tally.absorb(own_tally);
            breaches.extend(own_breaches);
        }
    });
    println!("{tally}");
    for (seed, breach) in &breaches {
        println!("TIDELINE_FAULT_SEEDS=1 TIDELINE_FAULT_SEED={seed}  {breach}");
    }
    assert!(breaches.is_empty(), "{} of {count} seeds broke an invariant", breaches.len());
    if count >= QUICK_SEEDS {
        tally.assert_complete();
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..4 {
        let [first, second] = [(); 2].map(|()| {
            let mut storm = Storm::new(seed, true);
            (storm.play(), storm.story())
        });
        assert_eq!(first, second, "seed {seed}");
    }
}
