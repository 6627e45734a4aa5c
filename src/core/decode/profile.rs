//! A KubeSchedulerConfiguration, as far as it changes the filters.

use serde::Deserialize;
use serde_json::Value;

use super::pod::SpreadConstraint;
use super::selectors::NodeSelector;
use super::wire::{List, Meta, OrDefault};
use crate::model::{Filter, Name, SchedulerProfile};
use crate::text::nearest;

const API_GROUP: &str = "kubescheduler.config.k8s.io/";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    profiles: List<Profile>,
    extenders: List<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Profile {
    plugins: OrDefault<Plugins>,
    plugin_config: List<PluginConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Plugins {
    multi_point: OrDefault<PluginSet>,
    filter: OrDefault<PluginSet>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PluginSet {
    enabled: List<Plugin>,
    disabled: List<Plugin>,
}

#[derive(Deserialize)]
struct Plugin {
    name: Name,
}

#[derive(Deserialize)]
struct PluginConfig {
    name: Name,
    #[serde(default)]
    args: OrDefault<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    ignored_resources: List<Name>,
    ignored_resource_groups: List<Name>,
    added_affinity: OrDefault<AddedAffinity>,
    default_constraints: List<SpreadConstraint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddedAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

impl PluginSet {
    /// `None` if it leaves the plugin as it was.
    fn switches(&self, name: &str) -> Option<bool> {
        let is_enabled = self.enabled.iter().any(|plugin| plugin.name == name);
        let is_disabled = self.disabled.iter().any(|plugin| plugin.name == name || plugin.name == "*");
        (is_enabled || is_disabled).then_some(is_enabled)
    }
}

/// Also returns a warning for each part that may refuse nodes, and is not simulated.
pub fn read_profile(document: &Value) -> Result<(SchedulerProfile, Vec<String>), String> {
    let version = document["apiVersion"].as_str().unwrap_or_default();
    if document["kind"] != "KubeSchedulerConfiguration" || !version.starts_with(API_GROUP) {
        return Err(format!("expected `kind: KubeSchedulerConfiguration` and `apiVersion: {API_GROUP}v1`"));
    }
    let Configuration { profiles, extenders } =
        serde_path_to_error::deserialize(document).map_err(|error| error.to_string())?;
    if profiles.len() > 1 {
        return Err(format!("it has {} profiles; keep the one that most pods are scheduled by", profiles.len()));
    }
    let Profile { plugins, plugin_config } = profiles.0.into_iter().next().unwrap_or_default();
    let Plugins { multi_point, filter } = &*plugins;
    let is_off = |it: &Filter| filter.switches(&it.name()).or(multi_point.switches(&it.name())) == Some(false);
    let disabled = Filter::ALL.into_iter().filter(is_off).collect();
    let mut profile = SchedulerProfile { disabled, ..SchedulerProfile::default() };
    for PluginConfig { name, args: OrDefault(arguments) } in plugin_config.0 {
        match name.as_str() {
            "NodeResourcesFit" => {
                profile.ignored_resources = arguments.ignored_resources.0;
                profile.ignored_resource_groups = arguments.ignored_resource_groups.0;
            }
            "NodeAffinity" => profile.added_affinity = arguments.added_affinity.required.as_ref().map(|it| it.reduce()),
            "PodTopologySpread" => {
                let constraints = arguments.default_constraints.iter();
                profile.default_spread = constraints.filter_map(|it| it.reduce(&Meta::default())).collect();
            }
            _ => {}
        }
    }

    let names = Filter::ALL.map(Filter::name);
    let is_foreign = |plugin: &&Plugin| !names.iter().any(|name| *name == plugin.name) && plugin.name != "NodeName";
    let foreign = filter.enabled.iter().filter(is_foreign);
    let mut warnings = Vec::from_iter(foreign.map(|plugin| format!("the filter {} is not simulated", plugin.name)));
    for plugin in filter.disabled.iter().chain(multi_point.disabled.iter()).filter(is_foreign) {
        let meant = nearest(&plugin.name, names.iter().map(String::as_str));
        warnings.extend(meant.map(|meant| format!("there is no filter {}; did you mean {meant}?", plugin.name)));
    }
    if extenders.iter().any(|extender| !extender["filterVerb"].is_null()) {
        warnings.push("extenders are not asked".into());
    }
    Ok((profile, warnings))
}
