//! What needs attention: the entries of the summary, as `tideline status` has them.

use std::cmp::Reverse;

use maud::{Markup, html};
use tideline_core::explain::{Severity, Summary, SummaryEntry};

const CONTROL: &str = "control";

/// The colour of the verdict. Its words say the same.
#[derive(Clone, Copy)]
pub(super) enum Tone {
    Well,
    Note,
    Trouble,
}

impl Tone {
    pub fn of(needs_attention: bool, summary: &Summary) -> Self {
        match (needs_attention, &summary.paused) {
            (true, _) => Self::Trouble,
            (false, Some(_)) => Self::Note,
            (false, None) => Self::Well,
        }
    }

    pub fn class(self) -> &'static str {
        match self {
            Self::Well => "well",
            Self::Note => "note",
            Self::Trouble => "trouble",
        }
    }

    /// What the page's title starts with.
    pub fn mark(self) -> &'static str {
        if matches!(self, Self::Trouble) { "(!) " } else { "" }
    }
}

/// Lists the entries of all sections, the most severe first. A pause is easily forgotten, and may explain other
/// entries, so only a halt comes before the controls.
pub(super) fn entries(summary: &Summary) -> Markup {
    let Summary { health, controls, pending, groups, .. } = summary;
    let sections = [("health", health), (CONTROL, controls), ("pods", pending), ("group", groups)];
    let labelled = sections.iter().flat_map(|(label, section)| section.items.iter().map(move |entry| (*label, entry)));
    let mut entries = Vec::from_iter(labelled);
    entries
        .sort_by_key(|(label, entry)| Reverse((entry.severity == Severity::Halt, *label == CONTROL, entry.severity)));
    let left_out: usize = sections.iter().map(|(_, section)| section.total - section.items.len()).sum();
    html! {
        @if !entries.is_empty() { ul { @for (label, item) in entries { (entry(label, item)) } } }
        @if left_out > 0 { p.dim { "And " (left_out) " more." } }
    }
}

fn entry(label: &str, SummaryEntry { severity, message, fix, command, .. }: &SummaryEntry) -> Markup {
    let is_trouble = *severity > Severity::Note;
    html! {
        li {
            span.tag.bad[is_trouble] { @if is_trouble { "! " } (label) }
            div {
                (message)
                @if let Some(text) = fix { (self::fix(text)) }
                @if let Some(command) = command { div { code.command { (command) } } }
            }
        }
    }
}

/// A fix is worded for a terminal too, so it has its commands between backticks.
pub(super) fn fix(text: &str) -> Markup {
    let parts = if text.matches('`').count().is_multiple_of(2) { text.split('`').collect() } else { vec![text] };
    html! {
        div.dim {
            "Fix: "
            @for (index, part) in parts.iter().enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } }
        }
    }
}
