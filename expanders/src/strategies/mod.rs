//! One file per strategy. To add one, implement [`Strategy`] and list it in [`ALL`].

mod grpc;
mod least_nodes;
mod least_waste;
mod most_pods;
mod price;
mod priority;
mod random;

pub(crate) use random::Random;

use crate::{Candidate, Context};

pub(crate) const ALL: &[&dyn Strategy] = &[
    &least_waste::LeastWaste,
    &least_nodes::LeastNodes,
    &most_pods::MostPods,
    &price::Price,
    &priority::Priority,
    &random::Random,
    &grpc::Grpc,
];

/// The candidates still in the running, each with its index in the caller's list.
pub(crate) type Shortlist<'a> = Vec<(usize, &'a Candidate<'a>)>;

pub(crate) trait Strategy: Sync {
    /// What `--expander` calls it.
    fn name(&self) -> &'static str;

    /// Drops all but the best candidates. It is given at least one, and keeps at least one.
    fn narrow(&self, shortlist: &mut Shortlist, context: &mut Context);

    fn uses_priorities(&self) -> bool {
        false
    }

    fn uses_prices(&self) -> bool {
        false
    }

    /// Whether the caller narrows the choice in its place.
    fn is_external(&self) -> bool {
        false
    }
}

/// Keeps the candidates that tie for the lowest score. Scores must all be comparable: no NaN.
fn keep_lowest<S: PartialOrd + Copy>(shortlist: &mut Shortlist, score: impl Fn(&Candidate) -> S) {
    let scores: Vec<S> = shortlist.iter().map(|(_, candidate)| score(candidate)).collect();
    let lowest = scores.iter().copied().reduce(|lowest, score| if score < lowest { score } else { lowest });
    let mut scores = scores.into_iter();
    shortlist.retain(|_| scores.next() == lowest);
}
