//! Decodes ProvisioningRequests, CapacityBuffers, CapacityQuotas and Volcano's PodGroups, and the objects that they
//! refer to.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::pod::Pod;
use super::selectors::LabelSelector;
use super::wire::{Amounts, Condition, Document, List, Meta, OrDefault, Standard, owner_ref};
use crate::model::{self, Kind, Name, Object, ResourceLimits, Scalable, keys};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    name: Name,
    kind: Name,
    api_group: OrDefault<Name>,
}

impl Reference {
    fn scalable(&self) -> Scalable {
        owner_ref(Some(self.api_group.as_str()).filter(|group| !group.is_empty()), &self.kind, &self.name).into()
    }
}

fn true_condition<'c>(conditions: &'c [Condition], kind: &str) -> Option<&'c Condition> {
    conditions.iter().find(|condition| condition.kind == kind && condition.status == "True")
}

fn ceilings(amounts: &Amounts) -> ResourceLimits {
    amounts.0.iter().map(|(name, amount)| (name.clone(), amount.amount_of(name))).collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PodTemplate {
    metadata: Meta,
    template: OrDefault<Pod>,
}

impl Document for PodTemplate {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let Self { metadata: meta, template: OrDefault(template) } = self;
        let template = model::PodTemplate { generation: *meta.generation, pod: template.template_of(&meta).model() };
        (meta, Some(Object::PodTemplate(Box::new(template))))
    }
}

pub(super) type Request = Standard<RequestSpec, RequestStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RequestSpec {
    pod_sets: List<PodSet>,
    provisioning_class_name: Name,
    parameters: OrDefault<Parameters>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSet {
    pod_template_ref: OrDefault<Reference>,
    count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parameters {
    no_retry: OrDefault<Name>,
    processor_instance: OrDefault<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RequestStatus {
    conditions: List<Condition>,
}

impl Document for Request {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let Self { metadata: meta, spec: OrDefault(spec), status } = self;
        let conditions = &status.conditions;
        let since = |condition: &Condition| condition.last_transition_time.map(Into::into).unwrap_or_default();
        let request = model::ProvisioningRequest {
            revision: meta.revision(),
            created: meta.created(),
            pod_sets: spec.pod_sets.iter().map(|set| (set.pod_template_ref.name.clone(), set.count)).collect(),
            no_retry: *spec.parameters.no_retry == "true",
            processor_instance: spec.parameters.processor_instance.0.clone(),
            class: spec.provisioning_class_name,
            provisioned: true_condition(conditions, "Provisioned").map(since),
            ended: meta.deletion_timestamp.is_some()
                || ["Failed", "BookingExpired"].iter().any(|kind| true_condition(conditions, kind).is_some()),
        };
        (meta, Some(Object::ProvisioningRequest(Box::new(request))))
    }
}

pub(super) type Buffer = Standard<BufferSpec, BufferStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct BufferSpec {
    provisioning_strategy: Option<Name>,
    pod_template_ref: Option<Reference>,
    scalable_ref: Option<Reference>,
    replicas: Option<u32>,
    percentage: Option<u32>,
    limits: OrDefault<Amounts>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct BufferStatus {
    pod_template_ref: Option<Reference>,
    replicas: Option<u32>,
    conditions: List<Condition>,
}

impl Document for Buffer {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let Self { metadata: meta, spec: OrDefault(spec), status: OrDefault(status) } = self;
        let is_ready = true_condition(&status.conditions, "ReadyForProvisioning").is_some();
        let buffer = model::Buffer {
            revision: meta.revision(),
            created: meta.created(),
            strategy: spec.provisioning_strategy.unwrap_or(Name::new_static(keys::ACTIVE_CAPACITY)),
            pod_template: spec.pod_template_ref.map(|template| template.name),
            scalable: spec.scalable_ref.as_ref().map(Reference::scalable),
            replicas: spec.replicas,
            percentage: spec.percentage,
            limits: ceilings(&spec.limits),
            resolved: if is_ready {
                status.pod_template_ref.map(|template| template.name).zip(status.replicas)
            } else {
                None
            },
        };
        let object = meta.deletion_timestamp.is_none().then(|| Object::Buffer(Box::new(buffer)));
        (meta, object)
    }
}

pub(super) type Quota = Standard<QuotaSpec, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct QuotaSpec {
    selector: OrDefault<LabelSelector>,
    limits: OrDefault<QuotaLimits>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QuotaLimits {
    resources: OrDefault<Amounts>,
}

impl Document for Quota {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let nodes = self.spec.selector.reduce();
        let limits = ceilings(&self.spec.limits.resources);
        let quota = model::Quota { revision: self.metadata.revision(), nodes, limits };
        (self.metadata, Some(Object::Quota(quota)))
    }
}

/// A ResourceQuota. One with scopes is ignored, because it covers only some of the namespace's pods.
pub(super) type NamespaceQuota = Standard<QuotaScopes, QuotaUsage>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct QuotaScopes {
    scopes: List<IgnoredAny>,
    scope_selector: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct QuotaUsage {
    hard: OrDefault<Amounts>,
    used: OrDefault<Amounts>,
}

impl Document for NamespaceQuota {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let Amounts(hard_limits) = &*self.status.hard;
        let remaining = hard_limits.iter().filter_map(|(key, hard)| {
            let resource = match key.as_str() {
                "pods" | "count/pods" => "pods",
                "cpu" | "memory" | "ephemeral-storage" => key,
                _ => key.strip_prefix("requests.")?,
            };
            let used = self.status.used.get(key).unwrap_or_default().amount_of(resource);
            Some((resource.into(), hard.amount_of(resource).saturating_sub(used)))
        });
        let covers_every_pod = self.spec.scopes.is_empty() && self.spec.scope_selector.is_none();
        let object = covers_every_pod.then(|| Object::NamespaceQuota(model::NamespaceQuota(remaining.collect())));
        (self.metadata, object)
    }
}

pub(super) type PodGroup = Standard<PodGroupSpec, PodGroupStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodGroupSpec {
    min_member: OrDefault<u32>,
    min_task_member: OrDefault<BTreeMap<Name, u32>>,
    sub_group_policy: List<SubgroupPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubgroupPolicy {
    label_selector: OrDefault<LabelSelector>,
    match_label_keys: List<Name>,
    sub_group_size: Option<u32>,
    min_sub_groups: OrDefault<u32>,
}

impl SubgroupPolicy {
    fn reduce(self) -> model::SubgroupPolicy {
        model::SubgroupPolicy {
            members: self.label_selector.reduce(),
            label_keys: self.match_label_keys.0,
            size: self.sub_group_size.unwrap_or(1),
            min_subgroups: self.min_sub_groups.0,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PodGroupStatus {
    succeeded: OrDefault<u32>,
}

impl Document for PodGroup {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let PodGroupSpec { min_member, min_task_member, sub_group_policy } = self.spec.0;
        let group = model::PodGroup {
            min_members: min_member.0,
            min_by_task: min_task_member.0,
            succeeded: *self.status.succeeded,
            subgroups: sub_group_policy.0.into_iter().map(SubgroupPolicy::reduce).collect(),
        };
        (self.metadata, Some(Object::PodGroup(group)))
    }
}
