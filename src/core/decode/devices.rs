//! Decodes the kinds of `resource.k8s.io/v1`, which are those of dynamic resource allocation.
//!
//! If an object uses a field whose effect Tideline does not simulate, its model holds that field's name.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::selectors::NodeSelector;
use super::wire::{Document, List, Meta, OrDefault, Standard};
use crate::model::{self, Attribute, DeviceId, DeviceRequest, DeviceSelectors, Kind, Name, Object, Uid};

/// Returns the name of the first field that is in use.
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

impl WireAttribute {
    /// Returns `None` for a form that is not simulated, such as a list.
    fn reduce(self) -> Option<Attribute> {
        let text = self.string.map(Attribute::String).or(self.version.map(Attribute::Version));
        text.or(self.int.map(Attribute::Int)).or(self.bool.map(Attribute::Bool))
    }
}

impl Device {
    fn reduce(self, driver: &Name, pool: &Name) -> Arc<model::Device> {
        let attribute_count = self.attributes.len();
        let attributes = self.attributes.0.into_iter();
        let attributes: Box<[_]> = attributes.filter_map(|(name, value)| Some((name, value.reduce()?))).collect();
        let quantity = |(name, capacity): (Name, Capacity)| (name, capacity.value.to_string().trim_matches('"').into());
        Arc::new(model::Device {
            id: DeviceId { driver: driver.clone(), pool: pool.clone(), name: self.name },
            unmodelled: first_used([
                ("consumesCounters", !self.consumes_counters.is_empty()),
                ("taints", !self.taints.is_empty()),
                ("bindingConditions", !self.binding_conditions.is_empty()),
                ("allowMultipleAllocations", *self.allow_multiple_allocations),
                ("an attribute that is a list", attributes.len() < attribute_count),
            ]),
            attributes,
            capacity: self.capacity.0.into_iter().map(quantity).collect(),
            selector_cache: Default::default(),
        })
    }
}

impl Document for Slice {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let SliceSpec { driver, pool: OrDefault(Pool { name, generation, resource_slice_count }), node_name, devices } =
            self.spec.0;
        let node = Some(node_name.0).filter(|name| !name.is_empty());
        let devices = devices.0.into_iter().map(|device| device.reduce(&driver, &name)).collect();
        let pool = (driver, name);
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

/// A request's `exactly`, or one entry of its `firstAvailable`.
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

impl Alternative {
    fn reduce(&self, request: &Request, constraints: &[Constraint]) -> DeviceRequest {
        // A constraint applies if it names the request, names this alternative of it, or names no request at all.
        let names = [request.name.clone(), format!("{}/{}", request.name, self.name).into()];
        let applies = |constraint: &Constraint| {
            constraint.requests.is_empty() || names.iter().any(|name| constraint.requests.contains(name))
        };
        DeviceRequest {
            class: self.device_class_name.clone(),
            selectors: expressions(&self.selectors),
            count: if self.takes_all() { None } else { Some(self.count.unwrap_or(1).max(1)) },
            constraints: (0..constraints.len()).filter(|index| applies(&constraints[*index])).collect(),
        }
    }

    fn takes_all(&self) -> bool {
        *self.allocation_mode == "All"
    }

    fn has_unknown_mode(&self) -> bool {
        !["", "ExactCount", "All"].contains(&self.allocation_mode.as_str())
    }
}

impl ClaimSpec {
    fn reduce(&self) -> Arc<model::ClaimSpec> {
        let DeviceRequests { requests, constraints } = &*self.devices;
        let reduce_request = |request: &Request| {
            request.alternatives().map(|alternative| alternative.reduce(request, constraints)).collect()
        };
        let matched_attribute = |constraint: &Constraint| constraint.match_attribute.clone().unwrap_or_default();
        Arc::new(model::ClaimSpec {
            requests: requests.iter().map(reduce_request).collect(),
            matched_attributes: constraints.iter().map(matched_attribute).collect(),
            unmodelled: self.unmodelled_field(),
        })
    }

    fn unmodelled_field(&self) -> Option<Name> {
        let DeviceRequests { requests, constraints } = &*self.devices;
        let alternatives = || requests.iter().flat_map(Request::alternatives);
        // Releases of the scheduler disagree on what this does.
        let may_take_all =
            requests.iter().flat_map(|request| request.first_available.iter()).any(Alternative::takes_all);
        let has_other_constraint = constraints.iter().any(|constraint| constraint.match_attribute.is_none());
        first_used([
            ("adminAccess", alternatives().any(|alternative| *alternative.admin_access)),
            ("capacity", alternatives().any(|alternative| alternative.capacity.is_some())),
            ("allocationMode", alternatives().any(Alternative::has_unknown_mode)),
            ("allocationMode All within firstAvailable", may_take_all),
            ("a constraint other than matchAttribute", has_other_constraint),
            ("a request of an unknown form", requests.iter().any(|request| request.alternatives().next().is_none())),
        ])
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
            let exclusive = devices.0.results.0.into_iter().filter(|result| !*result.admin_access);
            let devices = exclusive
                .map(|Allocated { driver, pool, device, .. }| DeviceId { driver, pool, name: device })
                .collect();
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
