use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Affiliation, DeviceClaimRef, Excess, Features, Key, Kind, Labels, Name, Node, NodeSelector, PodSelector, Resources,
    Selector, Taint, Time, Toleration, keys,
};

/// A pod that has not finished. The three shared parts vary independently: a StatefulSet's pods differ in `identity`
/// alone, and a thousand one-pod Jobs may all have the same `needs`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub uid: Uid,
    pub name: Name,
    pub identity: Arc<Identity>,
    pub needs: Arc<Needs>,
    pub traits: Arc<Traits>,
    pub claims: Box<[ClaimRef]>,
    pub placement: Placement,
    pub created: Time,
    /// `deletionTimestamp`: the end of its grace period.
    pub deleted: Option<Time>,
}

impl Pod {
    pub fn namespace(&self) -> &Name {
        &self.identity.namespace
    }

    pub fn key(&self) -> Key {
        Key::new(self.namespace().clone(), self.name.clone())
    }

    pub fn node(&self) -> Option<&Name> {
        match &self.placement {
            Placement::Bound(node) => Some(node),
            _ => None,
        }
    }

    pub fn gang(&self) -> Option<&Name> {
        self.traits.affiliation.as_ref()?.gang.as_ref()
    }

    /// Highest priority first, then oldest first.
    pub fn place_in_queue(&self) -> impl Ord + use<> {
        (std::cmp::Reverse(self.traits.priority), self.created, self.uid)
    }

    pub fn is_fake(&self) -> bool {
        self.placement == Placement::Phantom
    }

    /// A DaemonSet or mirror pod: part of the node, with no life elsewhere.
    pub fn belongs_to_node(&self) -> bool {
        self.traits.daemon || self.traits.mirror
    }

    /// So far past its deletion that only the API object can be left.
    pub fn is_long_terminating(&self, now: Time) -> bool {
        self.deleted.is_some_and(|deleted| now > deleted + self.traits.grace + Duration::from_secs(30))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    Bound(Name),
    Nominated(Name),
    Unschedulable,
    /// No scheduler has given a verdict yet.
    #[default]
    Untried,
    /// Gated, or waiting for some other reason that a node would not mend.
    Held,
    /// It exists only in a plan, where it holds room for pods to come.
    Phantom,
}

/// A UUID in 16 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid([u64; 2]);

impl Uid {
    /// The API server only issues UUIDs. Any other text, as in a hand-written file, is hashed.
    pub fn new(text: &str) -> Self {
        let mut digits = text.chars().filter(|c| *c != '-');
        let uuid = digits.try_fold(0u128, |sum, c| Some(sum << 4 | u128::from(c.to_digit(16)?)));
        let fnv = || text.bytes().fold(1u128, |sum, byte| (sum ^ u128::from(byte)).wrapping_mul((1 << 88) + 0x13b));
        let bits = uuid.filter(|_| text.len() == 36).unwrap_or_else(fnv);
        Self([(bits >> 64) as u64, bits as u64])
    }

    /// For the same `number`, always the same. The digit that holds a UUID's version is one that none has.
    pub fn derived(self, number: u64) -> Self {
        Self([(self.0[0] ^ number << 16) | 0xf000, self.0[1]])
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:016x}{:016x}", self.0[0], self.0[1]);
        write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }
}

/// What selectors see of a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub namespace: Name,
    pub labels: Labels,
}

/// What the scheduler's hard filters read, apart from claims.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Needs {
    /// Includes one pod slot.
    pub requests: Resources,
    pub rules: Arc<NodeRules>,
    /// They are sorted.
    pub ports: Box<[HostPort]>,
    pub disks: Box<[InlineDisk]>,
    pub affinity: Box<[Arc<PodTerm>]>,
    pub anti_affinity: Box<[Arc<PodTerm>]>,
    pub spread: Box<[Spread]>,
    /// It has Dynamic Resource Allocation claims.
    pub claims_devices: bool,
    /// Its node must declare these.
    pub features: Features,
}

impl Needs {
    /// The terms of its affinity, its anti-affinity and its topology spread constraints.
    pub fn pod_terms(&self) -> impl Iterator<Item = &Arc<PodTerm>> {
        self.affinity.iter().chain(&self.anti_affinity).chain(self.spread.iter().map(|spread| &spread.term))
    }
}

/// The part of a pod's needs that a node's labels and taints settle.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    pub selector: Selector,
    pub affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
}

impl NodeRules {
    /// The selectors on a node's labels, of the node selector and of each affinity term.
    pub fn selectors(&self) -> impl Iterator<Item = &Selector> {
        let terms = self.affinity.iter().flat_map(|affinity| &affinity.0);
        std::iter::once(&self.selector).chain(terms.map(|term| &term.labels))
    }

    /// How many requirements a node may have to be tested against.
    pub fn requirements(&self) -> usize {
        let on_names: usize = self.affinity.iter().flat_map(|affinity| &affinity.0).map(|term| term.name.len()).sum();
        on_names + self.selectors().map(|selector| selector.0.len()).sum::<usize>()
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.selector.matches(&node.labels) && self.affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }

    /// Whether they may tell apart two nodes of one [`Profile`](super::node::NodeProfile).
    pub fn singles_out_nodes(&self) -> bool {
        let by_label = |selector: &Selector| selector.0.iter().any(|it| keys::OF_ONE_NODE.contains(&it.key.as_str()));
        let mut terms = self.affinity.iter().flat_map(|affinity| &affinity.0);
        by_label(&self.selector) || terms.any(|term| !term.name.is_empty() || by_label(&term.labels))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        !taint.repels() || self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| !self.tolerates(taint))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Name,
    /// `None` for every address.
    pub ip: Option<Name>,
}

/// A disk named in the pod itself, which two pods on one node cannot both mount.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InlineDisk {
    /// The CSI driver that attaches it, or the kind of disk where there is none.
    pub driver: Name,
    pub id: Name,
    pub shareable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub pods: PodSelector,
    pub topology_key: Name,
}

/// A `DoNotSchedule` topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub term: Arc<PodTerm>,
    pub max_skew: u32,
    pub min_domains: u32,
    pub honors_affinity: bool,
    pub honors_taints: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimRef {
    pub name: Name,
    /// From a generic ephemeral volume: it lives and dies with the pod.
    pub ephemeral: bool,
}

/// What decides whether a pod may ask for a node, and whether it may be moved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    pub owner: Option<OwnerRef>,
    pub priority: Option<i32>,
    pub never_preempts: bool,
    pub scheduler: Name,
    pub grace: Duration,
    pub scale_up_delay: Duration,
    pub daemon: bool,
    pub mirror: bool,
    pub safe_to_evict: Option<SafeToEvict>,
    /// Until when `karpenter.sh/do-not-disrupt` holds.
    pub undisturbed_until: Option<Time>,
    /// The `enable-ds-eviction` annotation.
    pub evict_daemon: Option<bool>,
    /// The first volume that would lose data, and that no annotation waives.
    pub local_volume: Option<Name>,
    pub affiliation: Option<Box<Affiliation>>,
    /// Not among its needs, which the names of generated claims would keep any two pods from sharing.
    pub device_claims: Box<[DeviceClaimRef]>,
    /// It has topology spread constraints, if only as preferences.
    pub states_spread: bool,
    /// Only its name and node could be decoded.
    pub unreadable: bool,
    /// The first of its lists that was too long to be kept.
    pub set_aside: Option<Box<Excess>>,
    /// Its host ports, volumes or anti-affinity were not kept, so nobody can say which pods fit beside it.
    pub hides_conflicts: bool,
    /// It is nominated to a node, and its scheduler has also called it unschedulable.
    pub nominated_after_refusal: bool,
}

impl Traits {
    /// EKS gives this scheduler the pods that a Fargate profile selects. Each gets a machine of its own from Fargate.
    pub const FARGATE_SCHEDULER: &str = "fargate-scheduler";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SafeToEvict {
    Yes,
    No,
    OnCompletion,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnerRef {
    pub kind: Name,
    pub name: Name,
    /// Set when it is one of Kubernetes' own controllers, and not a custom one of the same name.
    pub built_in: Option<Kind>,
}

impl OwnerRef {
    /// The kind, under a name that cannot be taken for that of one of Kubernetes' own controllers.
    pub fn distinct_kind(&self) -> &str {
        match self.kind.as_str() {
            kind if self.built_in.is_some() => kind,
            "Job" => "custom Job",
            "ReplicaSet" => "custom ReplicaSet",
            "ReplicationController" => "custom ReplicationController",
            "StatefulSet" => "custom StatefulSet",
            kind => kind,
        }
    }

    /// Whether it is a custom controller that Cluster Autoscaler looks for among the built-in ones, and so never finds.
    /// A Volcano Job is one. Cluster Autoscaler trusts a custom StatefulSet or DaemonSet.
    pub fn is_foreign(&self) -> bool {
        self.built_in.is_none() && matches!(self.kind.as_str(), "Job" | "ReplicaSet" | "ReplicationController")
    }
}
