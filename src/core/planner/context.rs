//! What the phases of one scan share.

use crate::model::{Cluster, Node, Pod, Time};
use crate::planner::census::Census;
use crate::planner::settings::PlannerSettings;
use crate::planner::supply::Supply;
use crate::planner::templates::Template;

/// What scale-up and scale-down read in one scan.
#[derive(Clone, Copy)]
pub(super) struct ScanContext<'s, 'a> {
    pub cluster: &'a Cluster,
    pub census: &'s Census,
    pub supply: &'s Supply<'a>,
    pub templates: &'a [Option<Template>],
    pub settings: &'a PlannerSettings,
    pub external_expander: Option<&'s dyn ExternalExpander>,
    pub now: Time,
}

/// What stands behind `grpc` in `--expander`. It is the one call that the planner waits for.
pub trait ExternalExpander {
    /// The positions of the offers to keep, which may be none. `None` if there is no usable answer.
    fn best(&self, offers: &[Offer], scan: Time) -> Option<Vec<usize>>;
}

/// One way to grow.
pub struct Offer<'a> {
    pub group: &'a str,
    pub nodes: u32,
    /// What each of them is expected to be.
    pub node: &'a Node,
    pub pods: Vec<&'a Pod>,
}
