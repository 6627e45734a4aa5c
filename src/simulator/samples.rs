//! How things stood at even intervals of a run, for its charts.

use std::time::Duration;

use tideline_core::model::{Resources, Time};

use super::START;
use super::world::World;

#[derive(Clone, Default)]
pub struct Sample {
    pub at: Duration,
    /// By running and pending pods, without daemons.
    pub requested: Resources,
    /// What daemons leave of the ready nodes.
    pub offered: Resources,
    /// By group, in name order.
    pub nodes: Vec<usize>,
    /// From the start, as are `evictions`. `None` if an instance had no price.
    pub cost: Option<f64>,
    pub evictions: usize,
    /// The longest that has ended since the last sample, or still goes on.
    pub wait: Duration,
    waits_seen: usize,
}

impl Sample {
    pub fn of(world: &World, previous: Option<&Self>) -> Self {
        let (kube, now, groups) = (&world.kube, world.now(), || world.cloud.groups.values());
        let (mut requested, mut offered) = (Resources::default(), Resources::default());
        for (id, node) in kube.model.nodes() {
            let slot = &kube.model.slots()[id];
            let mut own = slot.daemons.clone();
            own.add(&slot.mirrors);
            requested.add(&slot.requested);
            requested.subtract(&own);
            if kube.nodes.get(&node.name).is_some_and(|node| node.ready) {
                offered.add(&node.allocatable);
                offered.subtract(&own);
            }
        }
        kube.pending().for_each(|pod| requested.add(&pod.needs.requests));
        let created = |uid| kube.pods.get(uid).map_or(Time::NEVER, |pod| pod.created);
        let ended = kube.ledger.waits[previous.map_or(0, |it| it.waits_seen)..].iter().copied();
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
