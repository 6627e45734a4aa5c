//! What each cost feature saves over a simulated week, against Tideline with Cluster Autoscaler's flags alone.
//!
//! `cargo bench --no-default-features --bench cost [-- WEEK...]`

mod weeks;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use self::weeks::Week;

/// Without this, one group's scale-ups would hold back every removal for most of the day.
const ALWAYS: &str = "--scale-down-delay-type-local";

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    println!("| Week | Flags | Cost | Per requested core-hour | Saving | Evictions | Pods lost | Wait, p95 |");
    println!("|---|---|---|---|---|---|---|---|");
    for week in weeks::all().iter().filter(|week| wanted.is_empty() || wanted.iter().any(|name| name == week.name)) {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}.json", week.name));
        std::fs::write(&path, week.scenario().to_string()).unwrap();
        let mut baseline = None;
        for (name, flags) in variants(week) {
            let summary = simulate(&path, &flags);
            let number = |pointer: &str| summary.pointer(pointer).and_then(Value::as_f64).unwrap();
            let (cost, rate) = (number("/cost"), number("/costPerRequestedCoreHour"));
            let saving = 100.0 * (1.0 - rate / *baseline.get_or_insert(rate));
            let (evictions, lost) = (number("/evictions"), summary["podsLost"].as_array().unwrap().len());
            let wait = number("/podWait/p95Seconds");
            println!(
                "| {} | {name} | ${cost:.0} | ${rate:.4} | {saving:.1}% | {evictions} | {lost} | {wait:.0} s |",
                week.name
            );
        }
    }
}

/// Returns the name and the flags of each variant to compare. The baseline comes first.
fn variants(week: &Week) -> Vec<(&'static str, String)> {
    let expander = |last: &str| format!("--expander={}{last}", if week.has_spot { "priority," } else { "" });
    let mut variants = vec![
        ("Baseline", expander("least-waste")),
        ("Price", expander("price")),
        ("Consolidate", expander("least-waste") + " --consolidate"),
        ("Both", expander("price") + " --consolidate"),
        ("Both, after 2 hours", expander("price") + " --consolidate --consolidate-after=2h"),
    ];
    variants.extend(
        week.has_spot.then(|| ("Both, and the queue", expander("price") + " --consolidate --interruption-queue=any")),
    );
    variants
}

fn simulate(scenario: &Path, flags: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
    let output =
        command.arg("simulate").arg(scenario).args(["-o", "json", ALWAYS]).args(flags.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["summary"].take()
}
