//! The board as HTML.

use maud::{Markup, html};
use tideline_core::explain::NodeExplanation;

use super::board::{Board, Listed, PAGE_SIZE, Pending, Query};

/// Of one node's reasons. The rest unfold.
const SHOWN: usize = 3;

pub(super) fn page(board: &Board, query: &Query) -> String {
    let body = html! {
        h1 { "Tideline" @if board.dry_run { " (dry run)" } }
        p.dim { "Last scan " (board.scanned_at) " · " a href="" { "Refresh" } " · " a href="status.json" { "JSON" } }
        @if let Some(halt) = &board.halted { p.bad role="alert" { "Nothing is scaled: " (halt) } }
        dl.tiles {
            div { dt { "Nodes ready" } dd { (board.ready_nodes) " of " (board.nodes) } }
            div { dt { "Pods unschedulable" } dd { (board.unschedulable_pods) } }
            div { dt { "Cost an hour" } dd { (price(board.cost_per_hour)) } }
            div { dt { "Of that, unrequested" } dd { (price(board.unrequested_cost_per_hour)) } }
        }
        form role="search" {
            input type="search" name="q" value=(query.q) placeholder="Group, pod or node" aria-label="Filter by name";
            " " button { "Filter" }
        }
        (section("Groups", &board.groups, query, groups(board)))
        (section("Pods that no group can grow for", &board.pending, query, pending(&board.pending.items)))
        (section("Recent decisions", &board.decisions, query, decisions(board)))
        (section("Kept nodes", &board.kept, query, kept(&board.kept.items)))
    };
    crate::output::html::page("Tideline", body)
}

fn price(dollars: f64) -> String {
    format!("${dollars:.2}")
}

fn section<T>(title: &str, list: &Listed<T>, query: &Query, table: Markup) -> Markup {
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

fn groups(board: &Board) -> Markup {
    html! {
        thead { tr {
            th { "Group" }
            @for heading in ["Size", "Min", "Max", "Ready", "Unneeded", "Cost an hour"] { th.number { (heading) } }
            th { "State" }
        } }
        @for group in &board.groups.items {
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
    let shown = &names[..names.len().min(SHOWN)];
    html! { (shown.join(", ")) @if count > shown.len() { " and " (count - shown.len()) " more" } }
}

fn reason(tag: impl ToString, message: &str, fix: &str) -> Markup {
    html! { li { span.tag { (tag.to_string()) } (message) div.dim { "Fix: " (fix) } } }
}

fn pending(classes: &[Pending]) -> Markup {
    html! {
        thead { tr { th { "Pods" } th { "Groups" } th { "In the way" } } }
        @for class in classes {
            @for (at, it) in class.reasons.iter().enumerate() {
                tr {
                    @if at == 0 { td rowspan=(class.reasons.len()) { (some_of(&class.pods, class.count)) } }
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
            @let (first, rest) = node.reasons.split_at(node.reasons.len().min(SHOWN));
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

fn decisions(board: &Board) -> Markup {
    html! {
        thead { tr { th { "When" } th { "What" } } }
        @for decision in &board.decisions.items { tr { td.dim { (decision.at) } td { (decision.message) } } }
    }
}
