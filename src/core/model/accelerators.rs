//! GPUs and other accelerators among a node's extended resources.
//!
//! A device plugin chooses the name. NVIDIA's alone offers `nvidia.com/gpu`, `nvidia.com/gpu.shared` and
//! `nvidia.com/mig-1g.5gb`, and can be told to use others.

use super::{Name, Node, Resources, keys};

const VENDOR_PREFIXES: [&str; 5] =
    ["nvidia.com/", "amd.com/", "habana.ai/", "aws.amazon.com/neuron", "microsoft.com/directx"];

/// Prefixes of common extended resources that are not accelerators.
const OTHER_DEVICES: [&str; 9] = [
    "hugepages-",
    "attachable-volumes-",
    "vpc.amazonaws.com/",
    "smarter-devices/",
    "devices.kubevirt.io/",
    "aws.ec2.nitro/",
    "kubernetes.io/",
    "nvidia.com/hostdev",
    "nvidia.com/mlnx",
];
/// Words that mark the resource of a network or a file system, whoever's it is.
const OTHER_WORDS: [&str; 3] = ["rdma", "sriov", "fuse"];

/// Whether the resource's name alone shows that it is an accelerator.
pub fn is_accelerator(resource: &str) -> bool {
    let has_vendor_prefix = VENDOR_PREFIXES.iter().any(|prefix| resource.starts_with(prefix));
    (has_vendor_prefix || resource.contains("gpu")) && may_be_accelerator(resource)
}

/// Whether an extended resource could be an accelerator, on a node that is known to have the hardware.
pub fn may_be_accelerator(resource: &str) -> bool {
    !OTHER_DEVICES.iter().any(|known| resource.starts_with(known))
        && !OTHER_WORDS.iter().any(|word| resource.contains(word))
}

/// Whether it is a name that is predicted from an instance type, and that a plugin uses unless it is configured.
pub fn is_default_accelerator(resource: &str) -> bool {
    keys::GPU_RESOURCES.contains(&resource) || resource.starts_with("aws.amazon.com/neuron")
}

impl Resources {
    /// The extended resources that are accelerators, or could be.
    pub fn possible_accelerators(&self) -> impl Iterator<Item = (&Name, i64)> {
        self.extended().filter(|(name, amount)| *amount > 0 && may_be_accelerator(name))
    }
}

impl Node {
    /// The node's allocatable accelerators. If it is labelled as having some, a resource of unknown name counts as one.
    pub fn accelerators(&self) -> impl Iterator<Item = (&Name, i64)> {
        let any_name_counts = self.gpu_type.is_some() && self.allocatable.gpus().is_none();
        self.allocatable.possible_accelerators().filter(move |(name, _)| any_name_counts || is_accelerator(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_yes_or_no_or_leaves_it_open() {
        let verdict = |name| (is_accelerator(name), may_be_accelerator(name));
        let accelerators =
            ["nvidia.com/mig-1g.5gb", "nvidia.com/A100", "aws.amazon.com/neuroncore", "volcano.sh/vgpu-number"];
        for name in keys::GPU_RESOURCES.into_iter().chain(accelerators) {
            assert_eq!(verdict(name), (true, true), "{name}");
        }
        for name in ["hugepages-2Mi", "vpc.amazonaws.com/efa", "nvidia.com/rdma_shared", "github.com/fuse"] {
            assert_eq!(verdict(name), (false, false), "{name}");
        }
        assert_eq!(verdict("example.com/slice"), (false, true));
    }
}
