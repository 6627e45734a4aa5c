//! Spare room that CapacityBuffers keep.

use tideline_core::model::{Key, Kind};

use super::fixture::*;
use crate::network::Faultless;

const ON: &str = "--capacity-buffer-controller-enabled --capacity-buffer-pod-injection-enabled";
const OF_WEB: &str = "scalableRef: {apiGroup: apps, kind: Deployment, name: web}";

fn buffer(spec: &str) -> Object {
    object("CapacityBuffer", "spare", &format!("spec: {{{spec}}}"))
}

fn size(run: &Run<Faultless>) -> Option<u64> {
    run.sim.world.kube.object(Kind::CapacityBuffer, &Key::new("default", "spare"))?["status"]["replicas"].as_u64()
}

#[test]
fn its_room_is_added_ahead_used_at_once_refilled_and_let_go() {
    let setup = group("a", "").flags(ON).with(pod_template("big", "3500m")).with(big("web", 1));
    let mut run = setup.with(buffer("podTemplateRef: {name: big}, replicas: 2")).after("2h");
    assert_eq!((run.sizes(), run.launched()), (vec![3], 3));
    assert_eq!(
        run.conditions(Kind::CapacityBuffer, "spare"),
        [
            "LimitedByQuotas False ResourceQuotasAllocated",
            "ReadyForProvisioning True AttributesSetSuccessfully",
            "Provisioning True FakePodsInjected"
        ]
    );
    let reasons = ["a-1", "a-2", "a-3"].map(|node| run.why_kept(node).to_string());
    assert_eq!(reasons.iter().filter(|why| *why == "it holds room for CapacityBuffer default/spare").count(), 2);
    assert_eq!(run.scale("web", 3).wait("1s").pending(), 0);
    assert_eq!([run.wait("5m").sizes(), run.delete("spare").wait("30m").sizes()], [[5], [3]]);
}

#[test]
fn its_size_is_the_larger_of_replicas_and_the_percentage_rounded_up_within_its_limits() {
    let size_of = |spec: &str| {
        size(&group("a", "").flags(ON).with(small("web", 10)).with(buffer(&format!("{OF_WEB}, {spec}"))).after("5s"))
    };
    for (spec, expected) in [
        ("percentage: 21", Some(3)),
        ("percentage: 21, replicas: 2", Some(3)),
        ("percentage: 21, replicas: 5", Some(5)),
        ("percentage: 50, limits: {cpu: 2, memory: 0}", Some(2)),
        ("limits: {cpu: 4}", Some(4)),
        ("replicas: 0", Some(0)),
        ("percentage: 4000000000", Some(50_000)),
        ("limits: {memory: 1Gi}", None),
    ] {
        assert_eq!(size_of(spec), expected, "{spec}");
    }
}

#[test]
fn it_follows_its_workload_and_takes_the_template_of_one_that_has_no_pod() {
    let mut run = group("a", "")
        .flags(ON)
        .with(big("web", 0))
        .with(buffer(&format!("{OF_WEB}, percentage: 50, replicas: 1")))
        .after("5m");
    assert_eq!([run.sizes(), run.scale("web", 4).wait("5m").sizes()], [[1], [6]]);
    assert_eq!(run.delete("web").wait("30m").sizes(), [0]);
    assert!(run.conditions(Kind::CapacityBuffer, "spare").contains(&"ReadyForProvisioning False error".into()));
}

#[test]
fn it_fills_the_gaps_between_pods_before_it_keeps_a_node() {
    let setup = group("a", "size: 4").flags(ON).with(pod_template("crumb", "400m")).with(big("web", 2));
    let run = setup.with(buffer("podTemplateRef: {name: crumb}, replicas: 2")).after("1h");
    assert_eq!((run.sizes(), run.evicted().len()), (vec![2], 0));
}

#[test]
fn pending_pods_come_first_and_the_status_says_what_is_lacking() {
    let setup = group("a", "max: 3").flags(ON).with(pod_template("big", "3500m")).with(big("web", 2));
    let run = setup.with(buffer("podTemplateRef: {name: big}, replicas: 3")).after("5m");
    assert_eq!((run.pending(), run.sizes(), run.refusals()), (0, vec![3], vec![]));
    let said = "CapacityBuffer default/spare: Room is held for 1 of its 3 pods: 1 max node group size reached";
    assert!(run.notices().any(|(_, notice)| notice.to_string() == said));
}

#[test]
fn each_flag_does_its_half() {
    let with = |flags| {
        let setup = group("a", "").flags(flags).with(pod_template("big", "3500m"));
        let run = setup.with(buffer("podTemplateRef: {name: big}, replicas: 2")).after("1m");
        (size(&run), run.launched())
    };
    assert_eq!(with("--capacity-buffer-controller-enabled"), (Some(2), 0));
    assert_eq!(with("--capacity-buffer-pod-injection-enabled"), (None, 0));
}

#[test]
fn buffers_of_mixed_shapes_come_to_rest_with_and_without_consolidation() {
    for (seed, flags) in (0..12).zip(["", "--consolidate"].into_iter().cycle()) {
        let random = tideline_core::model::random::Random::new(seed);
        let cpu = || random.pick(&["300m", "700m", "1100m", "1900m", "3"]);
        let mut setup = group("a", "instanceType: m5.xlarge, max: 40")
            .group("b", "instanceType: m5.2xlarge, max: 40")
            .flags(ON)
            .flags(flags);
        for at in 0..3 {
            let spec = format!("spec: {{podTemplateRef: {{name: t{at}}}, replicas: {}}}", 1 + random.below(5));
            setup = setup.with(pod_template(&format!("t{at}"), cpu())).with(object(
                "CapacityBuffer",
                &format!("b{at}"),
                &spec,
            ));
            setup = setup.with(small(&format!("w{at}"), 8).requests(&format!("cpu: {}", cpu())));
        }
        let mut run = setup.flags("--scan-interval=30s").after("10m");
        let settled = run.scale("w0", 2).scale("w1", 3).wait("4h").launched();
        assert_eq!((run.wait("4h").launched(), run.pending()), (settled, 0), "seed {seed}");
    }
}
