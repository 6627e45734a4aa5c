//! The planner's reasons in the operator's own terms, each with what would change it.
//!
//! `tideline explain`, the events and the status page all show what is worked out here.

mod filter_failures;
mod node;
mod plan;
mod pod;
mod words;

use std::fmt;

use serde::Serialize;

pub use self::node::NodeExplanation;
pub use self::plan::{Cost, Plan};
pub use self::pod::PodExplanation;
pub use self::words::{amount, rounded, span, taint};
use crate::model::Cluster;
use crate::planner::{Planner, Report};

/// One scan, and what it was about.
#[derive(Clone, Copy)]
pub struct Explainer<'a> {
    pub cluster: &'a Cluster,
    pub planner: &'a Planner,
    pub report: &'a Report,
}

/// One thing that stands between a pod and a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Obstacle {
    pub cause: Cause,
    pub message: String,
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// The pod asks for more than a node has.
    Request,
    Constraint,
    Volume,
    Priority,
    /// A limit that someone has set.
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
