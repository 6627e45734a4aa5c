//! Serving pods that belong together, one party after another, once the ordinary ones have their places.
//!
//! A party is first tried with nothing to pace the purchases, which shows whether its quorum can be had at all. If it
//! cannot, everything is taken back.

use rand_chacha::ChaCha8Rng;

use super::market::Market;
use super::{Promises, Seating, Situation};
use crate::fit::{Packer, Sandbox};
use crate::model::{NodeId, Pod};
use crate::planner::demand::{Lot, Party, Pending, Reach};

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

    fn seat(&mut self, party: &Party<'a>, pods: &[&'a Pod], open: &[NodeId]) -> Lot {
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
            self.sandbox.revert(start);
            self.market.restore(books);
            if !is_met && !awaits_a_gamble {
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

    fn attempt(&mut self, pods: &[&'a Pod], reach: Reach, open: &[NodeId]) -> Seating<'a> {
        let (situation, groups) = (self.market.situation, self.market.groups);
        let new = situation.supply.coming.iter().chain(self.seating.purchases.iter().map(|purchase| &purchase.berth));
        let nodes = open.iter().copied().chain(new.filter(|_| reach > Reach::Ready).map(|berth| berth.node));
        let (packer, homes) = (Packer::over(nodes.collect()), std::mem::take(&mut self.seating.homes));
        let mut seating = Seating { packer, homes, ..Seating::default() };
        let may_buy = reach == Reach::New;
        let pending = Vec::from_iter(pods.iter().map(|pod| (Pending { pod, may_buy }, self.sandbox.query(pod))));
        seating.admit(self.sandbox, &pending, self.promises, groups, situation);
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
