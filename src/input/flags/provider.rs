//! Builds the settings for `--cloud-provider`. Several flags mean something else, or nothing, under each provider.

use std::collections::{BTreeMap, BTreeSet};

use super::error::Error;
use super::formats;
use super::values::Values;
use crate::settings::{CloudSettings, GroupSelector, Provider};

const DISCOVERY: &str = "node-group-auto-discovery";

/// The flags that only some providers read.
const PROVIDER_FLAGS: [(&str, &[Provider]); 12] = [
    ("nodes", &[Provider::Aws]),
    (DISCOVERY, &[Provider::Aws, Provider::ClusterApi]),
    ("aws-use-static-instance-list", &[Provider::Aws]),
    ("clusterapi-cloud-config-authoritative", &[Provider::ClusterApi]),
    ("force-delete-unregistered-nodes", &[Provider::Aws]),
    ("interruption-queue", &[Provider::Aws]),
    ("launch-in-zone", &[Provider::Aws]),
    ("lifecycle-hook", &[Provider::Aws]),
    ("price-source", &[Provider::Aws]),
    ("protect-instances", &[Provider::Aws]),
    ("replace-drifted", &[Provider::Aws]),
    ("spot-risk", &[Provider::Aws]),
];

pub fn chosen(values: &Values) -> Result<Provider, Error> {
    let name = values.one_of("cloud-provider", &Provider::ALL.map(Provider::name))?;
    Ok(Provider::ALL.into_iter().find(|provider| provider.name() == name).unwrap_or_default())
}

fn flags_not_read_by(provider: Provider) -> impl Iterator<Item = &'static str> {
    PROVIDER_FLAGS.into_iter().filter(move |(_, readers)| !readers.contains(&provider)).map(|(name, _)| name)
}

/// Gives the flags that the provider does not read their defaults.
pub fn reset_other_providers_flags(values: &mut Values) -> Result<(), Error> {
    flags_not_read_by(chosen(values)?).for_each(|name| values.reset(name));
    Ok(())
}

pub fn settings(values: &Values) -> Result<CloudSettings, Error> {
    let provider = chosen(values)?;
    // As in Cluster Autoscaler, a group keeps its first bounds and a tag takes its last value.
    let mut named_groups = values.read_each("nodes", formats::named_group)?;
    let mut seen = BTreeSet::new();
    named_groups.retain(|group| seen.insert(group.name.clone()));
    let (tags, group_selectors) = match provider {
        Provider::ClusterApi => (Vec::new(), values.read_each(DISCOVERY, group_selector)?),
        _ => (values.read_each(DISCOVERY, formats::discovery_tags)?.concat(), Vec::new()),
    };
    Ok(CloudSettings {
        provider,
        cloud_config: values.optional("cloud-config"),
        cloud_config_is_authoritative: values.bool("clusterapi-cloud-config-authoritative"),
        named_groups,
        discovery_tags: BTreeMap::from_iter(tags).into_iter().collect(),
        group_selectors,
        cluster_name: values.optional("cluster-name"),
        static_instance_list: values.bool("aws-use-static-instance-list"),
        interruption_queue: values.optional("interruption-queue"),
    })
}

/// Parses `clusterapi:KEY=VALUE,...`.
fn group_selector(text: &str) -> Result<GroupSelector, String> {
    let pairs = text
        .strip_prefix("clusterapi:")
        .ok_or("expected clusterapi:KEY=VALUE,..., such as clusterapi:namespace=fleet,clusterName=shop")?;
    let mut selector = GroupSelector::default();
    for pair in pairs.split(',').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').filter(|(key, _)| !key.is_empty()) {
            // An empty value would widen the search to other clusters' groups, say when a variable was left unset.
            Some((key @ ("namespace" | "clusterName"), "")) => {
                return Err(format!("{key} is empty; give it a value, or leave it out"));
            }
            Some(("namespace", value)) => selector.namespace = Some(value.into()),
            Some(("clusterName", value)) => selector.cluster_name = Some(value.into()),
            Some((key, value)) => _ = selector.labels.insert(key.into(), value.into()),
            None => return Err(format!("{pair:?} is not KEY=VALUE")),
        }
    }
    Ok(selector)
}

pub fn warnings(values: &Values) -> Vec<String> {
    let Ok(CloudSettings { provider, group_selectors, .. }) = settings(values) else { return Vec::new() };
    let unread = flags_not_read_by(provider).filter(|name| values.is_given(name));
    let mut warnings =
        Vec::from_iter(unread.map(|name| format!("--{name} has no effect with --cloud-provider={}", provider.name())));
    let mut namespaces = group_selectors.iter().filter_map(|selector| selector.namespace.as_ref());
    if let Some(first) = namespaces.next()
        && let Some(other) = namespaces.find(|other| *other != first)
    {
        warnings.push(format!(
            "--{DISCOVERY} finds nothing in namespace {other}, as only {first}, the first named, is read"
        ));
    }
    warnings
}
