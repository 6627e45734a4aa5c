//! The cluster-wide limits on nodes, cores, memory and GPUs, together with the CapacityQuotas.

mod quotas;

use tideline_cloudprovider::Catalog;

use self::quotas::QuotaUsage;
use crate::model::{Cluster, Name, Node, keys};
use crate::planner::settings::{Bounds, LimitSettings};
use crate::planner::templates::Shape;
use crate::planner::types::NoScaleUpReason;

const GIB: i64 = 1 << 30;

// These are indexes into `Totals::amounts`.
const CPU: usize = 0;
const MEMORY: usize = 1;
const FIRST_GPU: usize = 2;

/// The total capacity of a set of nodes, with the limits that apply to it.
#[derive(Clone)]
pub(super) struct Totals<'a> {
    limits: &'a LimitSettings,
    catalog: Option<&'static dyn Catalog>,
    nodes: u32,
    /// This holds millicores, bytes, and then the count of each GPU model that has a limit.
    amounts: Vec<i64>,
    pub quotas: QuotaUsage<'a>,
}

impl<'a> Totals<'a> {
    pub fn new(limits: &'a LimitSettings, cluster: &'a Cluster) -> Self {
        let quotas = QuotaUsage::new(cluster);
        Self {
            limits,
            catalog: cluster.provider().catalog,
            nodes: 0,
            amounts: vec![0; FIRST_GPU + limits.gpus.len()],
            quotas,
        }
    }

    pub fn cpu(&self) -> i64 {
        self.amounts[CPU]
    }

    pub fn memory(&self) -> i64 {
        self.amounts[MEMORY]
    }

    pub fn add(&mut self, node: &Node) {
        self.nodes += 1;
        self.quotas.count(node, 1);
        for resource in 0..self.amounts.len() {
            self.amounts[resource] = self.amounts[resource].saturating_add(self.amount_of(node, resource));
        }
    }

    pub fn subtract(&mut self, node: &Node) {
        self.nodes = self.nodes.saturating_sub(1);
        self.quotas.count(node, -1);
        for resource in 0..self.amounts.len() {
            self.amounts[resource] -= self.amount_of(node, resource);
        }
    }

    /// Checks that `count` more nodes of this shape stay within every maximum. The cloud picks the zone, so a quota
    /// must hold whichever that is.
    pub fn may_add(&self, shape: &Shape, count: u32) -> Result<(), NoScaleUpReason> {
        if self.limits.max_nodes.is_some_and(|max| self.nodes + count > max) {
            return Err(NoScaleUpReason::MaxNodesTotal);
        }
        let exceeds =
            |total: i64, amount: i64, bounds: Bounds| total.saturating_add(amount * i64::from(count)) > bounds.max;
        let exceeded: Vec<_> = self.resources_out_of_bounds(&shape.template_nodes[0].node, exceeds).collect();
        if !exceeded.is_empty() {
            return Err(NoScaleUpReason::OverLimit(exceeded));
        }
        shape.template_nodes.iter().try_for_each(|template_node| self.quotas.may_add(&template_node.node, count))
    }

    /// The first resource that would fall below its minimum without the node.
    pub fn resource_below_minimum_without(&self, node: &Node) -> Option<Name> {
        self.resources_out_of_bounds(node, |total, amount, bounds| total - amount < bounds.min).next()
    }

    /// The resources that the node has and for which `crosses(total, node's amount, bounds)` is true.
    fn resources_out_of_bounds(
        &self,
        node: &Node,
        crosses: impl Fn(i64, i64, Bounds) -> bool,
    ) -> impl Iterator<Item = Name> {
        (0..self.amounts.len()).filter_map(move |resource| {
            let (name, bounds, unit) = match resource {
                CPU => ("cpu", self.limits.cores, 1000),
                MEMORY => ("memory", self.limits.memory_gib, GIB),
                _ => {
                    let (model, bounds) = &self.limits.gpus[resource - FIRST_GPU];
                    (model.as_str(), *bounds, 1)
                }
            };
            let bounds = Bounds { min: bounds.min.saturating_mul(unit), max: bounds.max.saturating_mul(unit) };
            let amount = self.amount_of(node, resource);
            (amount > 0 && crosses(self.amounts[resource], amount, bounds)).then(|| name.into())
        })
    }

    fn amount_of(&self, node: &Node, resource: usize) -> i64 {
        let is_model = |model: &str| node.gpu_type.as_ref().is_some_and(|label| label == model);
        match resource {
            _ if node.is_virtual() => 0,
            CPU => node.capacity.cpu,
            MEMORY => node.capacity.memory,
            _ if is_model(&self.limits.gpus[resource - FIRST_GPU].0) => gpus_of(node, self.catalog),
            _ => 0,
        }
    }
}

/// GPUs that are offered in slices or shares count as the devices that the instance type has, so that a node counts the
/// same before and after its launch.
fn gpus_of(node: &Node, catalog: Option<&dyn Catalog>) -> i64 {
    if let Some((_, whole)) = node.capacity.gpus().filter(|(name, _)| keys::GPU_RESOURCES.contains(&name.as_str())) {
        return whole;
    }
    let devices = node.labels.get(keys::INSTANCE_TYPE).and_then(|name| catalog?.accelerators(name));
    let offered = || node.accelerators().fold(0, |sum: i64, (_, count)| sum.saturating_add(count));
    devices.filter(|count| *count > 0).map_or_else(offered, i64::from)
}
