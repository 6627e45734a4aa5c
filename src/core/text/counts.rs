//! Counts, lists and money in running text.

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

/// Writes an amount of money in whole dollars, as in `$12,345`. An amount under ten dollars keeps its cents.
pub fn dollars(amount: f64) -> String {
    let sign = if amount <= -0.005 { "-" } else { "" };
    if amount.abs() < 10.0 {
        return format!("{sign}${:.2}", amount.abs());
    }
    let digits = format!("{:.0}", amount.abs());
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    format!("{sign}${}", Vec::from_iter(groups).join(","))
}

#[cfg(test)]
mod tests {
    #[test]
    fn dollars_have_thousands_and_small_amounts_have_cents() {
        let amounts = [-0.001, 9.5, 999.6, -1_234_567.0];
        assert_eq!(amounts.map(super::dollars), ["$0.00", "$9.50", "$1,000", "-$1,234,567"]);
    }
}
