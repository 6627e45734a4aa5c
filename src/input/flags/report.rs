//! What the operator is told about the flags: the warnings at start, and `--print-config`.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Serialize;

use super::table::{self, Effect, Flag, NoEffectReason};
use super::values::{Value, Values};

/// Each entry has some flags, and the boolean flag without which they do nothing.
const DEPENDENT_FLAGS: [(&[&str], &str); 6] = [
    (&["consolidate-min-saving", "consolidate-after", "consolidate-empty-after", "eviction-price"], "consolidate"),
    (&["pod-deletion-cost"], "exit-order"),
    (&["consolidate", "exit-order", "max-node-age", "replace-drifted"], "scale-down-enabled"),
    (
        &[
            "provisioning-request-initial-backoff-time",
            "provisioning-request-max-backoff-time",
            "check-capacity-processor-instance",
        ],
        "enable-provisioning-requests",
    ),
    (&["surge-timeout"], "surge-lone-replicas"),
    (&["pod-injection-limit"], "enable-proactive-scaleup"),
];

/// Returns warnings about the given flags that will not do what they say.
pub fn warnings(values: &Values) -> Vec<String> {
    let mut warnings = Vec::from_iter(summarise(&without_effect(values)));
    for flag in table::with_effect(Effect::AlwaysOn) {
        if values.is_given(flag.name) && !values.bool(flag.name) {
            warnings.push(format!("--{}=false changes nothing: {}", flag.name, flag.help));
        }
    }
    for (ignored, preferred) in [
        ("balancing-ignore-label", "balancing-label"),
        ("lease-resource-name", "leader-elect-resource-name"),
        ("kubernetes", "kubeconfig"),
    ] {
        let is_set = |name: &str| values.is_given(name) && !values.get(name).to_string().is_empty();
        if is_set(ignored) && is_set(preferred) {
            warnings.push(format!("--{ignored} is ignored, because --{preferred} is given"));
        }
    }
    if values.bool("dry-run") && !values.text("interruption-queue").is_empty() {
        warnings.push("--interruption-queue is not read with --dry-run, as that would hide its messages".into());
    }
    if !values.list("lifecycle-hook").is_empty() && values.text("interruption-queue").is_empty() {
        warnings.push("--lifecycle-hook has no effect without --interruption-queue".into());
    }
    for (names, switch) in DEPENDENT_FLAGS {
        for name in names {
            if values.is_given(name) && *values.get(name) != Value::Bool(false) && !values.bool(switch) {
                warnings.push(format!("--{name} has no effect while --{switch} is off"));
            }
        }
    }
    warnings.extend(super::provider::warnings(values));
    warnings.extend(super::cost_mode::warnings(values));
    warnings.extend(super::prometheus::warnings(values));
    warnings.extend(super::ahead::warnings(values));
    warnings.extend(super::extensions::warnings(values));
    warnings
}

#[derive(Serialize)]
struct FlagWithoutEffect {
    flag: &'static str,
    reason: NoEffectReason,
}

fn without_effect(values: &Values) -> Vec<FlagWithoutEffect> {
    let mut unused = Vec::new();
    for reason in NoEffectReason::ALL {
        let given = table::with_effect(Effect::None(reason)).filter(|flag| values.is_given(flag.name));
        unused.extend(given.map(|flag| FlagWithoutEffect { flag: flag.name, reason }));
    }
    unused
}

/// Lists the flags without effect in one line, grouped by reason.
fn summarise(unused: &[FlagWithoutEffect]) -> Option<String> {
    let name = |unused: &FlagWithoutEffect| format!("--{}", unused.flag);
    let clause = |same_reason: &[FlagWithoutEffect]| {
        format!("{} ({})", same_reason.iter().map(name).collect::<Vec<_>>().join(", "), same_reason[0].reason.phrase())
    };
    let clauses: Vec<_> = unused.chunk_by(|a, b| a.reason == b.reason).map(clause).collect();
    if clauses.is_empty() {
        return None;
    }
    Some(format!("flags without effect: {}", clauses.join("; ")))
}

/// Lists the settings by topic, each as a flag, with the default beside those that differ from it.
pub fn config_text(values: &Values, warnings: &[String]) -> String {
    let mut sections = Vec::new();
    for topic in table::topics().filter(|topic| topic.effect == Effect::Setting) {
        sections.push((topic.title, topic.flags.iter().flat_map(|flag| setting_lines(flag, values)).collect()));
    }
    sections.push(("Warnings", warnings.to_vec()));

    let mut text = String::new();
    for (title, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        let gap = if text.is_empty() { "" } else { "\n" };
        let _ = writeln!(text, "{gap}{title}:\n  {}", lines.join("\n  "));
    }
    text
}

fn setting_lines(flag: &Flag, values: &Values) -> Vec<String> {
    let name = flag.name;
    let default = Value::default_of(flag);
    match values.get(name) {
        Value::List(items) if !items.is_empty() => items.iter().map(|item| format!("--{name}={item}")).collect(),
        value if value.to_string().is_empty() => vec![format!("--{name} (not set)")],
        value if *value == default || flag.default.is_empty() => vec![format!("--{name}={value}")],
        value => vec![format!("--{name}={value} (default {default})")],
    }
}

/// What `--print-config -o json` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Config<'a> {
    /// The version of this JSON format.
    version: u32,
    settings: BTreeMap<&'static str, &'a Value>,
    without_effect: Vec<FlagWithoutEffect>,
    warnings: &'a [String],
}

pub fn config_json(values: &Values, warnings: &[String]) -> String {
    let config = Config {
        version: 1,
        settings: table::with_effect(Effect::Setting).map(|flag| (flag.name, values.get(flag.name))).collect(),
        without_effect: without_effect(values),
        warnings,
    };
    serde_json::to_string_pretty(&config).expect("the keys are strings") + "\n"
}
