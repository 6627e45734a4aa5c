//! Serving pods that belong together, one party after another, once the ordinary ones have their places.
//!
//! A party is first tried with nothing to pace the purchases, which shows whether its quorum can be had at all. If it
//! cannot, everything is taken back.
//!
//! Pods that must share a zone, a rack or a node follow the first of them, which goes wherever there is room for one.
//! If the rest do not fit there, the party is tried again without that domain.

use rand_chacha::ChaCha8Rng;

use super::orchestrator::Orchestrator;
use super::{Hints, Placements};
use crate::model::{Name, Node, NodeId, Pod, Resources, keys};
use crate::planner::context::ScanContext;
use crate::planner::demand::{BatchResult, Pending, PodBatch, Reach};
use crate::scheduler::{Packer, Sandbox};

/// A party is tried in at most this many topology domains.
const MAX_DOMAINS: usize = 16;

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

pub(super) struct BatchPlacer<'h, 's, 'a> {
    pub sandbox: &'h mut Sandbox<'a>,
    pub orchestrator: &'h mut Orchestrator<'s, 'a>,
    /// Of all that have been served so far.
    pub placements: &'h mut Placements<'a>,
    pub hints: &'h Hints,
    pub rng: &'h mut ChaCha8Rng,
}

impl<'a> BatchPlacer<'_, '_, 'a> {
    pub fn serve_all(mut self, batches: &[PodBatch<'a>]) -> Vec<BatchResult> {
        let open = if batches.is_empty() { Vec::new() } else { fullest_first(self.sandbox, self.orchestrator.context) };
        batches.iter().map(|batch| self.serve(batch, &open)).collect()
    }

    fn serve(&mut self, batch: &PodBatch<'a>, open: &[NodeId]) -> BatchResult {
        if !batch.quorum.is_met_by(batch.pods.iter().copied()) {
            return BatchResult { short_of_quorum: Some(batch.pods.len()), ..BatchResult::default() };
        }
        let result = self.seat(batch, &batch.pods, open);
        if result.short_of_quorum.is_none() || batch.quorum.pods >= batch.pods.len() {
            return result;
        }
        // Members that could have waited may have used up what the others need.
        Some(self.seat(batch, &batch.fewest(), open))
            .filter(|result| result.short_of_quorum.is_none())
            .unwrap_or(result)
    }

    /// Tries one topology domain after another. If none holds the quorum, the answer is that of the roomiest.
    fn seat(&mut self, batch: &PodBatch<'a>, pods: &[&'a Pod], open: &[NodeId]) -> BatchResult {
        let mut best = BatchResult::default();
        for tried in 0..MAX_DOMAINS {
            let result = self.seat_once(batch, pods, open);
            if result.short_of_quorum.is_none() || result.short_of_quorum > best.short_of_quorum {
                best = result;
            }
            if best.short_of_quorum.is_none() || self.orchestrator.avoided.len() == tried {
                break;
            }
        }
        self.orchestrator.avoided.clear();
        best
    }

    /// If the party falls short in some domain, that is avoided from then on.
    fn seat_once(&mut self, batch: &PodBatch<'a>, pods: &[&'a Pod], open: &[NodeId]) -> BatchResult {
        let (start, books) = (self.sandbox.mark(), self.orchestrator.books());
        if batch.quorum.pods > 0 {
            self.orchestrator.suspend_pacing();
            let trial = self.attempt(pods, batch.reach, open);
            let is_met = batch.quorum.is_met_by(trial.places.iter().map(|(pod, ..)| *pod));
            let awaits_a_gamble = trial.classes.iter().any(|class| self.orchestrator.standings.is_undecided(class));
            let awaits_a_gamble = awaits_a_gamble && batch.reach == Reach::New;
            let no_scale_ups =
                if is_met { Vec::new() } else { self.orchestrator.explain(self.sandbox, &trial.classes) };
            if is_met && self.orchestrator.resume_pacing(&books, &trial.purchases) {
                return self.admit(batch, trial);
            }
            let domain = self.domain_of(&trial);
            self.sandbox.revert(start);
            self.orchestrator.restore(books);
            if !is_met && !awaits_a_gamble {
                self.orchestrator.avoided.extend(domain);
                return BatchResult {
                    short_of_quorum: Some(trial.places.len()),
                    no_scale_ups,
                    ..BatchResult::default()
                };
            }
            if !is_met {
                let held = self.attempt(pods, Reach::Upcoming, open);
                return self.admit(batch, held);
            }
        }
        let paced = self.attempt(pods, batch.reach, open);
        self.admit(batch, paced)
    }

    /// The domain of the first pod that was placed and that those left over would have had to join.
    fn domain_of(&self, placements: &Placements) -> Option<Domain> {
        let mut terms = placements
            .classes
            .iter()
            .filter(|class| !class.unserved().is_empty())
            .flat_map(|it| &it.pods[0].needs.affinity);
        let cluster = self.orchestrator.context.cluster;
        terms.find_map(|term| {
            let (.., node) = placements.places.iter().find(|(pod, ..)| cluster.selects(&term.pods, &pod.identity))?;
            let value = self.sandbox.node(*node)?.labels.get(&term.topology_key)?;
            Some(Domain { key: term.topology_key.clone(), value: value.clone() })
        })
    }

    /// Leaves out the nodes of the domains that have been tried.
    fn untried(&self, pods: &[&Pod], nodes: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
        let avoided = &self.orchestrator.avoided;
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

    fn attempt(&mut self, pods: &[&'a Pod], reach: Reach, open: &[NodeId]) -> Placements<'a> {
        let (context, groups) = (self.orchestrator.context, self.orchestrator.groups);
        let new =
            context.supply.upcoming.iter().chain(self.placements.purchases.iter().map(|purchase| &purchase.berth));
        let nodes = open.iter().copied().chain(new.filter(|_| reach > Reach::Ready).map(|berth| berth.node));
        let (packer, homes) = (Packer::over(self.untried(pods, nodes)), std::mem::take(&mut self.placements.homes));
        let mut placements = Placements { packer, homes, ..Placements::default() };
        let may_scale_up = reach == Reach::New;
        let pending = Vec::from_iter(pods.iter().map(|pod| (Pending { pod, may_scale_up }, self.sandbox.query(pod))));
        // The last scan's places would lead back into the domain that has just been tried.
        let no_promises = Hints::default();
        let hints = if self.orchestrator.avoided.is_empty() { self.hints } else { &no_promises };
        placements.admit(self.sandbox, &pending, hints, groups, context);
        placements.fill(self.sandbox);
        self.orchestrator.add_nodes(self.sandbox, &mut placements, self.rng);
        self.placements.homes = std::mem::take(&mut placements.homes);
        placements
    }

    fn admit(&mut self, batch: &PodBatch, mut seated: Placements<'a>) -> BatchResult {
        let (context, groups) = (self.orchestrator.context, self.orchestrator.groups);
        let is_ready = |node: &NodeId| context.supply.schedulable.binary_search(node).is_ok();
        let result = BatchResult {
            placed: seated.places.len(),
            ready: seated.places.iter().filter(|(.., node)| is_ready(node)).count(),
            short_of_quorum: None,
            raised_groups: seated.purchases.iter().map(|purchase| purchase.berth.group).collect(),
            no_scale_ups: self.orchestrator.explain(self.sandbox, &seated.classes),
        };
        for purchase in &mut seated.purchases {
            purchase.purpose = batch.purpose;
            self.placements.expect(purchase.berth, groups, context);
        }
        self.placements.places.append(&mut seated.places);
        self.placements.purchases.append(&mut seated.purchases);
        result
    }
}

/// So that phantoms fill the gaps between real pods, and keep no node that could otherwise go.
fn fullest_first(sandbox: &Sandbox, ScanContext { cluster, supply, .. }: ScanContext) -> Vec<NodeId> {
    let mut nodes = supply.schedulable.clone();
    nodes.sort_by_cached_key(|id| {
        let (slot, free) = (&cluster.slots()[*id], sandbox.free(*id));
        let is_vacant = slot.requested.pods <= slot.daemons.pods + slot.mirrors.pods;
        (is_vacant, (free.size().work() * 1e3) as i64, slot.node.as_ref().map(|node| node.created))
    });
    nodes
}
