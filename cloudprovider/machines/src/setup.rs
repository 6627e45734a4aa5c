/// Everything besides the hardware and the group's tags that shapes a node. A default says nothing.
#[derive(Default)]
pub struct Setup<'a> {
    pub os: Option<Os>,
    /// Set where cores or threads are turned off.
    pub vcpus: Option<u32>,
    pub interfaces: u32,
    pub efa_interfaces: u32,
    /// The kubelet's limit, where it is stated.
    pub max_pods: Option<u32>,
    /// A managed node group with one of EKS's images, whose pod limit EKS caps.
    pub capped_by_eks: bool,
    /// It runs one of EKS's own bootstraps, which size the pod limit by network interfaces.
    pub eks_bootstrap: bool,
    /// The instance store is striped and given to the kubelet.
    pub uses_instance_store: bool,
    /// The launch template's volumes, which win over the managed node group's disk, which wins over the image's.
    pub volumes: &'a [Volume],
    pub managed_disk_gib: Option<u32>,
    pub image_volumes: &'a [Volume],
    pub root_device: Option<&'a str>,
}

/// Operating systems that size a node differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Os {
    #[default]
    Linux,
    Bottlerocket,
    Windows,
}

impl Os {
    /// From an image's name or platform, or a managed node group's AMI type. `None` if that gives nothing away.
    pub fn named_in(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let known = [("bottlerocket", Self::Bottlerocket), ("windows", Self::Windows)];
        known.into_iter().find(|(name, _)| text.starts_with(name)).map(|(_, os)| os)
    }
}

/// An EBS volume.
#[derive(Debug)]
pub struct Volume {
    /// Without `/dev/`, which AWS treats as optional.
    pub device: String,
    pub gib: Option<u32>,
}

impl Volume {
    pub fn new(device: &str, gib: Option<i32>) -> Self {
        Self {
            device: device.trim_start_matches("/dev/").to_owned(),
            gib: gib.and_then(|gib| u32::try_from(gib).ok()).filter(|gib| *gib > 0),
        }
    }
}
