//! Implements `--cost-mode`, which only changes the defaults of other flags.

use super::error::Error;
use super::table;
use super::values::{Value, Values};

/// Each flag that a mode sets, with its value under `gentle` and under `full`.
const DEFAULTS: [(&str, &str, &str); 9] = [
    ("expander", "price", "price"),
    ("exit-order", "true", "true"),
    ("pod-deletion-cost", "true", "true"),
    ("consolidate", "true", "true"),
    ("eviction-price", "14h", "6h"),
    ("consolidate-after", "2m", "2m"),
    ("consolidate-empty-after", "30s", "10s"),
    ("consolidate-min-saving", "10%", "10%"),
    ("scale-down-unneeded-time", "10m", "2m"),
];

/// Gives the mode's values to the flags that were not given.
pub fn apply(values: &mut Values) -> Result<(), Error> {
    let mode = values.one_of("cost-mode", &["off", "gentle", "full"])?;
    if mode == "off" {
        return Ok(());
    }
    for (name, gentle, full) in DEFAULTS {
        if !values.is_given(name) {
            let kind = table::find(name).expect("a mode sets flags of the table").kind;
            let value = Value::parse(kind, if mode == "gentle" { gentle } else { full });
            values.set(name, value.expect("a mode's value is of its flag's kind"));
        }
    }
    Ok(())
}

/// Returns warnings about the given flags that keep a part of the mode from working.
pub fn warnings(values: &Values) -> Vec<String> {
    let mut warnings = Vec::new();
    let expanders = values.text("expander");
    if values.text("cost-mode") != "off" && !expanders.split(',').any(|name| name.trim() == "price") {
        warnings.push(format!(
            "--cost-mode does not choose groups by price, because --expander={expanders} is given; leave that flag \
             out, or add `price` to it"
        ));
    }
    if values.bool("exit-order") && values.count("max-bulk-soft-taint-count") == 0 {
        warnings.push("--exit-order sets no taints, because --max-bulk-soft-taint-count is 0".into());
    }
    if values.text("cost-mode") != "off" && !values.bool("scale-down-enabled") {
        warnings.push("--cost-mode only chooses groups while --scale-down-enabled is off".into());
    }
    warnings
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tideline_core::planner::settings::{EvictionPrice, PlannerSettings};

    use crate::flags::parse;

    fn planner(line: &str) -> PlannerSettings {
        parse(line.split_whitespace()).unwrap().settings.planner
    }

    #[test]
    fn both_modes_turn_every_part_on_and_off_changes_nothing() {
        for settings in ["--cost-mode=gentle", "--cost-mode=full"].map(planner) {
            assert!(settings.exit_order.sets_deletion_costs && settings.scale_up.expanders.uses_prices());
            assert!(settings.consolidation.unwrap().eviction_price.is_some());
        }
        assert_eq!(planner("--cost-mode=off"), planner(""));
    }

    #[test]
    fn a_flag_that_is_given_wins_over_the_mode_even_with_its_default_value() {
        let settings =
            planner("--scale-down-unneeded-time=10m --cost-mode=full --pod-deletion-cost=false --eviction-price=0.1");
        assert_eq!(settings.scale_down.unneeded_time, Duration::from_mins(10));
        assert_eq!(settings.consolidation.unwrap().eviction_price, Some(EvictionPrice::Fixed(0.1)));
        assert!(!settings.exit_order.sets_deletion_costs);
    }

    #[test]
    fn a_flag_that_keeps_a_part_from_working_is_named() {
        let warnings =
            |line: &str| super::super::report::warnings(&parse(line.split_whitespace()).unwrap().values).concat();
        assert_eq!(warnings("--cost-mode=full --expander=priority,price"), "");
        for (line, words) in [
            ("--cost-mode=full --expander=priority", "add `price`"),
            ("--cost-mode=gentle --max-bulk-soft-taint-count=0", "sets no taints"),
            ("--pod-deletion-cost", "while --exit-order is off"),
            ("--eviction-price=4h", "while --consolidate is off"),
        ] {
            assert!(warnings(line).contains(words), "{line}: {}", warnings(line));
        }
    }
}
