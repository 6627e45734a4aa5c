//! The node groups of a made-up cluster, and their nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use tideline_cloudprovider::{
    GroupTemplate, Instance, InstanceState, Machine, NodeGroup, ResourceList, Taint, TaintEffect, Zone,
};

use super::{ClusterSpec, Style};

pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
pub const POOL: &str = "example.com/pool";
const GIB: i64 = 1 << 30;

#[derive(Clone, Copy)]
pub struct InstanceType {
    pub name: &'static str,
    pub cores: i64,
    pub gib: i64,
    /// The on-demand price in us-east-1.
    pub dollars_per_hour: f64,
}

const TYPES: [InstanceType; 4] = [
    InstanceType { name: "m5.xlarge", cores: 4, gib: 16, dollars_per_hour: 0.192 },
    InstanceType { name: "m5.2xlarge", cores: 8, gib: 32, dollars_per_hour: 0.384 },
    InstanceType { name: "c5.2xlarge", cores: 8, gib: 16, dollars_per_hour: 0.34 },
    InstanceType { name: "r5.xlarge", cores: 4, gib: 32, dollars_per_hour: 0.252 },
];

impl InstanceType {
    pub fn capacity(self) -> ResourceList {
        [("cpu", self.cores * 1000), ("memory", self.gib * GIB), ("pods", 58)]
            .map(|(name, n)| (name.to_owned(), n))
            .into()
    }

    pub fn allocatable(self) -> ResourceList {
        let amounts = [("cpu", self.cores * 1000 - 80), ("memory", self.gib * GIB / 100 * 96 - GIB), ("pods", 58)];
        amounts.map(|(name, n)| (name.to_owned(), n)).into()
    }
}

pub struct Group {
    pub name: String,
    pub pool: usize,
    pub zone: &'static str,
    pub instance_type: InstanceType,
    /// The numbers of its nodes.
    pub members: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub number: usize,
    pub group: &'a Group,
}

pub struct Fleet {
    pub groups: Vec<Group>,
    pub pools: usize,
}

/// Every other pool is reserved for the pods that ask for it.
pub fn is_tainted(pool: usize) -> bool {
    pool % 2 == 1
}

impl Group {
    pub fn labels(&self) -> BTreeMap<String, String> {
        let labels = [
            ("kubernetes.io/arch", "amd64"),
            ("kubernetes.io/os", "linux"),
            ("node.kubernetes.io/instance-type", self.instance_type.name),
            ("topology.kubernetes.io/region", "us-east-1"),
            ("topology.kubernetes.io/zone", self.zone),
            ("eks.amazonaws.com/capacityType", "ON_DEMAND"),
            ("eks.amazonaws.com/nodegroup", &self.name),
            (POOL, &self.pool.to_string()),
        ];
        labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    fn node_group(&self) -> NodeGroup {
        let machine = Machine {
            instance_type: self.instance_type.name.into(),
            weight: 1,
            capacity: self.instance_type.capacity(),
            allocatable: self.instance_type.allocatable(),
            allocatable_ceiling: self.instance_type.allocatable(),
            ..Machine::default()
        };
        let taint = Taint { key: POOL.into(), value: self.pool.to_string(), effect: TaintEffect::NoSchedule };
        let template = GroupTemplate {
            revision: "1".into(),
            machines: vec![machine],
            zones: vec![Zone { name: self.zone.into(), ..Zone::default() }],
            labels: self.labels(),
            taints: Vec::from_iter(is_tainted(self.pool).then_some(taint)),
            ..GroupTemplate::default()
        };
        let instance = |number: &usize| Instance {
            id: Node { number: *number, group: self }.instance_id(),
            zone: self.zone.into(),
            instance_type: self.instance_type.name.into(),
            weight: 1,
            state: InstanceState::Active,
            protected: false,
            drifted: false,
        };
        NodeGroup {
            name: self.name.clone(),
            max: self.members.len() as u32 + 2000,
            desired: self.members.len() as u32,
            instances: self.members.iter().map(instance).collect(),
            template: Some(Arc::new(template)),
            ..NodeGroup::default()
        }
    }
}

impl Node<'_> {
    pub fn name(self) -> String {
        format!("ip-10-{}-{}-{}.ec2.internal", self.number >> 16, self.number >> 8 & 255, self.number & 255)
    }

    pub fn instance_id(self) -> String {
        format!("i-{:017x}", self.number)
    }

    pub fn is_underused(self) -> bool {
        (self.number.wrapping_mul(0x9e37_79b9) >> 8).is_multiple_of(10)
    }
}

impl Fleet {
    pub fn new(cluster_spec: ClusterSpec) -> Self {
        let per_pool = TYPES.len() * ZONES.len();
        let count =
            if cluster_spec.style == Style::Untidy { (cluster_spec.nodes / 5).clamp(per_pool, 1000) } else { per_pool };
        let group = |at: usize| {
            let (pool, instance_type, zone) =
                (at / per_pool, TYPES[at / ZONES.len() % TYPES.len()], ZONES[at % ZONES.len()]);
            let members = (at..cluster_spec.nodes).step_by(count).collect();
            Group { name: format!("pool{pool}-{}-{zone}", instance_type.name), pool, zone, instance_type, members }
        };
        Self { groups: (0..count).map(group).collect(), pools: count.div_ceil(per_pool) }
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        self.groups.iter().flat_map(|group| group.members.iter().map(move |number| Node { number: *number, group }))
    }

    pub fn node_groups(&self) -> Vec<NodeGroup> {
        self.groups.iter().map(Group::node_group).collect()
    }

    /// The nodes added since the start, and what they cost an hour.
    pub fn growth(&self, now: &[NodeGroup]) -> (u32, f64) {
        let added =
            self.groups.iter().zip(now).map(|(before, now)| (now.desired - before.members.len() as u32, before));
        added.fold((0, 0.0), |(nodes, cost), (more, group)| {
            (nodes + more, cost + f64::from(more) * group.instance_type.dollars_per_hour)
        })
    }
}
