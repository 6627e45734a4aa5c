//! What `--forecast` gains and costs in its second week, beside no spare room and beside flat `--headroom`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::weeks::Week;
use crate::{save, simulate_each};

const SEEDS: u64 = 2;
/// Flat headroom is raised through these steps, in per cent, until it costs as much as the forecast.
const HEADROOMS: [u32; 5] = [2, 4, 8, 16, 32];
/// Quiet scans take most of the time of a run. A pending pod still starts one at once.
const FEWER_SCANS: &str = "--scan-interval=1m";

/// The second week's cost, and how many of its pods waited for a node, summed over the seeds.
#[derive(Clone, Copy)]
struct Figures {
    cost: f64,
    waits: f64,
}

/// Prints a row for each made-up kind of demand, or else for each CSV file of a series.
pub fn run(files: &[String]) {
    println!(
        "| Demand | Pods that waited | With `--forecast` | Its extra cost | With flat headroom of that cost |\n{}|",
        "|---".repeat(5)
    );
    if files.is_empty() {
        let kinds: [fn(u64) -> Week; 5] = [Week::periodic, Week::mixed, Week::scheduled, Week::noisy, Week::batch];
        kinds.into_iter().for_each(|kind| compare(Vec::from_iter((0..SEEDS).map(kind))));
    }
    for file in files {
        let series = read_series(Path::new(file));
        let name = Path::new(file).file_stem().unwrap().to_str().unwrap();
        compare(Vec::from_iter((0..SEEDS).map(|seed| Week::following(name, seed, series.clone()))));
    }
}

fn compare(weeks: Vec<Week>) {
    let save_as = |days: u32| {
        let name = |seed: usize| format!("forecast-{}-{seed}-{days}", weeks[0].name.replace([' ', ','], ""));
        Vec::from_iter(weeks.iter().enumerate().map(|(seed, week)| save(&name(seed), &week.scenario(days))))
    };
    let scenarios = [save_as(7), save_as(14)];
    let (plain, forecast) = (second_week(&scenarios, "--forecast=false"), second_week(&scenarios, "--forecast"));
    let flat_waits = waits_with_flat_headroom(&scenarios, plain, forecast.cost);
    let change = |waits: f64| format!("{:+.0}%", 100.0 * (waits / plain.waits - 1.0));
    println!(
        "| {} | {:.0} | {} | {:.1}% | {} |",
        weeks[0].name,
        plain.waits / SEEDS as f64,
        change(forecast.waits),
        100.0 * (forecast.cost / plain.cost - 1.0),
        change(flat_waits)
    );
}

/// Interpolates between the two steps of headroom whose costs are on either side of `cost`. `plain` has no headroom.
fn waits_with_flat_headroom(scenarios: &[Vec<PathBuf>; 2], plain: Figures, cost: f64) -> f64 {
    if cost <= plain.cost {
        return plain.waits;
    }
    let mut cheaper = plain;
    for percent in HEADROOMS {
        let flat = second_week(scenarios, &format!("--headroom={percent}%"));
        if flat.cost >= cost {
            let share = (cost - cheaper.cost) / (flat.cost - cheaper.cost);
            return cheaper.waits + share * (flat.waits - cheaper.waits);
        }
        cheaper = flat;
    }
    cheaper.waits
}

/// A run repeats exactly, so the second week is what two weeks have more than the first.
fn second_week(scenarios: &[Vec<PathBuf>; 2], flags: &str) -> Figures {
    let [first, both] = scenarios.each_ref().map(|scenarios| {
        let summaries = simulate_each(scenarios, &format!("{FEWER_SCANS} {flags}"));
        let number = |summary: &Value, pointer| summary.pointer(pointer).and_then(Value::as_f64).unwrap();
        Figures {
            cost: summaries.iter().map(|summary| number(summary, "/cost")).sum(),
            waits: summaries.iter().map(|it| number(it, "/podWait/pods") * number(it, "/podWait/waitedShare")).sum(),
        }
    });
    Figures { cost: both.cost - first.cost, waits: both.waits - first.waits }
}

/// Reads `timestamp,value` rows, and returns the first two weeks as minutes since the start, with values from 0 to 1.
fn read_series(file: &Path) -> Vec<(u32, f64)> {
    let mut reader = csv::Reader::from_path(file).unwrap();
    let parse =
        |row: csv::StringRecord| (row[0].parse::<jiff::civil::DateTime>().unwrap(), row[1].parse::<f64>().unwrap());
    let rows = Vec::from_iter(reader.records().map(Result::unwrap).map(parse));
    let minutes = rows.iter().map(|(time, value)| (time.duration_since(rows[0].0).as_mins() as u32, *value));
    let series = Vec::from_iter(minutes.take_while(|(minute, _)| *minute <= 14 * 24 * 60));
    let highest = series.iter().map(|(_, value)| *value).fold(0.0, f64::max);
    series.into_iter().map(|(minute, value)| (minute, value / highest)).collect()
}
