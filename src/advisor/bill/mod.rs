//! The bill for the nodes, split among the pods as OpenCost specifies, and the causes of what is wasted.

mod node_cost;
mod waste;

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use tideline_core::explain::rounded;
use tideline_core::model::{HOURS_PER_MONTH, HashMap, Key, Name, Pod};
use tideline_core::text::{counted, some_of};
use tideline_input::flags::Split;

use self::node_cost::{NodeCost, PerResource};
pub use self::waste::{Keeper, KeptNodes, Waste};
use crate::inventory::{Inventory, Machine};
use crate::prometheus::PodUsage;

/// OpenCost's names for what no pod is charged with, and for the pods that lack the label or the group.
pub const IDLE: &str = "__idle__";
const UNALLOCATED: &str = "__unallocated__";

/// An amount of money an hour. In JSON it is the two fields `perHour` and `perMonth`.
#[derive(Clone, Copy, Default)]
pub struct Rate(pub f64);

/// The result of `tideline cost`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bill {
    #[serde(flatten)]
    pub(crate) total: Rate,
    /// The value of `--by`.
    pub(crate) by: String,
    /// The most expensive comes first, and the idle row last.
    pub(crate) rows: Vec<Row>,
    pub(crate) waste: Vec<Waste>,
    /// The underused nodes that something keeps, with the most expensive first.
    pub(crate) kept_nodes: Vec<KeptNodes>,
    pub(crate) nodes: Vec<BilledNode>,
    /// The bill leaves these out.
    pub(crate) unpriced_nodes: Vec<Name>,
    pub(crate) prices: String,
    /// Whether a pod that uses more than it requests is charged for that.
    pub(crate) counts_usage: bool,
    pub(crate) at: jiff::Timestamp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub cost: Rate,
    pub cpu_per_hour: f64,
    pub memory_per_hour: f64,
    pub gpu_per_hour: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BilledNode {
    name: Name,
    group: Option<Name>,
    instance_type: Name,
    pub capacity_type: Option<&'static str>,
    pub per_hour: Option<f64>,
}

impl Rate {
    pub fn per_month(self) -> f64 {
        self.0 * HOURS_PER_MONTH
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A thousand rows must still add up to the bill, so the hourly amount keeps nine decimals.
        let per_hour = (self.0 * 1e9).round() / 1e9 + 0.0;
        serializer.collect_map([("perHour", per_hour), ("perMonth", rounded(self.per_month()))])
    }
}

impl Bill {
    pub(crate) fn of(inventory: &Inventory, split: &Split, usage: Option<&HashMap<Key, PodUsage>>) -> Self {
        let mut charged = BTreeMap::<String, PerResource>::new();
        let mut idle = PerResource::default();
        let mut tally = waste::Tally::new(inventory, usage.is_some());
        for machine in &inventory.machines {
            let Some(cost) = NodeCost::of(machine, inventory, usage) else { continue };
            for charge in &cost.charges {
                *charged.entry(row_name(split, charge.pod, machine, inventory)).or_default() += charge.cost;
            }
            idle += cost.idle();
            tally.add(machine, &cost);
        }
        let mut rows = Vec::from_iter(charged.into_iter().map(|(name, cost)| Row::new(name, cost)));
        rows.sort_by(|one, other| other.cost.0.total_cmp(&one.cost.0));
        rows.push(Row::new(IDLE.into(), idle));

        let (waste, kept_nodes) = tally.finish();
        let unpriced = inventory.machines.iter().filter(|machine| machine.price_per_hour.is_none());
        Self {
            total: Rate(inventory.machines.iter().filter_map(|machine| machine.price_per_hour).sum()),
            by: match split {
                Split::Namespace => "namespace".into(),
                Split::Controller => "controller".into(),
                Split::Group => "group".into(),
                Split::Label(key) => format!("label:{key}"),
            },
            rows,
            waste,
            kept_nodes,
            nodes: inventory.machines.iter().map(BilledNode::of).collect(),
            unpriced_nodes: unpriced.map(|machine| machine.name.clone()).collect(),
            prices: inventory.describe_prices(),
            counts_usage: usage.is_some(),
            at: inventory.capture.at.timestamp(),
        }
    }

    /// Says which nodes are left out, or priced by an estimate.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.unpriced_nodes.is_empty() {
            notes.push(format!(
                "the bill leaves out {} without a price: {}; an overlay can give a group's instance type one",
                counted(self.unpriced_nodes.len(), "node"),
                some_of(self.unpriced_nodes.iter())
            ));
        }
        let blended = Vec::from_iter(self.nodes.iter().filter(|node| node.capacity_type.is_none()));
        if !blended.is_empty() {
            notes.push(format!(
                "nothing says which of {} are Spot, so each is priced as its group's blend; on a live cluster, \
                 ec2:DescribeInstances tells",
                some_of(blended.iter().map(|node| &node.name))
            ));
        }
        notes
    }
}

impl Row {
    fn new(name: String, cost: PerResource) -> Self {
        let [cpu_per_hour, memory_per_hour, gpu_per_hour] = cost.0.map(rounded);
        Self { name, cost: Rate(cost.sum()), cpu_per_hour, memory_per_hour, gpu_per_hour }
    }
}

impl BilledNode {
    fn of(machine: &Machine) -> Self {
        Self {
            name: machine.name.clone(),
            group: machine.group.clone(),
            instance_type: machine.instance_type.clone(),
            capacity_type: machine.capacity_type.map(|capacity_type| capacity_type.name()),
            per_hour: machine.price_per_hour.map(rounded),
        }
    }
}

fn row_name(split: &Split, pod: &Pod, machine: &Machine, inventory: &Inventory) -> String {
    match split {
        Split::Namespace => pod.namespace().to_string(),
        Split::Controller => inventory.controllers.of_pod(pod).to_string(),
        Split::Group => machine.group.as_ref().map_or(UNALLOCATED, |group| inventory.short_name(group)).into(),
        Split::Label(key) => {
            let of_namespace = || inventory.cluster().labels_of_namespace(pod.namespace()).get(key);
            pod.identity.labels.get(key).or_else(of_namespace).map_or(UNALLOCATED, Name::as_str).into()
        }
    }
}
