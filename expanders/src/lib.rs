//! Expanders choose which node group to grow when several could hold the pending pods.
//!
//! The planner describes each possibility as a [`Candidate`]. A [`Chain`] of strategies narrows them down, left to
//! right, and chance settles what is still tied. Nothing here reads a clock or does I/O, and chance comes from the
//! caller's generator, so a choice repeats exactly.

mod chain;
mod priorities;
mod strategies;

use std::fmt;

pub use chain::{Chain, ChainError};
pub use priorities::{Priorities, PrioritiesError};
use rand_chacha::ChaCha8Rng;

/// One way to serve pending pods: add `nodes` to `group`, which places `pods` of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate<'a> {
    pub group: &'a str,
    pub nodes: u32,
    pub pods: u32,
    /// The capacity, not the allocatable part, of one node.
    pub node_capacity: Size,
    /// What the placed pods request in all, without DaemonSets.
    pub requested: Size,
    /// What one node costs an hour, if that is known.
    pub node_price: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub cpu_millis: i64,
    pub memory_bytes: i64,
}

impl Size {
    pub fn plus(self, other: Self) -> Self {
        Self {
            cpu_millis: self.cpu_millis.saturating_add(other.cpu_millis),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }

    /// CPU and memory as one number, in cores. EC2 charges about as much for a core as for 10 GiB.
    pub fn work(self) -> f64 {
        self.cpu_millis as f64 / 1000.0 + self.memory_bytes as f64 / (10u64 << 30) as f64
    }
}

/// What a strategy may use besides the candidates.
pub struct Context<'a> {
    pub rng: &'a mut ChaCha8Rng,
    /// The priority ConfigMap as last read; `None` when there is none.
    pub priorities: Option<&'a Result<Priorities, PrioritiesError>>,
    pub remarks: &'a mut Vec<Remark>,
}

/// A warning about the priority ConfigMap. It displays as the message of Cluster Autoscaler's event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remark {
    PrioritiesInvalid(PrioritiesError),
    GroupNotMatched(String),
    NoGroupMatched,
}

impl Remark {
    /// The reason of Cluster Autoscaler's event.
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
