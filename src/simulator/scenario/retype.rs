//! Gives a group other instance types, and takes away the nodes that it starts with.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tideline_cloudprovider::{Machine, ResourceList};
use tideline_core::model::{HashSet, Name, keys};
use tideline_machines::{InstanceType, Os, Setup, predict};

use super::group::hardware_of;
use super::{Group, Role, Scenario};

const STORAGE: &str = "ephemeral-storage";
const PODS: &str = "pods";

impl Group {
    /// Returns the group as it would be with these instance types, and without nodes. Its disk, its operating system
    /// and any raised limit on pods stay as they are.
    pub fn retyped(&self, instance_types: &[impl AsRef<str>]) -> Result<Self> {
        ensure!(!instance_types.is_empty(), "give at least one instance type");
        let old = &self.template.machines[0];
        // The new types have no weights, so the bounds are now in instances.
        let [min, max] = [self.min, self.max].map(|units| units.div_ceil(old.weight.max(1)));
        let mut group = Self {
            name: self.name.clone(),
            min,
            max,
            size: min,
            template: Arc::clone(&self.template),
            overrides: self.overrides.clone(),
            real: self.real.clone(),
            running: Vec::new(),
            price_per_hour: None,
            outages: Vec::new(),
            ..*self
        };
        let follows_from_the_type = |key: &String| old.labels.contains_key(key) && !key.ends_with("/os");
        let template = Arc::make_mut(&mut group.template);
        template.labels.retain(|key, _| !follows_from_the_type(key));
        template.declared_resources = self.offered(old).into_iter().filter(|(name, _)| name == STORAGE).collect();
        let setup = Setup {
            os: old.labels.get(keys::OS).and_then(|name| Os::named_in(name)),
            capped_by_eks: self.short_name().is_some(),
            max_pods: self.raised_pod_limit(old),
            ..Setup::default()
        };
        let machine = |name: &str| Ok(predict(name.into(), &hardware_of(name)?, &setup, template));
        template.machines = instance_types.iter().map(|name| machine(name.as_ref())).collect::<Result<_>>()?;
        group.real.allocatable.clear();
        group.real.labels.retain(|key, _| !follows_from_the_type(key));
        Ok(group)
    }

    /// What a node of this machine really has for pods.
    pub fn offered(&self, machine: &Machine) -> ResourceList {
        machine.allocatable.clone().into_iter().chain(self.real.allocatable.clone()).collect()
    }

    /// Returns the limit on pods if it is above what the network interfaces allow, as it is with prefix delegation.
    fn raised_pod_limit(&self, machine: &Machine) -> Option<u32> {
        let hardware = InstanceType::built_in(&machine.instance_type)?;
        let by_interfaces = Setup { eks_bootstrap: true, ..Setup::default() };
        let usual = predict(String::new(), &hardware, &by_interfaces, &Default::default()).allocatable[PODS];
        self.offered(machine).get(PODS).filter(|limit| **limit > usual).and_then(|limit| (*limit).try_into().ok())
    }
}

impl Scenario {
    /// Gives a group, which may be named by its short name, other instance types.
    pub(super) fn retype(&mut self, name: &str, instance_types: &[String]) -> Result<()> {
        let retyped = self.known_group(name)?.retyped(instance_types)?;
        self.empty_groups(|name| *name == retyped.name);
        self.groups.iter_mut().filter(|group| group.name == retyped.name).for_each(|group| group.clone_from(&retyped));
        Ok(())
    }

    /// Lets groups start with new nodes at their minimum size. The pods of the nodes that they had are pending instead.
    pub fn empty_groups(&mut self, is_emptied: impl Fn(&Name) -> bool) {
        self.drop_nodes(|group, _| is_emptied(group));
        self.groups.iter_mut().filter(|group| is_emptied(&group.name)).for_each(|group| group.size = group.min);
    }

    /// Starts without the nodes for which `is_dropped` holds, given their group's name and their own.
    pub fn drop_nodes(&mut self, is_dropped: impl Fn(&Name, &Name) -> bool) {
        let mut gone = HashSet::default();
        for Group { name, running, size, min, .. } in &mut self.groups {
            for instance in running.extract_if(.., |instance| is_dropped(name, &instance.name())) {
                *size = size.saturating_sub(instance.machine.weight).max(*min);
                gone.insert(instance.name());
            }
        }
        for node in self.initial_placements.values_mut().flatten() {
            node.take_if(|node| gone.contains(node));
        }
        self.workloads.retain_mut(|manifest| {
            let node = manifest.json["spec"]["nodeName"].as_str().map(Name::new);
            if manifest.role != Role::Pod || !node.is_some_and(|node| gone.contains(&node)) {
                return true;
            }
            manifest.json["spec"]["nodeName"].take();
            // A static pod goes with its node.
            manifest.json["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
        });
    }
}
