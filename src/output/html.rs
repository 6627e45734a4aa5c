//! The frame of every page that Tideline writes. A page has no script, and loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};

/// The Content-Security-Policy of every page.
pub const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'";

/// Wraps `body` in a complete document, with the style sheet inline.
pub fn page(title: &str, body: Markup) -> String {
    page_with_head(title, html! {}, body)
}

/// Like [`page`], with further elements at the end of the document's head.
pub fn page_with_head(title: &str, head: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("html.css"))) }
                (head)
            }
            body { main { (body) } }
        }
    };
    tideline_core::text::printable_lines(&page.into_string())
}
