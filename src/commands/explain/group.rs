//! `tideline explain group/NAME`.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use anyhow::{Result, bail};
use tideline_core::explain::{GroupExplanation, NextNodeShape, PodOutcome};
use tideline_core::model::Name;
use tideline_core::text::some_of;
use tideline_input::capture::{Capture, Review};
use tideline_output::table::Table;
use tideline_output::wrap::hanging;

use super::lookup::did_you_mean;
use super::{Explanation, layout};

/// The most rows that each table has in the short text.
const MAX_ROWS: usize = 4;

/// Explains a group, which may be given by its short name or its full one.
pub fn group(review: &Review, capture: &Capture, name: &str) -> Result<GroupExplanation> {
    let names = &review.report.group_names;
    if let Some(explanation) = review.explainer().explain_group(names.resolve(name)) {
        return Ok(explanation);
    }
    if capture.other_groups.iter().any(|other| other == name) {
        bail!("group {name:?} is not managed; give it the discovery tags, or name it in --nodes");
    }
    let full_names = || review.report.groups.iter().map(|group| group.name.as_str());
    let short_names = || full_names().map(|full| names.short(full));
    let advice = match did_you_mean(name, short_names().chain(full_names())) {
        advice if !advice.is_empty() => advice,
        _ if review.report.groups.is_empty() => "; no group is managed, and `tideline doctor` says why".into(),
        _ => format!("; the groups are {}", some_of(short_names())),
    };
    bail!("there is no managed group named {name:?}{advice}")
}

impl Explanation for GroupExplanation {
    fn write_text(&self, f: &mut Formatter<'_>, shows_all: bool) -> fmt::Result {
        layout::verdict(f, &self.verdict)?;
        if !self.can_grow {
            layout::section(f, "It cannot grow:")?;
            self.obstacles_to_growth.iter().try_for_each(|it| layout::item(f, &it.message, &it.fix))?;
        }
        // A pause of all scaling is in both lists.
        let is_new = |message: &String| self.obstacles_to_growth.iter().all(|shown| shown.message != *message);
        let to_shrinking = Vec::from_iter(self.obstacles_to_shrinking.iter().filter(|it| is_new(&it.message)));
        if !to_shrinking.is_empty() {
            layout::section(f, "It cannot shrink:")?;
            to_shrinking.iter().try_for_each(|it| layout::item(f, &it.message, &it.fix))?;
        }
        writeln!(f)?;
        for (label, text) in facts(self, shows_all) {
            writeln!(f, "{}", hanging(&format!("{label:<14}"), &text))?;
        }

        let pending = self.pending.iter().map(|set| {
            let answer = match set.outcome {
                PodOutcome::Waits => "not now:",
                PodOutcome::Taken => "yes:",
                PodOutcome::NotNeeded => "no need:",
                PodOutcome::DoesNotFit => "no:",
            };
            (&set.pods[..], format!("{answer} {}", set.reason))
        });
        write_table(f, ["PENDING PODS", "DOES IT TAKE THEM"], pending.collect(), shows_all)?;
        let kept = self.kept.iter().map(|alike| (&alike.nodes[..], alike.reason.clone()));
        write_table(f, ["NODES", "WHAT KEEPS THEM"], kept.collect(), shows_all)?;
        if shows_all { Ok(()) } else { layout::more_with_all(f, "every pod and node, and the next node's labels") }
    }
}

fn facts(group: &GroupExplanation, shows_all: bool) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    if group.short_name != group.group {
        facts.push(("Full name", group.group.to_string()));
    }
    let nodes = &group.nodes;
    let states = [
        (nodes.ready, "ready"),
        (nodes.starting, "starting"),
        (nodes.unready, "not ready"),
        (nodes.leaving, "leaving"),
    ];
    let states = states.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!(", {count} {state}"));
    facts.push(("Size", format!("{} (min {}, max {}){}", group.size, group.min, group.max, String::from_iter(states))));
    let costs = [
        group.cost_per_hour.filter(|cost| *cost > 0.0).map(|cost| format!("${cost:.3} in all")),
        group
            .next_node
            .as_ref()
            .and_then(|next| next.cost_per_hour)
            .map(|cost| format!("${cost:.3} for the next node")),
    ];
    let costs = Vec::from_iter(costs.into_iter().flatten());
    facts.push(("Cost an hour", if costs.is_empty() { "unknown".into() } else { costs.join(", ") }));
    facts.extend(group.spot_risk.clone().map(|risk| ("Spot risk", risk)));
    // A backoff has already quoted the failure.
    facts.extend(group.last_failure.as_ref().map(|failure| match group.backoff_until {
        Some(_) => ("Last failure", failure.at.clone()),
        None => ("Last failure", format!("{}, {}", failure.at, failure.message)),
    }));
    match &group.next_node {
        Some(next) => facts.extend(facts_of_next_node(next, shows_all)),
        None => facts.push(("Next node", "unknown".into())),
    }
    facts.extend(group.warnings.iter().map(|warning| ("Warning", warning.clone())));
    facts
}

fn facts_of_next_node(next: &NextNodeShape, shows_all: bool) -> Vec<(&'static str, String)> {
    let list = |names: &[String]| if shows_all { names.join(", ") } else { some_of(names.iter()) };
    let pairs = |map: &BTreeMap<Name, String>| {
        Vec::from_iter(map.iter().map(|(name, amount)| format!("{name}={amount}"))).join(", ")
    };
    let capacity_type = if next.spot { "Spot" } else { "on-demand" };
    let source = match &next.learned_from {
        Some(node) => format!("learned from node {node}"),
        None => format!("predicted from {}", next.predicted_from),
    };
    let or_unknown = |names: &[String]| if names.iter().all(String::is_empty) { "unknown".into() } else { list(names) };
    let mut facts = vec![
        ("Next node", format!("{capacity_type} {}", or_unknown(&next.instance_types))),
        ("  Zones", or_unknown(&next.zones)),
        ("  Shape", source),
        ("  Free", pairs(&next.free)),
        ("  Taints", next.taints.join(", ")),
    ];
    if shows_all {
        let labels = next.labels.iter().map(|(key, value)| format!("{key}={value}"));
        facts.extend([("  Allocatable", pairs(&next.allocatable)), ("  Labels", Vec::from_iter(labels).join(", "))]);
    }
    facts.retain(|(_, text)| !text.is_empty());
    facts
}

/// Writes a row for each list of names with what holds for them, and nothing if there is none.
fn write_table(
    f: &mut Formatter<'_>,
    headings: [&str; 2],
    rows: Vec<(&[impl fmt::Display], String)>,
    shows_all: bool,
) -> fmt::Result {
    let (shown, rest) = rows.split_at(if shows_all { rows.len() } else { rows.len().min(MAX_ROWS) });
    let taken = layout::column_of(shown.iter().map(|(_, text)| text.as_str()).chain([headings[1]]));
    let mut table = Table::new(headings);
    for (names, text) in shown {
        table.row([&layout::names(names, taken, shows_all), text]);
    }
    if !rest.is_empty() {
        let count: usize = rest.iter().map(|(names, _)| names.len()).sum();
        table.row([&format!("{count} more"), &"other reasons"]);
    }
    if rows.is_empty() { Ok(()) } else { write!(f, "\n{table}") }
}
