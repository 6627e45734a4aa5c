//! Prices, overlays, and the price expander.

use tideline_cloudprovider::{CloudErrorKind, Price};
use tideline_core::planner::{Action, Notice, Outcome, OverlayFault, PriceSource};

use super::fixture::*;
use super::scripted::{Scripted, failure};
use crate::network::Network;

fn overlay(name: &str, spec: &str) -> Object {
    object("NodeOverlay", name, &format!("spec: {{{spec}}}"))
}

fn of_family(family: &str) -> String {
    format!("requirements: [{{key: karpenter.k8s.aws/instance-family, operator: In, values: [{family}]}}]")
}

fn twins() -> Setup {
    group("amd", "instanceType: m6a.xlarge")
        .group("intel", "instanceType: m6i.xlarge")
        .flags("--expander=price --enable-node-overlays")
}

fn hourly<N: Network>(run: &mut Run<N>) -> Vec<String> {
    run.wait("1s").until(|run| run.sim.report.spend.is_some());
    run.sim.report.spend.iter().flat_map(|spend| &spend.by_group).map(|cost| format!("{:.4}", cost + 0.0)).collect()
}

fn ignored<N: Network>(run: &Run<N>) -> Vec<(String, OverlayFault)> {
    run.noticed(|notice| match notice {
        Notice::OverlayIgnored { overlay, fault } => Some((overlay.to_string(), fault.clone())),
        _ => None,
    })
}

#[test]
fn the_cheaper_of_two_similar_groups_scales_up_and_spot_counts_by_its_share() {
    assert_eq!(twins().with(big("web", 3)).after("5s").sizes(), [3, 0]);
    let with_spot = |terms: &str| {
        let setup = twins().group("spot", &format!("instanceType: m6i.xlarge, {terms}"));
        setup.with(big("web", 3)).after("5s").sizes()
    };
    assert_eq!(with_spot("spotPercent: 50"), [0, 0, 3]);
    assert_eq!(with_spot("spotPercent: 10"), [3, 0, 0]);
    assert_eq!(with_spot("spotPercent: 100, onDemandBase: 5"), [3, 0, 0]);
}

#[test]
fn groups_are_mixed_where_that_is_cheaper_and_only_there() {
    let families =
        || group("c", "instanceType: c6i.2xlarge").group("r", "instanceType: r6i.2xlarge").flags("--expander=price");
    let (crunch, cache) =
        (small("crunch", 8).requests("cpu: 3800m, memory: 4Gi"), small("cache", 2).requests("cpu: 3, memory: 25Gi"));
    assert_eq!(families().with(crunch).with(cache).after("5s").sizes(), [4, 1]);

    let sizes = || {
        group("large", "instanceType: m6a.2xlarge").group("small", "instanceType: m6i.large").flags("--expander=price")
    };
    assert_eq!(sizes().with(small("web", 17)).after("5s").sizes(), [2, 1], "the odd pod gets a small node");
    assert_eq!(sizes().with(small("web", 15)).after("5s").sizes(), [2, 0], "four small nodes would cost more");
}

#[test]
fn a_group_without_a_price_comes_last_and_says_so() {
    let run = group("custom", "")
        .group("known", "instanceType: m6i.4xlarge")
        .flags("--expander=price")
        .with(big("web", 1))
        .after("15s");
    assert_eq!(run.sizes(), [0, 1]);
    assert!(
        run.notices()
            .any(|(_, notice)| notice.to_string().contains("group custom: one of its instance types has no price"))
    );
}

#[test]
fn the_cloud_is_asked_only_when_a_decision_needs_it_and_the_table_stands_in_when_it_refuses() {
    let asked = |flags| {
        let mut run = group("a", "instanceType: m5.xlarge, size: 1, min: 1").flags(flags).over(Scripted::observing());
        run.wait("25h").sim.network.calls.iter().filter(|call| matches!(call, Action::ReadPrices { .. })).count()
    };
    assert_eq!(["--scan-interval=10m", "--scan-interval=10m --expander=price"].map(asked), [0, 3]);

    let denial = Scripted::new(|action, _| {
        matches!(action, Action::ReadPrices { .. }).then(|| failure(action.clone(), CloudErrorKind::Denied))
    });
    let mut run =
        group("a", "instanceType: m5.xlarge, size: 2, min: 2, spotPercent: 50").flags("--consolidate").over(denial);
    assert_eq!(hourly(run.wait("3h")), ["0.2880"]);
    assert!(matches!(
        run.sim.report.spend.as_ref().unwrap().sources,
        [PriceSource::BuiltIn(_), PriceSource::Estimate(_)]
    ));
    assert_eq!(run.noticed(|notice| matches!(notice, Notice::PricesUnreadable { .. }).then_some(())).len(), 2);
}

#[test]
fn a_gap_in_a_list_in_yuan_is_not_filled_in_dollars() {
    let in_yuan = Scripted::new(|action, _| {
        let Action::ReadPrices { capacity_type, .. } = *action else { return None };
        let price = Price { instance_type: "m5.xlarge".into(), zone: String::new(), per_hour: 0.192 * 7.0 };
        Some(Outcome::PricesRead { capacity_type, result: Ok(vec![price]) })
    });
    let setup = group("listed", "instanceType: m5.xlarge, size: 1, min: 1");
    let setup = setup.group("unlisted", "instanceType: m5.2xlarge, size: 1, min: 1");
    assert_eq!(hourly(setup.flags("--expander=price").over(in_yuan).wait("1m")), ["1.3440", "2.6880"]);
}

#[test]
fn the_heaviest_overlay_sets_the_price_and_adjustments_never_stack() {
    let plan = overlay("plan", &format!("{}, priceAdjustment: '-50%', weight: 10", of_family("m6i")));
    let licence = overlay("licence", "requirements: [], priceAdjustment: '+0.1'");
    let mut run = twins().with(plan).with(licence).with(big("web", 2)).after("5s");
    assert_eq!(hourly(&mut run), ["0.0000", "0.1920"]);
    assert_eq!(hourly(run.delete("plan").wait("15s")), ["0.0000", "0.5840"]);
}

#[test]
fn of_two_overlays_of_one_weight_that_meet_the_first_by_name_is_dropped_whole() {
    let first = overlay("first", "requirements: [], price: '9'");
    let second = overlay("second", &format!("{}, price: '0.01'", of_family("m6i")));
    let elsewhere = overlay("third", &format!("{}, price: '5'", of_family("c7g")));
    let broken = overlay("broken", "requirements: [], priceAdjustment: '10%'");
    let run = twins().with(first).with(second).with(elsewhere).with(broken).with(big("web", 1)).after("15s");
    assert_eq!(run.sizes(), [0, 1]);
    let faults = ignored(&run);
    assert!(matches!(&faults[0], (name, OverlayFault::Invalid(why)) if name == "broken" && why.contains("signed")));
    assert_eq!(faults[1..], [("first".into(), OverlayFault::Conflict("second".into()))]);
}

#[test]
fn an_overlay_adds_a_resource_but_its_labels_attract_no_pod() {
    let fuse = overlay("fuse", &format!("{}, capacity: {{example.com/fuse: 2}}", of_family("m6i")));
    let mut run = twins().with(small("mounts", 3).requests("example.com/fuse: 1")).after("1m");
    assert_eq!(run.sizes(), [0, 0]);
    run.apply(small("picky", 1).spec("nodeSelector: {karpenter.k8s.aws/instance-family: m6a}"));
    assert_eq!(run.apply(fuse).wait("15s").sizes(), [0, 2]);
    assert_eq!(run.wait("2h").launched(), 2, "nodes that never report it are added once");
}
