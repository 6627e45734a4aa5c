//! Simulates kube-scheduler: filters, scoring, and preemption. Volcano is simulated the same way, with gangs and
//! without preemption.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tideline_core::model::{Cluster, HashSet, Key, Name, NodeId, Placement, Pod, Uid};
use tideline_core::scheduler::{Mark, Query, Sandbox, has_default_spread};

use super::Kube;
use super::scoring::{NodeList, Ranking};
use crate::ledger::Event;

/// What the scheduler does with one pending pod.
enum Decision {
    Bind(Name),
    Unschedulable,
    Preempt { node: Name, victims: Vec<Uid> },
}

/// One pass over the pending pods.
struct SchedulingPass<'a> {
    kube: &'a Kube,
    cluster: &'a Cluster,
    sandbox: Sandbox<'a>,
    /// The sandbox before the first placement.
    start: Mark,
    nodes: &'a NodeList,
    /// The ranking for the last pod that was placed, unless the sandbox has changed since.
    last_ranking: Option<Ranking<'a>>,
    /// Queries that have failed at a priority since the last placement.
    failed: HashSet<(Query, Option<i32>)>,
}

impl Kube {
    pub(super) fn schedule(&mut self) {
        let decisions = self.decide();
        let placed_some = decisions.iter().any(|(_, decision)| matches!(decision, Decision::Bind(_)));
        for (uid, decision) in decisions {
            match decision {
                Decision::Bind(node) => self.bind_pod(uid, &node),
                Decision::Unschedulable => self.mark_unschedulable(uid, None),
                Decision::Preempt { node, victims } => {
                    self.mark_unschedulable(uid, Some(&node));
                    for victim in victims {
                        self.delete_pod(victim, None);
                    }
                }
            }
        }
        // The wait is forgotten even if the last pending pod was deleted and not placed.
        if self.pending().next().is_none()
            && let Some(longest_wait) = self.longest_wait.take()
            && placed_some
        {
            self.ledger.note(self.now, Event::AllPlaced { longest_wait });
        }
    }

    fn decide(&mut self) -> Vec<(Uid, Decision)> {
        if self.model.unbound_pods().next().is_none() {
            return Vec::new();
        }
        let nodes = self.node_list.take().unwrap_or_else(|| NodeList::of(&self.model));
        let queue = self.queue_of("default-scheduler");
        let gang_queue = self.queue_of("volcano");
        let mut decisions =
            if queue.is_empty() { Vec::new() } else { SchedulingPass::new(self, &nodes).schedule_pods(&queue) };
        if decisions.is_empty() && !gang_queue.is_empty() {
            decisions = SchedulingPass::new(self, &nodes).schedule_gangs(&gang_queue);
        }
        self.node_list = Some(nodes);
        decisions
    }

    /// Returns the pods that this scheduler has to place, in the order that it tries them.
    fn queue_of(&self, scheduler: &str) -> Vec<&Pod> {
        let asks = |pod: &&Pod| pod.placement != Placement::Held && pod.traits.scheduler == scheduler;
        let mut queue: Vec<_> = self.model.unbound_pods().filter(asks).collect();
        // DaemonSet pods go first, because on a real node they are there before it is ready.
        queue.sort_unstable_by_key(|pod| (!pod.traits.daemon, Reverse(pod.traits.priority), pod.uid));
        queue
    }
}

impl<'a> SchedulingPass<'a> {
    fn new(kube: &'a Kube, nodes: &'a NodeList) -> Self {
        let cluster = &kube.model;
        let sandbox = Sandbox::new(cluster, std::iter::empty(), std::iter::empty());
        Self { kube, cluster, start: sandbox.mark(), sandbox, nodes, last_ranking: None, failed: HashSet::default() }
    }

    /// Returns the decisions that change something. It stops after one whose effects the sandbox cannot show: a
    /// preemption, or a binding that also binds volumes.
    fn schedule_pods(mut self, queue: &[&'a Pod]) -> Vec<(Uid, Decision)> {
        let mut decisions = Vec::new();
        for pod in queue {
            let query = self.sandbox.query(pod);
            let nominated = match &pod.placement {
                Placement::Nominated(node) => self.cluster.node_id(node).filter(|id| self.sandbox.node(*id).is_some()),
                _ => None,
            };
            let worth_trying = !self.failed.contains(&(query, pod.traits.priority));
            if worth_trying && let Some(node) = self.place_on_best_node(pod, query, nominated) {
                decisions.push((pod.uid, Decision::Bind(self.node_name(node))));
                if self.has_unbound_claims(pod) {
                    break;
                }
            } else if let Some(node) = nominated.filter(|node| self.is_being_cleared(*node, pod)) {
                self.place(pod, node);
            } else if worth_trying && let Some(decision) = self.preempt(pod, query) {
                decisions.push((pod.uid, decision));
                break;
            } else {
                self.failed.insert((query, pod.traits.priority));
                if pod.placement != Placement::Unschedulable {
                    decisions.push((pod.uid, Decision::Unschedulable));
                }
            }
        }
        decisions
    }

    /// A gang's members are bound only if, with those that run, they come to its PodGroup's `minMember`.
    fn schedule_gangs(mut self, queue: &[&'a Pod]) -> Vec<(Uid, Decision)> {
        let key = |pod: &Pod| Some(Key::new(pod.namespace().clone(), pod.gang()?.clone()));
        let mut decisions = Vec::new();
        let mut gangs = BTreeMap::<_, Vec<&Pod>>::new();
        queue.iter().for_each(|pod| gangs.entry(key(pod)).or_default().push(pod));
        for (gang, members) in gangs {
            let start = self.sandbox.mark();
            let mut bound = BTreeMap::new();
            for pod in &members {
                let query = self.sandbox.query(pod);
                let Some(node) = self.place_on_best_node(pod, query, None) else { continue };
                bound.insert(pod.uid, Decision::Bind(self.node_name(node)));
            }
            let running = self
                .cluster
                .pods()
                .filter(|pod| pod.node().is_some() && pod.deleted.is_none() && key(pod) == gang)
                .count();
            let group = gang.and_then(|gang| self.cluster.capacity.pod_groups.get(&gang));
            if group.is_some_and(|group| running + bound.len() < group.min_members as usize) {
                self.sandbox.revert(start);
                self.last_ranking = None;
                bound.clear();
            }
            let left =
                members.iter().filter(|pod| !bound.contains_key(&pod.uid) && pod.placement != Placement::Unschedulable);
            decisions.extend(left.map(|pod| (pod.uid, Decision::Unschedulable)));
            decisions.extend(bound);
        }
        decisions
    }

    fn node_name(&self, node: NodeId) -> Name {
        self.sandbox.node(node).map(|node| node.name.clone()).unwrap_or_default()
    }

    fn place(&mut self, pod: &'a Pod, node: NodeId) {
        self.sandbox.place(pod, node);
        self.last_ranking = None;
        self.failed.clear();
    }

    fn fits(&self, query: Query, node: NodeId) -> bool {
        self.sandbox.has_room(query, node) && self.sandbox.check(query, node).is_ok()
    }

    /// Places the pod on the nominated node if it fits there, or else on the feasible node that scores best.
    fn place_on_best_node(&mut self, pod: &'a Pod, query: Query, nominated: Option<NodeId>) -> Option<NodeId> {
        if let Some(node) = nominated.filter(|node| self.fits(query, *node)) {
            self.place(pod, node);
            return Some(node);
        }
        let kept = self.last_ranking.take().filter(|ranking| ranking.serves(pod, query, &self.sandbox));
        #[cfg(test)]
        if let Some(kept) = &kept {
            assert_eq!(kept.best_node(), self.rank(pod, query).best_node(), "the kept ranking is out of date");
        }
        let mut ranking = kept.unwrap_or_else(|| self.rank(pod, query));
        let node = ranking.best_node()?;
        self.place(pod, node);
        ranking.on_placed(node, &self.sandbox);
        self.last_ranking = Some(ranking);
        Some(node)
    }

    fn rank(&self, pod: &'a Pod, query: Query) -> Ranking<'a> {
        let siblings = || {
            let is_sibling =
                |other: &Pod| other.traits.owner == pod.traits.owner && other.namespace() == pod.namespace();
            let placed = self.sandbox.placements_since(self.start).filter(|(other, _)| is_sibling(other));
            self.kube.nodes_of_siblings(pod).into_iter().chain(placed.map(|(_, node)| node)).collect()
        };
        Ranking::new(&self.sandbox, self.nodes, pod, query, || {
            if has_default_spread(pod) { siblings() } else { Vec::new() }
        })
    }

    fn has_unbound_claims(&self, pod: &Pod) -> bool {
        let claim = |name: &Name| self.cluster.storage.claims.get(&Key::new(pod.namespace().clone(), name.clone()));
        pod.claims.iter().filter_map(|reference| claim(&reference.name)).any(|claim| !claim.bind_completed)
    }

    /// Whether pods of lower priority are still terminating on the node, so that the pod should wait for it.
    fn is_being_cleared(&self, node: NodeId, pod: &Pod) -> bool {
        let mut pods_on_node = self.cluster.pods_on(node);
        pods_on_node.any(|other| other.deleted.is_some() && other.traits.priority < pod.traits.priority)
    }

    /// Picks the node where the least important pods, and then the fewest, would have to go.
    fn preempt(&mut self, pod: &'a Pod, query: Query) -> Option<Decision> {
        if pod.traits.never_preempts || self.kube.lowest_priority >= pod.traits.priority {
            return None;
        }
        let options = self.nodes.nodes.iter().filter_map(|node| Some((node.id, self.victims(pod, query, node.id)?)));
        let (node, victims) = options.min_by_key(|(_, victims)| (victims[0].traits.priority, victims.len()))?;
        Some(Decision::Preempt {
            node: self.node_name(node),
            victims: victims.iter().map(|victim| victim.uid).collect(),
        })
    }

    /// Returns the pods to preempt so that `pod` fits on the node, most important first. The list is never empty.
    fn victims(&mut self, pod: &Pod, query: Query, node: NodeId) -> Option<Vec<&'a Pod>> {
        let is_preemptible = |other: &&Pod| other.traits.priority < pod.traits.priority && !other.belongs_to_node();
        let mut victims: Vec<_> = self.cluster.pods_on(node).filter(is_preemptible).collect();
        victims.sort_unstable_by_key(|other| (Reverse(other.traits.priority), other.uid));
        let start = self.sandbox.mark();
        victims.iter().for_each(|other| self.sandbox.remove_pod(other, node));
        let possible = !victims.is_empty() && self.fits(query, node);
        // Put the pods back one by one. Those with which `pod` no longer fits are the victims.
        victims.retain(|other| {
            let without = self.sandbox.mark();
            self.sandbox.place(other, node);
            let must_go = possible && !self.fits(query, node);
            if must_go {
                self.sandbox.revert(without);
            }
            must_go
        });
        self.sandbox.revert(start);
        (!victims.is_empty()).then_some(victims)
    }
}
