//! Pods and pod templates.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tideline_cloudprovider::notation::parse_duration;

use super::Progress;
use super::requests::{Container, ContainerStatus, Requirements, effective_requests};
use super::selectors::{LabelSelector, NodeSelector, all_of, distinct};
use super::wire::{Amounts, Condition, Document, List, Meta, OrDefault, OwnerReference};
use crate::model::{
    self, Affiliation, ClaimRef, DeviceClaimRef, Effect, Features, HashMap, HashSet, HostPort, Identity, InlineDisk,
    Kind, Labels, Name, Needs, NodeRules, Object, Placement, PodSelector, PodTerm, Requirement, SafeToEvict, Selector,
    Spread, Test, TolerationTest, Traits, keys,
};

const ANNOTATION_PREFIX: &str = "cluster-autoscaler.kubernetes.io/";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Pod {
    pub metadata: OrDefault<Meta>,
    pub spec: OrDefault<Spec>,
    status: OrDefault<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub node_name: OrDefault<Name>,
    scheduler_name: OrDefault<Name>,
    priority: Option<i32>,
    preemption_policy: OrDefault<Name>,
    termination_grace_period_seconds: Option<i64>,
    pub host_network: OrDefault<bool>,
    host_users: Option<bool>,
    pub containers: List<Container>,
    pub init_containers: List<Container>,
    pub resources: OrDefault<Requirements>,
    pub overhead: OrDefault<Amounts>,
    node_selector: Labels,
    affinity: OrDefault<Affinity>,
    tolerations: List<Toleration>,
    topology_spread_constraints: List<SpreadConstraint>,
    volumes: List<Volume>,
    scheduling_gates: List<IgnoredAny>,
    resource_claims: List<ResourceClaim>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceClaim {
    name: Name,
    resource_claim_name: Option<Name>,
    resource_claim_template_name: OrDefault<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    phase: OrDefault<Name>,
    nominated_node_name: OrDefault<Name>,
    conditions: List<Condition>,
    resource_claim_statuses: List<ResourceClaim>,
    resize: OrDefault<Name>,
    start_time: Option<jiff::Timestamp>,
    pub container_statuses: List<ContainerStatus>,
    pub init_container_statuses: List<ContainerStatus>,
    pub resources: Option<Requirements>,
    pub allocated_resources: OrDefault<Amounts>,
}

impl Status {
    pub fn resize_is_infeasible(&self) -> bool {
        *self.resize == "Infeasible" || self.condition("PodResizePending").is_some_and(|c| *c.reason == "Infeasible")
    }

    /// The condition in which its scheduler calls it unschedulable.
    fn unschedulable_condition(&self) -> Option<&Condition> {
        self.condition("PodScheduled").filter(|condition| *condition.reason == "Unschedulable")
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: OrDefault<Required<Option<NodeSelector>>>,
    pod_affinity: OrDefault<Required<List<AffinityTerm>>>,
    pod_anti_affinity: OrDefault<Required<List<AffinityTerm>>>,
}

#[derive(Default, Deserialize)]
struct Required<T: Default> {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AffinityTerm {
    label_selector: Option<LabelSelector>,
    namespaces: List<Name>,
    namespace_selector: Option<LabelSelector>,
    topology_key: Name,
    match_label_keys: List<Name>,
    mismatch_label_keys: List<Name>,
}

impl AffinityTerm {
    fn reduce(&self, meta: &Meta) -> Arc<PodTerm> {
        let mut labels = LabelSelector::reduce_nullable(self.label_selector.as_ref());
        // The API server folds them in once, and the scheduler ignores later changes to the pod's labels.
        if !meta.is_stored() {
            merge_label_keys(&mut labels, &self.match_label_keys, &meta.labels, Test::In);
            merge_label_keys(&mut labels, &self.mismatch_label_keys, &meta.labels, Test::NotIn);
        }
        let namespace_selector = self.namespace_selector.as_ref().map(LabelSelector::reduce);
        let pods = if self.namespaces.is_empty() && namespace_selector.is_none() {
            PodSelector::in_namespace(&meta.namespace, labels)
        } else {
            PodSelector { namespaces: distinct(&self.namespaces).into(), namespace_selector, labels }
        };
        Arc::new(PodTerm { pods, topology_key: self.topology_key.clone() })
    }
}

/// Narrows `selector` by the pod's own value of each key, unless the API server has done so already.
fn merge_label_keys(selector: &mut Selector, keys: &[Name], own: &Labels, test: fn(Box<[Name]>) -> Test) {
    if keys.is_empty() {
        return;
    }
    let mut present = HashSet::from_iter(selector.0.iter().cloned());
    for key in keys {
        if let Some(value) = own.get(key) {
            let requirement = Requirement { key: key.clone(), test: test([value.clone()].into()) };
            if present.insert(requirement.clone()) {
                selector.0.push(requirement);
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SpreadConstraint {
    max_skew: u32,
    min_domains: Option<u32>,
    topology_key: Name,
    when_unsatisfiable: OrDefault<Name>,
    label_selector: Option<LabelSelector>,
    match_label_keys: List<Name>,
    node_affinity_policy: OrDefault<Name>,
    node_taints_policy: OrDefault<Name>,
}

impl SpreadConstraint {
    pub fn reduce(&self, meta: &Meta) -> Option<Spread> {
        if *self.when_unsatisfiable == "ScheduleAnyway" {
            return None;
        }
        let mut labels = LabelSelector::reduce_nullable(self.label_selector.as_ref());
        merge_label_keys(&mut labels, &self.match_label_keys, &meta.labels, Test::In);
        // Unlike in affinity, an empty selector counts no pod.
        let labels = if labels.0.is_empty() { Selector::nothing() } else { labels };
        let pods = PodSelector::in_namespace(&meta.namespace, labels);
        Some(Spread {
            term: Arc::new(PodTerm { pods, topology_key: self.topology_key.clone() }),
            max_skew: self.max_skew,
            min_domains: self.min_domains.unwrap_or(1),
            honors_affinity: *self.node_affinity_policy != "Ignore",
            honors_taints: *self.node_taints_policy == "Honor",
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: OrDefault<Name>,
    operator: OrDefault<Name>,
    value: OrDefault<Name>,
    effect: OrDefault<Name>,
}

impl Toleration {
    /// `None` for one that matches nothing.
    fn reduce(&self) -> Option<model::Toleration> {
        let test = match self.operator.as_str() {
            "" | "Equal" => TolerationTest::Equal(self.value.0.clone()),
            "Exists" => TolerationTest::Exists,
            "Gt" => TolerationTest::Greater(self.value.parse().ok()?),
            "Lt" => TolerationTest::Less(self.value.parse().ok()?),
            _ => return None,
        };
        let effect = match self.effect.as_str() {
            "" => None,
            "NoSchedule" => Some(Effect::NoSchedule),
            "NoExecute" => Some(Effect::NoExecute),
            _ => return None,
        };
        Some(model::Toleration { key: self.key.0.clone(), test, effect })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: Name,
    host_path: Option<IgnoredAny>,
    empty_dir: Option<EmptyDir>,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
    aws_elastic_block_store: Option<Disk>,
    gce_persistent_disk: Option<Disk>,
    iscsi: Option<Disk>,
    rbd: Option<Disk>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: OrDefault<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Disk {
    #[serde(alias = "volumeID", alias = "pdName", alias = "iqn", alias = "image")]
    id: Name,
    pool: OrDefault<Name>,
    read_only: OrDefault<bool>,
}

impl Volume {
    fn is_local(&self) -> bool {
        self.host_path.is_some() || self.empty_dir.as_ref().is_some_and(|dir| *dir.medium != "Memory")
    }

    fn claim(&self, pod: &Name) -> Option<ClaimRef> {
        let named = self.persistent_volume_claim.as_ref().map(|claim| (claim.claim_name.clone(), false));
        let generated = || self.ephemeral.map(|_| (format!("{pod}-{}", self.name).into(), true));
        named.or_else(generated).map(|(name, ephemeral)| ClaimRef { name, ephemeral })
    }

    fn disk(&self) -> Option<InlineDisk> {
        if let Some(disk) = &self.aws_elastic_block_store {
            return Some(InlineDisk { driver: keys::EBS_DRIVER.into(), id: disk.id.clone(), shareable: false });
        }
        let kinds = [("gce-pd", &self.gce_persistent_disk), ("iscsi", &self.iscsi), ("rbd", &self.rbd)];
        let (driver, disk) = kinds.into_iter().find_map(|(kind, disk)| Some((kind.into(), disk.as_ref()?)))?;
        // Only Ceph's disks have a pool, and the API server fills in its default.
        let pool = if disk.pool.is_empty() { "rbd" } else { &disk.pool };
        Some(InlineDisk { driver, id: format!("{pool}/{}", disk.id).into(), shareable: *disk.read_only })
    }
}

impl Document for Pod {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let finished = matches!(self.status.phase.as_str(), "Succeeded" | "Failed");
        let object = (!finished).then(|| Object::Pod(self.model()));
        let progress = match self.status.unschedulable_condition() {
            Some(unschedulable_condition) => Progress::UnschedulableSince(
                unschedulable_condition.last_transition_time.map(Into::into).unwrap_or_default(),
            ),
            None if self.status.condition("Ready").is_some_and(|condition| condition.status == "True") => {
                Progress::Ready
            }
            None => Progress::Other,
        };
        (Meta { progress, ..self.metadata.0 }, object)
    }
}

impl Pod {
    /// A template, with the name and the namespace of the object that holds it.
    pub fn template_of(mut self, holder: &Meta) -> Self {
        self.metadata.0.name = holder.name.clone();
        self.metadata.0.namespace = holder.namespace.clone();
        self
    }

    pub fn model(&self) -> model::Pod {
        let meta = &*self.metadata;
        let traits = self.traits();
        let mut needs = self.needs();
        if traits.daemon && !self.spec.node_name.is_empty() {
            // It names the pod's own node, which would keep every daemon pod from sharing its needs.
            Arc::make_mut(&mut needs.rules).affinity = None;
        }
        model::Pod {
            uid: meta.uid(),
            name: meta.name.clone(),
            identity: Arc::new(Identity { namespace: meta.namespace.0.clone(), labels: meta.labels.clone() }),
            needs: Arc::new(needs),
            traits: Arc::new(traits),
            claims: self.spec.volumes.iter().filter_map(|volume| volume.claim(&meta.name)).collect(),
            placement: self.placement(),
            created: meta.created(),
            deleted: meta.deletion_timestamp.map(Into::into),
        }
    }

    fn placement(&self) -> Placement {
        let verdict = self.status.condition("PodScheduled").map(|c| (c.status.as_str(), c.reason.as_str()));
        match verdict {
            _ if !self.spec.node_name.is_empty() => Placement::Bound(self.spec.node_name.0.clone()),
            _ if !self.spec.scheduling_gates.is_empty() => Placement::Held,
            _ if *self.spec.scheduler_name == Traits::FARGATE_SCHEDULER => Placement::Held,
            _ if !self.status.nominated_node_name.is_empty() => {
                Placement::Nominated(self.status.nominated_node_name.0.clone())
            }
            Some(("False", "Unschedulable")) => Placement::Unschedulable,
            // Volcano says this of a member that waits for the rest of its gang.
            Some(("False", "Schedulable" | "Undetermined")) if self.annotation(&keys::GANG).is_some() => {
                Placement::Unschedulable
            }
            None | Some(("False", "")) => Placement::Untried,
            Some(_) => Placement::Held,
        }
    }

    fn needs(&self) -> Needs {
        let (meta, spec) = (&*self.metadata, &*self.spec);
        let terms = |terms: &[AffinityTerm]| terms.iter().map(|term| term.reduce(meta)).collect();
        let mut ports: Box<[_]> = self.host_ports().collect();
        ports.sort_unstable();
        Needs {
            requests: effective_requests(spec, &self.status),
            rules: Arc::new(NodeRules {
                selector: all_of(&spec.node_selector),
                affinity: spec.affinity.node_affinity.required.as_ref().map(NodeSelector::reduce),
                tolerations: spec.tolerations.iter().filter_map(Toleration::reduce).collect(),
            }),
            ports,
            disks: spec.volumes.iter().filter_map(Volume::disk).collect(),
            affinity: terms(&spec.affinity.pod_affinity.required),
            anti_affinity: terms(&spec.affinity.pod_anti_affinity.required),
            spread: spec.topology_spread_constraints.iter().filter_map(|spread| spread.reduce(meta)).collect(),
            claims_devices: !spec.resource_claims.is_empty(),
            features: self.required_features(),
        }
    }

    fn required_features(&self) -> Features {
        let spec = &*self.spec;
        let mut containers = spec.containers.iter().chain(spec.init_containers.iter());
        let features = [
            containers.any(Container::may_restart_all_containers).then_some(Features::RESTART_ALL_CONTAINERS),
            (*spec.host_network && spec.host_users == Some(false)).then_some(Features::USER_NAMESPACE_ON_HOST_NETWORK),
        ];
        features.into_iter().flatten().collect()
    }

    fn host_ports(&self) -> impl Iterator<Item = HostPort> {
        let sidecars = self.spec.init_containers.iter().filter(|container| container.is_sidecar());
        self.spec.containers.iter().chain(sidecars).flat_map(|container| container.ports.iter()).filter_map(|port| {
            let on_host =
                if *port.host_port == 0 && *self.spec.host_network { port.container_port.0 } else { port.host_port.0 };
            (on_host > 0).then(|| HostPort {
                port: on_host,
                protocol: if port.protocol.is_empty() { "TCP".into() } else { port.protocol.0.clone() },
                ip: Some(port.host_ip.0.clone()).filter(|ip| !ip.is_empty() && ip != "0.0.0.0"),
            })
        })
    }

    /// The first that it has.
    fn annotation(&self, keys: &[&str]) -> Option<Name> {
        keys.iter().find_map(|key| self.metadata.annotation(key).filter(|value| !value.is_empty())).map(Name::new)
    }

    fn affiliation(&self) -> Option<Box<Affiliation>> {
        let (gang, request) = (self.annotation(&keys::GANG), self.annotation(&keys::CONSUMED_REQUEST));
        let label = || self.metadata.labels.get(keys::GANG_TASK).cloned();
        let task = || self.annotation(&[keys::GANG_TASK]).or_else(label).unwrap_or_default();
        (gang.is_some() || request.is_some()).then(|| Box::new(Affiliation { gang, task: task(), request }))
    }

    fn device_claims(&self) -> Box<[DeviceClaimRef]> {
        let statuses = HashMap::from_iter(self.status.resource_claim_statuses.iter().map(|it| (&it.name, it)));
        let reference = |claim: &ResourceClaim| {
            let template = claim.resource_claim_template_name.0.clone();
            Some(match (&claim.resource_claim_name, statuses.get(&claim.name)) {
                (Some(name), _) => DeviceClaimRef::Named(name.clone()),
                // A status without a name says that no claim is needed.
                (None, Some(made)) => DeviceClaimRef::FromTemplate(template, Some(made.resource_claim_name.clone()?)),
                (None, None) => DeviceClaimRef::FromTemplate(template, None),
            })
        };
        self.spec.resource_claims.iter().filter_map(reference).collect()
    }

    fn traits(&self) -> Traits {
        let (meta, spec) = (&*self.metadata, &*self.spec);
        let annotation = |name: &str| {
            let found = meta.annotations.0.0.iter().find(|(key, _)| key.strip_prefix(ANNOTATION_PREFIX) == Some(name));
            found.map(|(_, value)| value.as_str())
        };
        let waived = annotation("safe-to-evict-local-volumes").map(|names| HashSet::from_iter(names.split(',')));
        let waived = |volume: &Name| waived.as_ref().is_some_and(|names| names.contains(volume.as_str()));
        let mirror = meta.annotation("kubernetes.io/config.mirror").is_some();
        // A mirror pod's owner is its node, which would make its traits unique.
        let owner = meta.controller().filter(|_| !mirror).map(OwnerReference::reduce);
        Traits {
            daemon: owner.as_ref().is_some_and(|owner| owner.kind == "DaemonSet")
                || annotation("daemonset-pod") == Some("true"),
            owner,
            mirror,
            priority: spec.priority,
            never_preempts: *spec.preemption_policy == "Never",
            scheduler: if spec.scheduler_name.is_empty() {
                "default-scheduler".into()
            } else {
                spec.scheduler_name.0.clone()
            },
            grace: Duration::from_secs(spec.termination_grace_period_seconds.unwrap_or(30).max(0) as u64),
            scale_up_delay: annotation("pod-scale-up-delay")
                .and_then(|text| parse_duration(text).ok())
                .unwrap_or_default(),
            safe_to_evict: match annotation("safe-to-evict") {
                Some("true") => Some(SafeToEvict::Yes),
                Some("false") => Some(SafeToEvict::No),
                Some("on-completion") => Some(SafeToEvict::OnCompletion),
                _ => None,
            },
            undisturbed_until: meta.annotation(keys::DO_NOT_DISRUPT).and_then(|value| match value {
                "true" => Some(model::Time::NEVER),
                _ => {
                    let (length, start) = (parse_duration(value).ok()?, self.status.start_time);
                    Some(start.map_or(model::Time::NEVER, |start| model::Time::from(start) + length))
                }
            }),
            evict_daemon: annotation("enable-ds-eviction").map(|value| value == "true"),
            local_volume: spec.volumes.iter().find(|v| v.is_local() && !waived(&v.name)).map(|v| v.name.clone()),
            affiliation: self.affiliation(),
            device_claims: self.device_claims(),
            states_spread: !spec.topology_spread_constraints.is_empty(),
            nominated_after_refusal: spec.node_name.is_empty()
                && !self.status.nominated_node_name.is_empty()
                && self.status.unschedulable_condition().is_some(),
            ..Traits::default()
        }
    }
}

pub(super) fn unreadable(meta: &Meta, node: Name) -> Object {
    Object::Pod(model::Pod {
        uid: meta.uid(),
        name: meta.name.clone(),
        identity: Arc::new(Identity { namespace: meta.namespace.0.clone(), labels: Labels::default() }),
        traits: Arc::new(Traits { unreadable: true, ..Traits::default() }),
        placement: Placement::Bound(node),
        ..model::Pod::default()
    })
}
