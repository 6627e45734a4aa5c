//! What the phases of one scan share, and the external expander that scale-up may consult.

use crate::model::{Cluster, Node, Pod, Time};
use crate::planner::census::Census;
use crate::planner::controls::RequestedDrains;
use crate::planner::settings::PlannerSettings;
use crate::planner::supply::Supply;
use crate::planner::templates::Template;

/// What scale-up and scale-down read in one scan.
#[derive(Clone, Copy)]
pub(super) struct ScanContext<'s, 'a> {
    pub cluster: &'a Cluster,
    pub census: &'s Census,
    pub supply: &'s Supply<'a>,
    /// One entry for each group. It is `None` if the group has no template, or needs none in this scan.
    pub templates: &'a [Option<Template>],
    pub settings: &'a PlannerSettings,
    pub drains: &'s RequestedDrains,
    pub external_expander: Option<&'s dyn ExternalExpander>,
    pub now: Time,
}

/// The server behind `--expander=grpc`. Asking it is the only call that the planner waits for.
pub trait ExternalExpander {
    /// Returns the positions of the best offers, which may be none, or `None` if there is no usable answer. `scan` is
    /// when the scan that asks began.
    fn best(&self, offers: &[Offer], scan: Time) -> Option<Vec<usize>>;
}

/// An expansion option as the external expander sees it: new nodes in one group, and the pods that they would take.
pub struct Offer<'a> {
    pub group: &'a str,
    pub nodes: u32,
    /// What each of the new nodes is expected to look like.
    pub node: &'a Node,
    pub pods: Vec<&'a Pod>,
}
