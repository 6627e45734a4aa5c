//! The value of `--expander`: strategies applied one after another.

use std::fmt;
use std::str::FromStr;

use crate::strategies::{self, Random, Strategy};
use crate::{Candidate, Context};

/// Strategies in the order in which they narrow the choice, written as `priority,least-waste`.
#[derive(Clone)]
pub struct Chain(Vec<&'static dyn Strategy>);

/// Why a value of `--expander` is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChainError {
    /// No strategy has this name.
    #[error("there is no expander {0:?}; choose from {names}, joined by commas without spaces", names = all_names())]
    Unknown(String),
    /// This strategy appears more than once.
    #[error("{0} is named twice")]
    Repeated(String),
    /// A strategy follows `random`, where it would have nothing left to choose from.
    #[error("random leaves a single group, so it must come last")]
    AfterRandom,
}

fn all_names() -> String {
    strategies::ALL.iter().map(|strategy| strategy.name()).collect::<Vec<_>>().join(", ")
}

impl Chain {
    /// Returns the index of the candidate to scale up, or `None` if there are no candidates. Here `grpc` keeps every
    /// candidate: use [`Self::choose_with`] to consult a server.
    pub fn choose(&self, candidates: &[Candidate], context: &mut Context) -> Option<usize> {
        self.choose_with(candidates, context, &mut |_| None)
    }

    /// Chooses like [`Self::choose`], and calls `ask` where the chain has `grpc`.
    ///
    /// `ask` gets the indices of the remaining candidates. It returns those to keep, or `None` to keep all. If it keeps
    /// none, no candidate is chosen.
    pub fn choose_with(
        &self,
        candidates: &[Candidate],
        context: &mut Context,
        ask: &mut dyn FnMut(&[usize]) -> Option<Vec<usize>>,
    ) -> Option<usize> {
        if candidates.is_empty() {
            return None;
        }
        let mut shortlist: Vec<_> = candidates.iter().enumerate().collect();
        // The first strategy sees even a lone candidate, so that a broken ConfigMap is reported before it matters.
        for strategy in self.0.iter().copied().chain([&Random as &dyn Strategy]) {
            strategy.narrow(&mut shortlist, context);
            if strategy.is_external()
                && let Some(kept) = ask(&Vec::from_iter(shortlist.iter().map(|(index, _)| *index)))
            {
                shortlist.retain(|(index, _)| kept.contains(index));
            }
            if shortlist.len() <= 1 {
                break;
            }
        }
        shortlist.first().map(|(index, _)| *index)
    }

    /// Whether the priority ConfigMap has to be read.
    pub fn uses_priorities(&self) -> bool {
        self.0.iter().any(|strategy| strategy.uses_priorities())
    }

    /// Whether candidates need their prices.
    pub fn uses_prices(&self) -> bool {
        self.0.iter().any(|strategy| strategy.uses_prices())
    }

    /// Lists the strategies in the chain that are accepted by name but not implemented. Every strategy is implemented,
    /// so the list is empty.
    pub fn unbuilt(&self) -> impl Iterator<Item = &'static str> {
        std::iter::empty()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|strategy| strategy.name())
    }
}

impl FromStr for Chain {
    type Err = ChainError;

    fn from_str(text: &str) -> Result<Self, ChainError> {
        let mut chain = Self(Vec::new());
        for name in text.split(',') {
            let Some(&strategy) = strategies::ALL.iter().find(|strategy| strategy.name() == name) else {
                return Err(ChainError::Unknown(name.to_owned()));
            };
            if chain.names().any(|earlier| earlier == name) {
                return Err(ChainError::Repeated(name.to_owned()));
            }
            if chain.names().last() == Some(Random.name()) {
                return Err(ChainError::AfterRandom);
            }
            chain.0.push(strategy);
        }
        Ok(chain)
    }
}

impl PartialEq for Chain {
    fn eq(&self, other: &Self) -> bool {
        self.names().eq(other.names())
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Chain({self})")
    }
}
