//! The nodes that a scan has decided to add. Scale-up and scale-down both describe theirs as [`Orders`], and
//! [`Orders::queue`] is the only way in which a group is raised.

use std::collections::BTreeMap;

use super::NewNode;
use crate::model::{Pod, Time};
use crate::planner::groups::{Group, Order};
use crate::planner::supply::UpcomingNode;
use crate::planner::templates::Template;
use crate::planner::types::{Gpu, PodRef, Purpose};

/// The nodes to add, by the position of their group.
#[derive(Default)]
pub(in crate::planner) struct Orders(BTreeMap<usize, GroupOrder>);

#[derive(Default)]
struct GroupOrder {
    order: Order,
    /// The GPU of the last new node, for the metrics.
    gpu: Option<Gpu>,
}

impl Orders {
    pub(super) fn for_nodes(new_nodes: &[NewNode], templates: &[Option<Template>]) -> Self {
        let mut orders = Self::default();
        for new_node in new_nodes {
            let UpcomingNode { group, zone, .. } = new_node.upcoming;
            let GroupOrder { order, gpu } = orders.0.entry(group).or_default();
            order.units += new_node.weight;
            // Whether an order is for pods depends on which pods its nodes get: see `mark_as_needed_by`.
            if new_node.purpose != Purpose::Pods {
                order.purpose = order.purpose.min(new_node.purpose);
            }
            if let Some(template) = &templates[group] {
                order.zones.push(template.zones[zone].clone());
            }
            *gpu = Gpu::of(&new_node.template_node.node);
        }
        orders
    }

    /// Lists a pod that is placed on a new node of the group in that group's order, if it is a real, unbound pod.
    pub(super) fn add_pod(&mut self, group: usize, pod: &Pod) {
        if !pod.is_fake() && pod.node().is_none() {
            self.0.entry(group).or_default().order.pods.push(PodRef::from(pod));
        }
    }

    /// Makes the group's order one for pods, unless the pod that needs it is fake.
    pub(super) fn mark_as_needed_by(&mut self, group: usize, pod: &Pod) {
        if !pod.is_fake() {
            self.0.entry(group).or_default().order.purpose = Purpose::Pods;
        }
    }

    /// Hands each group its order. The group counts on those nodes from now on, and asks the cloud in a later poll.
    pub fn queue(self, groups: &mut [Group], now: Time) {
        for (group_index, GroupOrder { order, gpu }) in self.0 {
            groups[group_index].gpu = gpu;
            groups[group_index].order(order, now);
        }
    }
}
