//! What a group's next node will be.
//!
//! The cloud predicts it, and real nodes correct the prediction. A group that can launch several types, or one whose
//! nodes we have never seen, has more than one possible [`Shape`]. The first is what every new node is sure to offer.
//! The others are speculative: they are tried one node at a time, for pods that the first cannot hold. Whatever was
//! learned and may no longer be true is left out of one speculative shape, so that it cannot keep a group empty for
//! good.

mod builder;
mod daemons;
mod labels;
mod learning;
mod machines;
mod twins;

use std::sync::Arc;

pub(super) use builder::TemplateBuilder;
pub(super) use daemons::comes_with_its_node;
pub(super) use learning::learn;

use crate::model::Name;
use crate::planner::types::{Daemon, NextNode};
use crate::scheduler::TemplateNode;

/// All that one group's next node may be. Each scan builds it afresh with a [`TemplateBuilder`].
pub(super) struct Template {
    pub zones: Vec<Name>,
    pub shapes: Vec<Shape>,
    /// What the cloud alone predicts, in the first zone.
    pub predicted: Option<TemplateNode>,
    /// Whether the group's own nodes have corrected the prediction.
    pub is_learned: bool,
}

/// One thing that a group's next node may be.
pub(super) struct Shape {
    /// This is set if the shape is one particular type, at its expected size.
    pub instance_type: Option<Name>,
    pub certainty: Certainty,
    pub weight: u32,
    /// There is one for each of the template's zones.
    pub template_nodes: Vec<TemplateNode>,
    /// The daemons that select the first template node and are not charged to it.
    absent_daemons: Vec<Daemon>,
}

/// How far a shape can be counted on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Certainty {
    Certain,
    /// It has the memory that nodes of its type usually have, where the prediction is cautious.
    Likely,
    /// It is one of the types among which the cloud chooses.
    OneType,
    /// Nothing that is only assumed counts against it.
    BestCase,
}

impl Template {
    /// The shape that every new node is sure to have.
    pub fn certain(&self) -> &Shape {
        &self.shapes[0]
    }

    /// The template node for an instance whose type and zone are known.
    pub fn template_node(&self, instance_type: &str, zone: &str) -> &TemplateNode {
        let shape = self.shapes.iter().find(|shape| shape.instance_type.as_deref() == Some(instance_type));
        &shape.unwrap_or(self.certain()).template_nodes[self.zone_index(zone)]
    }

    /// Lists every template node for the report, the certain ones first.
    pub fn next_nodes(&self) -> impl Iterator<Item = NextNode> {
        self.shapes.iter().flat_map(|shape| {
            let charged = shape.template_nodes[0].daemons.iter().map(|pod| Daemon::of(pod, None));
            let daemons: Arc<[Daemon]> = charged.chain(shape.absent_daemons.iter().cloned()).collect();
            shape.template_nodes.iter().map(move |template_node| NextNode {
                node: Arc::clone(&template_node.node),
                free: template_node.free(),
                daemons: Arc::clone(&daemons),
            })
        })
    }

    /// The index of a zone in `zones`. An unknown zone is taken for the first.
    pub fn zone_index(&self, zone: &str) -> usize {
        self.zones.iter().position(|known| known == zone).unwrap_or(0)
    }
}
