//! Draws amounts of money as horizontal bars.

use maud::{Markup, html};
use tideline_core::text::dollars;

/// One labelled amount.
pub struct Bar {
    pub label: String,
    pub dollars: f64,
    pub colour: &'static str,
}

/// Draws the bars to one scale. A negative amount has its figure, and no bar.
pub fn draw(title: &str, bars: &[Bar]) -> Markup {
    let longest = bars.iter().map(|bar| bar.dollars).fold(f64::MIN_POSITIVE, f64::max);
    html! {
        figure {
            h3 { (title) }
            div.bars {
                @for bar in bars {
                    @let percent = 100.0 * bar.dollars.max(0.0) / longest;
                    span { (bar.label) }
                    div { i style=(format!("width:{percent:.1}%;background:{}", bar.colour)) {} }
                    span.number { (dollars(bar.dollars)) }
                }
            }
        }
    }
}
