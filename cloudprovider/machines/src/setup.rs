//! The launch settings that [`crate::predict`] takes into account.

/// Everything besides the hardware and the group's tags that shapes a node. Leave what is unknown at its default.
#[derive(Default)]
pub struct Setup<'a> {
    /// The operating system, if the image or the user data reveals it.
    pub os: Option<Os>,
    /// The number of vCPUs, if the launch template turns cores or threads off.
    pub vcpus: Option<u32>,
    /// How many network interfaces the launch template attaches.
    pub interfaces: u32,
    /// How many of those interfaces are Elastic Fabric Adapters.
    pub efa_interfaces: u32,
    /// The kubelet's pod limit, if the user data states it.
    pub max_pods: Option<u32>,
    /// The group is a managed node group with one of EKS's images, so EKS caps its pod limit.
    pub capped_by_eks: bool,
    /// The node runs one of EKS's own bootstraps, which size the pod limit by network interfaces.
    pub eks_bootstrap: bool,
    /// The instance store is striped and given to the kubelet.
    pub uses_instance_store: bool,
    /// The launch template's volumes, which win over the managed node group's disk, which wins over the image's.
    pub volumes: &'a [Volume],
    /// The disk size of the managed node group, if the group is one.
    pub managed_disk_gib: Option<u32>,
    /// The volumes that the image defines.
    pub image_volumes: &'a [Volume],
    /// The name of the image's root device, such as `/dev/xvda`.
    pub root_device: Option<&'a str>,
}

/// Operating systems that size a node differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Os {
    /// Amazon Linux, which also stands for any system that is not recognised.
    #[default]
    Linux,
    /// Bottlerocket, which keeps pods' storage on a separate data volume.
    Bottlerocket,
    /// Windows, whose pods get their addresses from one network interface only.
    Windows,
}

impl Os {
    /// Recognises the system in an image's name or platform, or in a managed node group's AMI type. Returns `None`
    /// unless the text names Bottlerocket or Windows.
    pub fn named_in(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let known = [("bottlerocket", Self::Bottlerocket), ("windows", Self::Windows)];
        known.into_iter().find(|(name, _)| text.starts_with(name)).map(|(_, os)| os)
    }
}

/// An EBS volume.
#[derive(Debug)]
pub struct Volume {
    /// The device name without `/dev/`, which AWS treats as optional.
    pub device: String,
    /// The size, if it is stated.
    pub gib: Option<u32>,
}

impl Volume {
    /// Takes a device name and a size as AWS gives them. A size that is not positive counts as not stated.
    pub fn new(device: &str, gib: Option<i32>) -> Self {
        Self {
            device: device.trim_start_matches("/dev/").to_owned(),
            gib: gib.and_then(|gib| u32::try_from(gib).ok()).filter(|gib| *gib > 0),
        }
    }
}
