//! Where the last scan put each pending pod.
//!
//! Packing the same pods onto the same nodes afresh can come out worse, and the pods left over would be bought for a
//! second time. So each scan first repeats the last one's packing.

mod saved;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

pub(in crate::planner) use self::saved::SavedHints;
use super::Placements;
use crate::model::{Cluster, HashMap, HashSet, Name, NodeId, Pod, Uid};
use crate::planner::context::ScanContext;
use crate::planner::demand::Pending;
use crate::planner::groups::Group;
use crate::planner::supply::UpcomingNode;
use crate::scheduler::{Query, Sandbox};

const MAX_PASSES: usize = 4;

#[derive(Default)]
pub(in crate::planner) struct Hints {
    homes: Vec<Home>,
    /// With its turn, which a spread depends on, and its home's position.
    pods: HashMap<Uid, (u32, u32)>,
}

/// The nodes that the homes have been found to be in this scan.
#[derive(Default)]
pub(super) struct Homes {
    nodes: HashMap<u32, Option<NodeId>>,
    /// By group and zone.
    unclaimed: Option<HashMap<(Name, usize), VecDeque<NodeId>>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Home {
    Node(Name),
    /// A group, and a position in its template's zones.
    Coming(Name, usize),
}

impl Hints {
    pub(super) fn new<'b>(
        places: &[(&Pod, Query, NodeId)],
        coming: impl Iterator<Item = &'b UpcomingNode>,
        groups: &[Group],
        cluster: &Cluster,
    ) -> Self {
        let (mut hints, mut positions) = (Self::default(), HashMap::default());
        for berth in coming {
            positions.insert(berth.node, hints.homes.len());
            hints.homes.push(Home::Coming(groups[berth.group].name.clone(), berth.zone));
        }
        if hints.homes.is_empty() {
            return hints;
        }
        for (turn, (pod, _, id)) in (0..).zip(places) {
            if let Some(node) = cluster.slots().get(*id).and_then(|slot| slot.node.as_ref()) {
                positions.entry(*id).or_insert_with(|| {
                    hints.homes.push(Home::Node(node.name.clone()));
                    hints.homes.len() - 1
                });
            }
            hints.pods.extend(positions.get(id).map(|home| (pod.uid, (turn, *home as u32))));
        }
        hints
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    /// Places the pods whose promise still holds, and returns them.
    pub(super) fn keep<'a>(
        &self,
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        ScanContext { cluster, supply, .. }: ScanContext,
        groups: &[Group],
        Placements { places, homes, .. }: &mut Placements<'a>,
    ) -> HashSet<Uid> {
        let mut kept = HashSet::default();
        if self.is_empty() {
            return kept;
        }
        let promised = pending.iter().filter_map(|(it, query)| Some((*self.pods.get(&it.pod.uid)?, it.pod, *query)));
        let mut promised = Vec::from_iter(promised);
        promised.sort_unstable_by_key(|((turn, _), ..)| *turn);
        let unclaimed = homes.unclaimed.get_or_insert_with(|| {
            let mut coming = HashMap::<_, VecDeque<_>>::default();
            for berth in &supply.upcoming {
                coming.entry((groups[berth.group].name.clone(), berth.zone)).or_default().push_back(berth.node);
            }
            coming
        });
        let mut find = |home: &Home| match home {
            Home::Node(name) => cluster.node_id(name).filter(|id| supply.schedulable.binary_search(id).is_ok()),
            Home::Coming(group, zone) => unclaimed.get_mut(&(group.clone(), *zone))?.pop_front(),
        };
        let standing = promised.into_iter().filter_map(|((_, home), pod, query)| {
            Some((pod, query, (*homes.nodes.entry(home).or_insert_with(|| find(&self.homes[home as usize])))?))
        });
        let mut waiting: Vec<_> = standing.collect();
        // Where some have gone, or a zone has opened since, a spread may admit the rest only in another order.
        for _ in 0..MAX_PASSES {
            waiting.retain(|(pod, query, node)| {
                let verdict = sandbox.check(*query, *node);
                if verdict.is_ok() {
                    sandbox.place(pod, *node);
                    places.push((pod, *query, *node));
                    kept.insert(pod.uid);
                }
                verdict.is_err_and(|filter_failure| !filter_failure.is_lasting())
            });
        }
        kept
    }
}
