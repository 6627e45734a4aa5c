//! Renders the status page as HTML.

mod attention;
mod charts;
mod frame;
mod lists;
mod tables;

use maud::{Markup, html};
use tideline_core::explain::{Summary, age};
use tideline_core::model::Time;
use tideline_core::text::counted;

use self::attention::Tone;
use self::frame::{Frame, clock};
use super::absence::{Absence, Leader};
use super::data::PageData;
use super::query::{Query, View};
use crate::controller::analysis::tally::{Trial, Verdict};

pub(super) fn page(data: &PageData, query: &Query) -> String {
    let tone = Tone::of(data.needs_attention, &data.summary);
    let is_overview = query.view == View::Overview;
    let body = html! {
        section.verdict.(tone.class()) aria-label="Verdict" {
            h2 { (data.verdict) }
            @if is_overview { (attention::entries(&data.summary)) }
        }
        (lists::tabs(query))
        @if is_overview { (overview(data, query)) } @else { (lists::in_full(data, query)) }
    };
    let scan_age = age(data.now - data.summary.scanned_at.map_or(data.now, Time::from));
    let state = html! { span.bad[data.stale] { "Last scan " (scan_age) " earlier" } };
    let (cluster, verdict) = (data.cluster.as_deref(), &data.verdict);
    Frame { cluster, verdict, tone, is_dry_run: data.dry_run, now: data.now, state, query }.around(body)
}

/// The page of a standby, or of a leader that has no scan to show.
pub(super) fn absence(absence: &Absence, query: &Query) -> String {
    let Absence { cluster, verdict, problem, leader, summary, .. } = absence;
    let tone = if absence.needs_attention { Tone::Trouble } else { Tone::Note };
    let now = jiff::Timestamp::now().into();
    let body = html! {
        section.verdict.(tone.class()) aria-label="Verdict" {
            h2 { (verdict) }
            @if let Some(problem) = problem { p { (problem) } }
            @if let Some(summary) = summary { (attention::entries(summary)) }
        }
        @if let Some(leader) = leader { (way_to(leader, now)) }
    };
    let query = &Query { refresh: query.refresh.or(Some(true)), ..query.clone() };
    let state = html! { "No scan to show" };
    Frame { cluster: cluster.as_deref(), verdict, tone, is_dry_run: absence.dry_run, now, state, query }.around(body)
}

fn way_to(Leader { identity, since, renewed_at, command, .. }: &Leader, now: Time) -> Markup {
    html! {
        p {
            "The Lease is held by " code { (identity) }
            @if let Some(since) = since { ", since " (clock((*since).into(), now)) " UTC" }
            "."
            @if let Some(renewed_at) = renewed_at {
                " It was renewed " (age(now - Time::from(*renewed_at))) " before this page was made."
            }
        }
        @if let Some(command) = command {
            p { "To see the leader's page, stop your port-forward and run:" }
            p { code.command { (command) } }
            p { "This needs only your kubeconfig, whichever replica leads:" }
            p { code.command { "tideline status" } }
        } @else {
            p {
                "Tideline uses no identity of that form. "
                "The leader may be Cluster Autoscaler, which has no status page."
            }
        }
    }
}

fn overview(data: &PageData, query: &Query) -> Markup {
    html! {
        @if let Some(trial) = &data.trial { (comparison(trial)) }
        (tiles(data))
        (charts::of_the_last_hours(data))
        @if !query.q.trim().is_empty() {
            p { "The lists have only names that contain " code { (query.q) } ". " a href="./" { "Show all" } }
        }
        (lists::first_entries(View::Groups, data, query))
        (lists::first_entries(View::Nodes, data, query))
        // A dry run decides nothing, so it has no history, and its log has what it would have done.
        (lists::first_entries(if data.dry_run { View::Log } else { View::History }, data, query))
    }
}

fn tiles(data: &PageData) -> Markup {
    let Summary { counts, cost, .. } = &data.summary;
    let unpriced = cost.as_ref().map_or(0, |cost| cost.unpriced_nodes);
    let changes = [
        (counts.unready_nodes, "not ready"),
        (counts.starting_nodes + counts.launching_nodes, "on their way"),
        (counts.leaving_nodes, "leaving"),
        (counts.unneeded_nodes, "unneeded"),
    ];
    let changes = changes.into_iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}"));
    html! {
        dl.tiles {
            div {
                dt { "Nodes ready" }
                dd { (data.ready_nodes) " of " (data.nodes) small { (Vec::from_iter(changes).join(", ")) } }
            }
            div {
                dt { "Pods pending" }
                dd { (counts.pending_pods) @if counts.stuck_pods > 0 { small.bad { (counts.stuck_pods) " stuck" } } }
            }
            div {
                dt { "Cost an hour" }
                dd {
                    (price(data.cost_per_hour))
                    small {
                        (price(data.unrequested_cost_per_hour)) " unrequested"
                        @if unpriced > 0 { ", " (counted(unpriced, "node")) " without a price" }
                    }
                }
            }
        }
    }
}

fn comparison(trial: &Trial) -> Markup {
    let differences = &trial.tally.differences;
    html! {
        section {
            h2 { "Compared with the running autoscaler" }
            p.bad[trial.verdict == Verdict::Differed] { strong { (trial.summary) } }
            p { (trial.next_step) }
            table {
                thead { tr { th { "Decisions" } th.number { "Scale-ups" } th.number { "Removals" } } }
                @for (label, cells) in trial.tally.rows() {
                    tr { td { (label) } @for cell in cells { td.number { (cell) } } }
                }
            }
            @if !differences.is_empty() {
                table.stacks {
                    thead { tr { th { "When" } th { "Latest differences" } } }
                    @for difference in differences {
                        tr { td.dim.word { (difference.at) } td.long { (difference.message) } }
                    }
                }
            }
        }
    }
}

fn price(dollars: f64) -> String {
    format!("${dollars:.2}")
}
