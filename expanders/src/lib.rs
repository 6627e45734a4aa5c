//! Expanders choose which node group to grow when several could hold the pending pods.
//!
//! The planner describes each expansion option as a [`Candidate`]. A [`Chain`] of strategies narrows them down, left to
//! right, and a random draw breaks any tie that remains. Nothing here reads a clock or does I/O, and the draw uses the
//! caller's generator, so a choice repeats exactly.
//!
//! To add an expander, see `strategies/mod.rs`.

mod chain;
mod priorities;
mod strategies;

use std::fmt;

pub use chain::{Chain, ChainError};
pub use priorities::{Priorities, PrioritiesError};
use rand_chacha::ChaCha8Rng;

/// One expansion option: adding `nodes` to `group` makes room for `pods` of the pending pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate<'a> {
    /// The name of the node group.
    pub group: &'a str,
    /// How many nodes the group would add.
    pub nodes: u32,
    /// How many pending pods would fit on those nodes.
    pub pods: u32,
    /// The capacity, not the allocatable part, of one node.
    pub node_capacity: Size,
    /// What the placed pods request in all, without DaemonSets.
    pub requested: Size,
    /// What one node costs an hour, if that is known.
    pub node_price: Option<f64>,
}

/// An amount of CPU and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// CPU in thousandths of a core.
    pub cpu_millis: i64,
    /// Memory in bytes.
    pub memory_bytes: i64,
}

impl Size {
    /// Adds two sizes, saturating instead of overflowing.
    pub fn plus(self, other: Self) -> Self {
        Self {
            cpu_millis: self.cpu_millis.saturating_add(other.cpu_millis),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }

    /// Returns CPU and memory as one number, in cores. EC2 charges about as much for a core as for 10 GiB.
    pub fn work(self) -> f64 {
        self.cpu_millis as f64 / 1000.0 + self.memory_bytes as f64 / (10u64 << 30) as f64
    }
}

/// What a strategy may use besides the candidates.
pub struct Context<'a> {
    /// The only source of randomness that a strategy may use, so that a choice can be repeated from its seed.
    pub rng: &'a mut ChaCha8Rng,
    /// The priority ConfigMap as it was last read, or `None` if there is none.
    pub priorities: Option<&'a Result<Priorities, PrioritiesError>>,
    /// Strategies add their warnings here, for the caller to report.
    pub remarks: &'a mut Vec<Remark>,
}

/// A warning about the priority ConfigMap. It displays as the message of Cluster Autoscaler's event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remark {
    /// The ConfigMap cannot be used, so `priority` kept every candidate.
    PrioritiesInvalid(PrioritiesError),
    /// No pattern matches this group, so `priority` dropped it.
    GroupNotMatched(String),
    /// No pattern matches any candidate, so `priority` kept them all.
    NoGroupMatched,
}

impl Remark {
    /// Returns the `reason` of the event that Cluster Autoscaler emits for this warning.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::PrioritiesInvalid(_) => "PriorityConfigMapInvalid",
            Self::GroupNotMatched(_) => "PriorityConfigMapNotMatchedGroup",
            Self::NoGroupMatched => "PriorityConfigMapNoGroupMatched",
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PrioritiesInvalid(PrioritiesError::MissingKey) => {
                f.write_str("Wrong configmap for priority expander, doesn't contain priorities key. Ignoring update.")
            }
            Self::PrioritiesInvalid(error) => {
                write!(f, "Wrong configuration for priority expander: {error}. Ignoring update.")
            }
            Self::GroupNotMatched(group) => write!(
                f,
                "Priority expander: node group {group} not found in priority expander configuration. \
                 The group won't be used."
            ),
            Self::NoGroupMatched => f.write_str(
                "Priority expander: no priorities info found for any of the expansion options. No options filtered.",
            ),
        }
    }
}
