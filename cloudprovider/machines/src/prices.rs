//! The built-in prices, which apply where AWS cannot be asked.

use std::sync::LazyLock;

/// The day on which the built-in prices held, in Unix seconds: 2026-07-20.
pub const PRICES_DATED: i64 = 1_784_505_600;

static ROWS: LazyLock<Vec<(&str, f64)>> = LazyLock::new(|| {
    let rows = include_str!("../data/prices.txt").lines().filter_map(|row| row.split_once(' '));
    rows.filter_map(|(name, price)| Some((name, price.parse().ok()?))).collect()
});

/// Returns the built-in price in US dollars an hour, for Linux on demand in us-east-1.
pub fn list_price(instance_type: &str) -> Option<f64> {
    ROWS.binary_search_by_key(&instance_type, |(name, _)| name).ok().map(|row| ROWS[row].1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_can_be_found() {
        assert!(ROWS.len() > 1000);
        assert!(ROWS.iter().all(|(name, price)| *price > 0.0 && list_price(name) == Some(*price)));
        assert_eq!((list_price("m5.xlarge"), list_price("m5")), (Some(0.192), None));
        assert_eq!((list_price("c6g.metal"), list_price("c6g.16xlarge")), (Some(2.176), Some(2.176)));
    }
}
