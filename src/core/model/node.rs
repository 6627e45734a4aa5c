//! A node, reduced to the fields that decisions read, and taints with their tolerations.

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::{Capabilities, CapacityType, NodeMatching};

use super::{Features, Labels, Name, Resources, Time, keys};

/// A node of the cluster, or that of a template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Name,
    /// `spec.providerID`. It is empty until that is set.
    pub provider_id: Name,
    /// The Machine that Cluster API's annotations name, as `namespace/name`. It is kept only without a provider id.
    pub annotated_machine: Name,
    /// The id of its instance, if it names one. This and `gpu_type` are set by [`Self::identify`].
    pub instance: Name,
    /// The value of the provider's GPU label.
    pub gpu_type: Option<Name>,
    pub created: Time,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub features: Features,
    pub readiness: Readiness,
    /// When a condition behind `readiness` last changed.
    pub readiness_since: Time,
    pub suspended: bool,
    /// Cluster Autoscaler's annotation, or Karpenter's, forbids its removal.
    pub scale_down_disabled: bool,
    /// It has the annotation [`keys::REPLACE`].
    pub replacement_requested: bool,
    /// A `delay-deletion` annotation is present.
    pub deletion_delayed: bool,
    /// An annotation says that it is no longer the autoscaler's concern.
    pub disowned: bool,
    pub removal_record: Option<RemovalRecord>,
    /// Only its name and provider id could be decoded.
    pub unreadable: bool,
    /// The storage classes for which a template node will publish capacity of its own. It is empty on a real node.
    pub expected_storage: Box<[Name]>,
}

/// What selectors and tolerations see of a node, other than its name. A group's nodes mostly share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NodeProfile {
    labels: Labels,
    taints: Vec<Taint>,
    unschedulable: bool,
}

impl From<&Node> for NodeProfile {
    fn from(node: &Node) -> Self {
        Self {
            labels: node.labels.filtered(|key, _| !keys::PER_NODE_LABELS.contains(&key.as_str())),
            taints: node.taints.iter().filter(|taint| taint.blocks_scheduling()).cloned().collect(),
            unschedulable: node.unschedulable,
        }
    }
}

/// What the node's conditions say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    #[default]
    NotReady,
    /// The kubelet has stopped reporting.
    Unreachable,
}

/// What a removal changed on a node besides the taint, so that anyone can undo exactly that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemovalRecord {
    pub version: u32,
    pub cordoned: bool,
    pub excluded_from_load_balancers: bool,
}

impl Node {
    /// Fills in the fields that depend on the provider. A cluster does this for every node that it takes in.
    pub fn identify(&mut self, provider: &Capabilities) {
        self.instance = self.instance_by(provider.matching);
        self.gpu_type = self.labels.get(&provider.gpu_label).cloned();
    }

    /// The id of the instance that it names under this rule. It is empty if there is none.
    pub fn instance_by(&self, matching: NodeMatching) -> Name {
        if self.provider_id.is_empty() && matching == NodeMatching::ClusterApi {
            return self.annotated_machine.clone();
        }
        let instance = matching.instance_id(&self.provider_id);
        // A clone shares the text, which is long on some clouds.
        if instance == self.provider_id.as_str() { self.provider_id.clone() } else { Name::new(instance) }
    }

    pub fn taint(&self, key: &str) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.key == key)
    }

    /// How many of the [`keys::EXIT_TAINTS`] it has.
    pub fn exit_taints(&self) -> u8 {
        self.taints.iter().filter(|taint| keys::EXIT_TAINTS.contains(&taint.key.as_str())).count() as u8
    }

    pub fn is_marked_for_removal(&self) -> bool {
        self.taint(keys::TO_BE_DELETED_TAINT).is_some()
    }

    /// Whether a label with this value identifies the node, as those of local storage drivers do.
    pub fn is_named_by(&self, value: &str) -> bool {
        /// A shorter name could be part of a value by chance.
        const DISTINCTIVE_LENGTH: usize = 8;
        let host = self.name.split('.').next().unwrap_or_default();
        let is_in_value = |name: &str| value == name || (name.len() >= DISTINCTIVE_LENGTH && value.contains(name));
        [self.name.as_str(), host, self.instance.as_str()].into_iter().any(|name| !name.is_empty() && is_in_value(name))
    }

    /// Whether it is Spot or on-demand, if a label says so.
    pub fn capacity_type(&self) -> Option<CapacityType> {
        keys::CAPACITY_LABELS.iter().find_map(|key| match self.labels.get(key)?.as_str() {
            "SPOT" | "spot" => Some(CapacityType::Spot),
            "ON_DEMAND" | "on-demand" => Some(CapacityType::OnDemand),
            _ => None,
        })
    }

    pub fn is_virtual(&self) -> bool {
        self.labels.get("type").is_some_and(|kind| kind == "virtual-kubelet")
    }
}

/// One of a node's `spec.taints`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Effect,
}

/// A taint's effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    #[serde(other)]
    Unknown,
}

impl Taint {
    pub const fn no_schedule(key: &'static str) -> Self {
        Self { key: Name::new_static(key), value: Name::new_static(""), effect: Effect::NoSchedule }
    }

    /// Whether a well-known agent puts it on nodes that it is about to drain, reboot or replace.
    pub fn announces_disruption(&self) -> bool {
        const PREFIXES: [&str; 6] = [
            "aws-node-termination-handler/",
            "karpenter.sh/disrupt",
            "weave.works/kured",
            "medik8s.io/",
            "node.kubernetes.io/out-of-service",
            "node.cluster.x-k8s.io/outdated-revision",
        ];
        let is_an_eks_upgrade = self.key == keys::EKS_NODE_GROUP && self.value == "unschedulable";
        is_an_eks_upgrade || PREFIXES.iter().any(|prefix| self.key.starts_with(prefix))
    }

    /// Whether the taint keeps off pods that do not tolerate it.
    pub fn blocks_scheduling(&self) -> bool {
        matches!(self.effect, Effect::NoSchedule | Effect::NoExecute)
    }
}

impl From<&tideline_cloudprovider::Taint> for Taint {
    fn from(taint: &tideline_cloudprovider::Taint) -> Self {
        use tideline_cloudprovider::TaintEffect;
        let effect = match taint.effect {
            TaintEffect::NoSchedule => Effect::NoSchedule,
            TaintEffect::PreferNoSchedule => Effect::PreferNoSchedule,
            TaintEffect::NoExecute => Effect::NoExecute,
        };
        Self { key: Name::new(&taint.key), value: Name::new(&taint.value), effect }
    }
}

/// One of a pod's `spec.tolerations`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// An empty key matches any key.
    pub key: Name,
    pub test: TolerationTest,
    pub effect: Option<Effect>,
}

/// A toleration's operator and value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TolerationTest {
    Equal(Name),
    Exists,
    Greater(i64),
    Less(i64),
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let matches_effect = self.effect.is_none_or(|effect| effect == taint.effect);
        matches_effect && (self.key.is_empty() || self.key == taint.key) && self.test.passes(&taint.value)
    }
}

impl TolerationTest {
    fn passes(&self, value: &Name) -> bool {
        match self {
            Self::Equal(wanted) => wanted == value,
            Self::Exists => true,
            Self::Greater(bound) => value.parse::<i64>().is_ok_and(|number| number > *bound),
            Self::Less(bound) => value.parse::<i64>().is_ok_and(|number| number < *bound),
        }
    }
}
