//! Decoding the kinds other than pods, and the stand-ins for objects that cannot be decoded.

use serde_json::{Value, json};
use tideline_cloudprovider::NodeMatching;

use crate::decode::fixtures::{cluster_of, decoded, manifest, resource_of};
use crate::decode::{Decoded, decode};
use crate::model::{Cluster, Identity, Key, Kind, Node, Object, Owner, RESOURCES, Readiness, Time, Uid};

fn node(fields: Value) -> Node {
    Node::clone(cluster_of([&manifest("Node", "n", fields)]).node("n").unwrap())
}

fn salvaged(kind: &str, fields: Value) -> Decoded {
    let manifest = manifest(kind, "broken", fields);
    let decoded = decode(resource_of(&manifest).kind, manifest.to_string().as_bytes()).unwrap();
    assert!(decoded.problem.is_some(), "{manifest}");
    decoded
}

#[test]
fn a_node_is_ready_only_without_disk_or_network_trouble() {
    let readiness = |conditions: &[(&str, &str)]| {
        let conditions: Vec<_> = conditions.iter().map(|(kind, is)| json!({"type": kind, "status": is})).collect();
        node(json!({"status": {"conditions": conditions}})).readiness
    };
    assert_eq!(readiness(&[("Ready", "True"), ("MemoryPressure", "True")]), Readiness::Ready);
    assert_eq!(readiness(&[("Ready", "True"), ("DiskPressure", "True")]), Readiness::NotReady);
    assert_eq!(readiness(&[("Ready", "True"), ("NetworkUnavailable", "True")]), Readiness::NotReady);
    assert_eq!(readiness(&[("Ready", "Unknown")]), Readiness::Unreachable);
    assert_eq!(readiness(&[]), Readiness::NotReady);
}

#[test]
fn a_node_keeps_its_instance_its_room_and_the_annotations_that_guard_it() {
    let annotations = json!({
        "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
        "delay-deletion.cluster-autoscaler.kubernetes.io/backup": "",
        "k8s.io/cluster-autoscaler-enabled": "false",
    });
    let node = node(json!({
        "metadata": {"annotations": annotations},
        "spec": {"providerID": "aws:///us-east-1a/i-0abc", "taints": [{"key": "new", "effect": "NotYetInvented"}]},
        "status": {
            "capacity": {"cpu": "2"},
            "allocatable": {"cpu": "1930m", "pods": "29"},
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "1970-01-01T00:01:00Z"}],
        },
    }));
    assert_eq!(
        (node.instance_by(NodeMatching::Ec2InstanceId).as_str(), node.readiness_since),
        ("i-0abc", Time::from_seconds(60))
    );
    assert_eq!((node.capacity.cpu, node.allocatable.cpu, node.allocatable.pods), (2000, 1930, 29));
    assert!(node.scale_down_disabled && node.deletion_delayed && node.disowned && !node.taints[0].blocks_scheduling());
}

#[test]
fn a_controller_knows_how_many_pods_it_still_lacks() {
    let set = manifest("ReplicaSet", "web", json!({"spec": {"replicas": 5}, "status": {"replicas": 3}}));
    assert!(matches!(
        decoded(&set).object,
        Some(Object::Owner(Kind::ReplicaSet, Owner { replicas: 5, missing: 2, .. }))
    ));
}

#[test]
fn a_service_that_stops_being_balanced_is_forgotten() {
    let service = |kind| manifest("Service", "web", json!({"spec": {"type": kind}}));
    assert!(cluster_of(&[service("LoadBalancer")]).has_load_balancers());
    assert!(!cluster_of(&[service("LoadBalancer"), service("ClusterIP")]).has_load_balancers());
}

fn guards(budget: Decoded, namespace: &str) -> (bool, u32) {
    let Some(Object::Budget(budget)) = budget.object else { panic!("{budget:?}") };
    let pod = Identity { namespace: namespace.into(), ..Identity::default() };
    (Cluster::default().selects(&budget.pods, &pod), budget.disruptions_allowed)
}

#[test]
fn a_budget_with_an_empty_selector_guards_its_namespace_and_one_without_guards_nothing() {
    let budget = |selector: Value| {
        let fields = json!({"spec": {"selector": selector}, "status": {"disruptionsAllowed": 2}});
        decoded(&manifest("PodDisruptionBudget", "b", fields))
    };
    assert_eq!(guards(budget(json!({})), "shop"), (true, 2));
    assert_eq!(guards(budget(json!({})), "other"), (false, 2));
    assert_eq!(guards(budget(Value::Null), "shop"), (false, 2));
}

#[test]
fn an_undecodable_budget_allows_no_eviction_in_its_namespace() {
    let budget = salvaged("PodDisruptionBudget", json!({"spec": {"selector": 7}, "status": {"disruptionsAllowed": 2}}));
    assert_eq!(guards(budget, "shop"), (true, 0));
}

#[test]
fn an_undecodable_pod_still_keeps_its_node_and_says_what_was_wrong() {
    let uid = "0b7c5a0e-1111-4222-8333-444455556666";
    let broken = |node| json!({"metadata": {"uid": uid}, "spec": {"nodeName": node, "overhead": {"cpu": "lots"}}});
    let bound = salvaged("Pod", broken("n"));
    assert!(bound.problem.as_ref().unwrap().contains("lots"));
    let mut cluster = Cluster::default();
    bound.apply(&mut cluster);
    let pod = cluster.pods_on(cluster.node_id("n").unwrap()).next().unwrap();
    assert!(pod.traits.unreadable);
    assert_eq!(pod.uid.to_string(), uid);
    assert!(salvaged("Pod", broken("")).object.is_none());
}

#[test]
fn an_undecodable_node_still_vouches_for_its_instance() {
    let broken = salvaged("Node", json!({"spec": {"providerID": "aws:///z/i-1", "taints": "none"}}));
    let Some(Object::Node(node)) = broken.object else { panic!("{broken:?}") };
    assert!(node.unreadable && node.provider_id.ends_with("/i-1") && node.readiness != Readiness::Ready);
}

#[test]
fn decoding_fails_only_without_a_name() {
    for resource in &RESOURCES {
        let garbled = json!({"metadata": {"name": "x", "labels": 1, "uid": 2, "resourceVersion": 3}, "spec": 4});
        let decoded = decode(resource.kind, garbled.to_string().as_bytes()).unwrap();
        assert_eq!((decoded.key, decoded.problem.is_some()), (Key::new("", "x"), true));
        for nameless in ["", "7", r#"{"metadata": {"name": 1}}"#, r#"{"metadata": {"na"#] {
            assert!(decode(resource.kind, nameless.as_bytes()).is_err(), "{} {nameless}", resource.name);
        }
    }
}

#[test]
fn pods_written_without_a_uid_are_told_apart_by_name() {
    let uid = |name| decoded(&manifest("Pod", name, json!({}))).uid;
    assert_ne!(uid("a"), uid("b"));
    assert_eq!(uid("a"), Uid::new("shop/a"));
}
