//! Turns the planner's reasons into messages for operators, each with a suggested fix.
//!
//! `tideline explain`, the events and the status page all show what is worked out here.

mod filter_failures;
mod node;
mod node_list;
mod plan;
mod pod;
mod short_names;
mod summary;
mod words;

use std::fmt;

use serde::Serialize;

pub use self::node::NodeExplanation;
pub use self::node_list::{ListedNode, NodeRow, NodeState};
pub use self::plan::{Cost, Plan};
pub use self::pod::PodExplanation;
pub use self::summary::{Counts, Section, Severity, Summary, SummaryCost, SummaryEntry};
pub use self::words::{age, amount, rounded, span, taint};
use crate::model::Cluster;
use crate::planner::{Planner, Report};

/// Explains the pods and nodes of one scan, from its report and the cluster that it saw.
#[derive(Clone, Copy)]
pub struct Explainer<'a> {
    pub cluster: &'a Cluster,
    pub planner: &'a Planner,
    pub report: &'a Report,
}

/// One reason why a pod gets no node, and what would change that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Obstacle {
    pub cause: Cause,
    pub message: String,
    pub fix: String,
}

/// The category of an [`Obstacle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// The pod asks for more than a node has.
    Request,
    Constraint,
    Volume,
    Priority,
    /// The scale-up would exceed a limit that someone has set.
    Quota,
    /// The cloud does not deliver working nodes.
    Inventory,
    Permission,
}

impl Cause {
    fn obstacle(self, message: impl Into<String>, fix: impl Into<String>) -> Obstacle {
        Obstacle { cause: self, message: message.into(), fix: fix.into() }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
