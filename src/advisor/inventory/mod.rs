//! The cluster as it is now: one dry scan of the capture, its nodes with their prices, and its pods' controllers.

mod controllers;

use std::time::Duration;

use anyhow::Result;
use tideline_cloudprovider::{CapacityType, InstanceState};
use tideline_core::model::{Cluster, HashSet, Name, NodeId, keys};
use tideline_core::planner::{PriceSource, TypeOffer};
use tideline_input::capture::{Capture, Review};
use tideline_input::flags::Invocation;

pub use self::controllers::{Controller, Controllers};

pub struct Inventory<'a> {
    pub capture: &'a Capture,
    pub invocation: &'a Invocation,
    pub review: Review,
    pub controllers: Controllers,
    /// Every node by name, and then the groups' instances that have no node.
    pub machines: Vec<Machine>,
    is_from_scenario: bool,
}

/// Something that is paid for.
pub struct Machine {
    /// The node's name, or else the instance's id.
    pub name: Name,
    pub node: Option<NodeId>,
    /// The full name of its managed group.
    pub group: Option<Name>,
    pub instance_type: Name,
    pub zone: Name,
    /// This is `None` in a group with both kinds, if nothing says which the instance is.
    pub capacity_type: Option<CapacityType>,
    pub price_per_hour: Option<f64>,
}

impl<'a> Inventory<'a> {
    pub fn of(capture: &'a Capture, invocation: &'a Invocation, is_from_scenario: bool) -> Result<Self> {
        let mut settings = invocation.settings.planner.clone();
        // The saved state says which nodes could not be emptied lately, but not why, so all are looked at afresh.
        settings.scale_down.recheck_timeout = Duration::ZERO;
        let review = Review::of(capture, &settings, None)?;
        let controllers = Controllers::of(capture, &review.cluster);
        let machines = machines(capture, &review);
        Ok(Self { capture, invocation, review, controllers, machines, is_from_scenario })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.review.cluster
    }

    /// Whether the groups can have any of EC2's instance types.
    pub fn is_on_ec2(&self) -> bool {
        self.cluster().provider().catalog.is_some()
    }

    /// The name that people know a group by.
    pub fn short_name<'n>(&'n self, group: &'n str) -> &'n str {
        self.review.report.group_names.short(group)
    }

    /// Says where the prices came from, and what they leave out.
    pub fn describe_prices(&self) -> String {
        let [on_demand, spot] = self.review.report.spend.clone().unwrap_or_default().sources;
        // A scenario's prices reach the planner as if the cloud had given them, at a simulated time.
        let origin = |source| match source {
            PriceSource::Cloud(_) if self.is_from_scenario => "the scenario's".to_owned(),
            PriceSource::Estimate(_) => format!("taken to be {source}"),
            _ => source.to_string(),
        };
        let mut text =
            format!("{} are {}", if self.is_on_ec2() { "On-demand prices" } else { "Prices" }, origin(on_demand));
        let discount = self.invocation.settings.planner.pricing.discount;
        if discount > 0.0 {
            text += &format!(", less a discount of {}%", tideline_core::explain::rounded(100.0 * discount));
        }
        if self.is_on_ec2() && !self.cluster().overlays.is_empty() {
            text += ", as the overlays correct them";
        }
        if self.is_on_ec2() {
            text += &format!(". Spot prices are {}", origin(spot));
        }
        text + ". Only instances are counted, and no disks, network or control plane."
    }
}

fn machines(capture: &Capture, Review { cluster, planner, .. }: &Review) -> Vec<Machine> {
    let of_instance = |id: &str, name: &Name, node| {
        planner.known_instance(id).map(|known| Machine {
            name: name.clone(),
            node,
            group: Some(known.group.clone()),
            instance_type: Name::new(&known.instance.instance_type),
            zone: Name::new(&known.instance.zone),
            capacity_type: known.capacity_type,
            price_per_hour: known.price_per_hour,
        })
    };
    let mut machines = Vec::new();
    let mut registered = HashSet::default();
    for (id, node) in cluster.nodes() {
        registered.insert(node.instance.as_str());
        machines.push(of_instance(&node.instance, &node.name, Some(id)).unwrap_or_else(|| {
            let label = |keys: [&str; 2]| keys.iter().find_map(|key| node.labels.get(key)).cloned().unwrap_or_default();
            let instance_type = label([keys::INSTANCE_TYPE, keys::BETA_INSTANCE_TYPE]);
            let zone = label([keys::ZONE, keys::BETA_ZONE]);
            let capacity_type = node.capacity_type().unwrap_or(CapacityType::OnDemand);
            let offer =
                TypeOffer { instance_type: &instance_type, capacity_type, zone: &zone, group: "", template: None };
            Machine {
                name: node.name.clone(),
                node: Some(id),
                group: None,
                price_per_hour: planner.price_of_type(offer),
                capacity_type: Some(capacity_type),
                instance_type,
                zone,
            }
        }));
    }
    machines.sort_by(|one, other| one.name.cmp(&other.name));
    let instances = capture.groups.iter().flat_map(|group| &group.instances);
    let unregistered =
        instances.filter(|instance| instance.state == InstanceState::Active && !registered.contains(&*instance.id));
    machines.extend(unregistered.filter_map(|instance| of_instance(&instance.id, &Name::new(&instance.id), None)));
    machines
}
