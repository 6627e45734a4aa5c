//! From a watch's JSON into the model.

#[allow(dead_code, reason = "each benchmark uses a part")]
mod estate;

use divan::Bencher;
use divan::counter::{BytesCount, ItemsCount};
use tideline::bench_rig::Rig;

use self::estate::{Estate, Style};

#[global_allocator]
static ALLOCATOR: divan::AllocProfiler = divan::AllocProfiler::system();

fn main() {
    divan::main();
}

/// Every object of one kind in an untidy cluster of 1,000 nodes, as in the first listing.
#[divan::bench(args = ["Pod", "Node"], sample_count = 5, sample_size = 1)]
fn list(bencher: Bencher, kind: &str) {
    let mut objects = Vec::new();
    Estate { style: Style::Untidy, nodes: 1000 }
        .generate(0, &mut |found, json| objects.extend((found == kind).then(|| json.to_owned())));
    bencher
        .counter(ItemsCount::new(objects.len()))
        .counter(BytesCount::new(objects.iter().map(String::len).sum::<usize>()))
        .with_inputs(|| Rig::new(&[]).unwrap())
        .bench_local_refs(|rig| objects.iter().for_each(|json| rig.watch(kind, json).unwrap()));
}
