//! Seeded random choices for tests.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Reads a seed or a number of cases from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number"));
    std::env::var(name).map_or(default, parse)
}

/// Draws through a shared reference, so that draws can nest.
pub struct Random(RefCell<ChaCha8Rng>);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(ChaCha8Rng::seed_from_u64(seed)))
    }

    pub fn below(&self, bound: usize) -> usize {
        self.0.borrow_mut().random_range(0..bound)
    }

    pub fn chance(&self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn maybe<T>(&self, percent: usize, make: impl FnOnce() -> T) -> Option<T> {
        self.chance(percent).then(make)
    }

    pub fn maybe_pick<T: Clone>(&self, percent: usize, choices: &[T]) -> Option<T> {
        self.maybe(percent, || self.pick(choices))
    }

    pub fn several<T>(&self, count: RangeInclusive<usize>, make: impl FnMut(usize) -> T) -> Vec<T> {
        (0..count.start() + self.below(count.end() - count.start() + 1)).map(make).collect()
    }

    /// Picks distinct choices, in a random order.
    pub fn subset<T: Clone>(&self, count: RangeInclusive<usize>, choices: &[T]) -> Vec<T> {
        let mut left = choices.to_vec();
        self.several(count, |_| left.swap_remove(self.below(left.len())))
    }
}
