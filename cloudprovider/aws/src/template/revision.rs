//! A digest of what shapes a group's nodes.
//!
//! What was learned from real nodes is stored under it, so the recipe is a stored format: a change here makes every
//! cluster learn again. Sizes, zones, weights, the order of overrides and our own predictions stay out of it.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};
use tideline_cloudprovider::{GroupTemplate, TaintEffect};

use super::choice::{LaunchChoice, LaunchSource};
use crate::lookups::LaunchSettings;
use crate::tags::GroupTags;

/// Returns the revision, as 16 hexadecimal digits.
pub(super) fn digest<'a>(
    choices: impl Iterator<Item = (&'a LaunchChoice<'a>, &'a LaunchSettings)>,
    template: &GroupTemplate,
    tags: &GroupTags,
) -> String {
    let mut facts = BTreeSet::new();
    for (choice, launch) in choices {
        let (name, version) = match &choice.source {
            Some(LaunchSource::Template(template)) => {
                let version = match launch.version {
                    Some(resolved) if !template.is_pinned() => resolved.to_string(),
                    _ => template.version.clone(),
                };
                (&*template.id_or_name, version)
            }
            Some(LaunchSource::Configuration(name)) => (&*name.0, String::new()),
            None => ("", String::new()),
        };
        let requirements = choice.requirements.as_ref().map_or("", |requirements| &requirements.text);
        let instance_type = choice.instance_type.unwrap_or_default();
        let image = choice.image.unwrap_or_default();
        facts.insert(fact(&["launch", name, &version, instance_type, requirements, image]));
    }
    facts.extend(template.labels.iter().map(|(key, value)| fact(&["label", key, value])));
    // Stored revisions count EKS's names for the group as labels, although its nodes do not carry them.
    let eks_names = tags.eks_names().filter(|(key, _)| !template.labels.contains_key(*key));
    facts.extend(eks_names.map(|(key, value)| fact(&["label", key, value])));
    facts.extend(
        template.declared_resources.iter().map(|(name, amount)| fact(&["resource", name, &amount.to_string()])),
    );
    facts.extend(template.taints.iter().map(|taint| {
        let effect = match taint.effect {
            TaintEffect::NoSchedule => "NoSchedule",
            TaintEffect::PreferNoSchedule => "PreferNoSchedule",
            TaintEffect::NoExecute => "NoExecute",
        };
        fact(&["taint", &taint.key, &taint.value, effect])
    }));
    Sha256::digest(facts.into_iter().collect::<String>()).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

/// Encodes one fact. Each part carries its length, so that no two lists of parts give the same text.
fn fact(parts: &[&str]) -> String {
    parts.iter().map(|part| format!("{}:{part}", part.len())).collect()
}
