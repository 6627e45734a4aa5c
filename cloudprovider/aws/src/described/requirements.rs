//! Instance requirements, as the AWS command line prints them for a group and for a launch template alike.

use aws_sdk_autoscaling::types as sdk;
use serde::Deserialize;

use super::{each, variant};

/// An `InstanceRequirements` object. The odd field names are what `PascalCase` turns into AWS's spelling.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Requirements {
    v_cpu_count: Option<Range<i32>>,
    memory_mi_b: Option<Range<i32>>,
    memory_gi_b_per_v_cpu: Option<Range<f64>>,
    network_interface_count: Option<Range<i32>>,
    network_bandwidth_gbps: Option<Range<f64>>,
    total_local_storage_g_b: Option<Range<f64>>,
    baseline_ebs_bandwidth_mbps: Option<Range<i32>>,
    accelerator_count: Option<Range<i32>>,
    accelerator_total_memory_mi_b: Option<Range<i32>>,
    cpu_manufacturers: Option<Vec<String>>,
    instance_generations: Option<Vec<String>>,
    allowed_instance_types: Option<Vec<String>>,
    excluded_instance_types: Option<Vec<String>>,
    local_storage_types: Option<Vec<String>>,
    accelerator_types: Option<Vec<String>>,
    accelerator_manufacturers: Option<Vec<String>>,
    accelerator_names: Option<Vec<String>>,
    bare_metal: Option<String>,
    burstable_performance: Option<String>,
    local_storage: Option<String>,
    spot_max_price_percentage_over_lowest_price: Option<i32>,
    max_spot_price_as_percentage_of_optimal_on_demand_price: Option<i32>,
    on_demand_max_price_percentage_over_lowest_price: Option<i32>,
    require_hibernate_support: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Range<T> {
    min: Option<T>,
    max: Option<T>,
}

impl Requirements {
    pub fn into_sdk(self) -> sdk::InstanceRequirements {
        // Each range is a type of its own in the SDK.
        macro_rules! range {
            ($field:ident as $range:ident) => {
                self.$field.map(|range| sdk::$range::builder().set_min(range.min).set_max(range.max).build())
            };
        }
        sdk::InstanceRequirements::builder()
            .set_v_cpu_count(range!(v_cpu_count as VCpuCountRequest))
            .set_memory_mib(range!(memory_mi_b as MemoryMiBRequest))
            .set_memory_gib_per_v_cpu(range!(memory_gi_b_per_v_cpu as MemoryGiBPerVCpuRequest))
            .set_network_interface_count(range!(network_interface_count as NetworkInterfaceCountRequest))
            .set_network_bandwidth_gbps(range!(network_bandwidth_gbps as NetworkBandwidthGbpsRequest))
            .set_total_local_storage_gb(range!(total_local_storage_g_b as TotalLocalStorageGbRequest))
            .set_baseline_ebs_bandwidth_mbps(range!(baseline_ebs_bandwidth_mbps as BaselineEbsBandwidthMbpsRequest))
            .set_accelerator_count(range!(accelerator_count as AcceleratorCountRequest))
            .set_accelerator_total_memory_mib(range!(accelerator_total_memory_mi_b as AcceleratorTotalMemoryMiBRequest))
            .set_cpu_manufacturers(each(self.cpu_manufacturers, variant))
            .set_instance_generations(each(self.instance_generations, variant))
            .set_allowed_instance_types(self.allowed_instance_types)
            .set_excluded_instance_types(self.excluded_instance_types)
            .set_local_storage_types(each(self.local_storage_types, variant))
            .set_accelerator_types(each(self.accelerator_types, variant))
            .set_accelerator_manufacturers(each(self.accelerator_manufacturers, variant))
            .set_accelerator_names(each(self.accelerator_names, variant))
            .set_bare_metal(self.bare_metal.map(variant))
            .set_burstable_performance(self.burstable_performance.map(variant))
            .set_local_storage(self.local_storage.map(variant))
            .set_spot_max_price_percentage_over_lowest_price(self.spot_max_price_percentage_over_lowest_price)
            .set_max_spot_price_as_percentage_of_optimal_on_demand_price(
                self.max_spot_price_as_percentage_of_optimal_on_demand_price,
            )
            .set_on_demand_max_price_percentage_over_lowest_price(self.on_demand_max_price_percentage_over_lowest_price)
            .set_require_hibernate_support(self.require_hibernate_support)
            .build()
    }
}
