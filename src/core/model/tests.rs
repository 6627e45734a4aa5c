//! Tests of the cluster's indexes against plain lists, and of which changes start a scan.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::random::Random;
use super::*;

const NODES: [&str; 4] = ["n0", "n1", "n2", "n3"];
const NAMESPACES: [&str; 3] = ["shop", "mail", "test"];
const KEYS: [&str; 3] = ["app", "tier", "hash"];
const VALUES: [&str; 3] = ["a", "b", "c"];
const CLAIMS: [&str; 2] = ["data", "logs"];

fn names(random: &Random, count: std::ops::RangeInclusive<usize>, choices: &[&str]) -> Vec<Name> {
    random.subset(count, choices).into_iter().map(Name::new).collect()
}

fn labels(random: &Random) -> Labels {
    random.subset(0..=3, &KEYS).into_iter().map(|key| (key, random.pick(&VALUES))).collect()
}

fn selector(random: &Random) -> Selector {
    Selector(random.several(0..=2, |_| {
        let values: Box<[Name]> = names(random, 1..=2, &VALUES).into();
        let others = [Test::NotIn(values.clone()), Test::Exists, Test::DoesNotExist, Test::Never];
        Requirement { key: random.pick(&KEYS).into(), test: random.maybe_pick(35, &others).unwrap_or(Test::In(values)) }
    }))
}

fn pod_selector(random: &Random) -> PodSelector {
    let namespace_selector = random.maybe(25, || selector(random));
    PodSelector { namespaces: names(random, 0..=2, &NAMESPACES), namespace_selector, labels: selector(random) }
}

fn identity(random: &Random) -> Identity {
    Identity { namespace: random.pick(&NAMESPACES).into(), labels: labels(random) }
}

fn random_pod(random: &Random, terms: &[PodTerm]) -> Pod {
    let name = format!("pod-{}", random.below(30));
    let requests = [("pods", 1), ("cpu", random.below(3) as i64), ("nvidia.com/gpu", random.below(2) as i64)];
    let anti_affinity = random.several(0..=2, |_| Arc::new(random.pick(terms))).into();
    let (daemon, mirror, priority) = (random.chance(20), random.chance(10), random.maybe_pick(40, &[-1, 0]));
    let claim = |_| ClaimRef { name: random.pick(&CLAIMS).into(), ephemeral: false };
    Pod {
        uid: Uid::new(&name),
        name: name.into(),
        identity: Arc::new(identity(random)),
        needs: Arc::new(Needs { requests: requests.into_iter().collect(), anti_affinity, ..Needs::default() }),
        traits: Arc::new(Traits { daemon, mirror, priority, ..Traits::default() }),
        claims: random.several(0..=2, claim).into(),
        placement: random
            .maybe(75, || Placement::Bound(random.pick(&NODES).into()))
            .unwrap_or(Placement::Unschedulable),
        created: Time::default(),
        deleted: random.maybe(15, Time::default),
    }
}

fn put_pod(cluster: &mut Cluster, pod: &Pod) -> Option<ScanTrigger> {
    cluster.insert(pod.key(), Object::Pod(pod.clone()))
}

fn put_node(cluster: &mut Cluster, node: &Node) -> Option<ScanTrigger> {
    cluster.insert(Key::global(&node.name), Object::Node(Box::new(node.clone())))
}

fn sorted<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Vec<&'a Pod> {
    let mut pods = Vec::from_iter(pods);
    pods.sort_by_key(|pod| pod.uid);
    pods
}

/// The cluster without indexes.
#[derive(Default)]
struct Plain {
    pods: BTreeMap<Uid, Pod>,
    nodes: BTreeMap<Name, Node>,
}

impl Plain {
    fn change(&mut self, cluster: &mut Cluster, random: &Random, terms: &[PodTerm]) {
        let pod = random_pod(random, terms);
        let node = Node { name: random.pick(&NODES).into(), labels: labels(random), ..Node::default() };
        match random.below(20) {
            0 => {
                self.pods.retain(|_, _| random.chance(70));
                let seen = self.pods.values().map(|pod| Cluster::digest(Kind::Pod, &pod.key(), pod.uid));
                cluster.sweep(Kind::Pod, &seen.collect());
            }
            1 => {
                self.nodes.retain(|_, _| random.chance(70));
                let seen = self.nodes.keys().map(|name| Cluster::digest(Kind::Node, &Key::global(name), pod.uid));
                cluster.sweep(Kind::Node, &seen.collect());
            }
            2 => {
                cluster.remove(Kind::Node, &Key::global(&node.name), Uid::default());
                self.nodes.remove(&node.name);
            }
            3..=5 => {
                put_node(cluster, &node);
                self.nodes.insert(node.name.clone(), node);
            }
            6 => drop(cluster.insert(Key::global(pod.namespace()), Object::Namespace(node.labels))),
            7..=9 => {
                cluster.remove(Kind::Pod, &pod.key(), pod.uid);
                self.pods.remove(&pod.uid);
            }
            _ => {
                put_pod(cluster, &pod);
                self.pods.insert(pod.uid, pod);
            }
        }
    }

    fn pods(&self, wanted: impl Fn(&Pod) -> bool) -> Vec<&Pod> {
        self.pods.values().filter(|pod| wanted(pod)).collect()
    }

    fn assert_same_nodes(&self, cluster: &Cluster) {
        assert_eq!(cluster.nodes().count(), self.nodes.len());
        assert!(cluster.slots().len() <= NODES.len());
        for name in NODES {
            let here = self.pods(|pod| pod.node().is_some_and(|node| node == name));
            assert_eq!(cluster.node(name).map(|node| &**node), self.nodes.get(name));
            assert_eq!(cluster.node_id(name).is_some(), self.nodes.contains_key(name) || !here.is_empty());
            let Some(id) = cluster.node_id(name) else { continue };
            let sum = |wanted: &dyn Fn(&Pod) -> bool| {
                let mut sum = Resources::default();
                here.iter().filter(|pod| wanted(pod)).for_each(|pod| sum.add(&pod.needs.requests));
                sum
            };
            let (slot, counts) = (&cluster.slots()[id], |pod: &Pod| pod.traits.priority != Some(-1));
            assert_eq!(sorted(cluster.pods_on(id)), here);
            assert_eq!(slot.requested, sum(&counts));
            assert_eq!(slot.expendable, sum(&|pod| !counts(pod)));
            assert_eq!(slot.mirrors, sum(&|pod| counts(pod) && pod.traits.mirror));
            assert_eq!(slot.daemons, sum(&|pod| counts(pod) && pod.traits.daemon && !pod.traits.mirror));
            assert_eq!(slot.terminating as usize, here.iter().filter(|pod| pod.deleted.is_some()).count());
        }
    }

    fn assert_same_pods(&self, cluster: &Cluster, terms: &[PodTerm]) {
        assert!(self.pods.values().all(|pod| cluster.pod(pod.uid) == Some(pod)));
        assert_eq!(sorted(cluster.unbound_pods()), self.pods(|pod| pod.node().is_none()));
        for claim in CLAIMS {
            let mut users = sorted(cluster.pods_using(&Key::new("shop", claim)));
            users.dedup();
            assert_eq!(users, self.pods(|pod| pod.namespace() == "shop" && pod.claims.iter().any(|c| c.name == claim)));
        }
        let placed = |pod: &Pod| pod.node().is_some() && !cluster.is_expendable(pod);
        for term in terms {
            let mut selected = Vec::new();
            cluster.visit_selected(&term.pods, |pod, node| {
                assert_eq!(cluster.node_id(pod.node().unwrap()), Some(node));
                selected.push(pod);
            });
            assert_eq!(sorted(selected), self.pods(|pod| placed(pod) && cluster.selects(&term.pods, &pod.identity)));
            let carries = |pod: &Pod| pod.needs.anti_affinity.iter().any(|own| **own == *term);
            let carriers = sorted(cluster.pods_carrying(term).map(|(pod, _)| pod));
            assert_eq!(carriers, self.pods(|pod| placed(pod) && carries(pod)));
            assert_eq!(cluster.anti_affinity_terms().any(|known| **known == *term), !self.pods(carries).is_empty());
        }
    }
}

#[test]
fn the_indexes_agree_with_a_plain_list_after_every_change() {
    for seed in 0..30 {
        println!("seed {seed}");
        let (random, mut cluster, mut plain) = (Random::new(seed), Cluster::default(), Plain::default());
        let terms = random.several(6..=6, |_| PodTerm { pods: pod_selector(&random), topology_key: "zone".into() });
        for step in 0..150 {
            // Terms come into use one by one, so that some indexes start on a cluster that has pods already.
            plain.change(&mut cluster, &random, &terms[..=step / 25]);
            plain.assert_same_nodes(&cluster);
            plain.assert_same_pods(&cluster, &terms);
        }
    }
}

#[test]
fn the_selector_index_misses_no_match() {
    let (random, cluster, mut index) = (Random::new(1), Cluster::default(), SelectorIndex::default());
    let selectors = random.several(200..=200, |_| pod_selector(&random));
    selectors.iter().enumerate().for_each(|(id, selector)| index.insert(selector, id));
    for pod in random.several(200..=200, |_| identity(&random)) {
        let (candidates, matches) = (index.candidates(&pod), |id: &usize| cluster.selects(&selectors[*id], &pod));
        assert!(candidates.len() < selectors.len());
        assert!(candidates.into_iter().filter(matches).eq((0..selectors.len()).filter(matches)), "{pod:?}");
    }
}

#[test]
fn a_sweep_drops_what_the_listing_lacks_and_spares_other_kinds() {
    let (mut cluster, [kept, gone]) = (Cluster::default(), ["kept", "gone"].map(|name| Key::new("shop", name)));
    for key in [&kept, &gone] {
        let pods = PodSelector::in_namespace(&key.namespace, Selector::default());
        cluster.insert(key.clone(), Object::Claim(Claim::default()));
        cluster.insert(
            key.clone(),
            Object::Budget(Budget { pods, disruptions_allowed: 0, keeps_only_a_lone_replica: false }),
        );
    }
    let seen = HashSet::from_iter([Cluster::digest(Kind::PersistentVolumeClaim, &kept, Uid::new("any"))]);
    cluster.sweep(Kind::PersistentVolumeClaim, &seen);
    assert_eq!((Vec::from_iter(cluster.storage.claims.keys()), cluster.budgets.len()), (vec![&kept], 2));
    cluster.sweep(Kind::PodDisruptionBudget, &seen);
    assert_eq!(Vec::from_iter(cluster.budgets.keys()), [&kept]);
}

#[test]
fn a_pod_triggers_a_scan_once_when_it_begins_to_wait() {
    let (mut cluster, untried) = (Cluster::default(), Pod::default());
    let waiting = Pod { placement: Placement::Unschedulable, ..Pod::default() };
    let changed = Pod { created: Time::from_seconds(1), ..waiting.clone() };
    let traits = Arc::new(Traits { priority: Some(-1), ..Traits::default() });
    let expendable = Pod { uid: Uid::new("other"), traits, ..waiting.clone() };
    let triggers = [&untried, &waiting, &waiting, &changed, &expendable].map(|pod| put_pod(&mut cluster, pod));
    assert_eq!(triggers, [None, Some(ScanTrigger::Demand), None, None, None]);
}

#[test]
fn a_node_triggers_a_scan_only_when_what_it_can_take_changes() {
    let (mut cluster, node) = (Cluster::default(), Node { name: "n".into(), ..Node::default() });
    let tainted = |effect| Node { taints: vec![Taint { effect, ..Taint::no_schedule("t") }], ..node.clone() };
    let states = [node.clone(), node.clone(), tainted(Effect::PreferNoSchedule), tainted(Effect::NoSchedule)];
    assert_eq!(
        states.map(|node| put_node(&mut cluster, &node)),
        [Some(ScanTrigger::Supply), None, None, Some(ScanTrigger::Supply)]
    );
}

#[test]
fn pods_of_one_workload_share_their_parts() {
    let mut cluster = Cluster::default();
    let uids = ["a", "b"].map(Uid::new);
    for uid in uids {
        put_pod(&mut cluster, &Pod { uid, ..Pod::default() });
    }
    let [a, b] = uids.map(|uid| cluster.pod(uid).unwrap());
    assert!(Arc::ptr_eq(&a.identity, &b.identity) && Arc::ptr_eq(&a.needs, &b.needs));
    assert!(Arc::ptr_eq(&a.traits, &b.traits));
}
