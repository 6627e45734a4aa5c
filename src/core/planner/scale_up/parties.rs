//! Serving pods that belong together, one party after another, once the ordinary ones have their places.
//!
//! A party is first tried with nothing to pace the purchases, which shows whether its quorum can be had at all. If it
//! cannot, everything is taken back.
//!
//! Pods that must share a zone, a rack or a node follow the first of them, which goes wherever there is room for one.
//! If the rest do not fit there, the party is tried again without that domain.

use rand_chacha::ChaCha8Rng;

use super::market::Market;
use super::{Promises, Seating};
use crate::model::{Name, Node, NodeId, Pod, Resources, keys};
use crate::planner::context::Situation;
use crate::planner::demand::{Lot, Party, Pending, Reach};
use crate::scheduler::{Packer, Sandbox};

/// A party is tried in at most this many topology domains.
const MOST_DOMAINS: usize = 16;

/// The nodes that have one value of a topology key.
#[derive(PartialEq)]
pub(super) struct Domain {
    key: Name,
    value: Name,
}

impl Domain {
    pub fn contains(&self, node: &Node) -> bool {
        node.labels.get(&self.key) == Some(&self.value)
    }
}

pub(super) struct Host<'h, 's, 'a> {
    pub sandbox: &'h mut Sandbox<'a>,
    pub market: &'h mut Market<'s, 'a>,
    /// Of all that have been served so far.
    pub seating: &'h mut Seating<'a>,
    pub promises: &'h Promises,
    pub rng: &'h mut ChaCha8Rng,
}

impl<'a> Host<'_, '_, 'a> {
    pub fn serve_all(mut self, parties: &[Party<'a>]) -> Vec<Lot> {
        let open = if parties.is_empty() { Vec::new() } else { fullest_first(self.sandbox, self.market.situation) };
        parties.iter().map(|party| self.serve(party, &open)).collect()
    }

    fn serve(&mut self, party: &Party<'a>, open: &[NodeId]) -> Lot {
        if !party.quorum.is_met_by(party.pods.iter().copied()) {
            return Lot { refused: Some(party.pods.len()), ..Lot::default() };
        }
        let lot = self.seat(party, &party.pods, open);
        if lot.refused.is_none() || party.quorum.pods >= party.pods.len() {
            return lot;
        }
        // Members that could have waited may have used up what the others need.
        Some(self.seat(party, &party.fewest(), open)).filter(|lot| lot.refused.is_none()).unwrap_or(lot)
    }

    /// Tries one topology domain after another. If none holds the quorum, the answer is that of the roomiest.
    fn seat(&mut self, party: &Party<'a>, pods: &[&'a Pod], open: &[NodeId]) -> Lot {
        let mut best = Lot::default();
        for tried in 0..MOST_DOMAINS {
            let lot = self.seat_once(party, pods, open);
            if lot.refused.is_none() || lot.refused > best.refused {
                best = lot;
            }
            if best.refused.is_none() || self.market.avoided.len() == tried {
                break;
            }
        }
        self.market.avoided.clear();
        best
    }

    /// If the party falls short in some domain, that is avoided from then on.
    fn seat_once(&mut self, party: &Party<'a>, pods: &[&'a Pod], open: &[NodeId]) -> Lot {
        let (start, books) = (self.sandbox.mark(), self.market.books());
        if party.quorum.pods > 0 {
            self.market.suspend_pacing();
            let trial = self.attempt(pods, party.reach, open);
            let is_met = party.quorum.is_met_by(trial.places.iter().map(|(pod, ..)| *pod));
            let awaits_a_gamble = trial.classes.iter().any(|class| self.market.standings.is_undecided(class));
            let awaits_a_gamble = awaits_a_gamble && party.reach == Reach::New;
            let unhelped = if is_met { Vec::new() } else { self.market.explain(self.sandbox, &trial.classes) };
            if is_met && self.market.resume_pacing(&books, &trial.purchases) {
                return self.admit(party, trial);
            }
            let domain = self.domain_of(&trial);
            self.sandbox.revert(start);
            self.market.restore(books);
            if !is_met && !awaits_a_gamble {
                self.market.avoided.extend(domain);
                return Lot { refused: Some(trial.places.len()), unhelped, ..Lot::default() };
            }
            if !is_met {
                let held = self.attempt(pods, Reach::Coming, open);
                return self.admit(party, held);
            }
        }
        let paced = self.attempt(pods, party.reach, open);
        self.admit(party, paced)
    }

    /// The domain of the first pod that was placed and that those left over would have had to join.
    fn domain_of(&self, seating: &Seating) -> Option<Domain> {
        let mut terms = seating
            .classes
            .iter()
            .filter(|class| !class.unserved().is_empty())
            .flat_map(|it| &it.pods[0].needs.affinity);
        let cluster = self.market.situation.cluster;
        terms.find_map(|term| {
            let (.., node) = seating.places.iter().find(|(pod, ..)| cluster.selects(&term.pods, &pod.identity))?;
            let value = self.sandbox.node(*node)?.labels.get(&term.topology_key)?;
            Some(Domain { key: term.topology_key.clone(), value: value.clone() })
        })
    }

    /// Leaves out the nodes of the domains that have been tried.
    fn untried(&self, pods: &[&Pod], nodes: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
        let avoided = &self.market.avoided;
        // There are too many hosts to try one by one, so those that cannot hold all who share one are passed over.
        let mut together = Resources::default();
        if avoided.iter().any(|domain| domain.key == keys::HOSTNAME) {
            let shares_a_host = |pod: &&&Pod| pod.needs.affinity.iter().any(|term| term.topology_key == keys::HOSTNAME);
            pods.iter().filter(shares_a_host).for_each(|pod| together.add(&pod.needs.requests));
        }
        let is_tried =
            |id: NodeId| avoided.iter().any(|it| self.sandbox.node(id).is_some_and(|node| it.contains(node)));
        nodes.filter(|id| !is_tried(*id) && self.sandbox.free(*id).holds(&together)).collect()
    }

    fn attempt(&mut self, pods: &[&'a Pod], reach: Reach, open: &[NodeId]) -> Seating<'a> {
        let (situation, groups) = (self.market.situation, self.market.groups);
        let new = situation.supply.coming.iter().chain(self.seating.purchases.iter().map(|purchase| &purchase.berth));
        let nodes = open.iter().copied().chain(new.filter(|_| reach > Reach::Ready).map(|berth| berth.node));
        let (packer, homes) = (Packer::over(self.untried(pods, nodes)), std::mem::take(&mut self.seating.homes));
        let mut seating = Seating { packer, homes, ..Seating::default() };
        let may_buy = reach == Reach::New;
        let pending = Vec::from_iter(pods.iter().map(|pod| (Pending { pod, may_buy }, self.sandbox.query(pod))));
        // The last scan's places would lead back into the domain that has just been tried.
        let no_promises = Promises::default();
        let promises = if self.market.avoided.is_empty() { self.promises } else { &no_promises };
        seating.admit(self.sandbox, &pending, promises, groups, situation);
        seating.fill(self.sandbox);
        self.market.serve(self.sandbox, &mut seating, self.rng);
        self.seating.homes = std::mem::take(&mut seating.homes);
        seating
    }

    fn admit(&mut self, party: &Party, mut seated: Seating<'a>) -> Lot {
        let (situation, groups) = (self.market.situation, self.market.groups);
        let is_ready = |node: &NodeId| situation.supply.open.binary_search(node).is_ok();
        let lot = Lot {
            seated: seated.places.len(),
            ready: seated.places.iter().filter(|(.., node)| is_ready(node)).count(),
            refused: None,
            suppliers: seated.purchases.iter().map(|purchase| purchase.berth.group).collect(),
            unhelped: self.market.explain(self.sandbox, &seated.classes),
        };
        for purchase in &mut seated.purchases {
            purchase.purpose = party.purpose;
            self.seating.expect(purchase.berth, groups, situation);
        }
        self.seating.places.append(&mut seated.places);
        self.seating.purchases.append(&mut seated.purchases);
        lot
    }
}

/// So that phantoms fill the gaps between real pods, and keep no node that could otherwise go.
fn fullest_first(sandbox: &Sandbox, Situation { cluster, supply, .. }: Situation) -> Vec<NodeId> {
    let mut nodes = supply.open.clone();
    nodes.sort_by_cached_key(|id| {
        let (slot, free) = (&cluster.slots()[*id], sandbox.free(*id));
        let is_vacant = slot.requested.pods <= slot.daemons.pods + slot.mirrors.pods;
        (is_vacant, (free.size().work() * 1e3) as i64, slot.node.as_ref().map(|node| node.created))
    });
    nodes
}
