//! Simulates kube-scheduler: filters, scoring, and preemption. Volcano is simulated the same way, with gangs and
//! without preemption.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tideline_core::model::{Cluster, HashSet, Key, Name, Node, NodeId, Placement, Pod, Uid};
use tideline_core::scheduler::{Query, Sandbox};

use super::Kube;
use super::scoring::scores;
use crate::ledger::Event;

/// What the scheduler does with one pending pod.
enum Decision {
    Bind(Name),
    Unschedulable,
    Preempt { node: Name, victims: Vec<Uid> },
}

/// One pass over the pending pods.
struct SchedulingPass<'a> {
    cluster: &'a Cluster,
    sandbox: Sandbox<'a>,
    /// The nodes in name order. A `node_index` is a position in this list.
    nodes: Vec<(NodeId, &'a Node)>,
    /// Queries that have failed at a priority since the last placement.
    failed: HashSet<(Query, Option<i32>)>,
}

impl Kube {
    pub(super) fn schedule(&mut self) {
        let queue = self.queue_of("default-scheduler");
        let gang_queue = self.queue_of("volcano");
        let mut decisions =
            if queue.is_empty() { Vec::new() } else { SchedulingPass::new(&self.model).schedule_pods(&queue) };
        if decisions.is_empty() && !gang_queue.is_empty() {
            decisions = SchedulingPass::new(&self.model).schedule_gangs(&gang_queue);
        }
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
    fn new(cluster: &'a Cluster) -> Self {
        let mut nodes: Vec<_> = cluster.nodes().map(|(id, node)| (id, &**node)).collect();
        nodes.sort_unstable_by_key(|(_, node)| (node.name.len(), &node.name));
        let sandbox = Sandbox::new(cluster, std::iter::empty(), std::iter::empty());
        Self { cluster, sandbox, nodes, failed: HashSet::default() }
    }

    /// Returns the decisions that change something. It stops after one whose effects the sandbox cannot show: a
    /// preemption, or a binding that also binds volumes.
    fn schedule_pods(mut self, queue: &[&'a Pod]) -> Vec<(Uid, Decision)> {
        let mut decisions = Vec::new();
        for pod in queue {
            let query = self.sandbox.query(pod);
            let nominated = match &pod.placement {
                Placement::Nominated(node) => self.nodes.iter().position(|(_, known)| known.name == *node),
                _ => None,
            };
            let worth_trying = !self.failed.contains(&(query, pod.traits.priority));
            if worth_trying && let Some(node_index) = self.best_node(pod, query, nominated) {
                self.place(pod, node_index);
                decisions.push((pod.uid, Decision::Bind(self.node_name(node_index))));
                if self.has_unbound_claims(pod) {
                    break;
                }
            } else if let Some(node_index) = nominated.filter(|node_index| self.is_being_cleared(*node_index, pod)) {
                self.place(pod, node_index);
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
                let Some(node_index) = self.best_node(pod, query, None) else { continue };
                self.place(pod, node_index);
                bound.insert(pod.uid, Decision::Bind(self.node_name(node_index)));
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

    fn node_name(&self, node_index: usize) -> Name {
        self.nodes[node_index].1.name.clone()
    }

    fn place(&mut self, pod: &'a Pod, node_index: usize) {
        self.sandbox.place(pod, self.nodes[node_index].0);
        self.failed.clear();
    }

    fn fits(&self, query: Query, node: NodeId) -> bool {
        self.sandbox.has_room(query, node) && self.sandbox.check(query, node).is_ok()
    }

    /// Returns the index of the nominated node if the pod fits there, or else of the feasible node that scores best.
    fn best_node(&self, pod: &Pod, query: Query, nominated: Option<usize>) -> Option<usize> {
        let fits = |node_index: &usize| self.fits(query, self.nodes[*node_index].0);
        nominated.filter(fits).or_else(|| {
            let positions: Vec<_> = (0..self.nodes.len()).filter(fits).collect();
            let feasible: Vec<_> = positions.iter().map(|node_index| self.nodes[*node_index]).collect();
            // kube-scheduler breaks a tie at random, which spreads pods. Preferring the node with the most free pod
            // slots does the same, and repeats exactly.
            let rank = |(node_index, score): &(usize, i64)| {
                (Reverse(*score), Reverse(self.sandbox.free(self.nodes[*node_index].0).pods))
            };
            positions
                .into_iter()
                .zip(scores(&self.sandbox, pod, &self.nodes, &feasible))
                .min_by_key(rank)
                .map(|(node_index, _)| node_index)
        })
    }

    fn has_unbound_claims(&self, pod: &Pod) -> bool {
        let claim = |name: &Name| self.cluster.storage.claims.get(&Key::new(pod.namespace().clone(), name.clone()));
        pod.claims.iter().filter_map(|reference| claim(&reference.name)).any(|claim| !claim.bind_completed)
    }

    /// Whether pods of lower priority are still terminating on the node, so that the pod should wait for it.
    fn is_being_cleared(&self, node_index: usize, pod: &Pod) -> bool {
        let mut pods_on_node = self.cluster.pods_on(self.nodes[node_index].0);
        pods_on_node.any(|other| other.deleted.is_some() && other.traits.priority < pod.traits.priority)
    }

    /// Picks the node where the least important pods, and then the fewest, would have to go.
    fn preempt(&mut self, pod: &'a Pod, query: Query) -> Option<Decision> {
        if pod.traits.never_preempts {
            return None;
        }
        let options = (0..self.nodes.len())
            .filter_map(|node_index| Some((node_index, self.victims(pod, query, self.nodes[node_index].0)?)));
        let (node_index, victims) = options.min_by_key(|(_, victims)| (victims[0].traits.priority, victims.len()))?;
        Some(Decision::Preempt {
            node: self.node_name(node_index),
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
