//! The simulator itself: its rollouts, its order at scale-in, and the figures that judge a run.

use tideline_core::model::{ResourceScoring, keys};

use super::fixture::*;
use crate::lower_bound::LowerBound;
use crate::network::Faultless;

fn steady(nodes: u32) -> Setup {
    group("a", &format!("instanceType: m5.xlarge, size: {nodes}")).flags("--scale-down-enabled=false")
}

/// Plays a rollout of eight replicas, and returns the fewest that were ready and the most that existed.
fn extremes_of_a_rollout(kind: &str, spec: &str) -> (usize, usize) {
    let web = |cpu| workload(kind, "web", &format!("spec: {{replicas: 8, {spec}}}")).requests(cpu);
    let mut run = steady(2).with(web("cpu: 100m")).after("1m");
    run.apply(web("cpu: 200m"));
    let end = run.sim.world.now() + time("10m");
    let (mut fewest_ready, mut most) = (8, 8);
    while run.sim.step(end) {
        fewest_ready = fewest_ready.min(run.pods_of("web").filter(|pod| run.sim.world.kube.is_ready(pod.uid)).count());
        most = most.max(run.pods_of("web").count());
    }
    assert_eq!(Vec::from_iter(run.pods_of("web").map(|pod| pod.needs.requests.cpu)), [200; 8]);
    assert!(
        run.pods_of("web").all(|pod| run.sim.world.kube.model.owner_of(pod).is_some_and(|owner| owner.replicas == 8))
    );
    (fewest_ready, most)
}

#[test]
fn a_new_template_is_rolled_out_as_the_strategy_says() {
    assert_eq!(extremes_of_a_rollout("Deployment", ""), (6, 10));
    assert_eq!(
        extremes_of_a_rollout("Deployment", "strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"),
        (8, 9)
    );
    assert_eq!(
        extremes_of_a_rollout("Deployment", "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 40%}}"),
        (5, 8)
    );
    assert_eq!(extremes_of_a_rollout("Deployment", "strategy: {type: Recreate}"), (0, 8));
    assert_eq!(extremes_of_a_rollout("StatefulSet", ""), (7, 8));
}

#[test]
fn a_scale_in_takes_the_lowest_cost_then_the_much_younger_and_then_any() {
    let mut run = steady(1).with(small("web", 2).requests("cpu: 10m")).after("10h");
    let names = |run: &Run<Faultless>| {
        let mut names = Vec::from_iter(run.pods_of("web").map(|pod| pod.name.to_string()));
        names.sort();
        names
    };
    run.scale("web", 4).wait("10m");
    let oldest = run.pod("web-1");
    run.sim.world.kube.edit_pod(oldest, |pod| pod.json["metadata"]["annotations"][keys::DELETION_COST] = "-1".into());
    assert_eq!(names(run.scale("web", 3).wait("1m")), ["web-2", "web-3", "web-4"]);
    assert_eq!(names(run.scale("web", 1).wait("1m")), ["web-2"]);

    // Pods that are a second apart are equally old an hour later.
    for replicas in 2..=9 {
        run.scale("web", replicas).wait("1s");
    }
    assert_ne!(names(run.wait("1h").scale("web", 5).wait("1m")), ["web-2", "web-5", "web-6", "web-7", "web-8"]);
}

#[test]
fn most_allocated_packs_jobs_that_the_default_would_spread() {
    let spread = |prefers_full_nodes| {
        let mut run = steady(3).after("1m");
        run.sim.world.kube.model.profile.resource_scoring = ResourceScoring { prefers_full_nodes, weights: Vec::new() };
        let job = workload("Job", "batch", "spec: {parallelism: 3}").requests("cpu: 900m, memory: 3Gi");
        let mut spread = run.apply(job).wait("1m").spread_of("batch");
        spread.sort_unstable();
        spread
    };
    assert_eq!([false, true].map(spread), [[1, 1, 1], [0, 0, 3]]);
}

#[test]
fn the_lower_bound_is_the_cheapest_mix_that_covers_the_requests_and_the_minima() {
    let bound_of_an_hour = |min: u32, requests: &str| {
        let setup = group("c", "instanceType: c5.xlarge, resources: {cpu: 4100m, memory: 8Gi}, size: 4").group(
            "r",
            &format!("instanceType: r5.xlarge, resources: {{cpu: 4100m, memory: 32Gi}}, size: 4, min: {min}"),
        );
        let setup = setup.flags("--scale-down-enabled=false").with(daemon_set("agent", "100m"));
        let run = setup.with(small("web", 4).requests(requests)).after("1h");
        (LowerBound::new(&run.sim.world).extend_to_now(&run.sim.world.kube).unwrap() * 1000.0).round()
    };
    // A c5.xlarge costs $0.170/h, and an r5.xlarge $0.252/h.
    assert_eq!(bound_of_an_hour(0, "cpu: 1500m"), 1.5 * 170.0);
    assert_eq!(bound_of_an_hour(0, "cpu: 2, memory: 10Gi"), 170.0 + 252.0);
    assert_eq!(bound_of_an_hour(1, "cpu: 1500m"), 252.0 + 0.5 * 170.0);
}
