//! Which pods were packed together on each node that is still coming.
//!
//! Packing the same pods onto the same nodes afresh can come out worse, and the pods left over would be bought for a
//! second time. So each scan first repeats the last one's packing.

use std::collections::VecDeque;

use crate::fit::{Query, Sandbox};
use crate::model::{HashMap, HashSet, Name, NodeId, Pod, Uid};
use crate::planner::demand::Pending;
use crate::planner::groups::Group;
use crate::planner::supply::Berth;

#[derive(Default)]
pub(in crate::planner) struct Promises {
    /// A group, and a position in its template's zones.
    berths: Vec<(Name, usize)>,
    /// In the order placed.
    pods: Vec<(Uid, usize)>,
}

impl Promises {
    pub(super) fn new<'b>(
        places: &[(&Pod, Query, NodeId)],
        coming: impl Iterator<Item = &'b Berth>,
        groups: &[Group],
    ) -> Self {
        let (mut promises, mut positions) = (Self::default(), HashMap::default());
        for berth in coming {
            positions.insert(berth.node, promises.berths.len());
            promises.berths.push((groups[berth.group].name.clone(), berth.zone));
        }
        promises.pods = places.iter().filter_map(|(pod, _, node)| Some((pod.uid, *positions.get(node)?))).collect();
        promises
    }

    /// Places the pods whose promise still holds, and returns them.
    pub(super) fn keep<'a>(
        &self,
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        coming: &[Berth],
        groups: &[Group],
        places: &mut Vec<(&'a Pod, Query, NodeId)>,
    ) -> HashSet<Uid> {
        let mut kept = HashSet::default();
        if self.pods.is_empty() {
            return kept;
        }
        let pending: HashMap<_, _> =
            pending.iter().map(|(pending, query)| (pending.pod.uid, (pending.pod, *query))).collect();
        let mut unclaimed = HashMap::<(&Name, usize), VecDeque<NodeId>>::default();
        for berth in coming {
            unclaimed.entry((&groups[berth.group].name, berth.zone)).or_default().push_back(berth.node);
        }
        let mut nodes = HashMap::<usize, Option<NodeId>>::default();
        for (uid, berth) in &self.pods {
            let Some((pod, query)) = pending.get(uid).copied() else { continue };
            let (group, zone) = &self.berths[*berth];
            let node = *nodes.entry(*berth).or_insert_with(|| unclaimed.get_mut(&(group, *zone))?.pop_front());
            if let Some(node) = node.filter(|node| sandbox.check(query, *node).is_ok()) {
                sandbox.place(pod, node);
                places.push((pod, query, node));
                kept.insert(*uid);
            }
        }
        kept
    }
}
