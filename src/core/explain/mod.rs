//! Turns the planner's reasons into messages for operators, each with a suggested fix.
//!
//! `tideline explain`, the events and the status page all show what is worked out here.

mod ahead;
mod common_obstacles;
mod controls;
mod cost_mode;
mod filter_failures;
mod group;
mod group_obstacles;
mod nearest;
mod node;
mod node_list;
mod node_verdict;
mod obstacle;
mod pending;
mod plan;
mod pod;
mod short_names;
mod summary;
mod words;
mod workload;

use tideline_cloudprovider::Vocabulary;

pub use self::group::{GroupExplanation, NextNodeShape, PodOutcome};
pub use self::nearest::GroupVerdict;
pub use self::node::{NodeExplanation, NodeObstacle};
pub use self::node_list::{ListedNode, NodeRow, NodeState};
pub use self::obstacle::{Cause, Obstacle};
pub use self::plan::{Cost, Plan};
pub use self::pod::PodExplanation;
pub use self::summary::{Counts, Section, Severity, Summary, SummaryCost, SummaryEntry};
pub use self::words::{age, amount, rounded, span, taint};
pub use self::workload::{AlikePods, KeptNodes, Workload, WorkloadExplanation};
use crate::model::Cluster;
use crate::planner::{Planner, Report};

/// Explains the pods and nodes of one scan, from its report and the cluster that it saw.
#[derive(Clone, Copy)]
pub struct Explainer<'a> {
    pub cluster: &'a Cluster,
    pub planner: &'a Planner,
    pub report: &'a Report,
}

impl Explainer<'_> {
    /// The provider's part of the messages.
    pub fn vocabulary(self) -> &'static Vocabulary {
        self.cluster.provider().words
    }
}
