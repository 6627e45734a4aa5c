//! The board as HTML.

use maud::{Markup, html};
use tideline_core::explain::NodeExplanation;

use super::data::{PAGE_SIZE, PageData, Paged, Pending, Query};

/// Of one node's reasons. The rest unfold.
const MAX_SHOWN: usize = 3;

pub(super) fn page(page_data: &PageData, query: &Query) -> String {
    let body = html! {
        h1 { "Tideline" @if page_data.dry_run { " (dry run)" } }
        p.dim { "Last scan " (page_data.scanned_at) " · " a href="" { "Refresh" } " · " a href="status.json" { "JSON" } }
        @if let Some(halt) = &page_data.halted { p.bad role="alert" { "Nothing is scaled: " (halt) } }
        dl.tiles {
            div { dt { "Nodes ready" } dd { (page_data.ready_nodes) " of " (page_data.nodes) } }
            div { dt { "Pods unschedulable" } dd { (page_data.unschedulable_pods) } }
            div { dt { "Cost an hour" } dd { (price(page_data.cost_per_hour)) } }
            div { dt { "Of that, unrequested" } dd { (price(page_data.unrequested_cost_per_hour)) } }
        }
        form role="search" {
            input type="search" name="q" value=(query.q) placeholder="Group, pod or node" aria-label="Filter by name";
            " " button { "Filter" }
        }
        (section("Groups", &page_data.groups, query, groups(page_data)))
        (section("Pods that no group can grow for", &page_data.pending, query, pending(&page_data.pending.items)))
        (section("Recent decisions", &page_data.decisions, query, decisions(page_data)))
        (section("Kept nodes", &page_data.kept, query, kept(&page_data.kept.items)))
    };
    crate::output::html::page("Tideline", body)
}

fn price(dollars: f64) -> String {
    format!("${dollars:.2}")
}

fn section<T>(title: &str, list: &Paged<T>, query: &Query, table: Markup) -> Markup {
    let (page, pages) = (query.page.max(1) as usize, list.total.div_ceil(PAGE_SIZE));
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

fn groups(page_data: &PageData) -> Markup {
    html! {
        thead { tr {
            th { "Group" }
            @for heading in ["Size", "Min", "Max", "Ready", "Unneeded", "Cost an hour"] { th.number { (heading) } }
            th { "State" }
        } }
        @for group in &page_data.groups.items {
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
            @for (at, it) in pod_group.reasons.iter().enumerate() {
                tr {
                    @if at == 0 { td rowspan=(pod_group.reasons.len()) { (some_of(&pod_group.pods, pod_group.count)) } }
                    td { @if it.group_count == 0 { "Any" } @else { (some_of(&it.groups, it.group_count)) } }
                    td { ul { @for obstacle in &it.obstacles { (reason(obstacle.cause, &obstacle.message, &obstacle.fix)) } } }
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
                    ul { @for it in first { (reason(it.kind, &it.message, &it.fix)) } }
                    @if !rest.is_empty() {
                        details { summary { (rest.len()) " more" } ul { @for it in rest { (reason(it.kind, &it.message, &it.fix)) } } }
                    }
                }
            }
        }
    }
}

fn decisions(page_data: &PageData) -> Markup {
    html! {
        thead { tr { th { "When" } th { "What" } } }
        @for decision in &page_data.decisions.items { tr { td.dim { (decision.at) } td { (decision.message) } } }
    }
}
