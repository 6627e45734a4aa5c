//! Decodes the parts of a KubeSchedulerConfiguration that change the scheduler's filters, or its score for resources.

use serde::Deserialize;
use serde_json::Value;

use super::pod_constraints::SpreadConstraint;
use super::selectors::NodeSelector;
use super::wire::{List, Meta, OrDefault};
use crate::model::{Filter, Name, ResourceScoring, SchedulerProfile};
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
    scoring_strategy: OrDefault<ScoringStrategy>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ScoringStrategy {
    #[serde(rename = "type")]
    kind: OrDefault<Name>,
    resources: List<WeightedResource>,
}

#[derive(Deserialize)]
struct WeightedResource {
    name: Name,
    #[serde(default)]
    weight: OrDefault<u32>,
}

impl ScoringStrategy {
    fn reduce(&self) -> ResourceScoring {
        // The scheduler takes a weight of zero, or none, for 1.
        let weights = self.resources.iter().map(|resource| (resource.name.clone(), resource.weight.0.max(1)));
        ResourceScoring { prefers_full_nodes: *self.kind == "MostAllocated", weights: weights.collect() }
    }

    fn warning(&self) -> Option<String> {
        let is_simulated = matches!(self.kind.as_str(), "" | "LeastAllocated" | "MostAllocated");
        (!is_simulated).then(|| format!("the scoring strategy {} is simulated as LeastAllocated", *self.kind))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddedAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

impl Plugins {
    /// The `filter` extension point overrides `multiPoint`.
    fn disables(&self, name: &str) -> bool {
        self.filter.enables(name).or(self.multi_point.enables(name)) == Some(false)
    }

    /// Warns of unknown filters that are enabled, and of disabled ones that look like a typo for a known one.
    fn warnings(&self) -> Vec<String> {
        let known = Filter::ALL.map(Filter::name);
        let is_unknown = |plugin: &&Plugin| !known.iter().any(|name| *name == plugin.name) && plugin.name != "NodeName";
        let mut warnings = Vec::new();
        for plugin in self.filter.enabled.iter().filter(is_unknown) {
            warnings.push(format!("the filter {} is not simulated", plugin.name));
        }
        for plugin in self.filter.disabled.iter().chain(self.multi_point.disabled.iter()).filter(is_unknown) {
            if let Some(meant) = nearest(&plugin.name, known.iter().map(String::as_str)) {
                warnings.push(format!("there is no filter {}; did you mean {meant}?", plugin.name));
            }
        }
        warnings
    }
}

impl PluginSet {
    /// Whether this set turns the plugin on or off. It is `None` if the set leaves the plugin as it was.
    fn enables(&self, name: &str) -> Option<bool> {
        let is_enabled = self.enabled.iter().any(|plugin| plugin.name == name);
        let is_disabled = self.disabled.iter().any(|plugin| plugin.name == name || plugin.name == "*");
        (is_enabled || is_disabled).then_some(is_enabled)
    }
}

/// Reads the configuration's only profile. Also returns a warning for each part that matters and is not simulated.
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
    let mut profile = SchedulerProfile {
        disabled: Filter::ALL.into_iter().filter(|filter| plugins.disables(&filter.name())).collect(),
        ..SchedulerProfile::default()
    };
    let mut warnings = plugins.warnings();
    for PluginConfig { name, args: OrDefault(arguments) } in plugin_config.0 {
        match name.as_str() {
            "NodeResourcesFit" => {
                profile.ignored_resources = arguments.ignored_resources.0;
                profile.ignored_resource_groups = arguments.ignored_resource_groups.0;
                profile.resource_scoring = arguments.scoring_strategy.reduce();
                warnings.extend(arguments.scoring_strategy.warning());
            }
            "NodeAffinity" => {
                profile.added_affinity = arguments.added_affinity.required.as_ref().map(NodeSelector::reduce)
            }
            "PodTopologySpread" => {
                let constraints = arguments.default_constraints.iter();
                profile.default_spread =
                    constraints.filter_map(|constraint| constraint.reduce(&Meta::default())).collect();
            }
            _ => {}
        }
    }
    if extenders.iter().any(|extender| !extender["filterVerb"].is_null()) {
        warnings.push("extenders are not asked".into());
    }
    Ok((profile, warnings))
}
