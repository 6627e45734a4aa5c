//! The tables of this crate, as the planner asks for them.

use tideline_cloudprovider::{Capabilities, Catalog, Machine};

use crate::{InstanceType, PRICES_DATED, likely_memory, list_price, traits};

#[derive(Debug)]
struct Ec2Catalog;

/// Describes Auto Scaling groups, with EC2's instance types.
pub fn aws_capabilities() -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.catalog = Some(&Ec2Catalog);
    capabilities
}

impl Catalog for Ec2Catalog {
    fn list_price(&self, instance_type: &str) -> Option<f64> {
        list_price(instance_type)
    }

    fn prices_dated(&self) -> i64 {
        PRICES_DATED
    }

    fn accelerators(&self, instance_type: &str) -> Option<u32> {
        let hardware = InstanceType::built_in(instance_type)?;
        Some(hardware.nvidia_gpus + hardware.amd_gpus + hardware.gaudis + hardware.neuron_devices)
    }

    fn likely_memory(&self, machine: &Machine) -> i64 {
        likely_memory(machine)
    }

    fn traits(&self, machine: &Machine) -> Vec<(String, String)> {
        traits(machine).collect()
    }
}
