//! The hardware of instance types: from EC2 where it answers, and otherwise from a built-in table.

use std::sync::LazyLock;
use std::time::Duration;

use aws_sdk_ec2::types::{ArchitectureType, AttachmentLimitType, InstanceTypeHypervisor, InstanceTypeInfo};
use tideline_cloudprovider::CloudError;

use crate::api::Api;
use crate::cache::Question;
use crate::count;

/// Sorted by name. `scripts/instance_types.py` writes the file, by the same rules as [`InstanceType::described`].
static ROWS: LazyLock<Vec<&str>> =
    LazyLock::new(|| include_str!("../data/instance-types.txt").lines().filter(|row| !row.starts_with('#')).collect());

/// A count of zero means none, or that it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct InstanceType {
    pub arm: bool,
    pub vcpus: u32,
    pub memory_mib: u32,
    /// On the default network card, the only one that gives pods their addresses.
    pub interfaces: u32,
    pub addresses_per_interface: u32,
    pub ebs_attachments: u32,
    /// Each further network interface takes the place of a volume.
    pub attachments_shared: bool,
    pub instance_store_gb: u32,
    pub nvidia_gpus: u32,
    pub amd_gpus: u32,
    pub gaudis: u32,
    pub neuron_devices: u32,
    pub neuron_cores: u32,
}

impl InstanceType {
    pub fn built_in(name: &str) -> Option<Self> {
        let row = ROWS.binary_search_by_key(&Some(name), |row| row.split(' ').next()).ok()?;
        Self::from_row(ROWS[row])
    }

    fn from_row(row: &str) -> Option<Self> {
        let mut columns = row.split(' ').skip(1);
        // Zeros at the end of a row are left out.
        let mut next = || columns.next().map_or(Some(0), |column| column.parse::<u32>().ok());
        Some(Self {
            arm: next()? == 1,
            vcpus: next()?,
            memory_mib: next()?,
            interfaces: next()?,
            addresses_per_interface: next()?,
            ebs_attachments: next()?,
            attachments_shared: next()? == 1,
            instance_store_gb: next()?,
            nvidia_gpus: next()?,
            amd_gpus: next()?,
            gaudis: next()?,
            neuron_devices: next()?,
            neuron_cores: next()?,
        })
    }

    /// Whatever the description leaves out keeps its value from `self`.
    fn described(mut self, info: &InstanceTypeInfo) -> Option<Self> {
        let update = |field: &mut u32, value: Option<i64>| {
            *field = value.and_then(|value| u32::try_from(value).ok()).unwrap_or(*field);
        };
        update(&mut self.vcpus, info.v_cpu_info().and_then(|cpu| cpu.default_v_cpus()).map(i64::from));
        update(&mut self.memory_mib, info.memory_info().and_then(|memory| memory.size_in_mib()));
        update(&mut self.instance_store_gb, info.instance_storage_info().and_then(|store| store.total_size_in_gb()));
        if let Some(processor) = info.processor_info() {
            let arm = [ArchitectureType::Arm64, ArchitectureType::Arm64Mac];
            self.arm = processor.supported_architectures().iter().any(|architecture| arm.contains(architecture));
        }
        if let Some(network) = info.network_info() {
            let default = count(network.default_network_card_index());
            let card = network.network_cards().iter().find(|card| count(card.network_card_index()) == default);
            let interfaces = card.and_then(|card| card.maximum_network_interfaces());
            update(&mut self.interfaces, interfaces.or(network.maximum_network_interfaces()).map(i64::from));
            update(&mut self.addresses_per_interface, network.ipv4_addresses_per_interface().map(i64::from));
        }
        if let Some(ebs) = info.ebs_info().filter(|ebs| ebs.maximum_ebs_attachments().is_some()) {
            self.ebs_attachments = count(ebs.maximum_ebs_attachments());
            self.attachments_shared = ebs.attachment_limit_type() != Some(&AttachmentLimitType::Dedicated)
                && info.hypervisor() != Some(&InstanceTypeHypervisor::Xen);
        }
        if let Some(gpus) = info.gpu_info() {
            let made_by = |maker: &str| {
                let theirs =
                    gpus.gpus().iter().filter(|gpu| gpu.manufacturer().is_some_and(|m| m.eq_ignore_ascii_case(maker)));
                // A slice of a GPU has a count of zero, and appears on the node as one device.
                let devices = theirs
                    .map(|gpu| Some(count(gpu.count())).filter(|n| *n > 0).unwrap_or(count(gpu.logical_gpu_count())));
                devices.fold(0, u32::saturating_add)
            };
            (self.nvidia_gpus, self.amd_gpus, self.gaudis) = (made_by("NVIDIA"), made_by("AMD"), made_by("Habana"));
        }
        if let Some(neuron) = info.neuron_info() {
            (self.neuron_devices, self.neuron_cores) = (0, 0);
            for device in neuron.neuron_devices() {
                let (devices, cores) = (count(device.count()), count(device.core_info().and_then(|core| core.count())));
                self.neuron_devices = self.neuron_devices.saturating_add(devices);
                self.neuron_cores = self.neuron_cores.saturating_add(devices.saturating_mul(cores));
            }
        }
        (self.vcpus > 0 && self.memory_mib > 0).then_some(self)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct TypeName(pub String);

impl Question for TypeName {
    type Answer = InstanceType;
    const BATCH: usize = 100;
    const IF_DENIED: Option<&str> = Some("the sizes of instance types come from the built-in table");

    fn subject(&self) -> String {
        format!("instance type {}", self.0)
    }

    fn lifetime(&self) -> Duration {
        Duration::from_hours(24)
    }

    async fn fetch(api: &Api, batch: &[Self]) -> Result<Vec<(Self, InstanceType)>, CloudError> {
        let described = api.instance_types(batch.iter().map(|name| name.0.clone()).collect()).await?;
        let answers = described.iter().filter_map(|info| {
            let name = info.instance_type()?.as_str();
            Some((Self(name.to_owned()), InstanceType::built_in(name).unwrap_or_default().described(info)?))
        });
        Ok(answers.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_the_table_can_be_found_and_has_a_size() {
        assert!(ROWS.len() > 1000);
        for name in ROWS.iter().filter_map(|row| row.split(' ').next()) {
            let found = InstanceType::built_in(name).unwrap_or_else(|| panic!("{name} is out of order or malformed"));
            assert!(found.vcpus > 0 && found.memory_mib > 0 && found.interfaces > 0, "{name}: {found:?}");
        }
        assert_eq!(InstanceType::built_in("m5"), None);
    }

    #[test]
    fn the_table_tells_accelerators_apart() {
        let devices = |name| {
            let found = InstanceType::built_in(name).unwrap();
            [found.nvidia_gpus, found.amd_gpus, found.gaudis, found.neuron_devices, found.neuron_cores]
        };
        assert_eq!(devices("p4d.24xlarge"), [8, 0, 0, 0, 0]);
        assert_eq!(devices("g6f.large"), [1, 0, 0, 0, 0]);
        assert_eq!(devices("g4ad.xlarge"), [0, 1, 0, 0, 0]);
        assert_eq!(devices("inf2.24xlarge"), [0, 0, 0, 6, 12]);
        assert_eq!(devices("m5.large"), [0; 5]);
    }
}
