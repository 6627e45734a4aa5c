//! What each way to cut cost saves over simulated weeks, against Tideline with Cluster Autoscaler's defaults.
//!
//! `cargo bench --no-default-features --bench cost [-- WEEK...]`, or `-- forecast [CSV...]` for `--forecast`.

mod forecast;
mod weeks;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use self::weeks::Week;

const SEEDS: u64 = 3;
/// Without this, one group's scale-ups would hold back every removal for most of the day.
const ALWAYS: &str = "--scale-down-delay-type-local";
/// About the best that Cluster Autoscaler's own flags can do.
const TUNED: &str =
    "--scale-down-utilization-threshold=0.8 --scale-down-unneeded-time=2m --scale-down-delay-after-add=2m";

/// The summaries of one week under one set of flags, one for each seed.
struct Row {
    name: &'static str,
    summaries: Vec<Value>,
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if wanted.first().is_some_and(|first| first == "forecast") {
        return forecast::run(&wanted[1..]);
    }
    let by_seed = Vec::from_iter((0..SEEDS).map(weeks::all));
    println!(
        "| Week | Flags | Cost | Saving | Over the bound | Spare room, gaps | Evictions | Work redone | Pods lost | \
         Pods waited | Wait, p95 | Mostly on one node |\n{}|",
        "|---".repeat(12)
    );
    for (index, week) in by_seed[0].iter().enumerate() {
        if !wanted.is_empty() && !wanted.contains(&week.name) {
            continue;
        }
        let write =
            |(seed, weeks): (usize, &Vec<Week>)| save(&format!("{}-{seed}", week.name), &weeks[index].scenario(7));
        let scenarios = Vec::from_iter(by_seed.iter().enumerate().map(write));
        let mut baseline = None;
        for (name, flags) in variants(week) {
            let row = Row { name, summaries: simulate_each(&scenarios, &flags) };
            let baseline_costs = baseline.get_or_insert_with(|| row.figures("/cost"));
            println!("| {} | {} |", week.name, row.cells(baseline_costs).join(" | "));
        }
    }
}

impl Row {
    fn figures(&self, pointer: &str) -> Vec<f64> {
        self.summaries.iter().map(|summary| summary.pointer(pointer).and_then(Value::as_f64).unwrap()).collect()
    }

    fn mean(&self, pointer: &str) -> f64 {
        mean(&self.figures(pointer))
    }

    fn cells(&self, baseline_costs: &[f64]) -> Vec<String> {
        let costs = self.figures("/cost");
        let savings = Vec::from_iter(costs.iter().zip(baseline_costs).map(|(cost, base)| 100.0 * (1.0 - cost / base)));
        let least = savings.iter().copied().fold(f64::INFINITY, f64::min);
        let most = savings.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let lost =
            Vec::from_iter(self.summaries.iter().map(|summary| summary["podsLost"].as_array().unwrap().len() as f64));
        let bound = self.mean("/lowerBound");
        let of_bound = |pointer| 100.0 * self.mean(pointer) / bound;
        vec![
            self.name.into(),
            format!("${:.0}", mean(&costs)),
            if costs == baseline_costs {
                String::new()
            } else {
                format!("{:.1}% ({least:.1} to {most:.1})", mean(&savings))
            },
            format!("{:.0}%", of_bound("/cost") - 100.0),
            format!("{:.0}%, {:.0}%", of_bound("/idleCost/spareRoom"), of_bound("/idleCost/gaps")),
            format!("{:.0}", self.mean("/evictions")),
            format!("{:.1}%", 100.0 * self.mean("/redoneCoreHours") / self.mean("/requestedCoreHours")),
            format!("{:.0}", mean(&lost)),
            format!("{:.0}%", 100.0 * self.mean("/podWait/waitedShare")),
            format!("{:.0} s", self.mean("/podWait/p95Seconds")),
            format!("{:.1}%", 100.0 * self.mean("/concentratedShare")),
        ]
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Returns the name and the flags of each variant to compare. The baseline comes first.
fn variants(week: &Week) -> Vec<(&'static str, String)> {
    let expander = |last: &str| format!("--expander={}{last}", if week.has_spot { "priority," } else { "" });
    let with_price = |flags: &str| format!("{} {flags}", expander("price"));
    let most_allocated = format!("--cost-mode=full --scheduler-config-file={}", most_allocated());
    let mut variants = vec![
        ("Defaults", expander("least-waste")),
        ("Tuned", format!("{} {TUNED}", expander("least-waste"))),
        ("Price", expander("price")),
        ("Consolidate", with_price("--consolidate")),
        ("Gentle", with_price("--cost-mode=gentle")),
        ("Full", with_price("--cost-mode=full")),
        ("Full, MostAllocated", with_price(&most_allocated)),
    ];
    if week.is_in_step {
        variants.retain(|(name, _)| ["Defaults", "Price", "Gentle"].contains(name));
    } else if week.has_spot {
        variants.push(("Full, with the queue", with_price("--cost-mode=full --interruption-queue=any")));
    }
    variants
}

/// Saves the scheduler's configuration beside the scenarios, and returns its name there.
fn most_allocated() -> &'static str {
    let plugin = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}});
    let configuration = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [plugin]}]});
    save("most-allocated", &configuration);
    "most-allocated.json"
}

fn save(name: &str, document: &Value) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.json"));
    std::fs::write(&path, document.to_string()).unwrap();
    path
}

/// Plays the scenarios side by side, and returns their summaries.
fn simulate_each(scenarios: &[PathBuf], flags: &str) -> Vec<Value> {
    std::thread::scope(|scope| {
        let runs = Vec::from_iter(scenarios.iter().map(|scenario| scope.spawn(|| simulate(scenario, flags))));
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    })
}

fn simulate(scenario: &Path, flags: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
    command.current_dir(env!("CARGO_TARGET_TMPDIR"));
    let output =
        command.arg("simulate").arg(scenario).args(["-o", "json", ALWAYS]).args(flags.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["summary"].take()
}
