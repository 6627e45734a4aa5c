//! The cluster-wide limits on nodes, cores, memory and GPUs, together with the CapacityQuotas.

mod quotas;

use tideline_machines::InstanceType;

use self::quotas::QuotaUsage;
use crate::model::{Cluster, Name, Node, keys};
use crate::planner::settings::{Bounds, LimitSettings};
use crate::planner::templates::Shape;
use crate::planner::types::NoScaleUpReason;

const GIB: i64 = 1 << 30;

/// The cluster's capacity, set against its limits.
#[derive(Clone)]
pub(super) struct Totals<'a> {
    limits: &'a LimitSettings,
    nodes: u32,
    /// Millicores, bytes, and then each limited kind of GPU.
    amounts: Vec<i64>,
    pub quotas: QuotaUsage<'a>,
}

impl<'a> Totals<'a> {
    pub fn new(limits: &'a LimitSettings, cluster: &'a Cluster) -> Self {
        let quotas = QuotaUsage::new(cluster);
        Self { limits, nodes: 0, amounts: vec![0; 2 + limits.gpus.len()], quotas }
    }

    pub fn cpu(&self) -> i64 {
        self.amounts[0]
    }

    pub fn memory(&self) -> i64 {
        self.amounts[1]
    }

    pub fn add(&mut self, node: &Node) {
        self.nodes += 1;
        self.quotas.count(node, 1);
        for at in 0..self.amounts.len() {
            self.amounts[at] = self.amounts[at].saturating_add(self.amount_of(node, at));
        }
    }

    pub fn subtract(&mut self, node: &Node) {
        self.nodes = self.nodes.saturating_sub(1);
        self.quotas.count(node, -1);
        for at in 0..self.amounts.len() {
            self.amounts[at] -= self.amount_of(node, at);
        }
    }

    /// The cloud picks the zone, so a quota must hold whichever that is.
    pub fn may_add(&self, shape: &Shape, count: u32) -> Result<(), NoScaleUpReason> {
        if self.limits.max_nodes.is_some_and(|max| self.nodes + count > max) {
            return Err(NoScaleUpReason::MaxNodesTotal);
        }
        let exceeded: Vec<_> = self
            .crossed(&shape.template_nodes[0].node, |total, amount, bounds| {
                total.saturating_add(amount * i64::from(count)) > bounds.max
            })
            .collect();
        if !exceeded.is_empty() {
            return Err(NoScaleUpReason::OverLimit(exceeded));
        }
        shape.template_nodes.iter().try_for_each(|template_node| self.quotas.may_add(&template_node.node, count))
    }

    /// The first resource that would fall below its minimum.
    pub fn short_without(&self, node: &Node) -> Option<Name> {
        self.crossed(node, |total, amount, bounds| total - amount < bounds.min).next()
    }

    fn crossed(&self, node: &Node, crosses: impl Fn(i64, i64, Bounds) -> bool) -> impl Iterator<Item = Name> {
        (0..self.amounts.len()).filter_map(move |at| {
            let (name, bounds, unit) = match at {
                0 => ("cpu", self.limits.cores, 1000),
                1 => ("memory", self.limits.memory_gib, GIB),
                _ => (self.limits.gpus[at - 2].0.as_str(), self.limits.gpus[at - 2].1, 1),
            };
            let bounds = Bounds { min: bounds.min.saturating_mul(unit), max: bounds.max.saturating_mul(unit) };
            let amount = self.amount_of(node, at);
            (amount > 0 && crosses(self.amounts[at], amount, bounds)).then(|| name.into())
        })
    }

    fn amount_of(&self, node: &Node, at: usize) -> i64 {
        let is_model = |model: &str| node.labels.get(keys::ACCELERATOR).is_some_and(|label| label == model);
        match at {
            _ if node.is_virtual() => 0,
            0 => node.capacity.cpu,
            1 => node.capacity.memory,
            _ if is_model(&self.limits.gpus[at - 2].0) => gpus_of(node),
            _ => 0,
        }
    }
}

/// GPUs that are offered in slices or shares count as the devices that the instance type has, so that a node counts the
/// same before and after its launch.
fn gpus_of(node: &Node) -> i64 {
    if let Some((_, whole)) = node.capacity.gpus().filter(|(name, _)| keys::GPU_RESOURCES.contains(&name.as_str())) {
        return whole;
    }
    let hardware = node.labels.get(keys::INSTANCE_TYPE).and_then(|name| InstanceType::built_in(name));
    let devices = hardware.map(|it| it.nvidia_gpus + it.amd_gpus + it.gaudis + it.neuron_devices);
    let offered = || node.accelerators().fold(0, |sum: i64, (_, count)| sum.saturating_add(count));
    devices.filter(|count| *count > 0).map_or_else(offered, i64::from)
}
