//! Measures the world at even intervals of a run, for its summary and the charts of the HTML report.

use std::time::Duration;

use tideline_core::model::{Cluster, HashMap, Kind, Resources, Time, in_hours};

use crate::clock::START;
use crate::idle_cost::IdleCost;
use crate::lower_bound::LowerBound;
use crate::world::World;

/// The state of the world at one moment.
#[derive(Clone, Default)]
pub struct Sample {
    /// The time since the start.
    pub at: Duration,
    /// What running and pending pods request, without DaemonSet and mirror pods.
    pub requested: Resources,
    /// What the ready nodes can allocate, less their DaemonSet and mirror pods.
    pub offered: Resources,
    /// The number of instances in each group, in name order.
    pub nodes: Vec<usize>,
    /// The cost since the start, or `None` if an instance had no price.
    pub cost: Option<f64>,
    /// The least that the pods could have cost since the start, if that can be worked out.
    pub lower_bound: Option<f64>,
    /// The cost of unrequested room since the start, taking each sample to hold since the one before.
    pub idle_cost: IdleCost,
    /// How many ReplicaSets have three or more pods on nodes.
    pub services: usize,
    /// How many of those have more than half of them on one node.
    pub concentrated_services: usize,
    /// The number of evictions since the start.
    pub evictions: usize,
    /// The longest wait for a node that has ended since the last sample or still goes on.
    pub wait: Duration,
    /// How many of the ledger's waits the samples so far have covered.
    waits_seen: usize,
}

impl Sample {
    pub fn of(world: &World, lower_bound: &mut LowerBound, previous: Option<&Self>) -> Self {
        let kube = &world.kube;
        let now = world.now();
        let groups = || world.cloud.groups.values();
        let mut requested = Resources::default();
        let mut offered = Resources::default();
        for (id, node) in kube.model.nodes() {
            let slot = &kube.model.slots()[id];
            let mut overhead = slot.daemons.clone();
            overhead.add(&slot.mirrors);
            requested.add(&slot.requested);
            requested.subtract(&overhead);
            if kube.nodes.get(&node.name).is_some_and(|node| node.ready) {
                offered.add(&node.allocatable);
                offered.subtract(&overhead);
            }
        }
        kube.pending().for_each(|pod| requested.add(&pod.needs.requests));
        let created = |uid| kube.pods.get(uid).map_or(Time::NEVER, |pod| pod.created);
        let ended = kube.ledger.waits[previous.map_or(0, |sample| sample.waits_seen)..].iter().copied();
        let (services, concentrated_services) = count_concentrated(&kube.model);
        Self {
            at: now - START,
            requested,
            offered,
            nodes: groups().map(|group| group.active().count()).collect(),
            cost: groups().map(|group| group.cost(&world.cloud.prices, now)).sum(),
            lower_bound: lower_bound.extend_to_now(kube),
            idle_cost: previous.map_or_else(IdleCost::default, |previous| {
                previous.idle_cost.plus(IdleCost::of(world), in_hours(now - START - previous.at))
            }),
            services,
            concentrated_services,
            evictions: kube.ledger.evictions.iter().filter(|eviction| !eviction.daemon).count(),
            wait: ended.chain(kube.pending().map(|pod| now - created(&pod.uid))).max().unwrap_or_default(),
            waits_seen: kube.ledger.waits.len(),
        }
    }
}

/// Returns how many ReplicaSets have three or more pods on nodes, and how many of those have over half of them on one.
fn count_concentrated(cluster: &Cluster) -> (usize, usize) {
    let mut by_service = HashMap::<_, HashMap<_, usize>>::default();
    for pod in cluster.pods().filter(|pod| pod.deleted.is_none()) {
        let owner = pod.traits.owner.as_ref().filter(|owner| owner.built_in == Some(Kind::ReplicaSet));
        if let Some((owner, node)) = owner.zip(pod.node()) {
            *by_service.entry((pod.namespace(), &owner.name)).or_default().entry(node).or_default() += 1;
        }
    }
    let mut services = 0;
    let mut concentrated = 0;
    for by_node in by_service.values() {
        let pods: usize = by_node.values().sum();
        if pods >= 3 {
            services += 1;
            concentrated += usize::from(by_node.values().any(|on_node| 2 * on_node > pods));
        }
    }
    (services, concentrated)
}
