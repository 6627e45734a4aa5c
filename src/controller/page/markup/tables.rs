//! The entries of each list. On a narrow screen, a table of the class `stacks` shows each row as a few lines of text,
//! in which a cell's `data-label` stands in for its column's heading.

use maud::{Markup, html};
use tideline_core::explain::NodeState;
use tideline_core::model::Time;
use tideline_core::text::counted;

use super::frame::clock;
use super::{attention, price};
use crate::controller::page::data::{Decision, Group, Node, Pending, Reason};
use crate::history::{Entry, Kind};

/// This many names of a list are shown.
const MAX_SHOWN: usize = 3;

fn number(label: &str, value: impl ToString) -> Markup {
    html! { td.number data-label=(label) { (value.to_string()) } }
}

fn some_of(names: &[String], count: usize) -> Markup {
    let shown = &names[..names.len().min(MAX_SHOWN)];
    html! { (shown.join(", ")) @if count > shown.len() { " and " (count - shown.len()) " more" } }
}

fn reason(tag: impl ToString, message: &str, fix: &str) -> Markup {
    html! { li { span.tag { (tag.to_string()) } (message) (attention::fix(fix)) } }
}

pub(super) fn groups(groups: &[Group]) -> Markup {
    html! {
        table.stacks {
            thead { tr {
                th { "Group" }
                @for heading in ["Size", "Min", "Max", "Ready", "Unneeded", "Cost an hour"] { th.number { (heading) } }
                th { "State" }
            } }
            @for group in groups {
                tr {
                    th scope="row" title=(group.name) { (group.short_name) }
                    (number("Size", group.size)) (number("Min", group.min)) (number("Max", group.max))
                    (number("Ready", group.ready)) (number("Unneeded", group.unneeded))
                    td.number data-unit="/h" { (group.cost_per_hour.map(price).unwrap_or_default()) }
                    td.long {
                        @if group.scaling_up { div { "nodes are on their way" } }
                        @if let Some(trouble) = &group.trouble { div.bad[group.is_failing] { (trouble) } }
                    }
                }
            }
        }
    }
}

/// Each set of pods has the answer and the nearest group's fix first. The other groups are folded away.
pub(super) fn pending(sets: &[Pending]) -> Markup {
    html! {
        @for set in sets {
            @let nearest = set.reasons.iter().position(|reason| reason.group_count > 0);
            @let (first, others) = set.reasons.split_at(nearest.map_or(set.reasons.len(), |index| index + 1));
            article {
                h3 { (some_of(&set.pods, set.count)) }
                p { "Pending: " (set.outlook) "." }
                @for reason in first { (obstacles(reason)) }
                @if !others.is_empty() {
                    details { summary { "Other groups" } @for reason in others { (obstacles(reason)) } }
                }
            }
        }
    }
}

fn obstacles(Reason { group_count, short_names, obstacles, .. }: &Reason) -> Markup {
    html! {
        h4 { @if *group_count == 0 { "In any group" } @else { "In " (some_of(short_names, *group_count)) } }
        ul { @for obstacle in obstacles { (reason(obstacle.cause, &obstacle.message, &obstacle.fix)) } }
    }
}

pub(super) fn nodes(nodes: &[Node]) -> Markup {
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    html! {
        table.stacks {
            thead { tr {
                @for heading in ["Node and group", "Type and zone"] { th { (heading) } }
                @for heading in ["Price/h", "CPU", "Memory"] { th.number { (heading) } }
                th { "What keeps it" }
            } }
            @for node @ Node { row, .. } in nodes {
                tr {
                    th scope="row" title=[row.instance.as_deref()] {
                        (row.node)
                        @if let Some(group) = &row.group_short_name { small { (group) } }
                    }
                    td.word {
                        @if let Some(instance_type) = &row.instance_type { (instance_type) }
                        @if row.capacity_type == Some("spot") { " spot" }
                        @if let Some(zone) = &row.zone { " " small { (zone) } }
                    }
                    td.number data-unit="/h" { @if let Some(price) = row.price_per_hour { (format!("${price:.3}")) } }
                    (number("CPU", percent(row.cpu_requested))) (number("Memory", percent(row.memory_requested)))
                    td.long { (what_keeps(node)) }
                }
            }
        }
    }
}

fn what_keeps(Node { row, explanation }: &Node) -> Markup {
    let reasons = explanation.as_ref().map_or(&[][..], |explanation| &explanation.reasons);
    html! {
        div.bad[row.state == NodeState::NotReady] { (row.reason) }
        @if !reasons.is_empty() {
            details {
                summary { (counted(reasons.len(), "reason")) ", and what to do" }
                ul { @for entry in reasons { (reason(entry.kind, &entry.message, &entry.fix)) } }
            }
        }
    }
}

pub(super) fn history(entries: &[Entry], now: Time) -> Markup {
    let is_failure = |kind| {
        use Kind::{ControlMalformed, HistoryUnreadable, RemovalFailed, ScaleUpFailed, SurgeFailed};
        matches!(kind, ScaleUpFailed | RemovalFailed | SurgeFailed | ControlMalformed | HistoryUnreadable)
    };
    let change = |cost: f64| format!("{}${:.3}", if cost < 0.0 { '-' } else { '+' }, cost.abs());
    html! {
        table.stacks {
            thead { tr { th { "When (UTC)" } th { "What" } th.number { "Cost an hour" } th { "Details" } } }
            @for entry in entries {
                tr {
                    td.dim.word { (clock(entry.at, now)) }
                    td.word { span.tag.bad[is_failure(entry.kind())] { (entry.kind().label()) } }
                    td.number data-unit="/h" { (entry.cost_change().map(change).unwrap_or_default()) }
                    td.long.widest { (entry.summary()) }
                }
            }
        }
    }
}

pub(super) fn log(decisions: &[Decision], now: Time) -> Markup {
    html! {
        table.stacks {
            thead { tr { th { "When (UTC)" } th { "What" } } }
            @for decision in decisions {
                tr { td.dim.word { (clock(decision.at.into(), now)) } td.long.widest { (decision.message) } }
            }
        }
    }
}
