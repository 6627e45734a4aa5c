//! The strategies, one in each file. To add one, implement [`Strategy`] and list it in [`ALL`].

mod grpc;
mod least_nodes;
mod least_waste;
mod most_pods;
mod price;
mod priority;
mod random;

pub(crate) use random::Random;

use crate::{Candidate, Context};

/// Every strategy that `--expander` can name.
pub(crate) const ALL: &[&dyn Strategy] = &[
    &least_waste::LeastWaste,
    &least_nodes::LeastNodes,
    &most_pods::MostPods,
    &price::Price,
    &priority::Priority,
    &random::Random,
    &grpc::Grpc,
];

/// The candidates that remain, each with its index in the caller's list.
pub(crate) type Shortlist<'a> = Vec<(usize, &'a Candidate<'a>)>;

/// One expander: a rule that narrows down the candidates.
pub(crate) trait Strategy: Sync {
    /// Returns the name that selects this strategy in `--expander`.
    fn name(&self) -> &'static str;

    /// Drops all but the best candidates. It is given at least one, and keeps at least one.
    fn narrow(&self, shortlist: &mut Shortlist, context: &mut Context);

    /// Whether the strategy reads [`Context::priorities`].
    fn uses_priorities(&self) -> bool {
        false
    }

    /// Whether the strategy reads [`Candidate::node_price`].
    fn uses_prices(&self) -> bool {
        false
    }

    /// Whether the caller narrows the candidates on this strategy's behalf, by asking an external expander.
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
