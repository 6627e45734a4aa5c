//! Placing pods that belong together, one batch after another, once the ordinary pods have their places.
//!
//! A batch is first tried with pacing suspended, which shows whether its minimum can be placed at all. If it cannot,
//! everything is taken back.
//!
//! Pods that must share a zone, a rack or a node follow the first of them, which goes wherever there is room for one.
//! If the rest do not fit there, the batch is tried again without that domain.

use rand_chacha::ChaCha8Rng;

use super::orchestrator::Orchestrator;
use super::{Hints, Placements};
use crate::model::{HashSet, Name, Node, NodeId, Pod, Resources, keys};
use crate::planner::context::ScanContext;
use crate::planner::demand::{BatchResult, Pending, PodBatch, UsableNodes};
use crate::planner::types::Purpose;
use crate::scheduler::{Packer, Sandbox};

/// A batch is tried in at most this many topology domains.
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

/// Adds pod batches to the plan that was made for the pending pods.
pub(super) struct BatchPlacer<'h, 's, 'a> {
    pub sandbox: &'h mut Sandbox<'a>,
    pub orchestrator: &'h mut Orchestrator<'s, 'a>,
    /// The placements of the pending pods, and of the batches so far.
    pub placements: &'h mut Placements<'a>,
    pub hints: &'h Hints,
    pub rng: &'h mut ChaCha8Rng,
}

impl<'a> BatchPlacer<'_, '_, 'a> {
    /// Returns one result for each batch, in order.
    pub fn place_all(mut self, batches: &[PodBatch<'a>]) -> Vec<BatchResult> {
        let ready_nodes =
            if batches.is_empty() { Vec::new() } else { fullest_first(self.sandbox, self.orchestrator.context) };
        batches.iter().map(|batch| self.place_batch(batch, &ready_nodes)).collect()
    }

    /// Places the whole batch if it can, and otherwise only the pods that make up its minimum.
    fn place_batch(&mut self, batch: &PodBatch<'a>, ready_nodes: &[NodeId]) -> BatchResult {
        if !batch.minimum.is_met_by(batch.pods.iter().copied()) {
            return BatchResult { short_of_minimum: Some(batch.pods.len()), ..BatchResult::default() };
        }
        let result = self.place_in_some_domain(batch, &batch.pods, ready_nodes);
        if result.short_of_minimum.is_none() || batch.minimum.pods >= batch.pods.len() {
            return result;
        }
        // Members that could have waited may have used up what the others need.
        let smallest = self.place_in_some_domain(batch, &batch.smallest_minimum(), ready_nodes);
        if smallest.short_of_minimum.is_none() { smallest } else { result }
    }

    /// Tries one topology domain after another. If none holds the minimum, the result is that of the roomiest.
    fn place_in_some_domain(&mut self, batch: &PodBatch<'a>, pods: &[&'a Pod], ready_nodes: &[NodeId]) -> BatchResult {
        let mut best = BatchResult::default();
        for tried in 0..MAX_DOMAINS {
            let result = self.place_once(batch, pods, ready_nodes);
            if result.short_of_minimum.is_none() || result.short_of_minimum > best.short_of_minimum {
                best = result;
            }
            let has_new_domain_to_avoid = self.orchestrator.avoided_domains.len() != tried;
            if best.short_of_minimum.is_none() || !has_new_domain_to_avoid {
                break;
            }
        }
        self.orchestrator.avoided_domains.clear();
        best
    }

    /// Places the pods, or takes everything back. If they fall short in some domain, that is avoided from then on.
    fn place_once(&mut self, batch: &PodBatch<'a>, pods: &[&'a Pod], ready_nodes: &[NodeId]) -> BatchResult {
        let start = self.sandbox.mark();
        let checkpoint = self.orchestrator.checkpoint();
        if batch.minimum.pods > 0 {
            self.orchestrator.suspend_pacing();
            let mut unpaced = self.attempt(pods, batch.usable_nodes, ready_nodes);
            let is_met = batch.minimum.is_met_by(unpaced.placed_pods.iter().map(|placed| placed.pod));
            let awaits_a_trial = batch.usable_nodes == UsableNodes::New
                && unpaced.pod_groups.iter().any(|pod_group| self.orchestrator.trials.is_awaited_by(pod_group));
            let no_scale_ups =
                if is_met { Vec::new() } else { self.orchestrator.explain(self.sandbox, &unpaced.pod_groups) };
            if is_met && self.orchestrator.resume_pacing(&checkpoint, &unpaced.new_nodes) {
                self.wait_for_doubtful_nodes(batch, &mut unpaced);
                return self.commit(batch, unpaced);
            }
            let domain = self.domain_of(&unpaced);
            self.sandbox.revert(start);
            self.orchestrator.restore(checkpoint);
            if !is_met && !awaits_a_trial {
                self.orchestrator.avoided_domains.extend(domain);
                return BatchResult {
                    short_of_minimum: Some(unpaced.placed_pods.len()),
                    no_scale_ups,
                    ..BatchResult::default()
                };
            }
            if !is_met {
                // The batch keeps the room that it has found while it waits for the speculative node.
                let held = self.attempt(pods, UsableNodes::Upcoming, ready_nodes);
                return self.commit(batch, held);
            }
        }
        let paced = self.attempt(pods, batch.usable_nodes, ready_nodes);
        self.commit(batch, paced)
    }

    /// If a gang cannot start without nodes of a group that has already failed it, only those are ordered for now. The
    /// others would stand idle after each further failure. They still count against the limits, so that the gang can
    /// have them later.
    fn wait_for_doubtful_nodes(&mut self, batch: &PodBatch, attempt: &mut Placements<'a>) {
        if batch.purpose != Purpose::Pods {
            return;
        }
        let Orchestrator { context, groups, .. } = *self.orchestrator;
        for new_node in &attempt.new_nodes {
            self.placements.note_if_doubtful(new_node.upcoming, groups, context);
        }
        let safe = attempt.placed_pods.iter().filter(|placed| !self.placements.counts_on_a_failed_group(placed));
        let safe_pods = Vec::from_iter(safe.map(|placed| placed.pod));
        if batch.minimum.is_met_by(safe_pods.into_iter()) {
            return;
        }
        let doubtful_nodes = &self.placements.doubtful_nodes;
        let put_off =
            attempt.new_nodes.extract_if(.., |new_node| !doubtful_nodes.contains_key(&new_node.upcoming.node));
        let put_off = HashSet::from_iter(put_off.map(|new_node| new_node.upcoming.node));
        attempt.placed_pods.retain(|placed| !put_off.contains(&placed.node));
    }

    /// The domain of the first pod that was placed and that those left over would have had to join.
    fn domain_of(&self, placements: &Placements) -> Option<Domain> {
        let left_over = placements.pod_groups.iter().filter(|pod_group| !pod_group.unplaced().is_empty());
        let mut terms = left_over.flat_map(|pod_group| &pod_group.pods[0].needs.affinity);
        let cluster = self.orchestrator.context.cluster;
        terms.find_map(|term| {
            let first =
                placements.placed_pods.iter().find(|placed| cluster.selects(&term.pods, &placed.pod.identity))?;
            let value = self.sandbox.node(first.node)?.labels.get(&term.topology_key)?;
            Some(Domain { key: term.topology_key.clone(), value: value.clone() })
        })
    }

    /// Leaves out the nodes of the domains that have been tried.
    fn untried(&self, pods: &[&Pod], nodes: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
        let avoided_domains = &self.orchestrator.avoided_domains;
        // There are too many hosts to try one by one, so those that cannot hold all who share one are passed over.
        let mut together = Resources::default();
        if avoided_domains.iter().any(|domain| domain.key == keys::HOSTNAME) {
            let shares_a_host = |pod: &&&Pod| pod.needs.affinity.iter().any(|term| term.topology_key == keys::HOSTNAME);
            for pod in pods.iter().filter(shares_a_host) {
                together.add(&pod.needs.requests);
            }
        }
        let is_tried = |id: NodeId| {
            avoided_domains.iter().any(|domain| self.sandbox.node(id).is_some_and(|node| domain.contains(node)))
        };
        nodes.filter(|id| !is_tried(*id) && self.sandbox.free(*id).holds(&together)).collect()
    }

    /// Places the pods in the sandbox, with new nodes if they may have any. The caller commits or reverts the result.
    fn attempt(&mut self, pods: &[&'a Pod], usable_nodes: UsableNodes, ready_nodes: &[NodeId]) -> Placements<'a> {
        let Orchestrator { context, groups, .. } = *self.orchestrator;
        let ready = ready_nodes.iter().copied();
        let nodes = if usable_nodes == UsableNodes::Ready {
            self.untried(pods, ready)
        } else {
            let upcoming = self.placements.upcoming_and_new(context.supply).map(|upcoming| upcoming.node);
            self.untried(pods, ready.chain(upcoming))
        };
        let hinted_nodes = std::mem::take(&mut self.placements.hinted_nodes);
        let mut placements = Placements { packer: Packer::over(nodes), hinted_nodes, ..Placements::default() };
        let may_scale_up = usable_nodes == UsableNodes::New;
        let pending = Vec::from_iter(pods.iter().map(|pod| (Pending { pod, may_scale_up }, self.sandbox.query(pod))));
        // The last scan's places would lead back into the domain that has just been tried.
        let no_hints = Hints::default();
        let hints = if self.orchestrator.avoided_domains.is_empty() { self.hints } else { &no_hints };
        placements.add_pods(self.sandbox, &pending, hints, groups, context);
        placements.fill(self.sandbox);
        self.orchestrator.add_nodes(self.sandbox, &mut placements, self.rng);
        self.placements.hinted_nodes = std::mem::take(&mut placements.hinted_nodes);
        placements
    }

    /// Makes an attempt part of the plan.
    fn commit(&mut self, batch: &PodBatch, mut attempt: Placements<'a>) -> BatchResult {
        let Orchestrator { context, groups, .. } = *self.orchestrator;
        let is_ready = |node: &NodeId| context.supply.schedulable.binary_search(node).is_ok();
        let result = BatchResult {
            placed: attempt.placed_pods.len(),
            ready: attempt.placed_pods.iter().filter(|placed| is_ready(&placed.node)).count(),
            short_of_minimum: None,
            raised_groups: attempt.new_nodes.iter().map(|new_node| new_node.upcoming.group).collect(),
            no_scale_ups: self.orchestrator.explain(self.sandbox, &attempt.pod_groups),
        };
        for new_node in &mut attempt.new_nodes {
            new_node.purpose = batch.purpose;
            self.placements.note_if_doubtful(new_node.upcoming, groups, context);
        }
        self.placements.placed_pods.append(&mut attempt.placed_pods);
        self.placements.new_nodes.append(&mut attempt.new_nodes);
        result
    }
}

/// Returns the ready nodes, fullest first, so that fake pods fill the gaps between real pods, and keep no node that
/// could otherwise go.
fn fullest_first(sandbox: &Sandbox, ScanContext { cluster, supply, .. }: ScanContext) -> Vec<NodeId> {
    let mut nodes = supply.schedulable.clone();
    nodes.sort_by_cached_key(|id| {
        let slot = &cluster.slots()[*id];
        let free = sandbox.free(*id);
        let is_vacant = slot.requested.pods <= slot.daemons.pods + slot.mirrors.pods;
        (is_vacant, (free.size().work() * 1e3) as i64, slot.node.as_ref().map(|node| node.created))
    });
    nodes
}
