//! The daemon pods that a new node will run, and the DaemonSets whose pods it will not.
//!
//! Any tenant can create a DaemonSet. One that is charged to every new node without ever running there would make all
//! groups look full, so a DaemonSet is left out if its pod does not fit, or if real nodes show that it gets no pods.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Cluster, HashSet, Key, Kind, Name, Node, NodeId, Placement, Pod, Readiness, Resources, Time};
use crate::planner::settings::TemplateSettings;
use crate::planner::types::{Absence, Daemon};

/// A node that has been ready this long has had time to get its daemon pods.
const TIME_TO_GET_PODS: Duration = Duration::from_secs(30);
/// A DaemonSet is looked for on at most this many of the nodes that it selects.
const MAX_NODES_SEARCHED: usize = 16;

impl Daemon {
    pub(super) fn of(pod: &Pod, absence: Option<Absence>) -> Self {
        let (kind, name) = match &pod.traits.owner {
            Some(owner) => (owner.kind.clone(), owner.name.clone()),
            None => (Name::new_static("Pod"), pod.name.clone()),
        };
        Self { kind, key: Key::new(pod.namespace().clone(), name), needs: Arc::clone(&pod.needs), absence }
    }

    /// Of those that are charged to a node, the one that requests the most of this resource.
    pub fn largest<'d>(daemons: &'d [Self], resource: &str) -> Option<&'d Self> {
        let request = |daemon: &&Self| daemon.needs.requests.get(resource);
        daemons.iter().filter(|daemon| daemon.absence.is_none() && request(daemon) > 0).max_by_key(request)
    }
}

/// Real nodes, as evidence of which DaemonSets get pods. Each DaemonSet is looked into once, when first asked about.
pub(super) struct DaemonEvidence {
    nodes: Vec<NodeId>,
    /// The answers, in the order of [`Cluster::daemon_sets`].
    gets_no_pods: Vec<OnceCell<bool>>,
}

/// Works out new nodes' daemons for one scan.
pub(super) struct Daemons<'a> {
    cluster: &'a Cluster,
    settings: &'a TemplateSettings,
    now: Time,
    /// The DaemonSets that have a pod for which the scheduler finds no room.
    waiting: OnceCell<HashSet<Key>>,
}

/// What real nodes say about the daemons of a new one.
#[derive(Clone, Copy, Default)]
pub(super) struct DaemonExamples<'e> {
    /// A node of the same group, whose daemon pods have been through admission.
    pub sample: Option<NodeId>,
    pub evidence: Option<&'e DaemonEvidence>,
    /// See [`Daemons::without_a_daemon_set`].
    pub others: &'e [Pod],
}

impl<'a> Daemons<'a> {
    pub fn new(cluster: &'a Cluster, settings: &'a TemplateSettings, now: Time) -> Self {
        Self { cluster, settings, now, waiting: OnceCell::new() }
    }

    /// Picks those of `nodes` that can show whether a DaemonSet gets pods. With `--force-ds`, none can.
    pub fn evidence<'n>(&self, nodes: impl Iterator<Item = (NodeId, &'n Arc<Node>)>) -> DaemonEvidence {
        let has_had_time = |node: &Node| {
            node.readiness == Readiness::Ready
                && self.now >= node.readiness_since + TIME_TO_GET_PODS
                && !node.is_marked_for_removal()
        };
        let nodes = nodes.filter(|(_, node)| !self.settings.force_daemon_sets && has_had_time(node));
        DaemonEvidence {
            nodes: nodes.map(|(id, _)| id).collect(),
            gets_no_pods: vec![OnceCell::new(); self.cluster.daemon_sets.len()],
        }
    }

    /// The daemon pods of other controllers that all of these nodes run. Nothing announces that such a controller has
    /// gone, so they are read from live nodes at each scan and never saved.
    pub fn without_a_daemon_set(&self, samples: &[NodeId]) -> Vec<Pod> {
        let Some((first, others)) = samples.split_first() else { return Vec::new() };
        let on_every_node = self.cluster.pods_on(*first).filter(|pod| {
            comes_with_its_node(pod)
                && daemon_set_of(pod).is_none()
                && !pod.traits.mirror
                && pod.deleted.is_none()
                && !self.cluster.is_expendable(pod)
                && others.iter().all(|node| self.running_copy(pod, *node).is_some())
        });
        let unplaced = |pod: &Pod| Pod { placement: Placement::default(), claims: Box::default(), ..pod.clone() };
        let mut pods = Vec::from_iter(on_every_node.map(unplaced));
        pods.sort_unstable_by_key(|pod| pod.uid);
        pods
    }

    /// The pods that a new node will run, and the daemons that select it and will not run. Static pods take `reserved`.
    pub fn of_new_node(&self, node: &Node, reserved: &Resources, examples: DaemonExamples) -> (Vec<Pod>, Vec<Daemon>) {
        let mut pods = examples.others.to_vec();
        let mut absent = Vec::new();
        for (position, daemon) in self.cluster.daemon_sets.values().map(|set| &set.pod).enumerate() {
            if !lands_on(daemon, node) || self.cluster.is_expendable(daemon) {
                continue;
            }
            let gets_no_pods = |evidence: &DaemonEvidence| {
                *evidence.gets_no_pods[position].get_or_init(|| self.gets_no_pods(daemon, &evidence.nodes))
            };
            if !node.allocatable.holds(&daemon.needs.requests) {
                absent.push(Daemon::of(daemon, Some(Absence::TooLarge)));
            } else if examples.evidence.is_some_and(gets_no_pods) {
                absent.push(Daemon::of(daemon, Some(Absence::GetsNoPods)));
            } else {
                pods.extend(self.as_admitted(daemon, examples.sample));
            }
        }

        Self::drop_those_without_room(&mut pods, &mut absent, node, reserved);
        (pods, absent)
    }

    /// Places the pods as the scheduler would, and moves those that do not fit to `absent`.
    fn drop_those_without_room(pods: &mut Vec<Pod>, absent: &mut Vec<Daemon>, node: &Node, reserved: &Resources) {
        // The scheduler serves higher priorities first. Among equals the order is chance, and smallest first keeps
        // one large daemon from displacing all the usual ones.
        pods.sort_by_key(|pod| (Reverse(pod.traits.priority.unwrap_or(0)), pod.needs.requests.size().work().to_bits()));
        let mut free = node.allocatable.clone();
        free.subtract(reserved);
        pods.retain(|pod| {
            let fits = free.holds(&pod.needs.requests);
            if fits {
                free.subtract(&pod.needs.requests);
            } else {
                absent.push(Daemon::of(pod, Some(Absence::TooLarge)));
            }
            fits
        });
    }

    /// The pod that the daemon's controller runs on this node, unless it is being deleted.
    pub fn running_copy(&self, daemon: &Pod, node: NodeId) -> Option<&'a Pod> {
        self.copies(daemon, node).find(|pod| pod.deleted.is_none())
    }

    fn copies(&self, daemon: &Pod, node: NodeId) -> impl Iterator<Item = &'a Pod> {
        let is_a_copy = move |pod: &&Pod| {
            pod.traits.daemon && pod.traits.owner == daemon.traits.owner && pod.namespace() == daemon.namespace()
        };
        self.cluster.pods_on(node).filter(is_a_copy)
    }

    /// A running daemon pod shows what admission adds to its template: sidecars, defaults, a priority.
    fn as_admitted(&self, daemon: &Pod, sample: Option<NodeId>) -> Option<Pod> {
        let mut pod = Pod { claims: Box::default(), ..daemon.clone() };
        if let Some(running) = sample.and_then(|sample| self.running_copy(daemon, sample)) {
            if self.cluster.is_expendable(running) {
                return None;
            }
            if !pod.needs.requests.holds(&running.needs.requests) {
                pod.needs = Arc::clone(&running.needs);
            }
        }
        Some(pod)
    }

    /// Whether something that a new node would not fix, such as a quota or a missing volume, keeps its pods away.
    fn gets_no_pods(&self, daemon: &Pod, nodes: &[NodeId]) -> bool {
        let mut searched = 0;
        let mut had_room = false;
        for id in nodes {
            let slot = &self.cluster.slots()[*id];
            let Some(node) = slot.node.as_ref().filter(|node| lands_on(daemon, node)) else { continue };
            if self.copies(daemon, *id).next().is_some() {
                return false;
            }
            let mut free = node.allocatable.clone();
            free.subtract(&slot.requested);
            had_room |= free.holds(&daemon.needs.requests);
            searched += 1;
            if searched == MAX_NODES_SEARCHED {
                break;
            }
        }
        searched > 0 && (had_room || !self.waits_for_room(daemon))
    }

    fn waits_for_room(&self, daemon: &Pod) -> bool {
        let waiting = self.waiting.get_or_init(|| {
            let is_waiting = |pod: &&Pod| matches!(pod.placement, Placement::Unschedulable | Placement::Nominated(_));
            self.cluster.unbound_pods().filter(is_waiting).filter_map(daemon_set_of).collect()
        });
        daemon_set_of(daemon).is_some_and(|key| waiting.contains(&key))
    }
}

/// Whether the next node of its group may be expected to run a pod like it. Whatever its pods' annotations say, a
/// ReplicaSet or a Job puts no pod on a node for being new.
pub(in crate::planner) fn comes_with_its_node(pod: &Pod) -> bool {
    let controller = || pod.traits.owner.as_ref().and_then(|owner| owner.built_in);
    pod.belongs_to_node() && controller().is_none_or(|kind| kind == Kind::DaemonSet)
}

fn daemon_set_of(pod: &Pod) -> Option<Key> {
    let owner = pod.traits.owner.as_ref().filter(|owner| owner.built_in == Some(Kind::DaemonSet))?;
    Some(Key::new(pod.namespace().clone(), owner.name.clone()))
}

fn lands_on(daemon: &Pod, node: &Node) -> bool {
    daemon.needs.rules.selects(node) && daemon.needs.rules.untolerated(node).is_none()
}
