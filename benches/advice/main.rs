//! Times `cost` and `advise` on clusters of 1,000 nodes, without and with a week of metrics.
//!
//! `cargo bench --no-default-features --bench advice`

mod prometheus;
#[allow(dead_code, reason = "each benchmark uses a part")]
#[path = "../synthetic/mod.rs"]
mod synthetic;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use self::prometheus::StandIn;
use self::synthetic::{CREATED, ClusterSpec, Style};

const NODES: usize = 1000;

fn main() {
    for style in [Style::Tidy, Style::Untidy] {
        let mut prometheus = StandIn::default();
        let file = write_snapshot(ClusterSpec { style, nodes: NODES }, &mut prometheus);
        let with_prometheus = format!("--prometheus-url={}", prometheus.serve());
        println!("{}", file.display());
        for (command, figure) in [("cost", "/perMonth"), ("advise", "/best/savingPerMonth")] {
            time(&[command], &file, figure);
            time(&[command, &with_prometheus], &file, figure);
        }
    }
}

/// Runs the command, and prints its time beside one figure of its answer.
fn time(command: &[&str], file: &Path, figure: &str) {
    let began = Instant::now();
    let output = Command::new(env!("CARGO_BIN_EXE_tideline"))
        .args(command)
        .args(["-o", "json", "-f"])
        .arg(file)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    let shown = answer.pointer(figure).and_then(Value::as_f64).unwrap();
    println!("  {:>6.1} s  {}: {figure} is {shown:.0}", began.elapsed().as_secs_f64(), command.join(" "));
    assert!(command.len() == 1 || answer["notes"] == json!([]), "{}", answer["notes"]);
}

/// The objects have all the bulk of a dump, which a real snapshot would not.
fn write_snapshot(cluster: ClusterSpec, prometheus: &mut StandIn) -> PathBuf {
    let mut items = Vec::new();
    let fleet = cluster.generate(0, &mut |kind, json| {
        let mut object: Value = serde_json::from_str(json).unwrap();
        object["kind"] = kind.into();
        object["metadata"]["resourceVersion"] = "1".into();
        if kind == "ReplicaSet" {
            let deployment = json!({"kind": "Deployment", "name": object["metadata"]["name"], "controller": true});
            object["metadata"]["ownerReferences"] = json!([deployment]);
        } else if kind == "PodDisruptionBudget" {
            object["spec"]["maxUnavailable"] = "25%".into();
        } else if kind == "Pod" {
            prometheus.add(&object);
        }
        items.push(object.to_string());
    });
    let header = json!({"kind": "TidelineSnapshot", "version": 1, "takenAt": CREATED, "groups": fleet.node_groups()});
    let header = header.to_string();
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{cluster}.json"));
    std::fs::write(&file, format!("{},\"items\":[{}]}}", &header[..header.len() - 1], items.join(",\n"))).unwrap();
    file
}
