//! Measures the decoder, which turns a watch's JSON into the model.

#[allow(dead_code, reason = "each benchmark uses a part")]
mod synthetic;

use divan::Bencher;
use divan::counter::{BytesCount, ItemsCount};
use tideline::bench_rig::Rig;

use self::synthetic::{ClusterSpec, Style};

#[global_allocator]
static ALLOCATOR: divan::AllocProfiler = divan::AllocProfiler::system();

fn main() {
    divan::main();
}

/// Every object of one kind in an untidy cluster of 1,000 nodes, as in the first listing.
#[divan::bench(args = ["Pod", "Node"], sample_count = 5, sample_size = 1)]
fn list(bencher: Bencher, kind: &str) {
    let mut objects = Vec::new();
    ClusterSpec { style: Style::Untidy, nodes: 1000 }
        .generate(0, &mut |found, json| objects.extend((found == kind).then(|| json.to_owned())));
    bencher
        .counter(ItemsCount::new(objects.len()))
        .counter(BytesCount::new(objects.iter().map(String::len).sum::<usize>()))
        .with_inputs(|| Rig::new(&[]).unwrap())
        .bench_local_refs(|rig| objects.iter().for_each(|json| rig.watch(kind, json).unwrap()));
}

/// A million pods and their claims come and go, in waves in which no name, label or owner recurs. Memory must not grow.
#[divan::bench(sample_count = 1, sample_size = 1)]
fn million_pods(bencher: Bencher) {
    const WAVES: usize = 34;
    let mut objects = Vec::new();
    ClusterSpec { style: Style::Untidy, nodes: 1000 }
        .generate(0, &mut |kind, json| objects.push((kind.to_owned(), json.to_owned())));
    let (mut rig, mut sizes) = (Rig::new(&[]).unwrap(), Vec::new());
    bencher.bench_local(|| {
        for wave in 0..WAVES {
            let renamed = |json: &str| {
                json.replace("service-", &format!("wave{wave}-")).replace("-4000-8000-", &format!("-4{wave:03}-8000-"))
            };
            objects.iter().for_each(|(kind, json)| rig.watch(kind, &renamed(json)).unwrap());
            sizes.push(resident_mebibytes());
            objects.iter().for_each(|(kind, json)| rig.watch_deletion(kind, &renamed(json)).unwrap());
        }
    });
    eprintln!("resident MiB after waves 1, 5 and {WAVES}: {:.1?}", [sizes[0], sizes[4], sizes[WAVES - 1]]);
}

fn resident_mebibytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(f64::NAN) / 1024.0
}
