//! Made-up clusters, the same for the same size and style.
//!
//! A *tidy* one has 12 groups and Deployments of 100 replicas. An *untidy* one has a group for every five nodes (up to
//! 1,000) in labelled and tainted pools, workloads of every size in 200 namespaces, StatefulSets with claims, indexed
//! Jobs, DaemonSets and 2,000 PodDisruptionBudgets. Both have 30 pods a node, and one node in ten is underused.

mod fleet;
mod objects;
mod workloads;

use tideline::bench_rig::{Rig, Run};
use tideline_cloudprovider::NodeGroup;

use self::workloads::Workloads;
#[allow(unused_imports, reason = "each benchmark uses a part")]
pub use self::{
    fleet::{Fleet, Group, Node, POOL, is_tainted},
    objects::{CREATED, node, pod_spec},
};

/// When the clusters are looked at. Everything in them is a day older.
const NOW: i64 = 1_800_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Tidy, and without anti-affinity or topology spread.
    Plain,
    Tidy,
    Untidy,
}

/// The style and the size from which a cluster is generated.
#[derive(Clone, Copy, Debug)]
pub struct ClusterSpec {
    pub style: Style,
    pub nodes: usize,
}

impl std::fmt::Display for ClusterSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", format!("{:?}", self.style).to_lowercase(), self.nodes)
    }
}

impl ClusterSpec {
    pub fn pending_pods(self) -> usize {
        if self.style == Style::Untidy { (10 * self.nodes).min(50_000) } else { 3000 }
    }

    /// Hands over each object's kind and JSON.
    pub fn generate(self, pending: usize, take: &mut dyn FnMut(&str, &str)) -> Fleet {
        let fleet = Fleet::new(self);
        fleet.nodes().for_each(|node| take("Node", &objects::node(node).to_string()));
        let mut workloads = Workloads::new(self.style, &fleet, take);
        workloads.fill_nodes();
        workloads.add_pending(pending);
        fleet
    }

    pub fn load(self, pending: usize) -> Loaded {
        self.load_with(pending, &[])
    }

    pub fn load_with(self, pending: usize, more_flags: &[&str]) -> Loaded {
        let flags = [
            "--scale-down-unneeded-time=8760h",
            "--max-nodes-per-scaleup=0",
            "--cores-total=0:9000000",
            "--memory-total=0:90000000",
        ];
        let mut rig = Rig::new(&[&flags, more_flags].concat()).unwrap();
        let fleet = self.generate(pending, &mut |kind, json| rig.watch(kind, json).unwrap());
        Loaded { rig, fleet }
    }
}

pub struct Loaded {
    pub rig: Rig,
    pub fleet: Fleet,
}

impl Loaded {
    pub fn start(&self) -> Run {
        self.start_with(self.fleet.node_groups())
    }

    pub fn start_with(&self, groups: Vec<NodeGroup>) -> Run {
        self.rig.start(groups, NOW)
    }
}
