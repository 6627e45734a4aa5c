//! Predicts a group's next node from its annotations and its infrastructure template.

use std::collections::BTreeMap;

use serde_json::Value;
use tideline_cloudprovider::notation::Quantity;
use tideline_cloudprovider::{DeclaredDevices, GroupTemplate, Machine, ResourceList, Taint, TaintEffect, Zone};

use crate::annotations::Annotations;
use crate::config::ClusterApiConfig;
use crate::objects::{Object, Status, Strings};

const PREFIX: &str = "capacity.cluster-autoscaler.kubernetes.io";
const DEFAULT_MAX_PODS: i64 = 110;
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// What is known of a group's next node.
pub(crate) struct Prediction {
    pub template: GroupTemplate,
    pub devices: Vec<DeclaredDevices>,
}

/// `infrastructure` is the status of the group's infrastructure template, if that could be read.
pub(crate) fn predict(
    annotations: &mut Annotations,
    infrastructure: Option<&Status>,
    config: &ClusterApiConfig,
) -> Prediction {
    let object = annotations.object;
    let (gpus, devices) = gpus(annotations);
    let mut capacity = infrastructure.map(capacity_of).unwrap_or_default();
    capacity.extend(declared_resources(annotations).into_iter().chain(gpus));
    let volume_limits = volume_limits(annotations);
    let mut template = GroupTemplate {
        zones: vec![Zone::default()],
        labels: labels(annotations),
        taints: taints(annotations),
        declared_resources: capacity.clone(),
        ..GroupTemplate::default()
    };
    let spec = object.machine_spec().cloned().unwrap_or_default();
    if capacity.contains_key("cpu") && capacity.contains_key("memory") {
        // The planner needs some name for the type, and groups with one infrastructure template have the same nodes.
        let names = [template.labels.get(INSTANCE_TYPE), Some(&spec.infrastructure_ref.name)];
        let instance_type = names.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or(&object.metadata.name);
        capacity.entry("pods".into()).or_insert(DEFAULT_MAX_PODS);
        let machine = Machine::new(instance_type, capacity.clone(), capacity);
        template.machines.push(Machine { labels: platform_labels(infrastructure, config), volume_limits, ..machine });
    }
    template.revision = template.digest(&[&spec.infrastructure_ref.name, &spec.version]);
    Prediction { template, devices }
}

fn key(name: &str) -> String {
    format!("{PREFIX}/{name}")
}

fn amount(text: &str, resource: &str) -> Option<i64> {
    Some(text.parse::<Quantity>().ok()?.amount_of(resource)).filter(|amount| *amount >= 0)
}

/// As in Cluster Autoscaler, the template's figure for pods is not used.
fn capacity_of(infrastructure: &Status) -> ResourceList {
    let read = |(resource, quantity): (&String, &Value)| {
        let text = quantity.as_str().map_or_else(|| quantity.to_string(), Into::into);
        Some((resource.clone(), amount(&text, resource).filter(|amount| *amount > 0 && resource != "pods")?))
    };
    infrastructure.capacity.iter().filter_map(read).collect()
}

fn declared_resources(annotations: &mut Annotations) -> ResourceList {
    let declarable = [
        ("cpu", "cpu", "a quantity such as 4"),
        ("memory", "memory", "a quantity such as 16Gi"),
        ("ephemeral-disk", "ephemeral-storage", "a quantity such as 100Gi"),
        ("maxPods", "pods", "a number such as 110"),
    ];
    let read = |(name, resource, expected): (&str, &str, &str)| {
        let declared = annotations.read(&key(name), expected, |text| amount(text, resource))?;
        (declared > 0).then(|| (resource.to_owned(), declared))
    };
    declarable.into_iter().filter_map(read).collect()
}

/// A node offers its GPUs either as an extended resource or through a DRA driver.
fn gpus(annotations: &mut Annotations) -> (Option<(String, i64)>, Vec<DeclaredDevices>) {
    let count = annotations.read(&key("gpu-count"), "a whole number up to 255", |text| text.parse::<u8>().ok());
    let Some(count) = count.filter(|count| *count > 0) else { return (None, Vec::new()) };
    let given = |name| annotations.object.annotation(&key(name)).map(str::trim).filter(|value| !value.is_empty());
    let resource = given("gpu-type").map(|resource| (resource.to_owned(), count.into()));
    let devices = Vec::from_iter(given("dra-driver").map(|driver| DeclaredDevices::new(driver, "gpu", count)));
    if resource.is_none() && devices.is_empty() {
        annotations.warnings.push(format!(
            "its annotation {} is ignored; also set {} to a resource such as nvidia.com/gpu, or name a dra-driver",
            key("gpu-count"),
            key("gpu-type")
        ));
    }
    (resource, devices)
}

/// A limit of 0 means that there is none.
fn volume_limits(annotations: &mut Annotations) -> BTreeMap<String, u32> {
    let limits = annotations.read_list(&key("csi-driver"), "DRIVER=LIMIT", |entry| {
        let (driver, limit) = entry.split_once('=')?;
        Some((driver.trim().to_owned(), limit.trim().parse::<u32>().ok()?))
    });
    limits.into_iter().filter(|(_, limit)| *limit > 0).collect()
}

fn platform_labels(infrastructure: Option<&Status>, config: &ClusterApiConfig) -> Strings {
    let info = infrastructure.and_then(|status| status.node_info.as_deref()).cloned().unwrap_or_default();
    let or = |stated: String, default: &str| if stated.is_empty() { default.to_owned() } else { stated };
    Strings::from([
        ("kubernetes.io/os".into(), or(info.operating_system, "linux")),
        ("kubernetes.io/arch".into(), or(info.architecture, &config.default_architecture)),
    ])
}

fn labels(annotations: &mut Annotations) -> Strings {
    let mut labels = labels_copied_to_nodes(annotations.object);
    labels.extend(annotations.read_list(&key("labels"), "KEY=VALUE", |entry| {
        let (key, value) = entry.split_once('=').filter(|(key, _)| !key.is_empty())?;
        Some((key.trim().to_owned(), value.trim().to_owned()))
    }));
    labels
}

/// Cluster API copies a Machine's labels of these domains to its Node.
fn labels_copied_to_nodes(group: &Object) -> Strings {
    let is_copied = |key: &str| {
        let domain = key.split_once('/').map_or(key, |(domain, _)| domain);
        let is_within =
            |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        domain == "node-role.kubernetes.io"
            || is_within("node-restriction.kubernetes.io")
            || is_within("node.cluster.x-k8s.io")
    };
    let of_machines = group.spec.template.iter().flat_map(|template| template.metadata.labels.clone());
    of_machines.filter(|(key, _)| is_copied(key)).collect()
}

/// An annotated taint replaces one of the same key and effect in the Machine template.
fn taints(annotations: &mut Annotations) -> Vec<Taint> {
    let annotated = annotations.read_list(&key("taints"), "KEY=VALUE:EFFECT or KEY:EFFECT", |entry| {
        let (pair, effect) = entry.rsplit_once(':')?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let effect = TaintEffect::named(effect).filter(|_| !key.is_empty())?;
        Some(Taint { key: key.into(), value: value.into(), effect })
    });
    let of_machines = annotations.object.machine_spec().into_iter().flat_map(|spec| &spec.taints);
    let mut taints = Vec::from_iter(of_machines.filter_map(|taint| {
        Some(Taint { key: taint.key.clone(), value: taint.value.clone(), effect: TaintEffect::named(&taint.effect)? })
    }));
    taints.retain(|taint| !annotated.iter().any(|other| other.key == taint.key && other.effect == taint.effect));
    taints.extend(annotated);
    taints
}
