//! Any binary with Cluster Autoscaler's command line, measured from outside on a real API server. Linux only.
//!
//! `cargo bench --bench cluster -- --nodes 1000 --peer ./cluster-autoscaler`

mod aws;
mod cluster_api;
mod load;
mod process;
mod start;
#[allow(dead_code, reason = "each benchmark uses a part")]
#[path = "../synthetic/mod.rs"]
mod synthetic;
mod trial;

use std::path::PathBuf;

use clap::{Arg, ArgAction, Command, value_parser};

use self::synthetic::{ClusterSpec, Style};

pub struct Options {
    cluster_spec: ClusterSpec,
    burst: usize,
    millicores: Option<u32>,
    schedule: bool,
    at_once: bool,
}

fn main() {
    let number = |name| Arg::new(name).long(name).value_parser(value_parser!(u32).range(1..));
    let path = |name| Arg::new(name).long(name).value_parser(value_parser!(PathBuf));
    let switch = |name| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let arguments = Command::new("cluster")
        .arg(number("nodes").default_value("1000"))
        .arg(Arg::new("style").long("style").value_parser(["plain", "tidy", "untidy"]).default_value("tidy"))
        .arg(number("burst").default_value("3000").help("Pods in the burst"))
        .arg(number("millicores").help("Hold each binary to this CPU limit"))
        .arg(switch("schedule").help("Boot the ordered nodes, and let kube-scheduler place the burst"))
        .arg(
            switch("at-once")
                .conflicts_with("millicores")
                .help("Stop the binary while the burst arrives, without a Lease"),
        )
        .arg(switch("starts").help("First measure every binary's start and hand-over, on one cluster"))
        .arg(
            switch("cluster-api")
                .conflicts_with_all(["millicores", "schedule", "at-once", "starts"])
                .help("Make the groups MachineDeployments in a management cluster"),
        )
        .arg(path("binary").help("Measure this in place of the package's own binary"))
        .arg(path("peer").action(ArgAction::Append).help("Measure this too"))
        .arg(switch("bench").hide(true))
        .get_matches();
    let number = |name| arguments.get_one::<u32>(name).copied();
    let style = match arguments.get_one::<String>("style").unwrap().as_str() {
        "plain" => Style::Plain,
        "tidy" => Style::Tidy,
        _ => Style::Untidy,
    };
    let options = Options {
        cluster_spec: ClusterSpec { style, nodes: number("nodes").unwrap() as usize },
        burst: number("burst").unwrap() as usize,
        millicores: number("millicores"),
        schedule: arguments.get_flag("schedule"),
        at_once: arguments.get_flag("at-once"),
    };
    let own = cfg!(feature = "aws").then(|| PathBuf::from(env!("CARGO_BIN_EXE_tideline")));
    let own = arguments.get_one::<PathBuf>("binary").cloned().or(own);
    let binaries = own.into_iter().chain(arguments.get_many("peer").into_iter().flatten().cloned());
    let absolute =
        |binary: PathBuf| binary.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", binary.display()));
    let binaries = Vec::from_iter(binaries.map(absolute));
    if binaries.is_empty() {
        eprintln!("Nothing to measure: build with the aws feature, or give --binary.");
    }
    let load = || load::load(options.cluster_spec, options.burst);
    let mut first_cluster = arguments.get_flag("starts").then(load);
    if let Some(cluster) = &first_cluster {
        start::report_time_of_lists(&cluster.plane);
        for binary in &binaries {
            println!("\n{} starts on {}", binary.display(), options.cluster_spec);
            start::run(binary, &cluster.plane, &cluster.aws);
        }
    }
    for binary in &binaries {
        println!("\n{} on {}, with a burst of {}", binary.display(), options.cluster_spec, options.burst);
        let cluster = first_cluster.take().unwrap_or_else(load);
        if arguments.get_flag("cluster-api") {
            cluster_api::run(binary, cluster)
        } else {
            trial::run(binary, cluster, &options)
        }
    }
}
