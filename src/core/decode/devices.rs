//! The kinds of `resource.k8s.io/v1`. A field whose effect is not simulated is noted by its name.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::selectors::NodeSelector;
use super::wire::{Document, List, Meta, OrDefault, Standard};
use crate::model::{self, Attribute, DeviceId, DeviceRequest, DeviceSelectors, Kind, Name, Object, Uid};

/// The first field that is in use.
fn first_used<const N: usize>(fields: [(&'static str, bool); N]) -> Option<Name> {
    fields.into_iter().find(|(_, is_used)| *is_used).map(|(name, _)| Name::new_static(name))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Selectors {
    selectors: List<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    cel: OrDefault<Cel>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cel {
    expression: Name,
}

fn expressions(selectors: &[Selector]) -> DeviceSelectors {
    selectors.iter().map(|selector| selector.cel.expression.clone()).collect()
}

pub(super) type Class = Standard<Selectors, IgnoredAny>;

impl Document for Class {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        (self.metadata, Some(Object::DeviceClass(model::DeviceClass(expressions(&self.spec.selectors)))))
    }
}

pub(super) type Slice = Standard<SliceSpec, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SliceSpec {
    driver: Name,
    pool: OrDefault<Pool>,
    node_name: OrDefault<Name>,
    devices: List<Device>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: Name,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: Name,
    attributes: OrDefault<BTreeMap<Name, WireAttribute>>,
    capacity: OrDefault<BTreeMap<Name, Capacity>>,
    consumes_counters: List<IgnoredAny>,
    taints: List<IgnoredAny>,
    binding_conditions: List<IgnoredAny>,
    allow_multiple_allocations: OrDefault<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireAttribute {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Name>,
    version: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capacity {
    /// A quantity, as text or as a number.
    value: serde_json::Value,
}

impl Device {
    fn reduce(self, (driver, pool): &(Name, Name)) -> Arc<model::Device> {
        let written = self.attributes.len();
        let attribute = |(name, it): (Name, WireAttribute)| {
            let text = it.string.map(Attribute::String).or(it.version.map(Attribute::Version));
            Some((name, text.or(it.int.map(Attribute::Int)).or(it.bool.map(Attribute::Bool))?))
        };
        let attributes: Box<[_]> = self.attributes.0.into_iter().filter_map(attribute).collect();
        let quantity = |(name, it): (Name, Capacity)| (name, it.value.to_string().trim_matches('"').into());
        Arc::new(model::Device {
            id: DeviceId { driver: driver.clone(), pool: pool.clone(), name: self.name },
            unmodelled: first_used([
                ("consumesCounters", !self.consumes_counters.is_empty()),
                ("taints", !self.taints.is_empty()),
                ("bindingConditions", !self.binding_conditions.is_empty()),
                ("allowMultipleAllocations", *self.allow_multiple_allocations),
                ("an attribute that is a list", attributes.len() < written),
            ]),
            attributes,
            capacity: self.capacity.0.into_iter().map(quantity).collect(),
            verdicts: Default::default(),
        })
    }
}

impl Document for Slice {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let SliceSpec { driver, pool: OrDefault(Pool { name, generation, resource_slice_count }), node_name, devices } =
            self.spec.0;
        let (pool, node) = ((driver, name), Some(node_name.0).filter(|name| !name.is_empty()));
        let devices = devices.0.into_iter().map(|device| device.reduce(&pool)).collect();
        let slice = model::Slice { node, pool, generation, slices_in_pool: resource_slice_count, devices };
        (self.metadata, Some(Object::Slice(Box::new(slice))))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ClaimSpec {
    devices: OrDefault<DeviceRequests>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceRequests {
    requests: List<Request>,
    constraints: List<Constraint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    name: Name,
    exactly: Option<Alternative>,
    first_available: List<Alternative>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Alternative {
    name: Name,
    device_class_name: Name,
    selectors: List<Selector>,
    allocation_mode: OrDefault<Name>,
    count: Option<u32>,
    admin_access: OrDefault<bool>,
    capacity: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraint {
    requests: List<Name>,
    match_attribute: Option<Name>,
}

impl Request {
    fn alternatives(&self) -> impl Iterator<Item = &Alternative> {
        self.exactly.iter().chain(self.first_available.iter())
    }
}

impl ClaimSpec {
    fn reduce(&self) -> Arc<model::ClaimSpec> {
        let DeviceRequests { requests, constraints } = &*self.devices;
        let reduce = |request: &Request, it: &Alternative| {
            let names = [request.name.clone(), format!("{}/{}", request.name, it.name).into()];
            let binds = |at: &usize| {
                let named = &constraints[*at].requests;
                named.is_empty() || names.iter().any(|name| named.contains(name))
            };
            DeviceRequest {
                class: it.device_class_name.clone(),
                selectors: expressions(&it.selectors),
                count: (*it.allocation_mode != "All").then(|| it.count.unwrap_or(1).max(1)),
                constraints: (0..constraints.len()).filter(binds).collect(),
            }
        };
        let any = |test: fn(&Alternative) -> bool| requests.iter().flat_map(Request::alternatives).any(test);
        // Releases of the scheduler disagree on what this does.
        let may_take_all =
            requests.iter().flat_map(|it| it.first_available.iter()).any(|it| *it.allocation_mode == "All");
        Arc::new(model::ClaimSpec {
            requests: requests.iter().map(|all| all.alternatives().map(|it| reduce(all, it)).collect()).collect(),
            matched_attributes: constraints.iter().map(|it| it.match_attribute.clone().unwrap_or_default()).collect(),
            unmodelled: first_used([
                ("adminAccess", any(|it| *it.admin_access)),
                ("capacity", any(|it| it.capacity.is_some())),
                ("allocationMode", any(|it| !["", "ExactCount", "All"].contains(&it.allocation_mode.as_str()))),
                ("allocationMode All within firstAvailable", may_take_all),
                ("a constraint other than matchAttribute", constraints.iter().any(|it| it.match_attribute.is_none())),
                ("a request of an unknown form", requests.iter().any(|it| it.alternatives().next().is_none())),
            ]),
        })
    }
}

pub(super) type Claim = Standard<ClaimSpec, ClaimStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimStatus {
    allocation: Option<Allocation>,
    reserved_for: List<Consumer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    devices: OrDefault<Results>,
    node_selector: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: List<Allocated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocated {
    driver: Name,
    pool: Name,
    device: Name,
    admin_access: OrDefault<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Consumer {
    uid: Name,
}

impl Document for Claim {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let ClaimStatus { allocation, reserved_for } = self.status.0;
        let allocation = allocation.map(|Allocation { devices, node_selector }| {
            let exclusive = devices.0.results.0.into_iter().filter(|it| !*it.admin_access);
            let devices = exclusive.map(|it| DeviceId { driver: it.driver, pool: it.pool, name: it.device }).collect();
            model::Allocation { devices, nodes: node_selector.as_ref().map(NodeSelector::reduce) }
        });
        let claim = model::DeviceClaim {
            spec: self.spec.reduce(),
            allocation,
            reserved_for: reserved_for.iter().map(|consumer| Uid::new(&consumer.uid)).collect(),
            deleting: self.metadata.deletion_timestamp.is_some(),
        };
        (self.metadata, Some(Object::DeviceClaim(claim)))
    }
}

pub(super) type ClaimTemplate = Standard<TemplateSpec, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TemplateSpec {
    spec: OrDefault<ClaimSpec>,
}

impl Document for ClaimTemplate {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        (self.metadata, Some(Object::ClaimTemplate(self.spec.spec.reduce())))
    }
}
