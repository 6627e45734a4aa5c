//! What is around each list: the tabs, the heading, the filter and the buttons that turn its pages.

use maud::{Markup, html};

use super::frame::hidden_fields;
use super::tables;
use crate::controller::page::data::PageData;
use crate::controller::page::query::{PAGE_SIZE, Query, View};

/// One list, as far as the query has asked for its entries.
struct List {
    heading: &'static str,
    total: usize,
    shown: usize,
    content: Markup,
}

impl List {
    fn of(view: View, data: &PageData) -> Self {
        let PageData { pending, groups, node_list, history, decisions, now, .. } = data;
        let (heading, (total, shown), content) = match view {
            View::Overview | View::Groups => ("Groups", groups.counts(), tables::groups(&groups.items)),
            View::Pods => {
                ("Sets of pods that no group can grow for", pending.counts(), tables::pending(&pending.items))
            }
            View::Nodes => ("Nodes", node_list.counts(), tables::nodes(&node_list.items)),
            View::History => ("History", history.counts(), tables::history(&history.items, *now)),
            View::Log => ("What this process has logged", decisions.counts(), tables::log(&decisions.items, *now)),
        };
        Self { heading, total, shown, content }
    }

    fn heading(&self) -> Markup {
        html! { h2 { (self.heading) " " span.dim { (self.total) } } }
    }

    fn entries(&self) -> Markup {
        html! { @if self.shown > 0 { (self.content) } @else if self.total == 0 { p.dim { "None." } } }
    }
}

pub(super) fn tabs(query: &Query) -> Markup {
    html! {
        nav {
            @for view in View::ALL {
                a href={ "?view=" (view.name()) } aria-current=[(view == query.view).then_some("page")] {
                    (view.title())
                }
            }
        }
    }
}

/// A list's part of the overview.
pub(super) fn first_entries(view: View, data: &PageData, query: &Query) -> Markup {
    let list = List::of(view, data);
    html! {
        section {
            (list.heading())
            (list.entries())
            @if list.total > list.shown {
                form { (hidden_fields(view, &query.q)) button.link { "Show all " (list.total) } }
            }
        }
    }
}

/// The view of one list.
pub(super) fn in_full(data: &PageData, query: &Query) -> Markup {
    let list = List::of(query.view, data);
    let page = query.page.max(1) as usize;
    let pages = list.total.div_ceil(PAGE_SIZE);
    html! {
        section {
            (list.heading())
            form role="search" {
                (hidden_fields(query.view, ""))
                input type="search" name="q" value=(query.q) placeholder="Group, pod or node"
                    aria-label="Filter by name";
                " " button { "Filter" }
            }
            (list.entries())
            @if pages > 1 || page > 1 && pages > 0 {
                form {
                    (hidden_fields(query.view, &query.q))
                    button name="page" value=((page - 1).min(pages)) disabled[page == 1] { "Previous" }
                    " " button name="page" value=(page + 1) disabled[page >= pages] { "Next" }
                    @if page <= pages { span.dim { " Page " (page) " of " (pages) } }
                }
            }
        }
    }
}
