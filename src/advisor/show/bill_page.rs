//! The bill as one self-contained page.

use maud::html;
use tideline_core::text::{dollars, some_of};
use tideline_output::bars::{self, Bar};
use tideline_output::chart::COLOURS;

use super::{byline, sources};
use crate::bill::{Bill, IDLE, Rate, Waste};

const TITLE: &str = "What the cluster's nodes cost";
const MAX_BARS: usize = 12;

impl Bill {
    pub fn to_page(&self, notes: &[String]) -> String {
        let of_row = |(name, cost): (String, Rate)| {
            let (label, colour) = if name == IDLE { ("Idle".into(), COLOURS[6]) } else { (name, COLOURS[0]) };
            Bar { label, dollars: cost.per_month(), colour }
        };
        let of_waste =
            |it: &Waste| Bar { label: it.cause.describe().into(), dollars: it.cost.per_month(), colour: COLOURS[1] };
        let body = html! {
            h1 { (TITLE) }
            p.conclusion { (self.conclusion()) }
            (byline(self.at))
            div.charts {
                (bars::draw(
                    &format!("A month, by {}", self.heading()),
                    &Vec::from_iter(self.largest_rows(MAX_BARS).into_iter().map(of_row)),
                ))
                (bars::draw("Waste in a month, by cause", &Vec::from_iter(self.waste.iter().map(of_waste))))
            }
            @if !self.kept_nodes.is_empty() {
                h2 { "What keeps underused nodes" }
                div.scrolls { table.names {
                    thead { tr { th { "Kept by" } th { "Nodes" } th.number { "A month" } } }
                    @for kept in &self.kept_nodes {
                        tr { td { (kept.kept_by) } td { (some_of(kept.nodes.iter())) } td.number { (dollars(kept.cost.per_month())) } }
                    }
                } }
            }
            h2 { "The bill, by " (self.heading()) }
            div.scrolls { table.names {
                thead { tr { th { "Name" } th.number { "An hour" } th.number { "A month" } th.number { "Share" } } }
                @for row in &self.rows {
                    tr {
                        td { (row.name) }
                        td.number { (format!("${:.3}", row.cost.0)) }
                        td.number { (dollars(row.cost.per_month())) }
                        td.number { (self.share(row.cost)) }
                    }
                }
            } }
            @if !self.unpriced_nodes.is_empty() {
                h2 { "Not counted, for lack of a price" }
                ul.points { @for node in &self.unpriced_nodes { li { (node) } } }
            }
            (sources(&self.prices, [self.method(), "The bill is that of this moment, held for a month."].into_iter(), notes))
        };
        tideline_output::html::page(TITLE, body)
    }
}
