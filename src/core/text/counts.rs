//! Counts and lists in running text.

use std::fmt::Display;

/// Writes a count with its noun: "1 node", "2 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lists the first few items, and says how many more there are.
pub fn some_of<T: Display>(items: impl ExactSizeIterator<Item = T>) -> String {
    first_of(items, 3)
}

/// Lists at most `max_shown` items, and says how many more there are.
pub fn first_of<T: Display>(items: impl ExactSizeIterator<Item = T>, max_shown: usize) -> String {
    let more = items.len().saturating_sub(max_shown);
    let shown = items.take(max_shown).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
