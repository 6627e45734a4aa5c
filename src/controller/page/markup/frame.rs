//! What every view of the status page has: the cluster's name, the time, the refresh, and the warning that the page is
//! out of date. None of it needs a script.

use maud::{Markup, PreEscaped, html};
use tideline_core::model::Time;
use tideline_output::html::page_with_head;

use super::attention::Tone;
use crate::controller::page::query::{Query, View};

/// `page.css` shows the warning that the page is out of date after four times as long.
const REFRESH_SECONDS: u32 = 15;

pub(super) struct Frame<'a> {
    pub cluster: Option<&'a str>,
    pub verdict: &'a str,
    pub tone: Tone,
    pub is_dry_run: bool,
    pub now: Time,
    /// A few words on the last scan.
    pub state: Markup,
    pub query: &'a Query,
}

impl Frame<'_> {
    pub fn around(self, content: Markup) -> String {
        let Self { cluster, verdict, tone, query, .. } = self;
        let product = if self.is_dry_run { "Tideline (dry run)" } else { "Tideline" };
        // A browser's tab has room for little more than the mark and the cluster.
        let title = format!("{}{} · {verdict}", tone.mark(), cluster.unwrap_or(product));
        let made_at = self.now.timestamp().strftime("%T UTC").to_string();
        let head = html! {
            style { (PreEscaped(include_str!("page.css"))) }
            @if query.refreshes() { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
        };
        let body = html! {
            p.outdated role="alert" {
                "This page is from " (made_at) ", and "
                @if query.refreshes() { "Tideline has not answered since. " } @else { "does not refresh itself. " }
                a href="" { "Reload" }
            }
            header {
                h1 { @if let Some(cluster) = cluster { (cluster) " " span.dim { (product) } } @else { (product) } }
                form.dim {
                    span { "As of " (made_at) } span { (self.state) }
                    (hidden_fields(query.view, &query.q))
                    @if query.page > 1 { input type="hidden" name="page" value=(query.page); }
                    span {
                        button.link name="refresh" value=(!query.refreshes()) {
                            @if query.refreshes() { "Stop refreshing" } @else { "Start refreshing" }
                        }
                    }
                    span { a href="status.json" { "JSON" } }
                }
            }
            (content)
        };
        page_with_head(&title, head, body)
    }
}

/// Keeps the view and the filter when a form is sent.
pub(super) fn hidden_fields(view: View, filter: &str) -> Markup {
    html! {
        input type="hidden" name="view" value=(view.name());
        @if !filter.is_empty() { input type="hidden" name="q" value=(filter); }
    }
}

/// A time of day in UTC, with the date unless that is today's.
pub(super) fn clock(time: Time, now: Time) -> Markup {
    let day = |time: Time| time.seconds().div_euclid(24 * 60 * 60);
    let format = if day(time) == day(now) { "%T" } else { "%b %-d %R" };
    html! { time datetime=(time) { (time.timestamp().strftime(format)) } }
}
