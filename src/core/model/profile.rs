//! How a scheduler's configuration changes its filters, and its score for resources.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Kind, Name, NodeSelector, Pod, PodSelector, PodTerm, Requirement, Resources, Selector, Spread};

/// The labels in which the pods of one StatefulSet differ.
const PER_REPLICA_LABELS: [&str; 3] =
    ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"];

/// A profile of kube-scheduler's configuration. The default is that of an unconfigured scheduler.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SchedulerProfile {
    pub disabled: Vec<Filter>,
    pub ignored_resources: Vec<Name>,
    pub ignored_resource_groups: Vec<Name>,
    pub added_affinity: Option<NodeSelector>,
    /// The constraints for pods that state none. They select nothing until they are given to a pod.
    pub default_spread: Vec<Spread>,
    pub resource_scoring: ResourceScoring,
}

/// The `scoringStrategy` of NodeResourcesFit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceScoring {
    /// The type is `MostAllocated`, and not the default, `LeastAllocated`.
    pub prefers_full_nodes: bool,
    /// The resources that count, each with its weight. If there are none, CPU and memory count equally.
    pub weights: Vec<(Name, u32)>,
}

/// The scheduler's filter plugins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    NodeUnschedulable,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeBinding,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
    DynamicResources,
    NodeDeclaredFeatures,
}

impl Filter {
    pub const ALL: [Self; 13] = [
        Self::NodeUnschedulable,
        Self::TaintToleration,
        Self::NodeAffinity,
        Self::NodePorts,
        Self::NodeResourcesFit,
        Self::VolumeRestrictions,
        Self::NodeVolumeLimits,
        Self::VolumeBinding,
        Self::VolumeZone,
        Self::PodTopologySpread,
        Self::InterPodAffinity,
        Self::DynamicResources,
        Self::NodeDeclaredFeatures,
    ];

    /// The plugin's name in a scheduler configuration.
    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

impl SchedulerProfile {
    /// Whether the filter is enabled.
    #[inline]
    pub fn runs(&self, filter: Filter) -> bool {
        !self.disabled.contains(&filter)
    }

    /// Returns what `prepare` does if the filter is enabled, and otherwise a default value that every node passes.
    pub fn if_enabled<T: Default>(&self, filter: Filter, prepare: impl FnOnce() -> T) -> T {
        if self.runs(filter) { prepare() } else { T::default() }
    }

    /// The part of a pod's requests that a node must have room for.
    pub fn checked_requests<'r>(&self, requests: &'r Resources) -> Cow<'r, Resources> {
        if !self.runs(Filter::NodeResourcesFit) {
            return Cow::Owned(Resources::default());
        }
        let mut checked_requests = Cow::Borrowed(requests);
        for (name, _) in requests.extended() {
            // Only a name with a domain is that of an extended resource.
            let Some((domain, _)) = name.split_once('/') else { continue };
            if self.ignored_resources.contains(name) || self.ignored_resource_groups.iter().any(|group| group == domain)
            {
                checked_requests.to_mut().set(name, 0);
            }
        }
        checked_requests
    }

    /// Gives a replica the default constraints. The scheduler spreads it among its controller's pods, which are taken
    /// to be those with its labels.
    pub(super) fn add_default_spread(&self, pod: &mut Pod) {
        let kind = pod.traits.owner.as_ref().and_then(|owner| owner.built_in);
        let is_replica = matches!(kind, Some(Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet));
        if self.default_spread.is_empty() || pod.traits.declares_spread || !is_replica || pod.traits.set_aside.is_some()
        {
            return;
        }
        let shared = pod.identity.labels.iter().filter(|(key, _)| !PER_REPLICA_LABELS.contains(&key.as_str()));
        let labels = Selector(shared.map(|(key, value)| Requirement::equals(key, value)).collect());
        let pods = PodSelector::in_namespace(pod.namespace(), labels);
        let for_this_pod = |spread: &Spread| {
            let term = PodTerm { pods: pods.clone(), topology_key: spread.term.topology_key.clone() };
            Spread { term: Arc::new(term), ..spread.clone() }
        };
        Arc::make_mut(&mut pod.needs).spread = self.default_spread.iter().map(for_this_pod).collect();
    }
}
