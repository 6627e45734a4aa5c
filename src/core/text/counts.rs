//! Counts and lists in running text.

use std::fmt::Display;

/// Writes a count with its noun: "1 node", "2 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lists the first few items, and says how many more there are.
pub fn some_of<T: Display>(items: impl ExactSizeIterator<Item = T>) -> String {
    const MAX_SHOWN: usize = 3;
    let more = items.len().saturating_sub(MAX_SHOWN);
    let shown = items.take(MAX_SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
