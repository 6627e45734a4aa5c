//! The nodes that a scan has decided to add. Scale-up and scale-down both describe theirs as [`Orders`], and
//! [`Orders::queue`] is the only way in which a group is raised.

use std::collections::BTreeMap;

use super::NewNode;
use crate::model::{Pod, Time};
use crate::planner::groups::{Group, Order, Trial};
use crate::planner::supply::UpcomingNode;
use crate::planner::templates::Template;
use crate::planner::types::{Gpu, PodRef, Purpose};

/// The nodes to add, by the position of their group.
#[derive(Clone, Default)]
pub(in crate::planner) struct Orders(BTreeMap<usize, GroupOrder>);

#[derive(Clone, Default)]
struct GroupOrder {
    order: Order,
    /// The GPU of the last new node, for the metrics.
    gpu: Option<Gpu>,
    /// The group's trials, with those that this order opens or renews. It is `None` if the order changes none.
    trials: Option<Vec<Trial>>,
}

impl Orders {
    pub(super) fn for_nodes(new_nodes: &[NewNode], templates: &[Option<Template>]) -> Self {
        let mut orders = Self::default();
        for new_node in new_nodes {
            let UpcomingNode { group, zone, .. } = new_node.upcoming;
            let GroupOrder { order, gpu, .. } = orders.0.entry(group).or_default();
            order.units += new_node.weight;
            order.chooses_zones |= new_node.needs_its_zone;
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

    /// The trials that the group will have once its order is queued. They begin as a copy of its `current` ones.
    pub(super) fn trials_of(&mut self, group: usize, current: &[Trial]) -> &mut Vec<Trial> {
        self.0.entry(group).or_default().trials.get_or_insert_with(|| current.to_vec())
    }

    /// Adds orders that were decided after these.
    pub fn merge(&mut self, later: Self) {
        for (group, later) in later.0 {
            let merged = self.0.entry(group).or_default();
            merged.order.merge(later.order);
            merged.gpu = later.gpu;
            merged.trials = later.trials.or(merged.trials.take());
        }
    }

    /// Each order, with the position of its group.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Order)> {
        self.0.iter().map(|(group, GroupOrder { order, .. })| (*group, order))
    }

    /// The capacity units that are ordered from the group.
    pub fn units(&self, group: usize) -> u32 {
        self.0.get(&group).map_or(0, |GroupOrder { order, .. }| order.units)
    }

    /// Starts the `--scale-down-delay-after-add` of the groups. A replacement is no sign of growing demand, and must
    /// not hold back the removal that it is for.
    pub fn start_cooldowns(&self, groups: &mut [Group], now: Time) {
        for (group, _) in self.iter().filter(|(_, order)| order.purpose != Purpose::Replacement) {
            groups[group].last_raised = Some(now);
        }
    }

    /// Hands each group its order. The group counts on those nodes from now on, and asks the cloud in a later poll.
    pub fn queue(self, groups: &mut [Group], now: Time) {
        for (group_index, GroupOrder { order, gpu, trials }) in self.0 {
            let group = &mut groups[group_index];
            group.gpu = gpu;
            if let Some(trials) = trials {
                group.trials = trials;
            }
            group.order(order, now);
        }
    }
}
