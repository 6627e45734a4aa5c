//! One tenant's costly pods, and what they may do to the answers for others.

use serde_json::{Value, json};

use crate::decode::fixtures::{cluster_of, decoded, manifest};
use crate::model::{Cluster, Kind, Outage, Skip, Uid};
use crate::scheduler::{DeviceProblem, FilterFailure, Sandbox};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn node(name: &str) -> Value {
    manifest("Node", name, json!({"status": {"allocatable": {"cpu": 4, "pods": 2000}}}))
}

fn pod(namespace: &str, name: &str, spec: Value) -> Value {
    manifest("Pod", name, json!({"metadata": {"namespace": namespace}, "spec": spec}))
}

fn sandbox_of(cluster: &Cluster) -> Sandbox<'_> {
    Sandbox::new(cluster, std::iter::empty(), std::iter::empty())
}

/// The verdict of the first node on each of these pods, all in one scan.
fn verdicts<S: AsRef<str>>(cluster: &Cluster, pods: &[S]) -> Vec<Result<(), FilterFailure>> {
    let mut sandbox = sandbox_of(cluster);
    let verdict = |key: &S| {
        let query = sandbox.query(cluster.pod(Uid::new(key.as_ref())).unwrap());
        sandbox.check(query, 0)
    };
    pods.iter().map(verdict).collect()
}

/// Node `a` with so many devices, of the slices that its pool should have.
fn with_devices(devices: usize, slices_in_pool: u32) -> Vec<Value> {
    let device = |n: usize| json!({"name": n.to_string(), "attributes": {"model": {"string": "a100-80gb"}}});
    let pool = json!({"name": "a", "generation": 1, "resourceSliceCount": slices_in_pool});
    let spec =
        json!({"driver": "gpu", "nodeName": "a", "pool": pool, "devices": Vec::from_iter((0..devices).map(device))});
    vec![node("a"), manifest("ResourceSlice", "a", json!({"spec": spec})), manifest("DeviceClass", "gpu", json!({}))]
}

fn claimant(namespace: &str, expression: &str) -> [Value; 2] {
    let request = json!({"deviceClassName": "gpu", "selectors": [{"cel": {"expression": expression}}]});
    let spec = json!({"devices": {"requests": [{"name": "r", "exactly": request}]}});
    [
        manifest("ResourceClaim", "c", json!({"metadata": {"namespace": namespace}, "spec": spec})),
        pod(namespace, "p", json!({"resourceClaims": [{"name": "c", "resourceClaimName": "c"}]})),
    ]
}

fn verdict_of_selector(expression: &str) -> Result<(), FilterFailure> {
    let cluster = cluster_of(with_devices(1, 1).iter().chain(&claimant("shop", expression)));
    verdicts(&cluster, &["shop/p"]).remove(0)
}

/// Binds nine variables in turn, each to `growth` with `X` standing for the one before.
fn grown(seed: &str, growth: &str) -> String {
    let bind =
        |body, level: u32| format!("cel.bind(v{level}, {}, {body})", growth.replace('X', &format!("v{}", level - 1)));
    format!("cel.bind(v0, {seed}, {})", (1..10).rev().fold("true".to_owned(), bind))
}

#[test]
fn a_selector_that_would_take_too_much_time_or_memory_fails() {
    let loops = (0..8).fold("true".to_owned(), |body, n| format!("[0,1,2,3,4,5,6,7,8,9].all(x{n}, {body})"));
    for expression in [
        grown("[1]", "X+X+X+X+X+X+X+X+X+X"),
        grown("'0123456789'", "X+X+X+X+X+X+X+X+X+X"),
        grown("1", "[X,X,X,X,X,X,X,X,X,X]"),
        grown("1", "optional.of({1:X,2:X,3:X,4:X,5:X,6:X,7:X,8:X})"),
        grown("'aaaaaaaaaa'", "X.replace('a', X)"),
        grown("'aaaaaaaaaa'", "X.split('').join(X)"),
        format!("{loops} || true"),
        "lists.range(4000000000).size() > 0".into(),
        "lists.range(20000).distinct().size() > 0".into(),
        "lists.range(1000).all(n, device.driver.matches('(.{30}){30}') || true)".into(),
    ] {
        let too_costly = DeviceProblem::SelectorFails("it takes too much time or memory".into());
        assert_eq!(verdict_of_selector(&expression), Err(FilterFailure::Devices(too_costly)), "{expression}");
    }
}

#[test]
fn selectors_of_the_sorts_that_people_write_are_within_the_limit() {
    let models = Vec::from_iter((0..200).map(|n| format!("'model-{n}'"))).join(",");
    for expression in [
        r"device.attributes['gpu'].model.matches('^[\\w]{1,20}-\\d+gb$')",
        r"device.driver.matches('^\\p{L}+$') && device.driver.matches('(?i)GPU')",
        "device.attributes['gpu'].model.find('[0-9]+') == '100'",
        "device.attributes['gpu'].model.findAll('[0-9]+') == ['100', '80']",
        "device.attributes['gpu'].model.split('-').map(part, part.upperAscii()).join('/') == 'A100/80GB'",
        "device.attributes['gpu'].all(name, device.attributes['gpu'][name] != '')",
        "sets.contains(lists.range(64), [3]) && optional.of(1).hasValue()",
        &format!("![{models}].exists(model, model == device.attributes['gpu'].model)"),
    ] {
        assert_eq!(verdict_of_selector(expression), Ok(()), "{expression}");
    }
}

#[test]
fn the_deepest_selector_fits_the_stack_of_the_main_thread() {
    let deepest = || verdict_of_selector(&format!("'a'{} == 'a'", ".replace('b', 'c')".repeat(49)));
    let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(deepest).unwrap();
    assert_eq!(thread.join().unwrap(), Ok(()));
}

#[test]
fn selectors_that_are_each_within_the_limit_use_up_only_their_own_namespaces_budget() {
    let claimants = [claimant("odd", "lists.range(1500).distinct().size() == 0"), claimant("shop", "true")];
    let cluster = cluster_of(with_devices(64, 1).iter().chain(claimants.as_flattened()));
    assert_eq!(verdicts(&cluster, &["odd/p", "shop/p"]), [Err(FilterFailure::Skipped(Skip::OverBudget)), Ok(())]);
}

#[test]
fn many_pods_that_are_each_within_the_limits_use_up_only_their_own_namespaces_budget() {
    let apart = |namespace: &str, number: usize| {
        let term =
            |key| json!({"topologyKey": format!("{number}-{key}"), "labelSelector": {"matchLabels": {"a": "b"}}});
        let terms = Vec::from_iter((0..32).map(term));
        pod(namespace, &number.to_string(), json!({"affinity": {"podAntiAffinity": {REQUIRED: terms}}}))
    };
    let pods = (0..100).map(|number| apart("odd", number)).chain([apart("shop", 100), pod("odd", "plain", json!({}))]);
    let cluster = cluster_of(&Vec::from_iter(pods.chain([node("a")])));
    let keys = Vec::from_iter((0..100).map(|n| format!("odd/{n}")).chain(["shop/100".into(), "odd/plain".into()]));
    let verdicts = verdicts(&cluster, &keys);
    assert_eq!(
        (&verdicts[0], &verdicts[99..]),
        (&Ok(()), &[Err(FilterFailure::Skipped(Skip::OverBudget)), Ok(()), Ok(())][..])
    );
}

#[test]
fn no_pod_is_counted_on_to_fit_beside_one_whose_anti_affinity_was_set_aside() {
    let fits_beside = |field: &str| {
        let terms = vec![json!({"topologyKey": "zone", "labelSelector": {}}); 129];
        let odd = pod("odd", "p", json!({"nodeName": "a", "affinity": {field: {REQUIRED: terms}}}));
        verdicts(&cluster_of(&[node("a"), odd, pod("shop", "p", json!({}))]), &["shop/p"])[0].is_ok()
    };
    assert_eq!((fits_beside("podAffinity"), fits_beside("podAntiAffinity")), (true, false));
}

#[test]
fn requests_that_overflow_a_nodes_sum_leave_no_false_room_and_take_none_once_they_are_gone() {
    let asking = |name: &str, node: &str, cpu: &str| {
        pod("shop", name, json!({"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]}))
    };
    let huge = Vec::from_iter((0..600).map(|n| asking(&format!("huge-{n}"), "a", "1e14")));
    let usual = [node("a"), asking("resident", "a", "2"), asking("small", "", "2"), asking("large", "", "3")];
    let mut cluster = cluster_of(usual.iter().chain(&huge));

    let mut sandbox = sandbox_of(&cluster);
    cluster.pods_on(0).filter(|pod| pod.name.starts_with("huge")).take(590).for_each(|pod| sandbox.remove_pod(pod, 0));
    assert!(sandbox.free(0).cpu < 0);

    drop(sandbox);
    huge.iter().for_each(|pod| _ = decoded(pod).deleted().apply(&mut cluster));
    let fits = verdicts(&cluster, &["shop/small", "shop/large"]).into_iter().map(|verdict| verdict.is_ok());
    assert_eq!((cluster.slots()[0].requested.cpu, Vec::from_iter(fits)), (2000, vec![true, false]));
}

#[test]
fn the_use_of_devices_is_unknown_while_a_pool_is_half_published_or_claims_cannot_be_read() {
    let [claim, mut running] = claimant("shop", "true");
    running["spec"]["nodeName"] = json!("a");
    let is_known = |slices_in_pool, outage| {
        let mut cluster = cluster_of(with_devices(1, slices_in_pool).iter().chain([&claim, &running]));
        cluster.outages.set(Kind::ResourceClaim, outage);
        sandbox_of(&cluster).knows_device_usage(0)
    };
    assert_eq!([is_known(1, None), is_known(2, None), is_known(1, Some(Outage::Stale))], [true, false, false]);
}

#[test]
fn a_pod_fits_only_a_node_that_declares_the_features_which_it_uses() {
    let restarts_all = json!({"initContainers": [{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]});
    for (spec, feature) in [
        (restarts_all, "RestartAllContainersOnContainerExits"),
        (json!({"hostNetwork": true, "hostUsers": false}), "UserNamespacesHostNetworkSupport"),
    ] {
        let verdict = |declared: &[&str]| {
            let mut node = node("a");
            node["status"]["declaredFeatures"] = json!(declared);
            verdicts(&cluster_of(&[node, pod("shop", "p", spec.clone())]), &["shop/p"]).remove(0)
        };
        assert_eq!(verdict(&["Other"]), Err(FilterFailure::UndeclaredFeature(feature)));
        assert_eq!(verdict(&["Other", feature]), Ok(()));
    }
}
