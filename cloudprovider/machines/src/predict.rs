//! Predicts the node that an instance will register as, by the reservations of the EKS-optimised images.
//!
//! An m5.large has 2 vCPUs, 8192 MiB and 3 interfaces of 10 addresses. That makes 3 × 9 + 2 = 29 pods and 1930m of
//! CPU. The kernel sees 7577 MiB, of which 574 are reserved and 100 guard against eviction, leaving 6903 MiB.

use std::collections::BTreeSet;

use tideline_cloudprovider::{GroupTemplate, Machine, ResourceList};

use crate::{InstanceType, Os, Setup, Volume, owned};

pub const ARCH: &str = "kubernetes.io/arch";
const OS: &str = "kubernetes.io/os";

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
const KUBELET_DEFAULT_PODS: i64 = 110;
const EVICTION_MIB: i64 = 100;
/// The largest general-purpose gp2 volume: the ceiling for a disk that could be anything.
const ANY_DISK: i64 = 16 * 1024 * GIB;
/// What most Nitro types allow.
const USUAL_EBS_ATTACHMENTS: u32 = 27;

/// One resource: as advertised, as pods can count on it, and at its most.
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

/// Of `template`, only the labels and the declared resources are read.
pub fn predict(instance_type: String, hardware: &InstanceType, setup: &Setup, template: &GroupTemplate) -> Machine {
    let os = operating_system(setup.os, template);
    let pods = pods(hardware, setup, os);
    // Amazon Linux reserves memory for as many pods as the network allows, whatever the kubelet's limit.
    let reserved_for = network_pods(hardware, os).filter(|_| os == Os::Linux).unwrap_or(pods.allocatable);
    let mut resources = vec![
        ("cpu", cpu(setup.vcpus.unwrap_or(hardware.vcpus).min(hardware.vcpus))),
        ("memory", memory(hardware, reserved_for)),
        ("ephemeral-storage", storage(hardware, setup, os)),
        ("pods", pods),
    ];
    resources.extend(devices(hardware, setup, os).map(|(name, count)| (name, Amounts::exactly(count.into()))));
    resources.extend(template.declared_resources.iter().map(|(name, n)| (name.as_str(), Amounts::exactly(*n))));
    let list = |pick: fn(&Amounts) -> i64| {
        let mut list = ResourceList::new();
        // In order, so that a declared amount replaces a predicted one.
        list.extend(resources.iter().map(|(name, amounts)| ((*name).to_owned(), pick(amounts).max(0))));
        list
    };

    let arch = template.labels.get(ARCH).map_or(if hardware.arm { "arm64" } else { "amd64" }, String::as_str);
    let os = if os == Os::Windows { "windows" } else { "linux" };
    Machine {
        weight: 1,
        labels: owned([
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

fn operating_system(detected: Option<Os>, template: &GroupTemplate) -> Os {
    match template.labels.get(OS).map(String::as_str) {
        Some("windows") => Os::Windows,
        Some(_) => detected.filter(|os| *os != Os::Windows).unwrap_or_default(),
        None => detected.unwrap_or_default(),
    }
}

fn cpu(vcpus: u32) -> Amounts {
    // In tenths of a millicore: 6% of the first core, 1% of the second, 0.5% of the next two, 0.25% of the rest.
    let vcpus = i64::from(vcpus);
    let reserved = 600 + 100 * (vcpus - 1).clamp(0, 1) + 50 * (vcpus - 2).clamp(0, 2) + 25 * (vcpus - 4).max(0);
    let allocatable = (vcpus * 10_000 - reserved) / 10;
    Amounts { capacity: vcpus * 1000, allocatable, ceiling: allocatable }
}

fn memory(hardware: &InstanceType, pods: i64) -> Amounts {
    let advertised = i64::from(hardware.memory_mib);
    // Graviton's firmware takes 64 MiB; the hypervisor and the kernel take up to 7.5% of the rest.
    let visible = (advertised - if hardware.arm { 64 } else { 0 }) * 925 / 1000;
    let reserved = pods.saturating_mul(11).saturating_add(255).min(advertised);
    Amounts {
        capacity: advertised * MIB,
        allocatable: (visible - reserved - EVICTION_MIB) * MIB,
        ceiling: (advertised * 965 / 1000 - EVICTION_MIB) * MIB,
    }
}

/// How many pods the VPC CNI can give an address, with the two that use the host's.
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
    Amounts { capacity, allocatable: capacity - capacity / 10 - GIB, ceiling: known.unwrap_or(ANY_DISK).max(largest) }
}

/// The size of the volume that holds pods' storage: the root, but on Bottlerocket the data volume.
fn kubelet_volume(setup: &Setup, os: Os) -> Option<i64> {
    let devices: &[&str] = match (os, setup.root_device) {
        (Os::Bottlerocket, _) => &["xvdb"],
        (_, Some(root)) => &[root.trim_start_matches("/dev/")],
        (_, None) => &["xvda", "sda1"],
    };
    let size_in = |volumes: &[Volume]| volumes.iter().filter(|one| devices.contains(&&*one.device)).find_map(bytes);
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
        attachments => (attachments, hardware.attachments_shared),
    };
    let own_volumes = setup.volumes.iter().chain(setup.image_volumes).map(|volume| &volume.device);
    let own_volumes = own_volumes.collect::<BTreeSet<_>>().len().max(1) as u32;
    // The first interface is already allowed for, but by then the CNI has attached a spare one.
    let interfaces = if shared { setup.interfaces.max(1) } else { 0 };
    attachments.saturating_sub(own_volumes + interfaces).max(1)
}
