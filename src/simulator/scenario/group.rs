//! Reads and checks a scenario's node groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tideline_cloudprovider::notation::parse_headroom;
use tideline_cloudprovider::{GroupOverrides, GroupTemplate, Machine, ResourceList, SpotShare, Taint};
use tideline_core::model::Name;
use tideline_core::text::{is_plain_word, suggestion};
use tideline_machines::{InstanceType, Setup, Volume, predict, zone};

use super::values::{Amounts, Count, Entries, List, Span, WrittenTaint};

const DEFAULT_ZONE: &str = "us-east-1a";
pub(super) const DEFAULT_BOOT_TIME: Duration = Duration::from_secs(60);

/// A checked node group, from which the cloud makes an Auto Scaling group.
#[derive(Clone)]
pub struct Group {
    pub name: Name,
    /// The bounds and the size are in capacity units, which are instances unless the group has weights.
    pub min: u32,
    pub max: u32,
    pub size: u32,
    /// What the cloud tells the planner.
    pub template: Arc<GroupTemplate>,
    pub overrides: GroupOverrides,
    pub boot_time: Duration,
    /// Whether the autoscaler's discovery finds the group.
    pub managed: bool,
    /// Whether new instances are protected from scale-in.
    pub protected: bool,
    pub az_rebalance: bool,
    pub spot: SpotShare,
    /// The timeout of the group's lifecycle hook on terminations, if it has one.
    pub lifecycle_hook: Option<Duration>,
    /// The price that a snapshot's provider gave for the group.
    pub price_per_hour: Option<f64>,
    pub real: RealNodes,
    pub outages: Vec<Outage>,
    /// The instances that the group starts with, if it comes from a snapshot.
    pub running: Vec<RunningInstance>,
}

impl Group {
    /// The name of its EKS managed node group, if it has one.
    pub fn short_name(&self) -> Option<&str> {
        self.template.labels.get(tideline_core::model::keys::EKS_NODE_GROUP).map(String::as_str)
    }
}

/// An instance that a snapshot shows running, with its Node.
#[derive(Clone)]
pub struct RunningInstance {
    pub zone: String,
    pub machine: Machine,
    pub node: serde_json::Value,
}

impl RunningInstance {
    /// The name of its Node.
    pub fn name(&self) -> Name {
        Name::new(self.node["metadata"]["name"].as_str().unwrap_or_default())
    }
}

/// How real nodes differ from what the cloud tells.
#[derive(Clone, Default)]
pub struct RealNodes {
    pub allocatable: ResourceList,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    /// This delay and the next count from when the node is ready.
    pub startup_taint_delay: Duration,
    pub device_delay: Duration,
}

/// A time in which launches go wrong.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Outage {
    pub cause: OutageCause,
    pub from: Span,
    pub until: Option<Span>,
    /// An empty list, here or in `instance_types`, means all.
    pub zones: Vec<String>,
    pub instance_types: Vec<String>,
}

/// What goes wrong with a launch during an outage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OutageCause {
    #[default]
    NoCapacity,
    Quota,
    SubnetAddresses,
    Permission,
    /// The instance launches, and no node ever registers.
    NeverJoins,
}

impl Outage {
    pub fn applies(&self, at: Duration, zone: &str, instance_type: &str) -> bool {
        let covers = |names: &[String], name: &str| names.is_empty() || names.iter().any(|known| known == name);
        let current = self.from.0 <= at && self.until.is_none_or(|until| at < until.0);
        current && covers(&self.zones, zone) && covers(&self.instance_types, instance_type)
    }

    fn check(&self, template: &GroupTemplate) -> Result<()> {
        ensure!(self.until.is_none_or(|until| until.0 > self.from.0), "an outage's `until` must be after its `from`");
        let zones: Vec<_> = template.zones.iter().map(|zone| zone.name.as_str()).collect();
        let types: Vec<_> = template.machines.iter().map(|machine| machine.instance_type.as_str()).collect();
        for (names, known) in [(&self.zones, zones), (&self.instance_types, types)] {
            if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
                bail!("an outage names {name:?}, which the group does not use{}", suggestion(name, known.into_iter()));
            }
        }
        Ok(())
    }
}

/// A group as the scenario file has it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Written {
    pub name: Name,
    instance_type: Option<String>,
    #[serde(default)]
    instance_types: List<String>,
    #[serde(default)]
    weights: Entries<Count>,
    #[serde(default)]
    resources: Amounts,
    #[serde(rename = "diskGiB")]
    disk_gib: Option<u16>,
    #[serde(default)]
    min: Count,
    max: Count,
    size: Option<Count>,
    #[serde(default)]
    zones: List<String>,
    #[serde(default)]
    labels: Entries<String>,
    #[serde(default)]
    taints: List<WrittenTaint>,
    boot_time: Option<Span>,
    managed: Option<bool>,
    /// The name of the EKS managed node group that it belongs to.
    eks_node_group: Option<String>,
    #[serde(default)]
    protected: bool,
    #[serde(default)]
    az_rebalance: bool,
    #[serde(default)]
    spot_percent: Count,
    #[serde(default)]
    on_demand_base: Count,
    lifecycle_hook: Option<Span>,
    #[serde(default)]
    options: Options,
    #[serde(default)]
    real: WrittenReal,
    #[serde(default)]
    outages: List<Outage>,
}

/// The `autoscaling-options` tags.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Options {
    scale_down_utilization_threshold: Option<f64>,
    scale_down_gpu_utilization_threshold: Option<f64>,
    scale_down_unneeded_time: Option<Span>,
    scale_down_unready_time: Option<Span>,
    ignore_daemon_sets_utilization: Option<bool>,
    max_node_provision_time: Option<Span>,
    max_node_startup_time: Option<Span>,
    headroom: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WrittenReal {
    allocatable: Amounts,
    labels: Entries<String>,
    taints: List<WrittenTaint>,
    startup_taints: List<WrittenTaint>,
    startup_taint_delay: Span,
    device_delay: Span,
}

impl Written {
    pub fn check(self) -> Result<Group> {
        ensure!(!self.name.is_empty(), "its name is empty");
        let Count(min) = self.min;
        let Count(max) = self.max;
        let Count(size) = self.size.unwrap_or(self.min);
        ensure!(min <= max, "its `min` of {min} is above its `max` of {max}");
        ensure!((min..=max).contains(&size), "its `size` of {size} must be from `min` to `max`, {min} to {max}");
        ensure!(self.spot_percent.0 <= 100, "its `spotPercent` must be from 0 to 100");
        let template = self.template()?;
        self.outages.0.iter().try_for_each(|outage| outage.check(&template))?;
        let mut labels = self.eks_labels_of_nodes();
        labels.extend(self.real.labels.0);
        let real = RealNodes {
            allocatable: self.real.allocatable.0,
            labels,
            taints: taints(&self.real.taints),
            startup_taints: taints(&self.real.startup_taints),
            startup_taint_delay: self.real.startup_taint_delay.0,
            device_delay: self.real.device_delay.0,
        };
        Ok(Group {
            name: self.name,
            min,
            max,
            size,
            template: Arc::new(template),
            overrides: self.options.check()?,
            boot_time: self.boot_time.map_or(DEFAULT_BOOT_TIME, |time| time.0),
            managed: self.managed.unwrap_or(true),
            protected: self.protected,
            az_rebalance: self.az_rebalance,
            spot: SpotShare { on_demand_base: self.on_demand_base.0, percent: self.spot_percent.0 },
            lifecycle_hook: self.lifecycle_hook.map(|timeout| timeout.0),
            real,
            price_per_hour: None,
            outages: self.outages.0,
            running: Vec::new(),
        })
    }

    fn template(&self) -> Result<GroupTemplate> {
        let mut zones: BTreeSet<_> = self.zones.0.iter().map(String::as_str).collect();
        if zones.is_empty() {
            zones.insert(DEFAULT_ZONE);
        }
        let mut template = GroupTemplate {
            revision: "1".into(),
            machines: Vec::new(),
            zones: zones.into_iter().map(|name| zone(name, region(name))).collect(),
            labels: self.eks_labels_of_template()?.into_iter().chain(self.labels.0.clone()).collect(),
            taints: taints(&self.taints),
            declared_resources: self.resources.0.clone(),
        };
        let volumes = Vec::from_iter(self.disk_gib.map(|gib| Volume::new("xvda", Some(gib.into()))));
        let setup = Setup { volumes: &volumes, capped_by_eks: self.eks_node_group.is_some(), ..Setup::default() };
        for (name, hardware) in self.hardware()? {
            let weight = self.weights.0.get(name).map_or(1, |weight| weight.0);
            ensure!(weight > 0, "the weight of {name} must be at least 1");
            template.machines.push(Machine { weight, ..predict(name.into(), &hardware, &setup, &template) });
        }
        let is_used = |name: &&String| template.machines.iter().any(|machine| machine.instance_type == **name);
        if let Some(name) = self.weights.0.keys().find(|name| !is_used(name)) {
            bail!("{name:?} has a weight and is not among its `instanceTypes`");
        }
        Ok(template)
    }

    /// The labels of a managed node group that AWS tells before any node exists.
    fn eks_labels_of_template(&self) -> Result<BTreeMap<String, String>> {
        let Some(name) = &self.eks_node_group else { return Ok(BTreeMap::new()) };
        ensure!(
            is_plain_word(name) && name.len() <= 63,
            "its `eksNodeGroup` must be a name of up to 63 letters, digits, dashes and underscores, such as workers"
        );
        let capacity_type = match (self.spot_percent.0, self.on_demand_base.0) {
            (0, _) => "ON_DEMAND",
            (100, 0) => "SPOT",
            _ => bail!("an EKS managed node group is all Spot or all on-demand; give `spotPercent` 0, or 100 alone"),
        };
        Ok(eks_labels([("nodegroup", name), ("capacityType", capacity_type)]))
    }

    /// The labels that only its nodes show. Each group has a launch template of its own, as those of eksctl do.
    fn eks_labels_of_nodes(&self) -> BTreeMap<String, String> {
        let Some(name) = &self.eks_node_group else { return BTreeMap::new() };
        let digest = name.bytes().fold(0u64, |digest, byte| digest.wrapping_mul(257).wrapping_add(byte.into()));
        eks_labels([
            ("nodegroup-image", "ami-0123456789abcdef0"),
            ("sourceLaunchTemplateId", &format!("lt-{digest:017x}")),
            ("sourceLaunchTemplateVersion", "1"),
        ])
    }

    fn hardware(&self) -> Result<Vec<(&str, InstanceType)>> {
        let names: Vec<_> = self.instance_type.iter().chain(&self.instance_types.0).map(String::as_str).collect();
        ensure!(self.instance_type.is_none() || names.len() == 1, "give `instanceType` or `instanceTypes`, not both");
        if names.is_empty() {
            let stated = ["cpu", "memory"].iter().all(|name| self.resources.0.contains_key(*name));
            ensure!(stated, "give it an `instanceType` such as m5.xlarge, or `resources` with cpu and memory");
            return Ok(vec![("custom", InstanceType::default())]);
        }
        names.into_iter().map(|name| Ok((name, hardware_of(name)?))).collect()
    }
}

pub(super) fn hardware_of(instance_type: &str) -> Result<InstanceType> {
    InstanceType::built_in(instance_type).with_context(|| {
        let known: Vec<_> = InstanceType::built_in_names().collect();
        let hint = Some(suggestion(instance_type, known.into_iter())).filter(|hint| !hint.is_empty());
        let hint = hint.as_deref().unwrap_or("; give `resources` in its place");
        format!("unknown instance type {instance_type:?}{hint}")
    })
}

impl Options {
    fn check(self) -> Result<GroupOverrides> {
        let thresholds = [self.scale_down_utilization_threshold, self.scale_down_gpu_utilization_threshold];
        let are_shares = thresholds.iter().flatten().all(|threshold| (0.0..=1.0).contains(threshold));
        ensure!(are_shares, "a utilization threshold is a share from 0 to 1, such as 0.5");
        let time = |span: Option<Span>| span.map(|span| span.0);
        Ok(GroupOverrides {
            utilization_threshold: thresholds[0],
            gpu_utilization_threshold: thresholds[1],
            unneeded_time: time(self.scale_down_unneeded_time),
            unready_time: time(self.scale_down_unready_time),
            ignore_daemonsets_utilization: self.ignore_daemon_sets_utilization,
            max_node_provision_time: time(self.max_node_provision_time),
            max_node_startup_time: time(self.max_node_startup_time),
            headroom: self.headroom.as_deref().map(parse_headroom).transpose().context("its `headroom`")?,
        })
    }
}

fn eks_labels<const N: usize>(labels: [(&str, &str); N]) -> BTreeMap<String, String> {
    labels.map(|(name, value)| (format!("eks.amazonaws.com/{name}"), value.to_owned())).into()
}

fn taints(written: &List<WrittenTaint>) -> Vec<Taint> {
    written.0.iter().map(|taint| taint.0.clone()).collect()
}

/// Returns a zone's name up to the end of its first number. That is its region, for Local Zones too.
fn region(zone: &str) -> &str {
    let number_start = zone.find(|c: char| c.is_ascii_digit()).unwrap_or(zone.len());
    let digits = zone[number_start..].bytes().take_while(u8::is_ascii_digit).count();
    &zone[..number_start + digits]
}
