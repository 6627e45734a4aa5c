//! A pod's effective requests, as the scheduler works them out.

use std::collections::BTreeMap;
use std::ops::Add;

use serde::Deserialize;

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

    /// A resize frees nothing until the kubelet has applied it.
    fn reserved(&self, statuses: &BTreeMap<&Name, &ContainerStatus>, resize_infeasible: bool) -> Amounts {
        let status = statuses.get(&self.name);
        match status.and_then(|status| Some((status.resources.as_ref()?, &status.allocated_resources))) {
            Some((applied, allocated)) => reserved(self.requests(), applied, allocated, resize_infeasible),
            None => self.requests(),
        }
    }
}

fn reserved(wanted: Amounts, applied: &Requirements, allocated: &Amounts, resize_infeasible: bool) -> Amounts {
    let mut reserved = if resize_infeasible { Amounts::default() } else { wanted };
    reserved.merge(&applied.requests, Ord::max);
    reserved.merge(allocated, Ord::max);
    reserved
}

pub(super) fn effective_requests(spec: &Spec, status: &Status) -> Resources {
    let infeasible = status.resize_is_infeasible();
    let statuses = status.container_statuses.iter().chain(status.init_container_statuses.iter());
    let statuses = BTreeMap::from_iter(statuses.map(|status| (&status.name, status)));
    let (mut total, mut init_peak) = (Amounts::default(), Amounts::default());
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

    let mut pod_level = spec.resources.requests.0.clone();
    if let Some(applied) = status.resources.as_ref().filter(|_| !pod_level.0.is_empty()) {
        pod_level = reserved(pod_level, applied, &status.allocated_resources, infeasible);
    }
    pod_level.0.retain(|name, _| name == "cpu" || name == "memory" || name.starts_with("hugepages-"));
    // The API server's defaults for missing pod-level requests.
    total.merge(&spec.resources.limits, |from_containers, _| from_containers);
    let mut huge_pages = spec.resources.limits.0.clone();
    huge_pages.0.retain(|name, _| name.starts_with("hugepages-"));
    total.merge(&huge_pages, |_, limit| limit);
    total.merge(&pod_level, |_, for_the_pod| for_the_pod);
    total.merge(&spec.overhead, Add::add);

    let mut requests = total.rounded();
    requests.pods = 1;
    requests
}
