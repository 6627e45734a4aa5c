//! What the scheduler cannot be asked about devices: pods that a plan has placed or moved, and what is not simulated.

use serde_json::{Value, json};

use crate::decode::fixtures::{cluster_of, manifest};
use crate::model::{Cluster, Pod, Uid};
use crate::scheduler::{DeviceProblem, FilterFailure, Sandbox};

/// Nodes `a` and `b` have two devices each, to which `extra` is added.
fn world(extra: Value, more: impl IntoIterator<Item = Value>) -> Cluster {
    let on = |node: &str| {
        let device =
            |name| Value::from_iter(extra.as_object().unwrap().clone().into_iter().chain([("name".into(), name)]));
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "gpu", "nodeName": node, "pool": pool, "devices": [device(json!("0")), device(json!("1"))]});
        [
            manifest("Node", node, json!({"status": {"allocatable": {"pods": 9}}})),
            manifest("ResourceSlice", node, json!({"spec": spec})),
        ]
    };
    cluster_of(&Vec::from_iter(
        [on("a"), on("b")].concat().into_iter().chain([manifest("DeviceClass", "gpu", json!({}))]).chain(more),
    ))
}

fn claim(name: &str, mut request: Value) -> Value {
    request["deviceClassName"] = json!("gpu");
    manifest("ResourceClaim", name, json!({"spec": {"devices": {"requests": [{"name": "r", "exactly": request}]}}}))
}

fn pod(name: &str, claim: &str) -> Value {
    manifest("Pod", name, json!({"spec": {"resourceClaims": [{"name": "c", "resourceClaimName": claim}]}}))
}

fn named<'a>(cluster: &'a Cluster, name: &str) -> &'a Pod {
    cluster.pod(Uid::new(&format!("shop/{name}"))).unwrap()
}

fn sandbox_of(cluster: &Cluster) -> Sandbox<'_> {
    Sandbox::new(cluster, std::iter::empty(), std::iter::empty())
}

fn fits<'a>(sandbox: &mut Sandbox<'a>, pod: &'a Pod) -> [bool; 2] {
    let query = sandbox.query(pod);
    [0, 1].map(|node| sandbox.check(query, node).is_ok())
}

#[test]
fn a_placed_pod_takes_its_devices_and_gives_them_back() {
    let claims = [claim("one", json!({})), claim("both", json!({"count": 2}))];
    let cluster = world(json!({}), claims.into_iter().chain([pod("small", "one"), pod("large", "both")]));
    let (mut sandbox, large) = (sandbox_of(&cluster), named(&cluster, "large"));
    let start = sandbox.mark();
    sandbox.place(named(&cluster, "small"), 0);
    assert_eq!((fits(&mut sandbox, large), sandbox.device_usage(0)), ([false, true], vec![("gpu".into(), 0.5)]));
    sandbox.revert(start);
    assert_eq!(fits(&mut sandbox, large), [true, true]);
}

#[test]
fn pods_that_share_a_claim_go_to_one_node_and_take_its_devices_once() {
    let cluster = world(json!({}), [claim("both", json!({"count": 2})), pod("first", "both"), pod("second", "both")]);
    let mut sandbox = sandbox_of(&cluster);
    sandbox.place(named(&cluster, "first"), 1);
    assert_eq!(fits(&mut sandbox, named(&cluster, "second")), [false, true]);
}

#[test]
fn a_running_pod_can_move_only_if_its_claim_is_freed_by_that() {
    let movable = |users: &[&str]| {
        let (mut held, mut running) = (claim("held", json!({})), pod("running", "held"));
        running["spec"]["nodeName"] = json!("a");
        let here = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]});
        held["status"] = json!({
            "allocation": {"devices": {"results": [{"driver": "gpu", "pool": "a", "device": "0"}]}, "nodeSelector": here},
            "reservedFor": Vec::from_iter(users.iter().map(|name| json!({"uid": format!("shop/{name}")}))),
        });
        let cluster = world(json!({}), [held, running]);
        let (mut sandbox, pod) = (sandbox_of(&cluster), named(&cluster, "running"));
        sandbox.remove_pod(pod, 0);
        fits(&mut sandbox, pod)[1]
    };
    assert_eq!([movable(&["running"]), movable(&["running", "other"])], [true, false]);
}

#[test]
fn what_is_not_simulated_fits_nowhere_and_is_named() {
    let problem = |device: Value, request: Value| {
        let cluster = world(device, [claim("c", request), pod("p", "c")]);
        let mut sandbox = sandbox_of(&cluster);
        let query = sandbox.query(named(&cluster, "p"));
        match sandbox.check(query, 0) {
            Err(FilterFailure::Devices(problem) | FilterFailure::DeviceClaim(problem)) => problem,
            other => panic!("{other:?}"),
        }
    };
    for (field, device, request) in [
        ("consumesCounters", json!({"consumesCounters": [{"counterSet": "mig"}]}), json!({})),
        ("taints", json!({"taints": [{"key": "k", "effect": "NoSchedule"}]}), json!({})),
        ("adminAccess", json!({}), json!({"adminAccess": true})),
        ("capacity", json!({}), json!({"capacity": {"requests": {"memory": "1Gi"}}})),
    ] {
        assert_eq!(problem(device, request), DeviceProblem::Unmodelled(field.into()));
    }
    let (deep, long) =
        (format!("{}true{}", "(".repeat(4000), ")".repeat(4000)), format!("{}1 == 0", "1+".repeat(4000)));
    for expression in [
        "device.attributes['gpu'].absent == 1",
        "1 +",
        "7",
        "1 / 0 == 1",
        "A{b: 1}.b == 1",
        "ip('::1').family() == 6",
        &deep,
        &long,
    ] {
        let problem = problem(json!({}), json!({"selectors": [{"cel": {"expression": expression}}]}));
        assert!(matches!(problem, DeviceProblem::SelectorFails(_)), "{expression:.40}: {problem:?}");
    }
}
