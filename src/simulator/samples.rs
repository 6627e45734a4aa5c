//! Measures the world at even intervals of a run, for the charts of the HTML report.

use std::time::Duration;

use tideline_core::model::{Resources, Time};

use crate::clock::START;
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
    /// The number of evictions since the start.
    pub evictions: usize,
    /// The longest wait for a node that has ended since the last sample or still goes on.
    pub wait: Duration,
    /// How many of the ledger's waits the samples so far have covered.
    waits_seen: usize,
}

impl Sample {
    pub fn of(world: &World, previous: Option<&Self>) -> Self {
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
        Self {
            at: now - START,
            requested,
            offered,
            nodes: groups().map(|group| group.active().count()).collect(),
            cost: groups().map(|group| group.cost(&world.cloud.prices, now)).sum(),
            evictions: kube.ledger.evictions.iter().filter(|eviction| !eviction.daemon).count(),
            wait: ended.chain(kube.pending().map(|pod| now - created(&pod.uid))).max().unwrap_or_default(),
            waits_seen: kube.ledger.waits.len(),
        }
    }
}
