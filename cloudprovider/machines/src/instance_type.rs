//! The hardware of instance types, and the built-in table of them.

use std::sync::LazyLock;

/// The rows of the built-in table, sorted by name. `scripts/instance_types.py` writes the file, by the rules that the
/// AWS provider applies to EC2's answers.
static ROWS: LazyLock<Vec<&str>> =
    LazyLock::new(|| include_str!("../data/instance-types.txt").lines().filter(|row| !row.starts_with('#')).collect());

/// The hardware of an EC2 instance type. A count of zero means none, or that the count is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct InstanceType {
    /// The CPU is arm64 rather than x86-64.
    pub arm: bool,
    /// The default number of vCPUs.
    pub vcpus: u32,
    /// The advertised memory, of which the kernel sees a little less.
    pub memory_mib: u32,
    /// The most network interfaces on the default network card, the only card that gives pods their addresses.
    pub interfaces: u32,
    /// The most IPv4 addresses on one network interface.
    pub addresses_per_interface: u32,
    /// The most EBS volumes that can be attached, the root volume included.
    pub ebs_attachments: u32,
    /// Network interfaces count against `ebs_attachments`, so each further one takes the place of a volume.
    pub attachments_shared: bool,
    /// The total size of the local disks.
    pub instance_store_gb: u32,
    /// The count that a node offers as `nvidia.com/gpu`.
    pub nvidia_gpus: u32,
    /// The count that a node offers as `amd.com/gpu`.
    pub amd_gpus: u32,
    /// The count that a node offers as `habana.ai/gaudi`.
    pub gaudis: u32,
    /// The count that a node offers as `aws.amazon.com/neuron`.
    pub neuron_devices: u32,
    /// The count that a node offers as `aws.amazon.com/neuroncore`, over all devices.
    pub neuron_cores: u32,
}

impl InstanceType {
    /// Looks up a type such as `m5.large` in the built-in table.
    pub fn built_in(name: &str) -> Option<Self> {
        let row = ROWS.binary_search_by_key(&Some(name), |row| row.split(' ').next()).ok()?;
        Self::from_row(ROWS[row])
    }

    /// Lists every name that [`Self::built_in`] knows.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        ROWS.iter().filter_map(|row| row.split(' ').next())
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_the_table_can_be_found_and_has_a_size() {
        assert!(ROWS.len() > 1000);
        for name in InstanceType::built_in_names() {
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
