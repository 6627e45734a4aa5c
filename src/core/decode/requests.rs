//! Decodes containers, and works out a pod's effective requests as the scheduler does.

use std::collections::BTreeMap;
use std::ops::Add;

use serde::Deserialize;
use serde_json::Value;
use tideline_cloudprovider::notation::Quantity;

use super::pod::{Spec, Status};
use super::wire::{Amounts, List, OrDefault};
use crate::model::{Name, Resources};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: Name,
    restart_policy: OrDefault<Name>,
    resources: OrDefault<Requirements>,
    pub ports: List<Port>,
    restart_policy_rules: List<RestartRule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: OrDefault<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Port {
    pub container_port: OrDefault<u16>,
    pub host_port: OrDefault<u16>,
    pub protocol: OrDefault<Name>,
    #[serde(rename = "hostIP")]
    pub host_ip: OrDefault<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    pub requests: OrDefault<Amounts>,
    limits: OrDefault<Amounts>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    name: Name,
    resources: Option<Requirements>,
    allocated_resources: OrDefault<Amounts>,
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        *self.restart_policy == "Always"
    }

    pub fn may_restart_all_containers(&self) -> bool {
        self.restart_policy_rules.iter().any(|rule| *rule.action == "RestartAllContainers")
    }

    /// A limit stands in for a missing request. The API server does that for pods, but not for templates.
    fn requests(&self) -> Amounts {
        let mut requests = self.resources.requests.0.clone();
        requests.merge(&self.resources.limits, |request, _| request);
        requests
    }

    /// What the container takes up on its node. A resize frees nothing until the kubelet has applied it.
    fn reserved(&self, statuses: &BTreeMap<&Name, &ContainerStatus>, resize_infeasible: bool) -> Amounts {
        let status = statuses.get(&self.name);
        match status.and_then(|status| Some((status.resources.as_ref()?, &status.allocated_resources))) {
            Some((applied, allocated)) => reserved(self.requests(), applied, allocated, resize_infeasible),
            None => self.requests(),
        }
    }
}

/// Reads an amount in a JSON tree, where a manifest may have it as text or as a number.
pub fn quantity_in(amount: &Value) -> Option<Quantity> {
    match amount {
        Value::String(text) => text.parse().ok(),
        Value::Number(number) => number.to_string().parse().ok(),
        _ => None,
    }
}

/// Returns the largest of what the spec wants, what is applied and what is allocated. The spec does not count if the
/// resize to it is infeasible.
fn reserved(wanted: Amounts, applied: &Requirements, allocated: &Amounts, resize_infeasible: bool) -> Amounts {
    let mut reserved = if resize_infeasible { Amounts::default() } else { wanted };
    reserved.merge(&applied.requests, Ord::max);
    reserved.merge(allocated, Ord::max);
    reserved
}

/// Returns what the scheduler counts for the pod: its containers or its pod-level requests, plus its overhead.
pub(super) fn effective_requests(spec: &Spec, status: &Status) -> Resources {
    let mut total = container_requests(spec, status);
    apply_pod_level_resources(&mut total, spec, status);
    total.merge(&spec.overhead, Add::add);
    let mut requests = total.rounded();
    requests.pods = 1;
    requests
}

/// Returns the sum over the containers and sidecars, or the peak while the init containers run if that is larger.
fn container_requests(spec: &Spec, status: &Status) -> Amounts {
    let infeasible = status.resize_is_infeasible();
    let statuses = status.container_statuses.iter().chain(status.init_container_statuses.iter());
    let statuses = BTreeMap::from_iter(statuses.map(|status| (&status.name, status)));
    let mut total = Amounts::default();
    let mut init_peak = Amounts::default();
    for container in spec.init_containers.iter() {
        if container.is_sidecar() {
            total.merge(&container.reserved(&statuses, infeasible), Add::add);
        } else {
            let mut beside_earlier_sidecars = container.requests();
            // What only the sidecars request is in the total anyway.
            for (name, amount) in &mut beside_earlier_sidecars.0 {
                *amount = *amount + total.get(name).unwrap_or_default();
            }
            init_peak.merge(&beside_earlier_sidecars, Ord::max);
        }
    }
    for container in spec.containers.iter() {
        total.merge(&container.reserved(&statuses, infeasible), Add::add);
    }
    total.merge(&init_peak, Ord::max);
    total
}

/// Lets `spec.resources` override the containers' total.
fn apply_pod_level_resources(total: &mut Amounts, spec: &Spec, status: &Status) {
    let mut pod_level = spec.resources.requests.0.clone();
    if let Some(applied) = &status.resources
        && !pod_level.0.is_empty()
    {
        pod_level = reserved(pod_level, applied, &status.allocated_resources, status.resize_is_infeasible());
    }
    pod_level.0.retain(|name, _| name == "cpu" || name == "memory" || name.starts_with("hugepages-"));
    // The API server defaults a missing pod-level request to the containers' total, or else to the limit.
    // For huge pages it always takes the limit.
    total.merge(&spec.resources.limits, |from_containers, _| from_containers);
    let mut huge_pages = spec.resources.limits.0.clone();
    huge_pages.0.retain(|name, _| name.starts_with("hugepages-"));
    total.merge(&huge_pages, |_, limit| limit);
    total.merge(&pod_level, |_, for_the_pod| for_the_pod);
}
