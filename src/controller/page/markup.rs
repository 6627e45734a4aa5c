//! Renders the status page as HTML.

use maud::{Markup, html};
use tideline_core::explain::NodeExplanation;

use super::data::{PAGE_SIZE, PageData, Paged, Pending, Query};
use crate::controller::analysis::tally::{Trial, Verdict};

/// This many names, or reasons of one node, are shown. A node's other reasons are folded away.
const MAX_SHOWN: usize = 3;

pub(super) fn page(data: &PageData, query: &Query) -> String {
    let body = html! {
        h1 { "Tideline" @if data.dry_run { " (dry run)" } }
        p.dim { "Last scan " (data.scanned_at) " · " a href="" { "Refresh" } " · " a href="status.json" { "JSON" } }
        @if let Some(halt) = &data.halted { p.bad role="alert" { "Nothing is scaled: " (halt) } }
        dl.tiles {
            div { dt { "Nodes ready" } dd { (data.ready_nodes) " of " (data.nodes) } }
            div { dt { "Pods unschedulable" } dd { (data.unschedulable_pods) } }
            div { dt { "Cost an hour" } dd { (price(data.cost_per_hour)) } }
            div { dt { "Of that, unrequested" } dd { (price(data.unrequested_cost_per_hour)) } }
        }
        @if let Some(trial) = &data.trial { (verdict(trial)) }
        form role="search" {
            input type="search" name="q" value=(query.q) placeholder="Group, pod or node" aria-label="Filter by name";
            " " button { "Filter" }
        }
        (section("Groups", &data.groups, query, groups(data)))
        (section("Pods that no group can grow for", &data.pending, query, pending(&data.pending.items)))
        (section("Recent decisions", &data.decisions, query, decisions(data)))
        (section("Kept nodes", &data.kept, query, kept(&data.kept.items)))
    };
    crate::output::html::page("Tideline", body)
}

fn verdict(trial: &Trial) -> Markup {
    let differences = &trial.tally.differences;
    html! {
        section {
            h2 { "Compared with the running autoscaler" }
            p.bad[trial.verdict == Verdict::Differed] { strong { (trial.summary) } }
            p { (trial.next_step) }
            div.scrolls { table {
                thead { tr { th { "Decisions" } th.number { "Scale-ups" } th.number { "Removals" } } }
                @for (label, cells) in trial.tally.rows() { tr { td { (label) } @for cell in cells { td.number { (cell) } } } }
            } }
            @if !differences.is_empty() {
                div.scrolls { table {
                    thead { tr { th { "When" } th { "Latest differences" } } }
                    @for difference in differences { tr { td.dim { (difference.at) } td { (difference.message) } } }
                } }
            }
        }
    }
}

fn price(dollars: f64) -> String {
    format!("${dollars:.2}")
}

fn section<T>(title: &str, list: &Paged<T>, query: &Query, table: Markup) -> Markup {
    let page = query.page.max(1) as usize;
    let pages = list.total.div_ceil(PAGE_SIZE);
    html! {
        section {
            h2 { (title) " " span.dim { (list.total) } }
            @if list.total == 0 { p.dim { "None." } }
            @if !list.items.is_empty() { div.scrolls { table { (table) } } }
            @if pages > 1 || page > 1 && pages > 0 {
                form {
                    input type="hidden" name="q" value=(query.q);
                    button name="page" value=((page - 1).min(pages)) disabled[page == 1] { "Previous" }
                    " " button name="page" value=(page + 1) disabled[page >= pages] { "Next" }
                    @if page <= pages { span.dim { " Page " (page) " of " (pages) } }
                }
            }
        }
    }
}

fn groups(data: &PageData) -> Markup {
    html! {
        thead { tr {
            th { "Group" }
            @for heading in ["Size", "Min", "Max", "Ready", "Unneeded", "Cost an hour"] { th.number { (heading) } }
            th { "State" }
        } }
        @for group in &data.groups.items {
            tr {
                td { (group.name) }
                @for count in [group.size, group.min, group.max, group.ready, group.unneeded as u32] { td.number { (count) } }
                td.number { (group.cost_per_hour.map(price).unwrap_or_default()) }
                td {
                    @if group.scaling_up { "nodes are on their way " }
                    @if let Some(trouble) = &group.trouble { span.bad { (trouble) } }
                }
            }
        }
    }
}

fn some_of(names: &[String], count: usize) -> Markup {
    let shown = &names[..names.len().min(MAX_SHOWN)];
    html! { (shown.join(", ")) @if count > shown.len() { " and " (count - shown.len()) " more" } }
}

fn reason(tag: impl ToString, message: &str, fix: &str) -> Markup {
    html! { li { span.tag { (tag.to_string()) } (message) div.dim { "Fix: " (fix) } } }
}

fn pending(pod_groups: &[Pending]) -> Markup {
    html! {
        thead { tr { th { "Pods" } th { "Groups" } th { "In the way" } } }
        @for pod_group in pod_groups {
            @for (index, row) in pod_group.reasons.iter().enumerate() {
                tr {
                    @if index == 0 { td rowspan=(pod_group.reasons.len()) { (some_of(&pod_group.pods, pod_group.count)) } }
                    td { @if row.group_count == 0 { "Any" } @else { (some_of(&row.groups, row.group_count)) } }
                    td { ul { @for obstacle in &row.obstacles { (reason(obstacle.cause, &obstacle.message, &obstacle.fix)) } } }
                }
            }
        }
    }
}

fn kept(nodes: &[NodeExplanation]) -> Markup {
    html! {
        thead { tr { th { "Node" } th.number { "Requested" } th { "What keeps it" } } }
        @for node in nodes {
            @let (first, rest) = node.reasons.split_at(node.reasons.len().min(MAX_SHOWN));
            tr {
                td { (node.node) div.dim { (node.group.as_deref().unwrap_or_default()) } }
                td.number { (format!("{:.0}%", node.utilization * 100.0)) }
                td {
                    @if first.is_empty() { (node.summary) }
                    ul { @for entry in first { (reason(entry.kind, &entry.message, &entry.fix)) } }
                    @if !rest.is_empty() {
                        details { summary { (rest.len()) " more" } ul { @for entry in rest { (reason(entry.kind, &entry.message, &entry.fix)) } } }
                    }
                }
            }
        }
    }
}

fn decisions(data: &PageData) -> Markup {
    html! {
        thead { tr { th { "When" } th { "What" } } }
        @for decision in &data.decisions.items { tr { td.dim { (decision.at) } td { (decision.message) } } }
    }
}
