//! Checks whether the pods of a node that is due for replacement could go anywhere.
//!
//! This is asked before a move begins, because only a few moves may run at once and each holds room on other nodes. The
//! check errs on the side of trying: scale-up decides which nodes to add, and whether they are enough.

use crate::model::{HashMap, NodeId, Pod};
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::relocation::packed::pods_without_room;
use crate::planner::scale_down::scan_state::ScanState;
use crate::planner::supply::in_name_order;
use crate::planner::types::UnremovableReason;
use crate::scheduler::{Packer, Query};

/// The check, with what it keeps from one due node to the next within a scan.
pub(super) struct RoomCheck {
    packer: Packer,
    /// Whether some group that can grow has nodes for such pods.
    fits_a_new_node: HashMap<Query, bool>,
}

impl RoomCheck {
    /// Opens the unneeded nodes again, since they would be put to use. The caller reverts the sandbox.
    pub fn new(scan: &mut ScanState) -> Self {
        let supply = scan.context.supply;
        let is_staying = |id: &NodeId| scan.sandbox.node(*id).is_some_and(|node| !scan.removals.involve(&node.name));
        let nodes = supply.schedulable.iter().chain(&supply.due_for_replacement).copied().filter(is_staying);
        let mut nodes = in_name_order(scan.context.cluster, nodes);
        nodes.iter().for_each(|node| scan.sandbox.reopen(*node));
        nodes.extend(supply.upcoming.iter().map(|upcoming| upcoming.node));
        Self { packer: Packer::over(nodes), fits_a_new_node: HashMap::default() }
    }

    /// Checks that each pod fits either a new node of some group, or an existing or upcoming node.
    pub fn check<'a>(
        &mut self,
        scan: &mut ScanState<'_, 'a>,
        candidate: &Candidate,
        mut pods: Vec<&'a Pod>,
    ) -> Result<(), UnremovableReason> {
        pods.retain(|pod| {
            let query = scan.sandbox.query(pod);
            pod.deleted.is_none() && !*self.fits_a_new_node.entry(query).or_insert_with(|| fits_a_new_node(scan, query))
        });
        match pods_without_room(scan.sandbox, &mut self.packer, candidate, pods, 1).first().copied() {
            Some(pod) => Err(scan.explain_no_growth(candidate.group, UnremovableReason::NoRoomFor(pod.into()))),
            None => Ok(()),
        }
    }
}

fn fits_a_new_node(scan: &mut ScanState, query: Query) -> bool {
    let templates = scan.context.templates.iter().enumerate();
    let growable = templates.filter(|(group, _)| scan.replacements.growable_group(*group).is_ok());
    let shapes = growable.flat_map(|(_, template)| template).flat_map(|template| &template.shapes);
    shapes.flat_map(|shape| &shape.template_nodes).any(|template_node| {
        !scan.sandbox.check_new(query, template_node).is_err_and(|filter_failure| filter_failure.is_lasting())
    })
}
