//! Why an object is left out of the simulation, so that it cannot hold up the others.

use std::fmt;

use super::Kind;

/// A list in an object that is longer than its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Excess {
    /// What the list holds, in the plural.
    pub what: &'static str,
    pub count: usize,
    pub limit: usize,
}

/// Why the scheduler's filters are not asked about a pod. No node is added or drained for such a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Skip {
    TooLarge(Excess),
    /// The pods of its namespace have used up their share of this scan's work.
    OverBudget,
    /// The answer depends on a kind of object that the API server does not deliver now.
    KindUnavailable(Kind),
}

impl Skip {
    /// What the operator can do about it.
    pub fn fix(&self) -> String {
        match self {
            Self::TooLarge(Excess { what, limit, .. }) => format!("give it at most {limit} {what}"),
            Self::OverBudget => "simplify the affinity rules and device selectors in that namespace".into(),
            Self::KindUnavailable(_) => "see the log for what the API server answers".into(),
        }
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it has {} {}, and the limit is {}", self.count, self.what, self.limit)
    }
}

/// The text follows the pod's name.
impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge(excess) => write!(f, "is set aside, as {excess}"),
            Self::OverBudget => f.write_str("is set aside, as its namespace has used up its share of the scan's work"),
            Self::KindUnavailable(kind) => write!(f, "depends on {kind:?} objects, which cannot be read now"),
        }
    }
}
