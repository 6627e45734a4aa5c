//! Decodes pods and pod templates.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tideline_cloudprovider::notation::parse_duration;

use super::Progress;
use super::deletion_cost::read_deletion_cost;
use super::pod_constraints::{Affinity, AffinityTerm, SpreadConstraint, Toleration};
use super::pod_volumes::Volume;
use super::requests::{Container, ContainerStatus, Requirements, effective_requests};
use super::selectors::{NodeSelector, all_of};
use super::surge_pod::read_record;
use super::wire::{Amounts, Condition, Document, List, Meta, OrDefault, OwnerReference};
use crate::model::{
    self, Affiliation, DeviceClaimRef, Features, HashMap, HashSet, HostPort, Identity, Kind, Labels, Name, Needs,
    NodeRules, Object, Placement, SafeToEvict, Time, Traits, Uid, keys,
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
        *self.resize == "Infeasible"
            || self.condition("PodResizePending").is_some_and(|condition| *condition.reason == "Infeasible")
    }

    /// Returns the condition in which the scheduler marks the pod unschedulable.
    fn unschedulable_condition(&self) -> Option<&Condition> {
        self.condition("PodScheduled").filter(|condition| *condition.reason == "Unschedulable")
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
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
    /// Gives a pod template the name and the namespace of the object that holds it.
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
            // The affinity names the pod's own node, which would keep a DaemonSet's pods from sharing one `Needs`.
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
        if !self.spec.node_name.is_empty() {
            return Placement::Bound(self.spec.node_name.0.clone());
        }
        if !self.spec.scheduling_gates.is_empty() || *self.spec.scheduler_name == Traits::FARGATE_SCHEDULER {
            return Placement::Held;
        }
        if !self.status.nominated_node_name.is_empty() {
            return Placement::Nominated(self.status.nominated_node_name.0.clone());
        }
        let scheduled = self.status.condition("PodScheduled");
        match scheduled.map(|condition| (condition.status.as_str(), condition.reason.as_str())) {
            Some(("False", "Unschedulable")) => Placement::Unschedulable,
            // Volcano says this of a member that waits for the rest of its gang.
            Some(("False", "Schedulable" | "Undetermined")) if self.first_annotation(&keys::GANG).is_some() => {
                Placement::Unschedulable
            }
            None | Some(("False", "")) => Placement::Untried,
            Some(_) => Placement::Held,
        }
    }

    fn needs(&self) -> Needs {
        let meta = &*self.metadata;
        let spec = &*self.spec;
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
            // On the host network, the API server defaults a host port to the container port.
            let defaults_to_container_port = *port.host_port == 0 && *self.spec.host_network;
            let number = if defaults_to_container_port { *port.container_port } else { *port.host_port };
            if number == 0 {
                return None;
            }
            Some(HostPort {
                port: number,
                protocol: if port.protocol.is_empty() { "TCP".into() } else { port.protocol.0.clone() },
                ip: Some(port.host_ip.0.clone()).filter(|ip| !ip.is_empty() && ip != "0.0.0.0"),
            })
        })
    }

    /// Returns the value of the first of these annotations that is set and not empty.
    fn first_annotation(&self, keys: &[&str]) -> Option<Name> {
        keys.iter().find_map(|key| self.metadata.annotation(key).filter(|value| !value.is_empty())).map(Name::new)
    }

    /// Returns the Volcano gang and the ProvisioningRequest that the pod belongs to.
    fn affiliation(&self) -> Option<Box<Affiliation>> {
        let gang = self.first_annotation(&keys::GANG);
        let request = self.first_annotation(&keys::CONSUMED_REQUEST);
        if gang.is_none() && request.is_none() {
            return None;
        }
        let task =
            self.first_annotation(&[keys::GANG_TASK]).or_else(|| self.metadata.labels.get(keys::GANG_TASK).cloned());
        Some(Box::new(Affiliation { gang, task: task.unwrap_or_default(), request }))
    }

    fn device_claims(&self) -> Box<[DeviceClaimRef]> {
        let statuses =
            HashMap::from_iter(self.status.resource_claim_statuses.iter().map(|status| (&status.name, status)));
        let reference = |claim: &ResourceClaim| {
            let template = claim.resource_claim_template_name.0.clone();
            Some(match (&claim.resource_claim_name, statuses.get(&claim.name)) {
                (Some(name), _) => DeviceClaimRef::Named(name.clone()),
                // A status without a name says that no claim is needed.
                (None, Some(status)) => {
                    DeviceClaimRef::FromTemplate(template, Some(status.resource_claim_name.clone()?))
                }
                (None, None) => DeviceClaimRef::FromTemplate(template, None),
            })
        };
        self.spec.resource_claims.iter().filter_map(reference).collect()
    }

    /// Returns the annotation `cluster-autoscaler.kubernetes.io/NAME`.
    fn autoscaler_annotation(&self, name: &str) -> Option<&str> {
        let mut annotations = self.metadata.all_annotations();
        annotations.find(|(key, _)| key.strip_prefix(ANNOTATION_PREFIX) == Some(name)).map(|(_, value)| value)
    }

    /// Returns the first volume with local storage that the pod's annotation does not declare safe to lose.
    fn blocking_local_volume(&self) -> Option<Name> {
        let safe_to_lose = self.autoscaler_annotation("safe-to-evict-local-volumes");
        let safe_to_lose = safe_to_lose.map(|names| HashSet::from_iter(names.split(',')));
        let is_safe_to_lose = |name: &str| safe_to_lose.as_ref().is_some_and(|names| names.contains(name));
        let blocking = self.spec.volumes.iter().find(|volume| volume.is_local() && !is_safe_to_lose(&volume.name));
        blocking.map(|volume| volume.name.clone())
    }

    /// Reads the do-not-disrupt annotation, which is `true` or a duration that counts from the pod's start.
    fn do_not_disrupt_until(&self) -> Option<Time> {
        let value = self.metadata.annotation(keys::DO_NOT_DISRUPT)?;
        if value == "true" {
            return Some(Time::NEVER);
        }
        let length = parse_duration(value).ok()?;
        Some(self.status.start_time.map_or(Time::NEVER, |start| Time::from(start) + length))
    }

    fn traits(&self) -> Traits {
        let meta = &*self.metadata;
        let spec = &*self.spec;
        let annotation = |name: &str| self.autoscaler_annotation(name);
        let mirror = meta.annotation("kubernetes.io/config.mirror").is_some();
        // A mirror pod's owner is its node, which would make its traits unique.
        let owner = if mirror { None } else { meta.controller().map(OwnerReference::reduce) };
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
            do_not_disrupt_until: self.do_not_disrupt_until(),
            evict_daemon_set_pod: annotation("enable-ds-eviction").map(|value| value == "true"),
            local_volume: self.blocking_local_volume(),
            affiliation: self.affiliation(),
            replaces: meta
                .annotation(keys::SURGE_RECORD)
                .and_then(read_record)
                .map(|record| Box::new(Uid::new(&record.replaces))),
            device_claims: self.device_claims(),
            declares_spread: !spec.topology_spread_constraints.is_empty(),
            preferred_spread: spec
                .topology_spread_constraints
                .iter()
                .filter_map(SpreadConstraint::reduce_preference)
                .collect(),
            deletion_cost: read_deletion_cost(|key| meta.annotation(key)),
            nominated_and_unschedulable: spec.node_name.is_empty()
                && !self.status.nominated_node_name.is_empty()
                && self.status.unschedulable_condition().is_some(),
            ..Traits::default()
        }
    }
}

/// The stand-in for a bound pod that cannot be decoded.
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
