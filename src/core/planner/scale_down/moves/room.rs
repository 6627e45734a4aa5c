//! Whether the pods of a node that is due for replacement could go anywhere.
//!
//! This is asked before a move begins, because a move takes one of the few turns and holds room on other nodes. It errs
//! on the side of trying: what is bought, and whether that is enough, is for the scale-up to say.

use crate::model::{HashMap, NodeId, Pod};
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::scan_state::Pass;
use crate::planner::scale_down::relocation::packed::pods_without_room;
use crate::planner::supply::in_name_order;
use crate::planner::types::UnremovableReason;
use crate::scheduler::{Packer, Query};

pub(super) struct Room {
    packer: Packer,
    /// Whether some group that can grow has nodes for such pods.
    can_be_bought: HashMap<Query, bool>,
}

impl Room {
    /// Opens the unneeded nodes again, since they would be put to use. The caller reverts the sandbox.
    pub fn new(pass: &mut Pass) -> Self {
        let supply = pass.context.supply;
        let is_staying = |id: &NodeId| pass.sandbox.node(*id).is_some_and(|node| !pass.removals.involve(&node.name));
        let nodes = supply.schedulable.iter().chain(&supply.due_for_replacement).copied().filter(is_staying).collect();
        let mut nodes = in_name_order(pass.context.cluster, nodes);
        nodes.iter().for_each(|node| pass.sandbox.reopen(*node));
        nodes.extend(supply.upcoming.iter().map(|coming| coming.node));
        Self { packer: Packer::over(nodes), can_be_bought: HashMap::default() }
    }

    pub fn check<'a>(
        &mut self,
        pass: &mut Pass<'_, 'a>,
        candidate: &Candidate,
        mut pods: Vec<&'a Pod>,
    ) -> Result<(), UnremovableReason> {
        pods.retain(|pod| {
            let query = pass.sandbox.query(pod);
            pod.deleted.is_none() && !*self.can_be_bought.entry(query).or_insert_with(|| can_be_bought(pass, query))
        });
        match pods_without_room(pass.sandbox, &mut self.packer, candidate, pods, 1).first() {
            Some(pod) => Err(pass.with_refusal(candidate.group, UnremovableReason::NoRoomFor(pod.key()))),
            None => Ok(()),
        }
    }
}

fn can_be_bought(pass: &mut Pass, query: Query) -> bool {
    let templates = pass.context.templates.iter().enumerate();
    let able = templates.filter(|(group, _)| pass.replacements.growable_group(*group).is_ok());
    let shapes = able.flat_map(|(_, template)| template).flat_map(|template| &template.shapes);
    shapes.flat_map(|shape| &shape.template_nodes).any(|template_node| {
        !pass.sandbox.check_new(query, template_node).is_err_and(|filter_failure| filter_failure.is_lasting())
    })
}
