//! Matches instance requirements against the built-in table, for when EC2 cannot be asked.
//!
//! The table knows nothing of bandwidths, interface counts, hibernation, disk types, accelerator memory or CPU
//! performance. Those requirements are passed over, so this finds every type that EC2 would, and perhaps more.

use aws_sdk_ec2::types::InstanceRequirementsRequest;
use tideline_cloudprovider::Machine;
use tideline_cloudprovider::TRAIT_PREFIX;
use tideline_machines::{ARCH, InstanceType, traits};

/// The families that AWS lists as previous generations.
const PREVIOUS_GENERATIONS: [&str; 16] =
    ["a1", "c1", "c3", "c4", "g3", "g3s", "i2", "m1", "m2", "m3", "m4", "p3", "p3dn", "r3", "r4", "t1"];

/// Lists the built-in types of one architecture that meet the requirements.
pub(super) fn built_in_types_meeting(requirements: &InstanceRequirementsRequest, arm: bool) -> Vec<String> {
    let meets = |name: &&str| {
        InstanceType::built_in(name).is_some_and(|hardware| {
            hardware.arm == arm
                && matches_size(requirements, &hardware)
                && matches_kind(requirements, name, &hardware)
                && matches_processors(requirements, name, &hardware)
        })
    };
    InstanceType::built_in_names().filter(meets).map(str::to_owned).collect()
}

pub(super) fn is_current_generation(name: &str) -> bool {
    !PREVIOUS_GENERATIONS.contains(&name.split('.').next().unwrap_or_default())
}

/// Returns the letters before the generation: `m` for `m6a.large`, and `trn` for `trn1.2xlarge`.
pub(super) fn series(name: &str) -> &str {
    name.split(|character: char| !character.is_ascii_lowercase()).next().unwrap_or_default()
}

fn matches_size(requirements: &InstanceRequirementsRequest, hardware: &InstanceType) -> bool {
    // Each range is a type of its own in the SDK.
    macro_rules! within {
        ($range:expr, $amount:expr) => {
            $range.is_none_or(|range| {
                let amount = f64::from($amount);
                range.min.is_none_or(|min| f64::from(min) <= amount)
                    && range.max.is_none_or(|max| amount <= f64::from(max))
            })
        };
    }
    let gib_per_vcpu = f64::from(hardware.memory_mib) / 1024.0 / f64::from(hardware.vcpus);
    let accelerators = hardware.nvidia_gpus + hardware.amd_gpus + hardware.gaudis + hardware.neuron_devices;
    within!(requirements.v_cpu_count(), hardware.vcpus)
        && within!(requirements.memory_mib(), hardware.memory_mib)
        && within!(requirements.memory_gib_per_v_cpu(), gib_per_vcpu)
        && within!(requirements.total_local_storage_gb(), hardware.instance_store_gb)
        && within!(requirements.accelerator_count(), accelerators)
}

fn matches_kind(requirements: &InstanceRequirementsRequest, name: &str, hardware: &InstanceType) -> bool {
    let allows = |choice: &str, has_it: bool| match choice {
        "required" => has_it,
        "excluded" => !has_it,
        _ => true,
    };
    let is_named_in = |patterns: &[String]| patterns.iter().any(|pattern| matches_wildcards(pattern, name));
    let generation = if is_current_generation(name) { "current" } else { "previous" };
    allows(requirements.bare_metal().map_or("excluded", AsRef::as_ref), name.contains(".metal"))
        && allows(requirements.burstable_performance().map_or("excluded", AsRef::as_ref), series(name) == "t")
        && allows(requirements.local_storage().map_or("included", AsRef::as_ref), hardware.instance_store_gb > 0)
        && admits(requirements.instance_generations(), || Some(generation.into()))
        && (requirements.allowed_instance_types().is_empty() || is_named_in(requirements.allowed_instance_types()))
        && !is_named_in(requirements.excluded_instance_types())
}

fn matches_processors(requirements: &InstanceRequirementsRequest, name: &str, hardware: &InstanceType) -> bool {
    let first_trait = |keys: &[&str]| {
        let labels = [(ARCH.to_owned(), if hardware.arm { "arm64" } else { "amd64" }.to_owned())].into();
        let machine = Machine { instance_type: name.to_owned(), labels, ..Machine::default() };
        let is_sought = |label: &str| label.strip_prefix(TRAIT_PREFIX).is_some_and(|key| keys.contains(&key));
        let (_, value) = traits(&machine).find(|(label, _)| is_sought(label))?;
        Some(if value == "aws" { "amazon-web-services".into() } else { value })
    };
    let has_gpus = hardware.nvidia_gpus + hardware.amd_gpus + hardware.gaudis > 0;
    let accelerator_type = if has_gpus {
        Some("gpu")
    } else if hardware.neuron_devices > 0 {
        Some("inference")
    } else {
        None
    };
    admits(requirements.accelerator_types(), || accelerator_type.map(String::from))
        && admits(requirements.cpu_manufacturers(), || first_trait(&["cpu-manufacturer"]))
        && admits(requirements.accelerator_manufacturers(), || {
            first_trait(&["gpu-manufacturer", "accelerator-manufacturer"])
        })
        && admits(requirements.accelerator_names(), || first_trait(&["gpu-name", "accelerator-name"]))
}

/// Whether the value is in the list. An empty list admits everything.
fn admits(list: &[impl AsRef<str>], value: impl FnOnce() -> Option<String>) -> bool {
    list.is_empty() || value().is_some_and(|value| list.iter().any(|item| item.as_ref() == value))
}

/// Matches a name against a pattern in which `*` stands for any text.
fn matches_wildcards(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = name.strip_prefix(prefix).and_then(|name| name.strip_suffix(suffix)) else { return false };
    middle.split('*').try_fold(between, |text, part| Some(text.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_as_in_the_examples_of_aws() {
        for (pattern, matched, unmatched) in [
            ("m5.8xlarge", "m5.8xlarge", "m5.large"),
            ("c5*.*", "c5n.large", "c6i.large"),
            ("m5a.*", "m5a.large", "m5ad.large"),
            ("r*", "r5.large", "m5.large"),
            ("*3*", "t3.large", "t2.large"),
            ("m*m", "m6g.medium", "m"),
        ] {
            assert!(matches_wildcards(pattern, matched) && !matches_wildcards(pattern, unmatched), "{pattern}");
        }
    }
}
