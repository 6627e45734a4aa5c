//! The default scheduler: hard filters, scoring, and preemption. Volcano is the same, with gangs and no preemption.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tideline_core::model::{Cluster, HashSet, Key, Name, Node, NodeId, Placement, Pod, Uid};
use tideline_core::scheduler::{Query, Sandbox};

use super::Kube;
use super::scoring::scores;
use crate::ledger::Event;

enum Decision {
    Bind(Name),
    Unschedulable,
    Preempt(Name, Vec<Uid>),
}

/// One pass over the pending pods.
struct SchedulingPass<'a> {
    cluster: &'a Cluster,
    sandbox: Sandbox<'a>,
    /// In name order.
    nodes: Vec<(NodeId, &'a Node)>,
    /// Queries that have failed at a priority since the last placement.
    failed: HashSet<(Query, Option<i32>)>,
}

impl Kube {
    pub(super) fn schedule(&mut self) {
        let (queue, ganged) = (self.queue_of("default-scheduler"), self.queue_of("volcano"));
        let mut decisions =
            if queue.is_empty() { Vec::new() } else { SchedulingPass::new(&self.model).schedule_pods(&queue) };
        if decisions.is_empty() && !ganged.is_empty() {
            decisions = SchedulingPass::new(&self.model).schedule_gangs(&ganged);
        }
        let placed_some = decisions.iter().any(|(_, decision)| matches!(decision, Decision::Bind(_)));
        for (uid, decision) in decisions {
            match decision {
                Decision::Bind(node) => self.bind_pod(uid, &node),
                Decision::Unschedulable => self.mark_unschedulable(uid, None),
                Decision::Preempt(node, victims) => {
                    self.mark_unschedulable(uid, Some(&node));
                    victims.into_iter().for_each(|victim| self.delete_pod(victim, None));
                }
            }
        }
        if self.pending().next().is_none()
            && let Some(longest_wait) = self.longest_wait.take().filter(|_| placed_some)
        {
            self.ledger.note(self.now, Event::AllPlaced { longest_wait });
        }
    }

    fn queue_of(&self, scheduler: &str) -> Vec<&Pod> {
        let asks = |pod: &&Pod| pod.placement != Placement::Held && pod.traits.scheduler == scheduler;
        let mut queue: Vec<_> = self.model.unbound_pods().filter(asks).collect();
        // On a real node, daemons are there before it is ready.
        queue.sort_unstable_by_key(|pod| (!pod.traits.daemon, Reverse(pod.traits.priority), pod.uid));
        queue
    }
}

impl<'a> SchedulingPass<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let mut nodes: Vec<_> = cluster.nodes().map(|(id, node)| (id, &**node)).collect();
        nodes.sort_unstable_by_key(|(_, node)| (node.name.len(), &node.name));
        let sandbox = Sandbox::new(cluster, std::iter::empty(), std::iter::empty());
        Self { cluster, sandbox, nodes, failed: HashSet::default() }
    }

    /// Only verdicts that change something. It ends early at one whose effects a sandbox cannot show.
    fn schedule_pods(mut self, queue: &[&'a Pod]) -> Vec<(Uid, Decision)> {
        let mut decisions = Vec::new();
        for pod in queue {
            let query = self.sandbox.query(pod);
            let nominated = match &pod.placement {
                Placement::Nominated(node) => self.nodes.iter().position(|(_, known)| known.name == *node),
                _ => None,
            };
            let worth_trying = !self.failed.contains(&(query, pod.traits.priority));
            if let Some(at) = worth_trying.then(|| self.best_node(pod, query, nominated)).flatten() {
                self.place(pod, at);
                decisions.push((pod.uid, Decision::Bind(self.nodes[at].1.name.clone())));
                if self.has_unbound_claims(pod) {
                    break;
                }
            } else if let Some(at) = nominated.filter(|at| self.is_being_cleared(*at, pod)) {
                self.place(pod, at);
            } else if let Some(decision) = worth_trying.then(|| self.preempt(pod, query)).flatten() {
                decisions.push((pod.uid, decision));
                break;
            } else {
                self.failed.insert((query, pod.traits.priority));
                decisions
                    .extend((pod.placement != Placement::Unschedulable).then_some((pod.uid, Decision::Unschedulable)));
            }
        }
        decisions
    }

    /// A gang's members are bound only if, with those that run, they come to its PodGroup's `minMember`.
    fn schedule_gangs(mut self, queue: &[&'a Pod]) -> Vec<(Uid, Decision)> {
        let key = |pod: &Pod| Some(Key::new(pod.namespace().clone(), pod.gang()?.clone()));
        let (mut gangs, mut decisions) = (BTreeMap::<_, Vec<&Pod>>::new(), Vec::new());
        queue.iter().for_each(|pod| gangs.entry(key(pod)).or_default().push(pod));
        for (gang, members) in gangs {
            let (start, mut bound) = (self.sandbox.mark(), BTreeMap::new());
            for pod in &members {
                let query = self.sandbox.query(pod);
                let Some(at) = self.best_node(pod, query, None) else { continue };
                self.place(pod, at);
                bound.insert(pod.uid, Decision::Bind(self.nodes[at].1.name.clone()));
            }
            let running = self
                .cluster
                .pods()
                .filter(|pod| pod.node().is_some() && pod.deleted.is_none() && key(pod) == gang)
                .count();
            let group = gang.and_then(|gang| self.cluster.capacity.pod_groups.get(&gang));
            if group.is_some_and(|group| running + bound.len() < group.min_members as usize) {
                self.sandbox.revert(start);
                bound.clear();
            }
            let left =
                members.iter().filter(|pod| !bound.contains_key(&pod.uid) && pod.placement != Placement::Unschedulable);
            decisions.extend(left.map(|pod| (pod.uid, Decision::Unschedulable)));
            decisions.extend(bound);
        }
        decisions
    }

    fn place(&mut self, pod: &'a Pod, at: usize) {
        self.sandbox.place(pod, self.nodes[at].0);
        self.failed.clear();
    }

    fn fits(&self, query: Query, node: NodeId) -> bool {
        self.sandbox.has_room(query, node) && self.sandbox.check(query, node).is_ok()
    }

    fn best_node(&self, pod: &Pod, query: Query, nominated: Option<usize>) -> Option<usize> {
        let fits = |at: &usize| self.fits(query, self.nodes[*at].0);
        nominated.filter(fits).or_else(|| {
            let positions: Vec<_> = (0..self.nodes.len()).filter(fits).collect();
            let feasible: Vec<_> = positions.iter().map(|at| self.nodes[*at]).collect();
            // The scheduler breaks a tie by chance, which spreads pods as this does.
            let rank =
                |(at, score): &(usize, i64)| (Reverse(*score), Reverse(self.sandbox.free(self.nodes[*at].0).pods));
            positions
                .into_iter()
                .zip(scores(&self.sandbox, pod, &self.nodes, &feasible))
                .min_by_key(rank)
                .map(|(at, _)| at)
        })
    }

    fn has_unbound_claims(&self, pod: &Pod) -> bool {
        let claim = |name: &Name| self.cluster.storage.claims.get(&Key::new(pod.namespace().clone(), name.clone()));
        pod.claims.iter().filter_map(|reference| claim(&reference.name)).any(|claim| !claim.bind_completed)
    }

    fn is_being_cleared(&self, at: usize, pod: &Pod) -> bool {
        let mut pods_on_node = self.cluster.pods_on(self.nodes[at].0);
        pods_on_node.any(|other| other.deleted.is_some() && other.traits.priority < pod.traits.priority)
    }

    /// Picks the node where the least important pods, and then the fewest, would have to go.
    fn preempt(&mut self, pod: &'a Pod, query: Query) -> Option<Decision> {
        if pod.traits.never_preempts {
            return None;
        }
        let options = (0..self.nodes.len()).filter_map(|at| Some((at, self.victims(pod, query, self.nodes[at].0)?)));
        let (at, victims) = options.min_by_key(|(_, victims)| (victims[0].traits.priority, victims.len()))?;
        Some(Decision::Preempt(self.nodes[at].1.name.clone(), victims.iter().map(|victim| victim.uid).collect()))
    }

    /// Most important first, and never empty.
    fn victims(&mut self, pod: &Pod, query: Query, node: NodeId) -> Option<Vec<&'a Pod>> {
        let yields = |other: &&Pod| other.traits.priority < pod.traits.priority && !other.belongs_to_node();
        let mut lesser: Vec<_> = self.cluster.pods_on(node).filter(yields).collect();
        lesser.sort_unstable_by_key(|other| (Reverse(other.traits.priority), other.uid));
        let start = self.sandbox.mark();
        lesser.iter().for_each(|other| self.sandbox.remove_pod(other, node));
        let possible = !lesser.is_empty() && self.fits(query, node);
        lesser.retain(|other| {
            let without = self.sandbox.mark();
            self.sandbox.place(other, node);
            let must_go = possible && !self.fits(query, node);
            if must_go {
                self.sandbox.revert(without);
            }
            must_go
        });
        self.sandbox.revert(start);
        (!lesser.is_empty()).then_some(lesser)
    }
}
