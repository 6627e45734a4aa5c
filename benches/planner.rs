//! One scan of the planner, without any I/O. Name a part to run only that: `cargo bench --bench planner untidy-5000`.

#[allow(dead_code, reason = "each benchmark uses a part")]
mod synthetic;

use divan::Bencher;
use tideline_cloudprovider::NodeGroup;

use self::synthetic::Style::{Plain, Tidy, Untidy};
use self::synthetic::{ClusterSpec, Loaded};

const CLUSTERS: [ClusterSpec; 7] = [
    ClusterSpec { style: Plain, nodes: 1000 },
    ClusterSpec { style: Tidy, nodes: 1000 },
    ClusterSpec { style: Tidy, nodes: 5000 },
    ClusterSpec { style: Tidy, nodes: 50_000 },
    ClusterSpec { style: Untidy, nodes: 1000 },
    ClusterSpec { style: Untidy, nodes: 5000 },
    ClusterSpec { style: Untidy, nodes: 50_000 },
];

fn main() {
    divan::main();
}

/// Nothing is pending, and nothing has changed since the last scan.
#[divan::bench(args = CLUSTERS, sample_count = 20, sample_size = 1)]
fn quiet_scan(bencher: Bencher, cluster_spec: ClusterSpec) {
    let loaded = cluster_spec.load(0);
    let mut run = loaded.start();
    let unneeded = loaded.rig.scan(&mut run).unneeded_nodes;
    assert!(unneeded > 0, "the scan has work to do");
    bencher.bench_local(|| loaded.rig.scan(&mut run));
    eprintln!("{cluster_spec}: {unneeded} nodes unneeded");
}

/// Nothing is pending, but the cluster has changed, so the pods of every underused node are tried elsewhere again.
#[divan::bench(args = CLUSTERS, sample_count = 20, sample_size = 1)]
fn after_a_change(bencher: Bencher, cluster_spec: ClusterSpec) {
    scan_after_each_change(bencher, cluster_spec.load(0));
}

fn scan_after_each_change(bencher: Bencher, mut loaded: Loaded) {
    let mut run = loaded.start();
    bencher.bench_local(|| {
        loaded.rig.watch("Namespace", r#"{"metadata": {"name": "changed"}}"#).unwrap();
        loaded.rig.scan(&mut run)
    });
}

/// No move ever begins, so that every scan sees the same cluster.
const COST_MODE: [&str; 3] = ["--cost-mode=full", "--price-source=built-in", "--disruption-budget=0"];

/// [`quiet_scan`] under `--cost-mode=full`. The mean includes the scans that search for consolidations.
#[divan::bench(args = CLUSTERS, sample_count = 60, sample_size = 1)]
fn quiet_scan_in_cost_mode(bencher: Bencher, cluster_spec: ClusterSpec) {
    let loaded = cluster_spec.load_with(0, &COST_MODE);
    let mut run = loaded.start();
    loaded.rig.scan(&mut run);
    bencher.bench_local(|| loaded.rig.scan(&mut run));
}

#[divan::bench(args = CLUSTERS, sample_count = 18, sample_size = 1)]
fn after_a_change_in_cost_mode(bencher: Bencher, cluster_spec: ClusterSpec) {
    scan_after_each_change(bencher, cluster_spec.load_with(0, &COST_MODE));
}

/// The scan that first sees a burst, and orders nodes for all of it.
#[divan::bench(args = CLUSTERS, sample_count = 3, sample_size = 1)]
fn burst(bencher: Bencher, cluster_spec: ClusterSpec) {
    let loaded = cluster_spec.load(cluster_spec.pending_pods());
    bencher.with_inputs(|| loaded.start()).bench_local_refs(|run| loaded.rig.scan(run));
}

/// The scans that go on while the same pods wait and no group can take them, each of which must say why.
#[divan::bench(args = CLUSTERS, sample_count = 3, sample_size = 1)]
fn stuck(bencher: Bencher, cluster_spec: ClusterSpec) {
    let loaded = cluster_spec.load(cluster_spec.pending_pods());
    let full = |group: NodeGroup| NodeGroup { max: group.desired, ..group };
    let mut run = loaded.start_with(loaded.fleet.node_groups().into_iter().map(full).collect());
    bencher.bench_local(|| loaded.rig.scan(&mut run));
}

/// The scans that follow a burst, while those nodes boot. They must order nothing more.
#[divan::bench(args = CLUSTERS, sample_count = 3, sample_size = 1)]
fn after_burst(bencher: Bencher, cluster_spec: ClusterSpec) {
    let loaded = cluster_spec.load(cluster_spec.pending_pods());
    let mut run = loaded.start();
    let unplaced = loaded.rig.scan(&mut run).unhelped_pods;
    let (nodes, cost) = loaded.fleet.growth(loaded.rig.resize(&mut run));
    bencher.bench_local(|| loaded.rig.scan(&mut run));
    let (nodes_later, _) = loaded.fleet.growth(loaded.rig.resize(&mut run));
    eprintln!(
        "{cluster_spec}: {nodes} nodes at ${cost:.2}/h for {} pods, {unplaced} left without",
        cluster_spec.pending_pods()
    );
    assert_eq!(nodes_later, nodes, "no node is added twice");
}
