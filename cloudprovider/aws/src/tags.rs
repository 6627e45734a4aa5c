//! What an operator states in a group's tags: labels, taints and resources of its nodes, and settings of its own.

use std::collections::BTreeMap;

use tideline_cloudprovider::notation::{Quantity, parse_bool, parse_duration, parse_headroom};
use tideline_cloudprovider::{GroupOverrides, ResourceList, Taint, TaintEffect};

use crate::present;

const NODE_TEMPLATE: &str = "k8s.io/cluster-autoscaler/node-template/";
const HEADROOM: &str = "tideline.io/headroom";
const NAME_RULE: &str = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

/// The parsed tags of one group.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct GroupTags {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub resources: ResourceList,
    pub overrides: GroupOverrides,
    pub eks_cluster: Option<String>,
    pub eks_nodegroup: Option<String>,
    /// One warning for each tag that is meant for the autoscaler but is malformed, and so ignored.
    pub warnings: Vec<String>,
}

impl GroupTags {
    /// Parses keys and values. The result does not depend on their order, which AWS does not guarantee.
    pub fn parse<'a>(tags: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut parsed = Self::default();
        // `eks:` sorts before `k8s.io/`, so a node-template label wins over one from an `eks:` tag.
        for (key, value) in tags.into_iter().collect::<BTreeMap<_, _>>() {
            if let Some(name) = key.strip_prefix("eks:") {
                parsed.read_eks(name, value);
            } else if key == HEADROOM {
                match parse_headroom(value) {
                    Ok(share) => parsed.overrides.headroom = Some(share),
                    Err(error) => parsed.warnings.push(format!("tag {key:?} is ignored: {error}")),
                }
            } else if let Some(path) = key.strip_prefix(NODE_TEMPLATE)
                && let Err(fix) = parsed.read_node_template(path, value)
            {
                parsed.warnings.push(format!("tag {key:?} with value {value:?} is ignored: {fix}"));
            }
        }
        parsed
    }

    /// Reads an `eks:` tag. Cluster Autoscaler makes a label of each one, but the two that EKS itself writes are on no
    /// real node, so they only identify the managed node group.
    fn read_eks(&mut self, name: &str, value: &str) {
        match name {
            "cluster-name" => self.eks_cluster = present(Some(value)).map(str::to_owned),
            "nodegroup-name" => self.eks_nodegroup = present(Some(value)).map(str::to_owned),
            _ if check_key(name).and(check_value(value)).is_ok() => {
                self.labels.insert(name.to_owned(), value.to_owned());
            }
            _ => {}
        }
    }

    /// Returns the labels that Cluster Autoscaler would make of EKS's own two tags. Only the template's revision uses
    /// them.
    pub fn eks_names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let names = [("cluster-name", &self.eks_cluster), ("nodegroup-name", &self.eks_nodegroup)];
        names.into_iter().filter_map(|(key, name)| Some((key, name.as_deref().filter(|name| is_name(name))?)))
    }

    /// Reads a tag whose key is [`NODE_TEMPLATE`] followed by `path`. The error tells the operator how to fix it.
    fn read_node_template(&mut self, path: &str, value: &str) -> Result<(), String> {
        match path.split_once('/') {
            Some(("label", key)) => {
                check_key(key).and(check_value(value))?;
                self.labels.insert(key.to_owned(), value.to_owned());
            }
            Some(("taint", key)) => self.taints.push(parse_taint(key, value)?),
            Some(("resources", name)) => {
                check_key(name)?;
                let amount = value.parse::<Quantity>().ok().map(|quantity| quantity.amount_of(name));
                let amount = amount.filter(|amount| *amount >= 0).ok_or("write a quantity such as 2, 500m or 100Gi")?;
                self.resources.insert(name.to_owned(), amount);
            }
            Some(("autoscaling-options", option)) => self.read_option(option, value)?,
            _ => return Err("follow node-template/ with label/, taint/, resources/ or autoscaling-options/".into()),
        }
        Ok(())
    }

    fn read_option(&mut self, option: &str, value: &str) -> Result<(), String> {
        let ratio = || {
            let ratio = value.parse::<f64>().ok().filter(|ratio| ratio.is_finite());
            ratio.map(Some).ok_or("write a number such as 0.5")
        };
        let duration = || parse_duration(value).map(Some).map_err(|_| "write a duration with its unit, such as 10m");
        let overrides = &mut self.overrides;
        match option {
            "scaledownutilizationthreshold" => overrides.utilization_threshold = ratio()?,
            "scaledowngpuutilizationthreshold" => overrides.gpu_utilization_threshold = ratio()?,
            "scaledownunneededtime" => overrides.unneeded_time = duration()?,
            "scaledownunreadytime" => overrides.unready_time = duration()?,
            "maxnodeprovisiontime" => overrides.max_node_provision_time = duration()?,
            "maxnodestartuptime" => overrides.max_node_startup_time = duration()?,
            "ignoredaemonsetsutilization" => {
                overrides.ignore_daemonsets_utilization = Some(parse_bool(value).map_err(|_| "write true or false")?);
            }
            _ => {
                return Err("use one of scaledownutilizationthreshold, scaledowngpuutilizationthreshold, \
                    scaledownunneededtime, scaledownunreadytime, maxnodeprovisiontime, maxnodestartuptime and \
                    ignoredaemonsetsutilization"
                    .into());
            }
        }
        Ok(())
    }
}

/// Parses `value:effect`. The key and value are not validated, because dropping an odd taint would make the group look
/// right for pods that its real nodes reject.
fn parse_taint(key: &str, text: &str) -> Result<Taint, &'static str> {
    let (value, effect) = match text.split_once(':') {
        _ if key.is_empty() => return Err("put the taint's key after taint/"),
        Some((value, "NoSchedule")) => (value, TaintEffect::NoSchedule),
        Some((value, "PreferNoSchedule")) => (value, TaintEffect::PreferNoSchedule),
        Some((value, "NoExecute")) => (value, TaintEffect::NoExecute),
        _ => return Err("write <value>:<effect> or :<effect>, with NoSchedule, PreferNoSchedule or NoExecute"),
    };
    Ok(Taint { key: key.to_owned(), value: value.to_owned(), effect })
}

fn check_key(key: &str) -> Result<(), String> {
    let is_domain = |prefix: &str| prefix.len() <= 253 && prefix.split('.').all(is_name);
    match key.split_once('/') {
        Some((prefix, name)) if is_domain(prefix) && is_name(name) => Ok(()),
        None if is_name(key) => Ok(()),
        _ => Err(format!("Kubernetes takes as a key an optional domain and '/', then {NAME_RULE}")),
    }
}

fn check_value(value: &str) -> Result<(), String> {
    if value.is_empty() || is_name(value) { Ok(()) } else { Err(format!("Kubernetes takes as a value {NAME_RULE}")) }
}

fn is_name(text: &str) -> bool {
    let plain = |character: char| character.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|character| plain(character) || "-_.".contains(character))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn node_template(tags: &[(&str, &str)]) -> GroupTags {
        let keys: Vec<_> = tags.iter().map(|(path, _)| format!("{NODE_TEMPLATE}{path}")).collect();
        GroupTags::parse(keys.iter().zip(tags).map(|(key, (_, value))| (key.as_str(), *value)))
    }

    #[test]
    fn every_option_is_read() {
        let tags = node_template(&[
            ("autoscaling-options/scaledownutilizationthreshold", "0.4"),
            ("autoscaling-options/scaledowngpuutilizationthreshold", "0.7"),
            ("autoscaling-options/scaledownunneededtime", "1m"),
            ("autoscaling-options/scaledownunreadytime", "2m"),
            ("autoscaling-options/maxnodeprovisiontime", "3m"),
            ("autoscaling-options/maxnodestartuptime", "4m"),
            ("autoscaling-options/ignoredaemonsetsutilization", "True"),
        ]);
        let overrides = GroupOverrides {
            utilization_threshold: Some(0.4),
            gpu_utilization_threshold: Some(0.7),
            unneeded_time: Some(Duration::from_mins(1)),
            unready_time: Some(Duration::from_mins(2)),
            max_node_provision_time: Some(Duration::from_mins(3)),
            max_node_startup_time: Some(Duration::from_mins(4)),
            headroom: None,
            ignore_daemonsets_utilization: Some(true),
        };
        assert_eq!(tags, GroupTags { overrides, ..GroupTags::default() });
    }

    #[test]
    fn a_malformed_tag_has_no_effect_but_a_warning_that_names_it() {
        for (path, value) in [
            ("label/", "a"),
            ("label/a/b/c", "a"),
            ("label/team", "two words"),
            ("taint/gpu", "NoSchedule"),
            ("taint/gpu", "true:NoScheduleAtAll"),
            ("taint/gpu", "true:NoSchedule:NoExecute"),
            ("taint/", ":NoSchedule"),
            ("resources/memory", "16GB"),
            ("resources/cpu", "-1"),
            ("autoscaling-options/scaledownutilizationthreshold", "NaN"),
            ("autoscaling-options/scaledownunneededtime", "10"),
            ("autoscaling-options/ignoredaemonsetsutilization", "yes"),
            ("autoscaling-options/scaleDownUnneededTime", "10m"),
            ("labels/team", "a"),
        ] {
            let mut tags = node_template(&[(path, value)]);
            let warnings = std::mem::take(&mut tags.warnings);
            assert!(matches!(&warnings[..], [only] if only.contains(path)), "{path}={value} gave {warnings:?}");
            assert_eq!(tags, GroupTags::default(), "{path}={value}");
        }
    }

    #[test]
    fn the_tags_that_eks_writes_name_the_group_and_add_no_label() {
        let tags = GroupTags::parse([("eks:cluster-name", "prod"), ("eks:nodegroup-name", "web")]);
        assert_eq!((tags.eks_cluster.as_deref(), tags.eks_nodegroup.as_deref()), (Some("prod"), Some("web")));
        assert_eq!(tags.labels, BTreeMap::new());
    }

    #[test]
    fn any_other_eks_tag_is_a_label_that_yields_to_a_node_template_label() {
        let stated = format!("{NODE_TEMPLATE}label/team");
        let tags = GroupTags::parse([(&*stated, "mine"), ("eks:team", "theirs"), ("eks:tier", "web")]);
        assert_eq!((&*tags.labels["team"], &*tags.labels["tier"]), ("mine", "web"));
    }

    const KEY: &str = "([a-z]{1,5}\\.[a-z]{2,3}/)?[a-zA-Z0-9]([-_.a-z]{0,8}[a-z0-9])?";
    const VALUE: &str = "([a-zA-Z0-9]([-_.a-z]{0,8}[a-z0-9])?)?";

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn well_formed_tags_are_read_back_exactly(
            key in KEY,
            value in VALUE,
            effect in 0..3usize,
            mib in 0..1i64 << 30,
        ) {
            let effect = [TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule, TaintEffect::NoExecute][effect];
            let tags = node_template(&[
                (&format!("label/{key}"), &value),
                (&format!("taint/{key}"), &format!("{value}:{effect:?}")),
                ("resources/memory", &format!("{mib}Mi")),
                ("resources/cpu", &format!("{mib}m")),
            ]);
            let expected = GroupTags {
                labels: [(key.clone(), value.clone())].into(),
                taints: vec![Taint { key, value, effect }],
                resources: [("memory".into(), mib << 20), ("cpu".into(), mib)].into(),
                ..GroupTags::default()
            };
            prop_assert_eq!(tags, expected);
        }

        #[test]
        fn a_prefix_counts_only_at_the_start_of_the_key(before in "[a-z/]{1,6}", key in KEY) {
            let keys = ["label", "taint", "resources"].map(|kind| format!("{before}{NODE_TEMPLATE}{kind}/{key}"));
            let eks = format!("{before}eks:{key}");
            let tags = [(&*keys[0], "a"), (&*keys[1], "a:NoSchedule"), (&*keys[2], "1"), (&*eks, "a")];
            prop_assert_eq!(GroupTags::parse(tags), GroupTags::default());
        }

        #[test]
        fn each_tag_takes_effect_or_warns_whatever_its_order(
            tags in prop::collection::btree_map(
                "(label|taint|resources|other)/[a-c/é ]{0,3}",
                "\\PC{0,4}|[0-9]{1,30}(Ei|e99|m)?|[a-z]?:NoSchedule",
                0..8,
            ),
        ) {
            let mut tags: Vec<_> = tags.iter().map(|(path, value)| (path.as_str(), value.as_str())).collect();
            let parsed = node_template(&tags);
            let outcomes = parsed.labels.len() + parsed.taints.len() + parsed.resources.len() + parsed.warnings.len();
            prop_assert_eq!(outcomes, tags.len());
            tags.reverse();
            prop_assert_eq!(node_template(&tags), parsed);
        }
    }
}
