//! Where the last scan put each pending pod.
//!
//! Packing the same pods onto the same nodes afresh can come out worse, and nodes would be added a second time for the
//! pods left over. So each scan first repeats the last one's packing.

mod saved;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

pub(in crate::planner) use self::saved::SavedHints;
use super::large_orders::MIN_LARGE_ORDER;
use super::{PlacedPod, Placements};
use crate::model::{Cluster, HashMap, HashSet, Name, NodeId, Uid};
use crate::planner::context::ScanContext;
use crate::planner::demand::Pending;
use crate::planner::groups::Group;
use crate::planner::supply::UpcomingNode;
use crate::scheduler::{Query, Sandbox};

/// A hinted pod that a spread or an affinity turns away is tried at most this many times.
const MAX_PASSES: usize = 4;

/// The last scan's packing, which the planner keeps between scans. It is empty if no node is on its way.
#[derive(Clone, Default)]
pub(in crate::planner) struct Hints {
    destinations: Vec<Destination>,
    pods: HashMap<Uid, Hint>,
}

#[derive(Clone, Copy)]
struct Hint {
    /// The pod's position in the order of placement, which a spread depends on.
    turn: u32,
    /// An index into [`Hints::destinations`].
    destination: u32,
}

/// The nodes that the hints' destinations have been found to be in this scan.
#[derive(Default)]
pub(super) struct HintedNodes {
    nodes: HashMap<u32, Option<NodeId>>,
    /// The upcoming nodes that no destination has been matched to yet, by group and zone.
    unclaimed: Option<HashMap<(Name, usize), VecDeque<NodeId>>>,
}

/// A node, named in a way that holds from one scan to the next.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Destination {
    Node(Name),
    /// An upcoming node, given by its group and a position in that group's template's zones.
    #[serde(rename = "coming")]
    Upcoming(Name, usize),
}

impl Hints {
    pub(super) fn new<'b>(
        placed_pods: &[PlacedPod],
        upcoming_nodes: impl Iterator<Item = &'b UpcomingNode>,
        groups: &[Group],
        cluster: &Cluster,
    ) -> Self {
        let mut hints = Self::default();
        let mut positions = HashMap::default();
        for upcoming in upcoming_nodes {
            positions.insert(upcoming.node, hints.destinations.len());
            hints.destinations.push(Destination::Upcoming(groups[upcoming.group].name.clone(), upcoming.zone));
        }
        if hints.destinations.is_empty() {
            return hints;
        }
        for (turn, PlacedPod { pod, node: id, .. }) in (0..).zip(placed_pods) {
            if let Some(node) = cluster.slots().get(*id).and_then(|slot| slot.node.as_ref()) {
                positions.entry(*id).or_insert_with(|| {
                    hints.destinations.push(Destination::Node(node.name.clone()));
                    hints.destinations.len() - 1
                });
            }
            if let Some(position) = positions.get(id) {
                hints.pods.insert(pod.uid, Hint { turn, destination: *position as u32 });
            }
        }
        hints
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub(super) fn include(&self, pod: Uid) -> bool {
        self.pods.contains_key(&pod)
    }

    pub(super) fn are_of_a_large_order(&self) -> bool {
        self.destinations.len() >= MIN_LARGE_ORDER
    }

    /// Places the pods whose hint still holds, and returns their uids.
    pub(super) fn place_hinted_pods<'a>(
        &self,
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        ScanContext { cluster, supply, .. }: ScanContext,
        groups: &[Group],
        Placements { placed_pods, hinted_nodes, .. }: &mut Placements<'a>,
    ) -> HashSet<Uid> {
        let mut placed = HashSet::default();
        if self.is_empty() {
            return placed;
        }
        let hinted = pending.iter().filter_map(|entry| Some((*self.pods.get(&entry.0.pod.uid)?, entry)));
        let mut hinted = Vec::from_iter(hinted);
        hinted.sort_unstable_by_key(|(hint, _)| hint.turn);
        let unclaimed = hinted_nodes.unclaimed.get_or_insert_with(|| {
            let mut upcoming_nodes = HashMap::<_, VecDeque<_>>::default();
            for upcoming in &supply.upcoming {
                upcoming_nodes
                    .entry((groups[upcoming.group].name.clone(), upcoming.zone))
                    .or_default()
                    .push_back(upcoming.node);
            }
            upcoming_nodes
        });
        let mut find = |destination: &Destination| match destination {
            Destination::Node(name) => cluster.node_id(name).filter(|id| supply.schedulable.binary_search(id).is_ok()),
            Destination::Upcoming(group, zone) => unclaimed.get_mut(&(group.clone(), *zone))?.pop_front(),
        };
        let mut waiting = Vec::new();
        for (Hint { destination, .. }, &(Pending { pod, .. }, query)) in hinted {
            let node =
                hinted_nodes.nodes.entry(destination).or_insert_with(|| find(&self.destinations[destination as usize]));
            if let Some(node) = *node {
                waiting.push(PlacedPod { pod, query, node });
            }
        }
        // Where pods have gone, or a zone has opened since, a spread may admit the rest only in another order.
        for _ in 0..MAX_PASSES {
            waiting.retain(|hinted| {
                let verdict = sandbox.check(hinted.query, hinted.node);
                if verdict.is_ok() {
                    sandbox.place(hinted.pod, hinted.node);
                    placed_pods.push(*hinted);
                    placed.insert(hinted.pod.uid);
                }
                verdict.is_err_and(|filter_failure| !filter_failure.is_lasting())
            });
        }
        placed
    }
}
