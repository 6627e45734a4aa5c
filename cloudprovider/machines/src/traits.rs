//! Describes an instance type with the labels that Karpenter gives it. No node carries them: they exist so that
//! overlays can select types by them.

use tideline_cloudprovider::{Machine, TRAIT_PREFIX, TRAITS};

use crate::InstanceType;

/// The name of the GPU or accelerator in each instance family that has one.
const DEVICES: [(&[&str], &str); 17] = [
    (&["g4dn"], "t4"),
    (&["g4ad"], "radeon-pro-v520"),
    (&["g5"], "a10g"),
    (&["g5g"], "t4g"),
    (&["g6", "g6f", "gr6", "gr6f"], "l4"),
    (&["g6e"], "l40s"),
    (&["p3", "p3dn"], "v100"),
    (&["p4d", "p4de"], "a100"),
    (&["p5"], "h100"),
    (&["p5e", "p5en"], "h200"),
    (&["p6-b200"], "b200"),
    (&["p6-b300"], "b300"),
    (&["dl1"], "gaudi-hl-205"),
    (&["inf1"], "inferentia"),
    (&["inf2"], "inferentia2"),
    (&["trn1", "trn1n"], "trainium"),
    (&["trn2"], "trainium2"),
];

/// Returns the labels, as keys and values, that have a value for this machine's type.
pub fn traits(machine: &Machine) -> impl Iterator<Item = (String, String)> {
    let NameParts { family, size, category, generation, options } = NameParts::of(&machine.instance_type);
    let hardware = InstanceType::built_in(&machine.instance_type);
    let stated = |resource: &str| machine.capacity.get(resource).copied().unwrap_or(0);
    let vcpus = hardware.map_or(stated("cpu") / 1000, |hardware| hardware.vcpus.into());
    let memory_mib = hardware.map_or(stated("memory") >> 20, |hardware| hardware.memory_mib.into());
    let hardware = hardware.unwrap_or_default();
    let gpus = [("nvidia", hardware.nvidia_gpus), ("amd", hardware.amd_gpus), ("habana", hardware.gaudis)];
    let (gpu_maker, gpus) = gpus.into_iter().find(|(_, count)| *count > 0).unwrap_or(("", 0));
    let device = DEVICES.iter().find(|(families, _)| families.contains(&family)).map_or("", |(_, name)| name);

    let number = |value: i64| if value > 0 { value.to_string() } else { String::new() };
    let only_with = |count: u32, text: &str| if count > 0 { text.to_owned() } else { String::new() };
    let values: [String; TRAITS.len()] = [
        category.into(),
        generation.into(),
        family.into(),
        size.into(),
        number(vcpus),
        number(memory_mib),
        cpu_manufacturer(machine, family, options).into(),
        family.ends_with("-flex").to_string(),
        "default".into(),
        number(hardware.instance_store_gb.into()),
        number(gpus.into()),
        gpu_maker.into(),
        only_with(gpus, device),
        number(hardware.neuron_devices.into()),
        only_with(hardware.neuron_devices, "aws"),
        only_with(hardware.neuron_devices, device),
    ];
    let known = TRAITS.iter().zip(values).filter(|(_, value)| !value.is_empty());
    known.map(|(name, value)| (format!("{TRAIT_PREFIX}{name}"), value))
}

/// The parts of an instance type's name. The examples are for `m6a.large`.
struct NameParts<'a> {
    /// `m6a`
    family: &'a str,
    /// `large`
    size: &'a str,
    /// `m`
    category: &'a str,
    /// `6`
    generation: &'a str,
    /// `a`
    options: &'a str,
}

impl<'a> NameParts<'a> {
    fn of(name: &'a str) -> Self {
        let (family, size) = name.split_once('.').unwrap_or((name, ""));
        let (category, rest) = family.split_at(family.find(|c: char| !c.is_ascii_lowercase()).unwrap_or(family.len()));
        let rest = rest.trim_start_matches('-');
        let (generation, options) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        Self { family, size, category, generation, options }
    }
}

fn cpu_manufacturer(machine: &Machine, family: &str, options: &str) -> &'static str {
    let is_arm = machine.labels.get(crate::ARCH).is_some_and(|arch| arch == "arm64");
    // These accelerated families have AMD CPUs, although their names do not say so.
    let is_amd_family = ["g5", "g6", "gr6", "p5", "inf2"].iter().any(|prefix| family.starts_with(prefix));
    let is_amd = (options.starts_with('a') || is_amd_family) && family != "p5en";
    if is_arm {
        "aws"
    } else if is_amd {
        "amd"
    } else {
        "intel"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(instance_type: &str) -> String {
        let machine = Machine { instance_type: instance_type.into(), ..Machine::default() };
        let pairs = traits(&machine).map(|(key, value)| format!("{}={value}", &key[TRAIT_PREFIX.len()..]));
        pairs.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_type_has_the_values_that_karpenter_documents() {
        assert_eq!(
            of("g4dn.8xlarge"),
            "category=g generation=4 family=g4dn size=8xlarge cpu=32 memory=131072 cpu-manufacturer=intel \
             capability-flex=false tenancy=default local-nvme=900 gpu-count=1 gpu-manufacturer=nvidia gpu-name=t4"
        );
        assert!(of("m6a.large").contains("cpu-manufacturer=amd") && !of("m6a.large").contains("gpu"));
        assert!(of("c7i-flex.large").starts_with("category=c generation=7 family=c7i-flex size=large"));
        assert!(
            of("inf2.xlarge")
                .ends_with("accelerator-count=1 accelerator-manufacturer=aws accelerator-name=inferentia2")
        );
    }
}
