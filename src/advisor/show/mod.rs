//! The bill and the advice as text, as CSV and as a page.

mod advice;
mod advice_page;
mod bill;
mod bill_page;

use maud::{Markup, html};

/// Writes a share as a whole percentage.
fn percent(share: f64) -> String {
    // Adding zero turns a negative zero into a plain one.
    format!("{:.0}%", if share.is_finite() { (100.0 * share).round() + 0.0 } else { 0.0 })
}

/// The end of both pages: where the figures come from, and what was left out.
fn sources<'t>(prices: &'t str, assumptions: impl Iterator<Item = &'t str>, notes: &[String]) -> Markup {
    html! {
        h2 { "Prices and assumptions" }
        ul.points {
            li { (prices) " A month has 730 hours." }
            @for assumption in assumptions { li { (assumption) } }
            @for note in notes { li { "Note: " (note) "." } }
        }
    }
}

fn byline(at: jiff::Timestamp) -> Markup {
    html! { p.dim { "As of " (at.strftime("%F %H:%M")) " UTC, by Tideline " (env!("CARGO_PKG_VERSION")) } }
}
