//! Scale-ups of many nodes for pods of many kinds, which the scheduler spreads out.

use tideline_core::model::keys;

use super::fixture::*;
use crate::network::Crash;

fn burst(kinds: u32, rule: impl Fn(u32, Object) -> Object) -> Setup {
    burst_on(["resources: {cpu: 7910m, memory: 30Gi}"; 3], kinds, rule)
}

/// Each of three zones has one group of these machines.
fn burst_on(machines: [&str; 3], kinds: u32, rule: impl Fn(u32, Object) -> Object) -> Setup {
    let groups = ["a", "b", "c"].iter().zip(machines).fold(Setup::default(), |setup, (zone, machine)| {
        setup.group(zone, &format!("{machine}, max: 200, zones: [{zone}]"))
    });
    (0..kinds).fold(groups, |setup, kind| {
        let requests = format!("cpu: {}m, memory: {}Gi", 500 + kind * 7 % 4 * 250, 1 + kind * 3 % 5);
        setup.with(rule(kind, small(&format!("app-{kind}"), 45).requests(&requests)))
    })
}

fn with_rules(kind: u32, pods: Object) -> Object {
    match kind % 3 {
        0 => pods,
        1 => pods.apart_by(keys::HOSTNAME),
        _ => pods.spread_over_zones(1),
    }
}

#[test]
fn every_pod_runs_on_the_first_order() {
    for setup in
        [burst(12, |_, pods| pods), burst(12, with_rules), burst(12, with_rules).flags("--balance-similar-node-groups")]
    {
        let mut run = setup.after("5s");
        let ordered = run.launched();
        assert!((60..=85).contains(&ordered), "{ordered} nodes");
        assert_eq!((run.wait("70s").pending(), run.launched()), (0, ordered));
    }
}

#[test]
fn where_even_zones_would_cost_more_a_second_order_follows() {
    // The scheduler sends replicas to the zones that were scaled up for the spread pods alone.
    let machines = ["m5.2xlarge", "x1e.2xlarge", "x1e.2xlarge"].map(|name| format!("instanceType: {name}, size: 1"));
    let mut run =
        burst_on(machines.each_ref().map(String::as_str), 12, with_rules).flags("--expander=price").after("5s");
    let (first_raises, first_nodes) = (run.raises().len(), run.launched());
    assert!(first_nodes < 72);
    assert_eq!(run.wait("3m").pending(), 0);
    assert!(run.raises().len() > first_raises && (first_nodes + 1..80).contains(&run.launched()));
    assert!(run.sizes()[0] > 2 * run.sizes()[1], "{:?}", run.sizes());
}

#[test]
fn a_spread_over_pods_of_many_shapes_is_served_by_one_order_in_even_zones() {
    let shapes = (0..150).map(|shape| {
        let pod = small(&format!("shape-{shape}"), 1).requests(&format!("cpu: {}m, memory: 1Gi", 1700 + shape));
        pod.spec(
            "topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: \
            DoNotSchedule, labelSelector: {matchExpressions: [{key: app, operator: Exists}]}}]",
        )
    });
    let mut run =
        shapes.fold(burst_on(["instanceType: m5.2xlarge, size: 1"; 3], 0, with_rules), Setup::with).after("5s");
    let ordered = run.sizes();
    // Each zone gets 50 pods, and any four fit on a node.
    assert_eq!(ordered, [13, 13, 13]);
    assert_eq!((run.wait("70s").pending(), run.sizes()), (0, ordered));
}

#[test]
fn a_successor_adds_nothing_to_it() {
    let mut run = burst(12, |_, pods| pods).after("5s");
    let ordered = run.launched();
    run.sim.crash(Crash { downtime: time("5s"), keeps_state: false });
    assert_eq!(run.wait("40s").launched(), ordered);
}
