//! Writes new groups as EKS managed node groups, for eksctl and for Terraform.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use serde_json::json;
use tideline_cloudprovider::{Taint, TaintEffect};
use tideline_core::text::printable;
use tideline_machines::InstanceType;
use tideline_simulator::Group;

use crate::options::{Context, Format, Step};
use crate::what_if::NewGroup;

/// Kubernetes, EKS and eksctl set the labels in these domains themselves.
const RESERVED_DOMAINS: [&str; 5] = ["kubernetes.io", "k8s.io", "amazonaws.com", "eksctl.io", "aws.com"];

/// A group to write, with all that it takes over from the one that it is like.
struct Definition<'g> {
    new: &'g NewGroup,
    group: Group,
}

/// Returns the same groups in both forms.
pub fn group_steps(groups: &[NewGroup], context: Context) -> Vec<Step> {
    let definitions =
        Vec::from_iter(groups.iter().filter_map(|new| Some(Definition { new, group: context.model.group_for(new)? })));
    let write_all = |write: fn(&Definition, &mut Formatter) -> fmt::Result| {
        String::from_iter(definitions.iter().map(|definition| fmt::from_fn(|f| write(definition, f)).to_string()))
    };
    let eksctl = format!("managedNodeGroups:\n{}", write_all(|definition, f| definition.write_eksctl(f)));
    let terraform = write_all(|definition, f| definition.write_terraform(f));
    vec![
        Step { title: "Add these groups with eksctl".into(), format: Format::Eksctl, text: eksctl.trim_end().into() },
        Step {
            title: "Or add them with Terraform".into(),
            format: Format::Terraform,
            text: terraform.trim_end().into(),
        },
    ]
}

/// A JSON string is also one in YAML.
fn yaml(text: &str) -> String {
    printable(&json!(text).to_string())
}

/// HCL has JSON's escapes, and also templates, which must not begin by accident.
fn hcl(text: &str) -> String {
    yaml(text).replace("${", "$${").replace("%{", "%%{")
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

impl Definition<'_> {
    fn write_eksctl(&self, f: &mut Formatter) -> fmt::Result {
        let NewGroup { name, instance_types, min, max, spot, .. } = self.new;
        writeln!(f, "  - name: {name}")?;
        writeln!(f, "    instanceTypes: [{}]", instance_types.join(", "))?;
        if *spot {
            writeln!(f, "    spot: true")?;
        }
        writeln!(f, "    availabilityZones: [{}]", list(self.zones().map(yaml)))?;
        writeln!(f, "    minSize: {min}\n    maxSize: {max}\n    desiredCapacity: {min}")?;
        writeln!(f, "    volumeSize: {}\n    privateNetworking: true", self.disk_gib())?;
        if !self.labels().is_empty() {
            let labels = self.labels().into_iter().map(|(key, value)| format!("{}: {}", yaml(key), yaml(value)));
            writeln!(f, "    labels: {{{}}}", list(labels))?;
        }
        if self.taints().next().is_some() {
            let taint = |Taint { key, value, effect }: &Taint| {
                format!("{{key: {}, value: {}, effect: {effect:?}}}", yaml(key), yaml(value))
            };
            writeln!(f, "    taints: [{}]", list(self.taints().map(taint)))?;
        }
        Ok(())
    }

    fn write_terraform(&self, f: &mut Formatter) -> fmt::Result {
        let NewGroup { name, instance_types, min, max, spot, .. } = self.new;
        let subnets = self.zones().map(|zone| format!("var.subnet_by_zone[{}]", hcl(zone)));
        writeln!(f, "resource \"aws_eks_node_group\" \"nodes_{}\" {{", name.replace('-', "_"))?;
        let mut attributes = vec![
            ("cluster_name", "var.cluster_name".into()),
            ("node_group_name", hcl(name)),
            ("node_role_arn", "var.node_role_arn".into()),
            ("subnet_ids", format!("[{}]", list(subnets))),
            ("ami_type", hcl(self.ami_type())),
            ("capacity_type", hcl(if *spot { "SPOT" } else { "ON_DEMAND" })),
            ("instance_types", format!("[{}]", list(instance_types.iter().map(|name| hcl(name))))),
            ("disk_size", self.disk_gib().to_string()),
        ];
        if !self.labels().is_empty() {
            let labels = self.labels().into_iter().map(|(key, value)| format!("{} = {}", hcl(key), hcl(value)));
            attributes.push(("labels", format!("{{ {} }}", list(labels))));
        }
        attributes.iter().try_for_each(|(name, value)| writeln!(f, "  {name:<15} = {value}"))?;
        for Taint { key, value, effect } in self.taints() {
            let effect = match effect {
                TaintEffect::NoSchedule => "NO_SCHEDULE",
                TaintEffect::PreferNoSchedule => "PREFER_NO_SCHEDULE",
                TaintEffect::NoExecute => "NO_EXECUTE",
            };
            writeln!(
                f,
                "  taint {{\n    key    = {}\n    value  = {}\n    effect = \"{effect}\"\n  }}",
                hcl(key),
                hcl(value)
            )?;
        }
        writeln!(
            f,
            "  scaling_config {{\n    min_size     = {min}\n    max_size     = {max}\n    desired_size = {min}\n  }}"
        )?;
        writeln!(f, "  lifecycle {{\n    ignore_changes = [scaling_config[0].desired_size]\n  }}\n}}\n")
    }

    fn zones(&self) -> impl Iterator<Item = &str> {
        self.group.template.zones.iter().map(|zone| zone.name.as_str())
    }

    /// The labels that the operator has set.
    fn labels(&self) -> BTreeMap<&str, &str> {
        let is_reserved = |key: &str| {
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            let is_a_role = domain == "node-role.kubernetes.io" || key.ends_with("/accelerator");
            !is_a_role
                && (RESERVED_DOMAINS.iter().any(|reserved| domain.ends_with(reserved)) || domain.ends_with("k8s.aws"))
        };
        let all = self.group.template.labels.iter().chain(&self.group.real.labels);
        all.filter(|(key, _)| !is_reserved(key)).map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }

    fn taints(&self) -> impl Iterator<Item = &Taint> {
        self.group.template.taints.iter().chain(&self.group.real.taints)
    }

    /// The volume that leaves pods as much as they have now, once the kubelet has taken a tenth and 1 GiB.
    fn disk_gib(&self) -> i64 {
        const SMALLEST: i64 = 20;
        let allocatable = self.group.template.machines[0].allocatable.get("ephemeral-storage").copied().unwrap_or(0);
        (((allocatable as f64 / f64::from(1 << 30) + 1.0) / 0.9).round() as i64).max(SMALLEST)
    }

    fn ami_type(&self) -> &'static str {
        let hardware = InstanceType::built_in(self.new.instance_types[0]).unwrap_or_default();
        match (hardware.arm, hardware.nvidia_gpus > 0) {
            (true, true) => "AL2023_ARM_64_NVIDIA",
            (true, false) => "AL2023_ARM_64_STANDARD",
            (false, true) => "AL2023_x86_64_NVIDIA",
            (false, false) if hardware.neuron_devices > 0 => "AL2023_x86_64_NEURON",
            (false, false) => "AL2023_x86_64_STANDARD",
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_can_neither_end_its_string_nor_begin_a_template() {
        assert_eq!(super::hcl("a\"\n${b} %{c}"), r#""a\"\n$${b} %%{c}""#);
    }
}
