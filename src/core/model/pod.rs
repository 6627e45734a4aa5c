//! A pod, reduced to the fields that decisions read.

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
    /// Its PersistentVolumeClaims.
    pub claims: Box<[ClaimRef]>,
    pub placement: Placement,
    pub created: Time,
    /// Its `deletionTimestamp`, which is the end of its grace period.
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

    /// The name of the Volcano gang that it is a member of.
    pub fn gang(&self) -> Option<&Name> {
        self.traits.affiliation.as_ref()?.gang.as_ref()
    }

    /// The pod that this one replaces, if it is a surge pod.
    pub fn replaces(&self) -> Option<Uid> {
        self.traits.replaces.as_deref().copied()
    }

    /// A sort key for the scheduler's queue order: highest priority first, then oldest first.
    pub fn queue_order(&self) -> impl Ord + use<> {
        (std::cmp::Reverse(self.traits.priority), self.created, self.uid)
    }

    pub fn is_fake(&self) -> bool {
        self.placement == Placement::Fake
    }

    /// Whether it is a DaemonSet or mirror pod, which goes with its node and is never rescheduled.
    pub fn belongs_to_node(&self) -> bool {
        self.traits.daemon || self.traits.mirror
    }

    /// Whether its controller keeps it running. Any other pod is taken to be a job, which ends by itself.
    pub fn is_a_replica(&self) -> bool {
        let is_replicated =
            |owner: &OwnerRef| matches!(owner.kind.as_str(), "ReplicaSet" | "ReplicationController" | "StatefulSet");
        self.traits.owner.as_ref().is_some_and(is_replicated)
    }

    /// Whether it is so far past its deletion that only the API object can be left.
    pub fn is_long_terminating(&self, now: Time) -> bool {
        self.deleted.is_some_and(|deleted| now > deleted + self.traits.grace + Duration::from_secs(30))
    }
}

/// How far a pod has got with being scheduled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    Bound(Name),
    Nominated(Name),
    Unschedulable,
    /// No scheduler has given a verdict yet.
    #[default]
    Untried,
    /// It is gated, or waits for some other reason that a new node would not fix.
    Held,
    /// It is a fake pod. It exists only in a plan, where it holds room for pods to come.
    Fake,
}

/// A UUID in 16 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid([u64; 2]);

impl Uid {
    /// The API server only issues UUIDs. Any other text, as in a hand-written file, is hashed.
    pub fn new(text: &str) -> Self {
        const UUID_LENGTH: usize = 36;
        const FNV_PRIME: u128 = (1 << 88) + 0x13b;
        let mut digits = text.chars().filter(|c| *c != '-');
        let parsed = digits.try_fold(0u128, |sum, c| Some(sum << 4 | u128::from(c.to_digit(16)?)));
        let bits = match parsed {
            Some(bits) if text.len() == UUID_LENGTH => bits,
            _ => text.bytes().fold(1u128, |sum, byte| (sum ^ u128::from(byte)).wrapping_mul(FNV_PRIME)),
        };
        Self([(bits >> 64) as u64, bits as u64])
    }

    /// The second half, which is random in a real UUID.
    pub fn low_bits(self) -> u64 {
        self.0[1]
    }

    /// Makes a uid that depends only on this one and `number`. Its version digit is one that no real UUID has.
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
    /// Its requests, which include one pod slot.
    pub requests: Resources,
    pub rules: Arc<NodeRules>,
    /// Its host ports, sorted.
    pub ports: Box<[HostPort]>,
    pub disks: Box<[InlineDisk]>,
    pub affinity: Box<[Arc<PodTerm>]>,
    pub anti_affinity: Box<[Arc<PodTerm>]>,
    pub spread: Box<[Spread]>,
    /// It has Dynamic Resource Allocation claims.
    pub claims_devices: bool,
    /// The features that its node must declare.
    pub features: Features,
}

impl Needs {
    /// The terms of its affinity, its anti-affinity and its topology spread constraints.
    pub fn pod_terms(&self) -> impl Iterator<Item = &Arc<PodTerm>> {
        self.affinity.iter().chain(&self.anti_affinity).chain(self.spread.iter().map(|spread| &spread.term))
    }
}

/// A pod's node selector, required node affinity and tolerations: what a node's labels and taints settle.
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

    /// Whether the node matches the node selector and the node affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.selector.matches(&node.labels) && self.affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }

    /// Whether the rules may tell apart two nodes of one [`NodeProfile`](super::node::NodeProfile).
    pub fn singles_out_nodes(&self) -> bool {
        let by_label = |selector: &Selector| {
            selector.0.iter().any(|requirement| keys::PER_NODE_LABELS.contains(&requirement.key.as_str()))
        };
        let mut terms = self.affinity.iter().flat_map(|affinity| &affinity.0);
        by_label(&self.selector) || terms.any(|term| !term.name.is_empty() || by_label(&term.labels))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        !taint.blocks_scheduling() || self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// The first of the node's taints that keeps the pod off it.
    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| !self.tolerates(taint))
    }
}

/// A port that a pod takes on its node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Name,
    /// This is `None` for every address.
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

/// The pods that an affinity term or a spread constraint selects, and the key of its topology.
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

/// A `ScheduleAnyway` topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PreferredSpread {
    pub topology_key: Name,
    pub max_skew: u32,
}

/// A PersistentVolumeClaim that a pod names, in its own namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimRef {
    pub name: Name,
    /// The claim is that of a generic ephemeral volume, and is deleted with the pod.
    pub ephemeral: bool,
}

/// What decides whether a pod may cause a scale-up, and whether it may be moved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    pub owner: Option<OwnerRef>,
    pub priority: Option<i32>,
    pub never_preempts: bool,
    pub scheduler: Name,
    /// Its termination grace period.
    pub grace: Duration,
    pub scale_up_delay: Duration,
    /// It is a DaemonSet pod.
    pub daemon: bool,
    pub mirror: bool,
    pub safe_to_evict: Option<SafeToEvict>,
    /// Until when `karpenter.sh/do-not-disrupt` holds.
    pub do_not_disrupt_until: Option<Time>,
    /// The `enable-ds-eviction` annotation.
    pub evict_daemon_set_pod: Option<bool>,
    /// The first volume that would lose data, and that no annotation waives.
    pub local_volume: Option<Name>,
    pub affiliation: Option<Box<Affiliation>>,
    /// If it is a surge pod, this is the pod that it replaces.
    pub replaces: Option<Box<Uid>>,
    /// Its ResourceClaims. They are not among its needs, as the names of generated claims would keep any two pods from
    /// sharing those.
    pub device_claims: Box<[DeviceClaimRef]>,
    /// It has topology spread constraints, if only as preferences.
    pub declares_spread: bool,
    /// Those of them that are preferences.
    pub preferred_spread: Box<[PreferredSpread]>,
    pub deletion_cost: DeletionCost,
    /// Only its name and node could be decoded.
    pub unreadable: bool,
    /// The first of its lists that was too long to be kept.
    pub set_aside: Option<Box<Excess>>,
    /// Its host ports, volumes or anti-affinity were not kept, so nobody can say which pods fit beside it.
    pub hides_conflicts: bool,
    /// It is nominated to a node, and its scheduler has also called it unschedulable.
    pub nominated_and_unschedulable: bool,
}

impl Traits {
    /// EKS gives this scheduler the pods that a Fargate profile selects. Each gets a machine of its own from Fargate.
    pub const FARGATE_SCHEDULER: &str = "fargate-scheduler";
}

/// Who has set a pod's [deletion cost](keys::DELETION_COST).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum DeletionCost {
    #[default]
    Unset,
    SetByTideline(i32),
    SetByOthers,
}

/// The values of the `safe-to-evict` annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SafeToEvict {
    Yes,
    No,
    OnCompletion,
}

/// A reference to an object's controller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnerRef {
    pub kind: Name,
    pub name: Name,
    /// This is set for one of Kubernetes' own controllers, and not for a custom one of the same name.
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
