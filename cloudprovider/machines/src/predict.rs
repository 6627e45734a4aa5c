//! Predicts the node that an instance will register as, by the reservations of the EKS-optimised images.
//!
//! An m5.large has 2 vCPUs, 8192 MiB and 3 interfaces of 10 addresses. That makes 3 × 9 + 2 = 29 pods and 1930m of
//! CPU. The kernel sees 7577 MiB, of which 574 are reserved and 100 guard against eviction, leaving 6903 MiB.

use std::collections::BTreeSet;

use tideline_cloudprovider::{GroupTemplate, Machine, ResourceList};

use crate::{InstanceType, Os, Setup, Volume, label_map};

/// The node label that names the CPU architecture.
pub const ARCH: &str = "kubernetes.io/arch";
const OS: &str = "kubernetes.io/os";

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
const KUBELET_DEFAULT_PODS: i64 = 110;
const EVICTION_MIB: i64 = 100;
/// The size of the largest general-purpose gp2 volume, which is the ceiling for a disk of unknown size.
const MAX_DISK_BYTES: i64 = 16 * 1024 * GIB;
/// The number of attachments that most Nitro types allow.
const USUAL_EBS_ATTACHMENTS: u32 = 27;
/// EC2 gives this number for the types before Nitro and for no others. The EBS CSI driver takes it to be one less.
const XEN_EBS_ATTACHMENTS: u32 = 40;
/// The hypervisor and the kernel take a larger share of this much memory than of the rest.
const FIRST_MIB: i64 = 32 * 1024;

/// The prediction for one resource. The fields mean what the three resource lists of [`Machine`] do.
struct Amounts {
    capacity: i64,
    allocatable: i64,
    ceiling: i64,
}

impl Amounts {
    fn exactly(amount: i64) -> Self {
        Self { capacity: amount, allocatable: amount, ceiling: amount }
    }
}

/// Predicts the node that an instance of this type will register as, with a weight of 1.
///
/// Only the labels and the declared resources of `template` are read. They win over what would be predicted.
pub fn predict(instance_type: String, hardware: &InstanceType, setup: &Setup, template: &GroupTemplate) -> Machine {
    let os = operating_system(setup.os, template);
    let pods = pods(hardware, setup, os);
    // Amazon Linux reserves memory for as many pods as the network allows, whatever the kubelet's limit.
    let reserved_for_pods = match network_pods(hardware, os) {
        Some(network_limit) if os == Os::Linux => network_limit,
        _ => pods.allocatable,
    };
    let mut resources = vec![
        ("cpu", cpu(setup.vcpus.unwrap_or(hardware.vcpus).min(hardware.vcpus))),
        ("memory", memory(hardware, reserved_for_pods, huge_pages(&template.declared_resources))),
        ("ephemeral-storage", storage(hardware, setup, os)),
        ("pods", pods),
    ];
    resources.extend(devices(hardware, setup, os).map(|(name, count)| (name, Amounts::exactly(count.into()))));
    resources
        .extend(template.declared_resources.iter().map(|(name, amount)| (name.as_str(), Amounts::exactly(*amount))));
    let list = |pick: fn(&Amounts) -> i64| {
        let mut list = ResourceList::new();
        // The declared amounts come last, so that they replace the predicted ones.
        list.extend(resources.iter().map(|(name, amounts)| ((*name).to_owned(), pick(amounts).max(0))));
        list
    };

    let arch = template.labels.get(ARCH).map_or(if hardware.arm { "arm64" } else { "amd64" }, String::as_str);
    let os = if os == Os::Windows { "windows" } else { "linux" };
    Machine {
        weight: 1,
        labels: label_map([
            (ARCH, arch),
            ("beta.kubernetes.io/arch", arch),
            (OS, os),
            ("beta.kubernetes.io/os", os),
            ("node.kubernetes.io/instance-type", &instance_type),
            ("beta.kubernetes.io/instance-type", &instance_type),
        ]),
        capacity: list(|amounts| amounts.capacity),
        allocatable: list(|amounts| amounts.allocatable),
        allocatable_ceiling: list(|amounts| amounts.ceiling),
        volume_limits: [("ebs.csi.aws.com".to_owned(), volume_limit(hardware, setup))].into(),
        instance_type,
    }
}

/// Returns the allocatable memory that a node of this prediction most often has. It lies between the machine's
/// `allocatable` and its ceiling.
///
/// A pod that needs more than `allocatable`, and no more than this, is worth a speculative scale-up of one node.
pub fn likely_memory(machine: &Machine) -> i64 {
    let amount = |list: &ResourceList, name: &str| list.get(name).copied().unwrap_or(0);
    // Most Nitro types show the kernel all but 150 MiB and 3.2% of their memory.
    let visible_mib = amount(&machine.capacity, "memory") / MIB * 968 / 1000 - 150;
    let allocatable_mib =
        visible_mib.saturating_sub(kube_reserved_mib(amount(&machine.allocatable, "pods"))) - EVICTION_MIB;
    let likely = allocatable_mib.saturating_mul(MIB).saturating_sub(huge_pages(&machine.capacity));
    likely.min(amount(&machine.allocatable_ceiling, "memory")).max(amount(&machine.allocatable, "memory"))
}

/// The template's OS label wins over what was detected, but cannot tell Bottlerocket from other Linux.
fn operating_system(detected: Option<Os>, template: &GroupTemplate) -> Os {
    match template.labels.get(OS).map(String::as_str) {
        Some("windows") => Os::Windows,
        Some(_) => detected.filter(|os| *os != Os::Windows).unwrap_or_default(),
        None => detected.unwrap_or_default(),
    }
}

fn cpu(vcpus: u32) -> Amounts {
    // The kubelet reserves 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
    // `reserved` is in tenths of a millicore.
    let vcpus = i64::from(vcpus);
    let reserved = 600 + 100 * (vcpus - 1).clamp(0, 1) + 50 * (vcpus - 2).clamp(0, 2) + 25 * (vcpus - 4).max(0);
    let allocatable = (vcpus * 10_000 - reserved) / 10;
    Amounts { capacity: vcpus * 1000, allocatable, ceiling: allocatable }
}

fn memory(hardware: &InstanceType, pods: i64, huge_pages: i64) -> Amounts {
    let advertised = i64::from(hardware.memory_mib);
    // Graviton's firmware takes 64 MiB. The hypervisor and the kernel take up to 7.5% of the first part, and of the
    // rest from 1.5% on bare metal to 5%.
    let first = advertised.min(FIRST_MIB);
    let rest = advertised - first;
    let firmware = if hardware.arm { 64 } else { 0 };
    let least_visible = ((first - firmware) * 925 + rest * 950) / 1000;
    let most_visible = (first * 965 + rest * 985) / 1000;
    let for_pods = |mib: i64| ((mib - EVICTION_MIB) * MIB).saturating_sub(huge_pages);
    Amounts {
        capacity: advertised * MIB,
        allocatable: for_pods(least_visible - kube_reserved_mib(pods).min(advertised)),
        ceiling: for_pods(most_visible),
    }
}

fn kube_reserved_mib(pods: i64) -> i64 {
    pods.clamp(0, i64::from(u32::MAX)) * 11 + 255
}

/// The kubelet takes huge pages of every size off allocatable memory.
fn huge_pages(resources: &ResourceList) -> i64 {
    let sizes = resources.iter().filter(|(name, _)| name.starts_with("hugepages-"));
    sizes.fold(0, |sum, (_, bytes)| sum.saturating_add(*bytes))
}

/// Returns how many pods the VPC CNI can give an address, plus the two that use the host's network.
fn network_pods(hardware: &InstanceType, os: Os) -> Option<i64> {
    let per_interface = i64::from(hardware.addresses_per_interface.checked_sub(1)?);
    let pods = match os {
        Os::Windows => per_interface,
        _ => i64::from(hardware.interfaces).saturating_mul(per_interface).saturating_add(2),
    };
    (hardware.interfaces > 0).then_some(pods)
}

fn pods(hardware: &InstanceType, setup: &Setup, os: Os) -> Amounts {
    let network = network_pods(hardware, os).unwrap_or(KUBELET_DEFAULT_PODS);
    let (allocatable, most) = match setup.max_pods {
        Some(stated) => (stated.into(), stated.into()),
        _ if setup.capped_by_eks => {
            let cap = if hardware.vcpus < 30 { 110 } else { 250 };
            (network.min(cap), cap)
        }
        _ if setup.eks_bootstrap => (network, network),
        // Either the network's limit or the kubelet's default holds, and nothing says which.
        _ => (network.min(KUBELET_DEFAULT_PODS), network),
    };
    Amounts { capacity: allocatable, allocatable, ceiling: most.max(KUBELET_DEFAULT_PODS) }
}

fn storage(hardware: &InstanceType, setup: &Setup, os: Os) -> Amounts {
    let striped = setup.uses_instance_store && hardware.instance_store_gb > 0;
    let known =
        if striped { Some(i64::from(hardware.instance_store_gb) * 1_000_000_000) } else { kubelet_volume(setup, os) };
    let capacity = known.unwrap_or(if os == Os::Windows { 50 * GIB } else { 20 * GIB });
    // User data may mount any of the volumes for the kubelet.
    let largest = setup.volumes.iter().filter_map(bytes).max().unwrap_or(0);
    Amounts {
        capacity,
        allocatable: capacity - capacity / 10 - GIB,
        ceiling: known.unwrap_or(MAX_DISK_BYTES).max(largest),
    }
}

/// The size of the volume that holds pods' storage: the root, but on Bottlerocket the data volume.
fn kubelet_volume(setup: &Setup, os: Os) -> Option<i64> {
    let devices: &[&str] = match (os, setup.root_device) {
        (Os::Bottlerocket, _) => &["xvdb"],
        (_, Some(root)) => &[root.trim_start_matches("/dev/")],
        (_, None) => &["xvda", "sda1"],
    };
    let size_in =
        |volumes: &[Volume]| volumes.iter().filter(|volume| devices.contains(&volume.device.as_str())).find_map(bytes);
    let managed = setup.managed_disk_gib.map(|gib| i64::from(gib) * GIB);
    size_in(setup.volumes).or(managed).or(size_in(setup.image_volumes))
}

fn bytes(volume: &Volume) -> Option<i64> {
    volume.gib.map(|gib| i64::from(gib) * GIB)
}

fn devices(hardware: &InstanceType, setup: &Setup, os: Os) -> impl Iterator<Item = (&'static str, u32)> {
    // EKS adds a request for one of these to every Windows pod.
    let windows_addresses = if os == Os::Windows { hardware.addresses_per_interface.saturating_sub(1) } else { 0 };
    let devices = [
        ("nvidia.com/gpu", hardware.nvidia_gpus),
        ("amd.com/gpu", hardware.amd_gpus),
        ("habana.ai/gaudi", hardware.gaudis),
        ("aws.amazon.com/neuron", hardware.neuron_devices),
        ("aws.amazon.com/neuroncore", hardware.neuron_cores),
        ("vpc.amazonaws.com/efa", setup.efa_interfaces),
        ("vpc.amazonaws.com/PrivateIPv4Address", windows_addresses),
    ];
    devices.into_iter().filter(|(_, count)| *count > 0)
}

/// The EBS CSI driver offers the attachments that are free when it starts.
fn volume_limit(hardware: &InstanceType, setup: &Setup) -> u32 {
    let (attachments, shared) = match hardware.ebs_attachments {
        0 => (USUAL_EBS_ATTACHMENTS, true),
        XEN_EBS_ATTACHMENTS if !hardware.attachments_shared => (XEN_EBS_ATTACHMENTS - 1, false),
        attachments => (attachments, hardware.attachments_shared),
    };
    let own_volumes = setup.volumes.iter().chain(setup.image_volumes).map(|volume| &volume.device);
    let own_volumes = own_volumes.collect::<BTreeSet<_>>().len().max(1) as u32;
    // The first interface is already allowed for, but by then the CNI has attached a spare one.
    let interfaces = if shared { setup.interfaces.max(1) } else { 0 };
    attachments.saturating_sub(own_volumes + interfaces).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(name: &str, declared: &[(&str, i64)]) -> Machine {
        let declared_resources = declared.iter().map(|(name, amount)| ((*name).to_owned(), *amount)).collect();
        let template = GroupTemplate { declared_resources, ..GroupTemplate::default() };
        predict(name.into(), &InstanceType::built_in(name).unwrap(), &Setup::default(), &template)
    }

    fn memories(machine: &Machine) -> [i64; 3] {
        [machine.allocatable["memory"], likely_memory(machine), machine.allocatable_ceiling["memory"]]
    }

    /// The real figure is from <https://github.com/aws/karpenter-provider-aws/issues/6611>.
    #[test]
    fn a_large_type_is_predicted_nearly_what_it_really_has() {
        let ([predicted, likely, ceiling], real) = (memories(&machine("i4i.32xlarge", &[])), 1_007_423 * MIB);
        assert!((real / 100 * 97..=real).contains(&predicted), "{predicted}");
        assert!(likely.abs_diff(real) < real as u64 / 100 && real < ceiling, "{likely} {ceiling}");
    }

    #[test]
    fn huge_pages_come_off_memory_unless_memory_is_declared_too() {
        let pages = [("hugepages-2Mi", 6 * GIB), ("hugepages-1Gi", 2 * GIB)];
        let plain = memories(&machine("m5.xlarge", &[]));
        assert_eq!(memories(&machine("m5.xlarge", &pages)), plain.map(|bytes| bytes - 8 * GIB));
        assert_eq!(memories(&machine("m5.xlarge", &[pages[0], ("memory", 7 * GIB)])), [7 * GIB; 3]);
        assert_eq!(memories(&machine("m5.xlarge", &[("hugepages-1Gi", i64::MAX), ("pods", i64::MAX)])), [0; 3]);
    }

    #[test]
    fn a_type_before_nitro_takes_as_many_volumes_as_the_driver_offers() {
        let limit = |name| machine(name, &[]).volume_limits["ebs.csi.aws.com"];
        assert_eq!(["c4.large", "m3.large", "m5.large"].map(limit), [38, 38, 25]);
    }
}
