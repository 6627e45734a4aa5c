//! What needs attention: the entries of the summary, as `tideline status` has them.

use std::cmp::Reverse;

use maud::{Markup, html};
use tideline_core::explain::{Severity, Summary, SummaryEntry};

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

/// Lists the entries of all sections, the most severe first.
pub(super) fn entries(summary: &Summary) -> Markup {
    let Summary { health, controls, pending, groups, .. } = summary;
    let sections = [("health", health), ("control", controls), ("pods", pending), ("group", groups)];
    let labelled = sections.iter().flat_map(|(label, section)| section.items.iter().map(move |entry| (*label, entry)));
    let mut entries = Vec::from_iter(labelled);
    entries.sort_by_key(|(_, entry)| Reverse(entry.severity));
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
                @if let Some(fix) = fix { div.dim { "Fix: " (fix) } }
                @if let Some(command) = command { div { code.command { (command) } } }
            }
        }
    }
}
