//! Objects that are too large, or nested too deeply.

use serde_json::{Value, json};

use super::pod;
use crate::decode::decode;
use crate::decode::fixtures::{cluster_of, decoded, manifest};
use crate::model::{HashSet, Kind, Object, Selector};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn many(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

fn entries(count: usize) -> Value {
    (0..count).map(|n| (format!("x.io/k{n}"), "1")).collect()
}

fn terms(count: usize) -> Value {
    json!({REQUIRED: many(count, |_| json!({"topologyKey": "zone", "labelSelector": {}}))})
}

fn expressions(count: usize) -> Value {
    json!({"matchExpressions": many(count, |n| json!({"key": format!("k{n}"), "operator": "Exists"}))})
}

/// The fields of a pod with so many of one thing.
fn pod_with(what: &str, count: usize) -> Value {
    let on_nodes = |term| json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}});
    let by_key = |n| json!({"topologyKey": format!("k{n}"), "maxSkew": 1, "labelSelector": {}});
    let volumes =
        |source: &str, field: &str| json!({"volumes": many(count, |n| json!({source: {field: n.to_string()}}))});
    let spec = match what {
        "labels" => return json!({"metadata": {"labels": entries(count)}}),
        "extended resources" => json!({"containers": [{"resources": {"requests": entries(count)}}]}),
        "tolerations" => json!({"tolerations": many(count, |n| json!({"key": n.to_string()}))}),
        "pod affinity terms" => json!({"affinity": {"podAffinity": terms(count)}}),
        "pod anti-affinity terms" => json!({"affinity": {"podAntiAffinity": terms(count)}}),
        "topology keys" => json!({"affinity": {"podAntiAffinity": {REQUIRED: many(count, by_key)}}}),
        "topology spread constraints" => json!({"topologySpreadConstraints": many(count, by_key)}),
        "selector requirements" => on_nodes(expressions(count)),
        "selector values" => {
            let values = many(count, |n| n.to_string().into());
            on_nodes(json!({"matchExpressions": [{"key": "k", "operator": "In", "values": values}]}))
        }
        "host ports" => json!({"containers": [{"ports": many(count, |n| json!({"hostPort": n + 1}))}]}),
        "inline disks" => volumes("awsElasticBlockStore", "volumeID"),
        "volume claims" => volumes("persistentVolumeClaim", "claimName"),
        "resource claims" => json!({"resourceClaims": many(count, |n| json!({"resourceClaimName": n.to_string()}))}),
        _ => panic!("no pod has {what}"),
    };
    json!({"spec": spec})
}

#[test]
fn a_pod_or_a_template_is_set_aside_just_past_each_limit() {
    for (what, limit, hides_conflicts) in [
        ("labels", 1000, false),
        ("extended resources", 128, false),
        ("tolerations", 1000, false),
        ("pod affinity terms", 128, false),
        ("pod anti-affinity terms", 128, true),
        ("topology keys", 32, true),
        ("topology spread constraints", 32, false),
        ("selector requirements", 2000, false),
        ("selector values", 20_000, false),
        ("host ports", 4096, true),
        ("inline disks", 128, true),
        ("volume claims", 512, true),
        ("resource claims", 128, false),
    ] {
        assert_eq!(pod(pod_with(what, limit)).traits.set_aside, None, "{what}");
        let fields = pod_with(what, limit + 1);
        let traits = pod(fields.clone()).traits;
        let excess = **traits.set_aside.as_ref().unwrap_or_else(|| panic!("{what} have no limit"));
        assert_eq!((excess.what, excess.count, traits.hides_conflicts), (what, limit + 1, hides_conflicts));
        for (kind, holder) in
            [("DaemonSet", json!({"spec": {"template": fields}})), ("PodTemplate", json!({"template": fields}))]
        {
            assert_eq!(decoded(&manifest(kind, "odd", holder)).excess.map(|it| it.what), Some(what), "{kind}");
        }
    }
}

#[test]
fn a_running_pod_that_is_set_aside_takes_all_its_room_and_is_listed_until_it_goes() {
    let mut fields = pod_with("extended resources", 500);
    fields["spec"]["nodeName"] = json!("n");
    fields["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("2");
    let odd = manifest("Pod", "odd", fields);
    let mut cluster = cluster_of([&odd]);
    let requested = &cluster.slots()[0].requested;
    assert_eq!((requested.cpu, requested.get("x.io/k499"), cluster.set_aside().count()), (2000, 1, 1));
    decoded(&odd).deleted().apply(&mut cluster);
    assert_eq!(cluster.set_aside().count(), 0);
    decoded(&odd).apply(&mut cluster);
    cluster.sweep(Kind::Pod, &HashSet::default());
    assert_eq!(cluster.set_aside().count(), 0);
}

#[test]
fn a_budget_that_is_set_aside_allows_no_eviction_in_its_namespace() {
    let fields = json!({"spec": {"selector": expressions(2001)}, "status": {"disruptionsAllowed": 5}});
    let budget = decoded(&manifest("PodDisruptionBudget", "odd", fields));
    let Some(Object::Budget(kept)) = &budget.object else { panic!("{budget:?}") };
    assert_eq!((&kept.pods.labels, kept.disruptions_allowed), (&Selector::default(), 0));
    assert!(budget.excess.is_some());
}

#[test]
fn a_request_a_buffer_or_a_gang_that_is_set_aside_is_dropped() {
    for (kind, spec) in [
        ("ProvisioningRequest", json!({"podSets": many(129, |_| json!({"count": 1}))})),
        ("CapacityBuffer", json!({"limits": entries(129)})),
        ("PodGroup", json!({"subGroupPolicy": many(129, |_| json!({}))})),
    ] {
        let odd = decoded(&manifest(kind, "odd", json!({"spec": spec})));
        assert!(odd.object.is_none() && odd.excess.is_some_and(|excess| excess.count == 129), "{kind}");
    }
}

#[test]
fn deep_nesting_hides_neither_a_pod_nor_the_node_of_one_that_cannot_be_decoded() {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(5000), "}".repeat(5000));
    for (priority, is_unreadable) in [("1", false), ("true", true)] {
        let spec = format!(r#"{{"nodeName": "n", "priority": {priority}}}"#);
        let json = format!(r#"{{"metadata": {{"name": "p", "managedFields": [{deep}]}}, "spec": {spec}}}"#);
        let Some(Object::Pod(pod)) = decode(Kind::Pod, json.as_bytes()).unwrap().object else { panic!("it is lost") };
        assert_eq!((pod.node().unwrap().as_str(), pod.traits.unreadable), ("n", is_unreadable));
    }
}
