//! The hardware of instance types: from EC2 where it answers, and otherwise from a built-in table.

use std::time::Duration;

use aws_sdk_ec2::types::{ArchitectureType, AttachmentLimitType, InstanceTypeHypervisor, InstanceTypeInfo};
use tideline_cloudprovider::CloudError;
use tideline_machines::InstanceType;

use crate::api::Api;
use crate::cache::Question;
use crate::count;

/// Updates `known` from EC2's description, keeping whatever the description leaves out. Returns `None` if the type
/// still has no CPU or memory size.
fn merge_description(mut known: InstanceType, info: &InstanceTypeInfo) -> Option<InstanceType> {
    let update = |field: &mut u32, value: Option<i64>| {
        *field = value.and_then(|value| u32::try_from(value).ok()).unwrap_or(*field);
    };
    update(&mut known.vcpus, info.v_cpu_info().and_then(|cpu| cpu.default_v_cpus()).map(i64::from));
    update(&mut known.memory_mib, info.memory_info().and_then(|memory| memory.size_in_mib()));
    update(&mut known.instance_store_gb, info.instance_storage_info().and_then(|store| store.total_size_in_gb()));
    if let Some(processor) = info.processor_info() {
        let arm = [ArchitectureType::Arm64, ArchitectureType::Arm64Mac];
        known.arm = processor.supported_architectures().iter().any(|architecture| arm.contains(architecture));
    }
    if let Some(network) = info.network_info() {
        let default = count(network.default_network_card_index());
        let card = network.network_cards().iter().find(|card| count(card.network_card_index()) == default);
        let interfaces = card.and_then(|card| card.maximum_network_interfaces());
        update(&mut known.interfaces, interfaces.or(network.maximum_network_interfaces()).map(i64::from));
        update(&mut known.addresses_per_interface, network.ipv4_addresses_per_interface().map(i64::from));
    }
    if let Some(ebs) = info.ebs_info().filter(|ebs| ebs.maximum_ebs_attachments().is_some()) {
        known.ebs_attachments = count(ebs.maximum_ebs_attachments());
        known.attachments_shared = ebs.attachment_limit_type() != Some(&AttachmentLimitType::Dedicated)
            && info.hypervisor() != Some(&InstanceTypeHypervisor::Xen);
    }
    if let Some(gpus) = info.gpu_info() {
        let made_by = |maker: &str| {
            let theirs = gpus
                .gpus()
                .iter()
                .filter(|gpu| gpu.manufacturer().is_some_and(|name| name.eq_ignore_ascii_case(maker)));
            let devices = theirs.map(|gpu| match count(gpu.count()) {
                // A slice of a GPU has a count of zero, and appears on the node as one device.
                0 => count(gpu.logical_gpu_count()),
                whole_gpus => whole_gpus,
            });
            devices.fold(0, u32::saturating_add)
        };
        known.nvidia_gpus = made_by("NVIDIA");
        known.amd_gpus = made_by("AMD");
        known.gaudis = made_by("Habana");
    }
    if let Some(neuron) = info.neuron_info() {
        known.neuron_devices = 0;
        known.neuron_cores = 0;
        for device in neuron.neuron_devices() {
            let devices = count(device.count());
            let cores = count(device.core_info().and_then(|core| core.count()));
            known.neuron_devices = known.neuron_devices.saturating_add(devices);
            known.neuron_cores = known.neuron_cores.saturating_add(devices.saturating_mul(cores));
        }
    }
    (known.vcpus > 0 && known.memory_mib > 0).then_some(known)
}

/// Looks up the hardware of an instance type by its name.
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
        let infos = api.instance_types(batch.iter().map(|name| name.0.clone()).collect()).await?;
        let answers = infos.iter().filter_map(|info| {
            let name = info.instance_type()?.as_str();
            Some((Self(name.to_owned()), merge_description(InstanceType::built_in(name).unwrap_or_default(), info)?))
        });
        Ok(answers.collect())
    }
}
