//! Times `plan -f` on a large dump and `simulate` on a long scenario.
//!
//! `cargo bench --no-default-features --bench commands -- yaml --peer ./earlier-tideline`

#[allow(dead_code, reason = "each benchmark uses a part")]
mod synthetic;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use clap::{Arg, ArgAction, value_parser};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};

use self::synthetic::{ClusterSpec, Style};

const DUMPED_CLUSTER: ClusterSpec = ClusterSpec { style: Style::Tidy, nodes: 5000 };
const DEPLOYMENTS: usize = 300;
/// Each Deployment's replicas over a day, in steps of three hours.
const REPLICAS: [usize; 8] = [100, 95, 80, 65, 60, 70, 85, 95];

/// The name of an input file, the arguments that come before it, and what writes it.
type Case = (&'static str, &'static [&'static str], fn(&mut dyn Write));

const CASES: [Case; 3] = [
    ("dump.json", &["plan", "-f"], write_json_dump),
    ("dump.yaml", &["plan", "-f"], write_yaml_dump),
    ("week.json", &["simulate"], write_week),
];

fn main() {
    let arguments = clap::Command::new("commands")
        .arg(Arg::new("filter").default_value("").help("Run only the cases whose file's name contains this"))
        .arg(Arg::new("peer").long("peer").value_parser(value_parser!(PathBuf)).help("Measure this binary too"))
        .arg(Arg::new("bench").long("bench").action(ArgAction::SetTrue).hide(true))
        .get_matches();
    let filter: &String = arguments.get_one("filter").unwrap();
    let own = PathBuf::from(env!("CARGO_BIN_EXE_tideline"));
    for (name, command, write) in CASES.into_iter().filter(|(name, ..)| name.contains(filter)) {
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        write(&mut BufWriter::new(File::create(&file).unwrap()));
        println!("{}, {:.0} MB", file.display(), file.metadata().unwrap().len() as f64 / 1e6);
        for binary in [&own].into_iter().chain(arguments.get_one("peer")) {
            let began = Instant::now();
            let output = Command::new(binary).args(command).arg(&file).stdout(Stdio::null()).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            println!("  {:>8.1} s  {}", began.elapsed().as_secs_f64(), binary.display());
        }
    }
}

/// Hands over each object as kubectl prints it, which is without its managed fields.
fn dump(mut take: impl FnMut(Value)) {
    DUMPED_CLUSTER.generate(0, &mut |kind, json| {
        let mut object: Value = serde_json::from_str(json).unwrap();
        object["kind"] = kind.into();
        object["apiVersion"] = if kind == "ReplicaSet" { "apps/v1" } else { "v1" }.into();
        object["metadata"]["resourceVersion"] = "1".into();
        object["metadata"].as_object_mut().unwrap().remove("managedFields");
        take(object);
    });
}

fn write_json_dump(file: &mut dyn Write) {
    let mut separator = "{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n";
    dump(|object| {
        let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), PrettyFormatter::with_indent(b"    "));
        object.serialize(&mut serializer).unwrap();
        let text = String::from_utf8(serializer.into_inner()).unwrap();
        write!(file, "{separator}        {}", text.replace('\n', "\n        ")).unwrap();
        separator = ",\n";
    });
    writeln!(file, "\n    ],\n    \"kind\": \"List\"\n}}").unwrap();
}

fn write_yaml_dump(file: &mut dyn Write) {
    writeln!(file, "apiVersion: v1\nitems:").unwrap();
    dump(|object| write!(file, "{}", serde_saphyr::to_string(&[object]).unwrap()).unwrap());
    writeln!(file, "kind: List").unwrap();
}

/// A week of about 1,000 nodes at each day's peak, with 30 pods a node and a PodDisruptionBudget for each Deployment.
fn write_week(file: &mut dyn Write) {
    let groups = ["a", "b", "c"].map(|zone| {
        json!({"name": zone, "instanceType": "m5.2xlarge", "zones": [format!("us-east-1{zone}")], "size": 335, "max": 1000})
    });
    let mut workloads = Vec::new();
    let mut timeline = Vec::new();
    for number in 0..DEPLOYMENTS {
        let name = format!("service-{number}");
        let labels = json!({"app": name});
        let requests = json!({"cpu": format!("{}m", 150 + number % 10 * 25), "memory": "512Mi"});
        let containers = json!([{"name": "main", "resources": {"requests": requests}}]);
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        workloads.push(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
            "spec": {"replicas": REPLICAS[0], "template": template}}));
        workloads.push(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name},
            "spec": {"maxUnavailable": "10%", "selector": {"matchLabels": labels}}}));
        for (step, replicas) in REPLICAS.iter().enumerate() {
            let minute = 1 + 180 * step + number % 180;
            timeline.push(json!({"at": format!("{minute}m"), "every": "24h", "scale": {&name: replicas}}));
        }
    }
    let scenario =
        json!({"version": 1, "duration": "7d", "groups": groups, "workloads": workloads, "timeline": timeline});
    writeln!(file, "{scenario}").unwrap();
}
