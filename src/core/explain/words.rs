//! Formats amounts, durations, taints and selectors as they are written in a manifest.

use std::time::Duration;

use tideline_cloudprovider::notation::format_duration;

use crate::model::{Labels, Name, Requirement, Selector, Taint, Test};

/// Formats an amount of a resource: `250m`, `4`, `512Mi`, `14.4Gi`.
pub fn amount(resource: &str, value: i64) -> String {
    let is_bytes = matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    match resource {
        "cpu" if value % 1000 == 0 => (value / 1000).to_string(),
        "cpu" => format!("{value}m"),
        _ if is_bytes && value >= 1 << 30 => {
            let gibibytes = format!("{:.2}", value as f64 / f64::from(1 << 30));
            format!("{}Gi", gibibytes.trim_end_matches('0').trim_end_matches('.'))
        }
        _ if is_bytes && value >= 1 << 20 => format!("{}Mi", value >> 20),
        _ => value.to_string(),
    }
}

/// Rounds to six decimals, to hide floating-point noise. Adding zero turns a negative zero into a plain one.
pub fn rounded(amount: f64) -> f64 {
    (amount * 1e6).round() / 1e6 + 0.0
}

/// Formats a duration, rounded up to a whole second and without units that are zero.
pub fn span(duration: Duration) -> String {
    let text = format_duration(Duration::from_secs(duration.as_secs_f64().ceil() as u64));
    text.replace("m0s", "m").replace("h0m", "h")
}

/// Formats a duration roughly, in the largest unit of which it has at least two: `90s`, `12m`, `3h`, `5d`.
pub fn age(duration: Duration) -> String {
    let seconds = duration.as_secs_f64().round() as u64;
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.saturating_add(length / 2) / length)
}

/// Formats a taint as kubectl does: `key=value:Effect`.
pub fn taint(Taint { key, value, effect }: &Taint) -> String {
    format!("{key}{}{value}:{effect:?}", if value.is_empty() { "" } else { "=" })
}

fn requirement(Requirement { key, test }: &Requirement) -> String {
    match test {
        Test::In(values) if values.len() == 1 => format!("{key}={}", values[0]),
        Test::In(values) => format!("{key} in ({})", values.join(", ")),
        Test::NotIn(values) => format!("{key} notin ({})", values.join(", ")),
        Test::Exists => format!("the label {key}"),
        Test::DoesNotExist => format!("no label {key}"),
        Test::Greater(bound) => format!("{key} > {bound}"),
        Test::Less(bound) => format!("{key} < {bound}"),
        Test::Never => "a requirement that no node can meet".into(),
    }
}

/// Describes each requirement that the labels fail, with what the labels have instead. Each comes after its key.
pub(super) fn unmet_requirements(selector: &Selector, labels: &Labels) -> Vec<(Name, String)> {
    let describe = |unmet: &Requirement| {
        let wanted = requirement(unmet);
        match labels.get(&unmet.key) {
            _ if unmet.test == Test::Never => wanted,
            Some(value) => format!("{wanted}, and its nodes have {}={value}", unmet.key),
            None => format!("{wanted}, and its nodes lack that label"),
        }
    };
    let unmet = selector.0.iter().filter(|required| !required.test.passes(labels.get(&required.key)));
    unmet.map(|unmet| (unmet.key.clone(), describe(unmet))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_and_times_read_as_in_a_manifest() {
        let amounts =
            [("cpu", 250), ("cpu", 4000), ("memory", 512 << 20), ("memory", 100 << 30), ("memory", 14735 << 20)];
        assert_eq!(amounts.map(|(name, value)| amount(name, value)), ["250m", "4", "512Mi", "100Gi", "14.39Gi"]);
        let ages = [0, 119, 599, 7100, 7200, 400_000].map(Duration::from_secs);
        assert_eq!(ages.map(age), ["0s", "119s", "10m", "118m", "2h", "5d"]);
        let spans = [0, 600_000, 590_001, 3_600_000, 4_200_000].map(Duration::from_millis);
        assert_eq!(spans.map(span), ["0s", "10m", "9m51s", "1h", "1h10m"]);
    }
}
