//! The parts that the texts of all explanations share.

use std::fmt::{self, Display, Formatter};

use tideline_core::text::first_of;
use tideline_output::wrap::{self, hanging, paragraph};

/// The most names that a short list has.
const MAX_NAMES: usize = 3;

/// Writes the verdict. If long names keep it from fitting one line, it is broken between two of its clauses.
pub fn verdict(f: &mut Formatter<'_>, verdict: &str) -> fmt::Result {
    let ends_a_clause = |(at, _): &(usize, &str)| {
        let before = &verdict[..*at];
        before.ends_with([':', ';', ',']) && before.rfind('(') <= before.rfind(')')
    };
    let halves = verdict.match_indices(' ').filter(ends_a_clause).map(|(at, _)| (&verdict[..at], &verdict[at + 1..]));
    let fits = |text: &str| text.len() <= wrap::width();
    match halves.filter(|_| !fits(verdict)).find(|(first, second)| fits(first) && fits(second)) {
        Some((first, second)) => writeln!(f, "{}\n{}", paragraph(first), paragraph(second)),
        None => writeln!(f, "{}", paragraph(verdict)),
    }
}

/// Writes a blank line and a paragraph.
pub fn section(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    writeln!(f, "\n{}", paragraph(text))
}

/// Writes one item of a list, with its fix below it.
pub fn item(f: &mut Formatter<'_>, message: &str, fix: &str) -> fmt::Result {
    writeln!(f, "{}\n{}", hanging("- ", message), hanging("  Fix: ", fix))
}

/// Says what the short text has left out.
pub fn more_with_all(f: &mut Formatter<'_>, what: &str) -> fmt::Result {
    section(f, &format!("Add --all for {what}."))
}

/// Lists all the names, or else as many as fit on one line of which `taken` columns are in use.
pub fn names(names: &[impl Display], taken: usize, shows_all: bool) -> String {
    if shows_all {
        return first_of(names.iter(), names.len());
    }
    let mut lists = (2..=MAX_NAMES).rev().map(|count| first_of(names.iter(), count));
    lists.find(|list| taken + list.len() <= wrap::width()).unwrap_or_else(|| first_of(names.iter(), 1))
}

/// The columns that the longest of these texts takes in a table, with the gap beside it.
pub fn column_of<'t>(texts: impl Iterator<Item = &'t str>) -> usize {
    texts.map(str::len).max().unwrap_or(0) + 2
}
