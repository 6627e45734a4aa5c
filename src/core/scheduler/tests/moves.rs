//! Random moves in a sandbox, checked against versions that remember nothing.

use std::mem::discriminant;
use std::sync::Arc;

use super::random::{Mix, World};
use super::slow::{Host, Slow};
use crate::decode::fixtures::{cluster_of, pod_of};
use crate::model::random::Random;
use crate::model::{Cluster, HashSet, Labels, Node, NodeId, Pod, Resources, VolumeLimits, keys};
use crate::scheduler::sandbox::Mark;
use crate::scheduler::{FilterFailure, Packer, Sandbox, TemplateNode};

/// Everything that a sandbox borrows.
struct Fixture {
    cluster: Cluster,
    /// Copies of the pending pods that share nothing with the cluster.
    extra_pods: Vec<Pod>,
    template_nodes: Vec<TemplateNode>,
}

impl Fixture {
    fn new(random: &Random, mix: Mix) -> Self {
        let mut world = World::new(random, mix, 10);
        for pod in world.objects.iter_mut().filter(|object| object["kind"] == "Pod" && random.chance(10)) {
            pod["spec"]["priority"] = (-1).into();
        }
        let cluster = cluster_of(world.objects.iter().chain(&world.incoming));
        let extra_pods = Vec::from_iter(world.incoming.iter().map(pod_of));
        let template_node = |(_, node): (NodeId, &Arc<Node>)| TemplateNode {
            node: Arc::new(Node { name: "new".into(), ..Node::clone(node) }),
            daemons: random.subset(0..=1, &extra_pods),
            devices: Vec::new(),
            reserved: Resources::from_iter([("cpu", 250)]),
            volume_limits: VolumeLimits::from([(keys::EBS_DRIVER.into(), 3)]),
        };
        let template_nodes = cluster.nodes().map(template_node).collect();
        Self { cluster, extra_pods, template_nodes }
    }

    fn any_pod(&self, random: &Random) -> &Pod {
        let bound = self.cluster.nodes().flat_map(|(id, _)| self.cluster.pods_on(id)).take(4);
        random.pick(&Vec::from_iter(self.cluster.unbound_pods().chain(&self.extra_pods).chain(bound)))
    }
}

/// A sandbox, and the same state in plain lists.
struct Trial<'a> {
    fixture: &'a Fixture,
    random: &'a Random,
    sandbox: Sandbox<'a>,
    hosts: Vec<Host<'a>>,
}

impl<'a> Trial<'a> {
    fn new(fixture: &'a Fixture, random: &'a Random) -> Self {
        let cluster = &fixture.cluster;
        let hosts = cluster.slots().iter().enumerate().map(|(id, slot)| Host {
            node: slot.node.as_deref().cloned(),
            pods: cluster.pods_on(id).filter(|pod| !cluster.is_expendable(pod)).collect(),
            domains_only: false,
        });
        let sandbox = Sandbox::new(cluster, fixture.extra_pods.iter(), std::iter::empty());
        Self { fixture, random, sandbox, hosts: hosts.collect() }
    }

    fn nodes(&self) -> Vec<NodeId> {
        (0..self.hosts.len()).filter(|id| self.hosts[*id].node.is_some() && !self.hosts[*id].domains_only).collect()
    }

    fn add(&mut self, domains_only: bool) -> NodeId {
        let (template_node, id) =
            (&self.fixture.template_nodes[self.random.below(self.fixture.template_nodes.len())], self.hosts.len());
        let mut node = Node::clone(&template_node.node);
        if node.labels.get(keys::HOSTNAME).is_some() {
            node.labels = node.labels.overlaid(&Labels::from_iter([(keys::HOSTNAME, format!("new-{id}"))]));
        }
        if domains_only {
            self.sandbox.add_domains_of(template_node);
        } else {
            assert_eq!(self.sandbox.add_node(template_node), id);
        }
        let pods = template_node.daemons.iter().filter(|_| !domains_only).collect();
        self.hosts.push(Host { node: Some(node), pods, domains_only });
        id
    }

    fn remove_pod(&mut self, node: NodeId) {
        let pods = &mut self.hosts[node].pods;
        if !pods.is_empty() {
            self.sandbox.remove_pod(pods.swap_remove(self.random.below(pods.len())), node);
        }
    }

    fn close(&mut self, node: NodeId) {
        self.sandbox.close(node);
        self.hosts[node].close();
    }

    fn make_a_move(&mut self) {
        let node = self.random.pick(&self.nodes());
        match self.random.below(12) {
            0 => drop(self.add(true)),
            1 | 2 => drop(self.add(false)),
            3 => self.close(node),
            4..=6 => self.remove_pod(node),
            _ => {
                let pod = self.fixture.any_pod(self.random);
                self.sandbox.place(pod, node);
                self.hosts[node].pods.push(pod);
            }
        }
    }

    fn save(&self) -> (Mark, Vec<Host<'a>>) {
        (self.sandbox.mark(), self.hosts.clone())
    }

    fn restore(&mut self, (mark, hosts): (Mark, Vec<Host<'a>>)) {
        self.sandbox.revert(mark);
        self.hosts = hosts;
    }

    fn verdicts(&mut self, pod: &'a Pod) -> Vec<(NodeId, Result<(), FilterFailure>)> {
        let query = self.sandbox.query(pod);
        self.nodes().into_iter().map(|node| (node, self.sandbox.check(query, node))).collect()
    }
}

#[test]
fn the_tallies_agree_with_counting_every_pod_afresh() {
    let mut kinds = HashSet::default();
    for seed in 0..150 {
        let random = Random::new(seed);
        let fixture = Fixture::new(&random, Mix::TOPOLOGY);
        let (mut trial, mut saved) = (Trial::new(&fixture, &random), Vec::new());
        for step in 0..50 {
            match random.below(8) {
                0 => saved.push(trial.save()),
                1 => saved.pop().into_iter().for_each(|state| trial.restore(state)),
                _ => trial.make_a_move(),
            }
            // A pod's tallies start when it is first asked about, which may be at any step.
            let pod = fixture.any_pod(&random);
            for (node, verdict) in trial.verdicts(pod) {
                if let Err(
                    FilterFailure::Cordoned
                    | FilterFailure::Taint(_)
                    | FilterFailure::NodeAffinity
                    | FilterFailure::Insufficient(_),
                ) = verdict
                {
                    continue;
                }
                let slow = Slow { cluster: &fixture.cluster, hosts: &trial.hosts }.check(pod, &trial.hosts[node]);
                assert_eq!(verdict, slow, "seed {seed}, step {step}, node {node}, {pod:?}");
                kinds.insert(verdict.err().as_ref().map(discriminant));
            }
        }
    }
    assert_eq!(kinds.len(), 6, "a fit and each of the five refusals must come up");
}

#[test]
fn reverting_restores_every_verdict_and_the_order_of_added_pods() {
    for seed in 0..60 {
        let random = Random::new(seed);
        let fixture = Fixture::new(&random, Mix::of(seed));
        let mut trial = Trial::new(&fixture, &random);
        (0..15).for_each(|_| trial.make_a_move());
        let survey = |trial: &mut Trial<'_>| {
            let verdicts = Vec::from_iter(trial.fixture.cluster.unbound_pods().map(|pod| trial.verdicts(pod)));
            let pods_on_node = |node| Vec::from_iter(trial.sandbox.pods_on_node(node).map(|pod| pod.name.clone()));
            (verdicts, Vec::from_iter(trial.nodes().into_iter().map(pods_on_node)), trial.sandbox.wide_domains())
        };
        let (before, saved) = (survey(&mut trial), trial.save());
        (0..30).for_each(|_| trial.make_a_move());
        assert_ne!(survey(&mut trial), before, "seed {seed}");
        trial.restore(saved);
        assert_eq!(survey(&mut trial), before, "seed {seed}");
    }
}

#[test]
fn the_packer_finds_a_node_exactly_when_one_fits() {
    let (mut placed, mut refused) = (0, 0);
    for seed in 0..150 {
        let random = Random::new(seed);
        let fixture = Fixture::new(&random, Mix::of(seed));
        let mut trial = Trial::new(&fixture, &random);
        let (mut packer, mut saved) = (Packer::over(trial.nodes()), trial.save());
        for step in 0..80 {
            let node = random.pick(&trial.nodes());
            match random.below(30) {
                0 | 1 => packer.offer(trial.add(false)),
                2 => trial.close(node),
                3..=6 => {
                    trial.remove_pod(node);
                    packer.offer(node);
                }
                7 => saved = trial.save(),
                8 if saved.1.len() == trial.hosts.len() => {
                    let changed = |id: &NodeId| {
                        let (then, now) = (&saved.1[*id], &trial.hosts[*id]);
                        then.pods != now.pods || then.node != now.node
                    };
                    trial.nodes().into_iter().filter(changed).for_each(|node| packer.offer(node));
                    trial.restore(saved.clone());
                }
                _ => {}
            }
            let pod = fixture.any_pod(&random);
            let fitting =
                Vec::from_iter(trial.verdicts(pod).into_iter().filter_map(|(id, fit)| fit.ok().and(Some(id))));
            let query = trial.sandbox.query(pod);
            match packer.place(&mut trial.sandbox, pod, query) {
                Some(node) => {
                    assert!(fitting.contains(&node), "seed {seed}, step {step}");
                    trial.hosts[node].pods.push(pod);
                    placed += 1;
                }
                None => {
                    assert_eq!(fitting, [0; 0], "seed {seed}, step {step}");
                    refused += 1;
                }
            }
        }
    }
    assert!(placed > 1000 && refused > 1000, "{placed} placed, {refused} refused");
}
