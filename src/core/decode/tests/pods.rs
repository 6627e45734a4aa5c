//! Decoding pods and pod templates.

use std::time::Duration;

use serde_json::{Value, json};

use super::pod;
use crate::decode::fixtures::{decoded, manifest, pod_of, without_nulls};
use crate::model::{
    Cluster, Effect, HostPort, Identity, Kind, Node, Placement, Pod, PodTerm, SafeToEvict, Taint, Test, keys,
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn daemon(spec: Value) -> Pod {
    pod_of(&manifest("DaemonSet", "agent", json!({"spec": {"template": {"spec": spec}}})))
}

fn node(name: &str, labels: &[(&str, &str)]) -> Node {
    Node { name: name.into(), labels: labels.iter().copied().collect(), ..Node::default() }
}

fn selects(term: &PodTerm, namespace: &str, labels: &[(&str, &str)]) -> bool {
    let identity = Identity { namespace: namespace.into(), labels: labels.iter().copied().collect() };
    Cluster::default().selects(&term.pods, &identity)
}

fn shunning(metadata: Value, term: Value) -> PodTerm {
    let spec = json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}});
    PodTerm::clone(&pod(json!({"metadata": metadata, "spec": spec})).needs.anti_affinity[0])
}

#[test]
fn only_an_unschedulable_verdict_asks_for_a_node() {
    let verdict = |reason| json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]});
    let cases = [
        (json!({}), Placement::Untried),
        (json!({"status": verdict("Unschedulable")}), Placement::Unschedulable),
        (json!({"status": verdict("SchedulerError")}), Placement::Held),
        (json!({"status": verdict("SchedulingGated")}), Placement::Held),
        (json!({"spec": {"schedulingGates": [{"name": "g"}]}, "status": verdict("Unschedulable")}), Placement::Held),
        (json!({"status": {"nominatedNodeName": "n"}}), Placement::Nominated("n".into())),
        (json!({"spec": {"nodeName": "n"}, "status": verdict("Unschedulable")}), Placement::Bound("n".into())),
    ];
    for (fields, placement) in cases {
        assert_eq!(pod(fields.clone()).placement, placement, "{fields}");
    }
}

#[test]
fn a_finished_pod_is_of_no_interest() {
    for (phase, kept) in [("Succeeded", false), ("Failed", false), ("Unknown", true), ("Running", true)] {
        assert_eq!(decoded(&manifest("Pod", "p", json!({"status": {"phase": phase}}))).object.is_some(), kept);
    }
}

#[test]
fn node_terms_follow_the_rules_for_the_absent_the_empty_and_the_invalid() {
    let node = node("n", &[("size", "5"), ("word", "x")]);
    let label = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    let field =
        |key, operator, values: &[&str]| json!({"matchFields": [{"key": key, "operator": operator, "values": values}]});
    let cases = [
        (json!([]), false),
        (json!([{}]), false),
        (json!([{}, label("size", "Nonsense", &[]), label("size", "Exists", &[])]), true),
        (json!([label("absent", "NotIn", &["a"])]), true),
        (json!([label("absent", "DoesNotExist", &[])]), true),
        (json!([label("absent", "Lt", &["9"])]), false),
        (json!([label("size", "NotIn", &[])]), false),
        (json!([label("size", "Exists", &["5"])]), false),
        (json!([label("size", "Gt", &["4"])]), true),
        (json!([label("size", "Gt", &["5"])]), false),
        (json!([label("size", "Gt", &["-1"])]), false),
        (json!([label("size", "Gt", &["1", "2"])]), false),
        (json!([label("size", "Lt", &["10"])]), true),
        (json!([label("word", "Lt", &["10"])]), false),
        (json!([field("metadata.name", "In", &["n"])]), true),
        (json!([field("metadata.name", "NotIn", &["n"])]), false),
        (json!([field("metadata.name", "In", &["n", "m"])]), false),
        (json!([field("metadata.uid", "NotIn", &["u"])]), false),
    ];
    for (terms, matches) in cases {
        let pod = pod(json!({"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}}));
        assert_eq!(pod.needs.rules.selects(&node), matches, "{terms}");
    }
    assert!(!pod(json!({"spec": {"nodeSelector": {"absent": ""}}})).needs.rules.selects(&node));
}

#[test]
fn a_toleration_matches_by_key_effect_and_operator() {
    let taint = Taint { key: "level".into(), value: "5".into(), effect: Effect::NoExecute };
    let cases = [
        (json!({"operator": "Exists"}), true),
        (json!({"key": "level", "value": "5", "tolerationSeconds": 1}), true),
        (json!({"key": "level"}), false),
        (json!({"key": "other", "operator": "Exists"}), false),
        (json!({"operator": "Exists", "effect": "NoSchedule"}), false),
        (json!({"operator": "Exists", "effect": "PreferNoSchedule"}), false),
        (json!({"key": "level", "operator": "Gt", "value": "4"}), true),
        (json!({"key": "level", "operator": "Lt", "value": "4"}), false),
        (json!({"key": "level", "operator": "Like", "value": "5"}), false),
    ];
    for (toleration, tolerates) in cases {
        let pod = pod(json!({"spec": {"tolerations": [toleration]}}));
        assert_eq!(pod.needs.rules.tolerates(&taint), tolerates, "{toleration}");
    }
}

#[test]
fn a_term_looks_in_its_own_namespace_only_if_it_names_no_other() {
    let reach =
        |term| ["shop", "other"].map(|namespace| selects(&shunning(json!({}), Value::clone(term)), namespace, &[]));
    let terms = [
        json!({"labelSelector": {}}),
        json!({"labelSelector": {}, "namespaces": ["other"]}),
        json!({"labelSelector": {}, "namespaceSelector": {}}),
        json!({"namespaceSelector": {}}),
    ];
    assert_eq!(terms.each_ref().map(reach), [[true, false], [false, true], [true, true], [false, false]]);
}

#[test]
fn label_keys_are_folded_into_a_templates_terms() {
    let term = json!({"labelSelector": {}, "matchLabelKeys": ["hash", "absent"], "mismatchLabelKeys": ["tenant"]});
    let term = shunning(json!({"labels": {"hash": "1", "tenant": "a"}}), term);
    assert!(selects(&term, "shop", &[("hash", "1"), ("tenant", "b")]));
    assert!(!selects(&term, "shop", &[("hash", "2"), ("tenant", "b")]));
    assert!(!selects(&term, "shop", &[("hash", "1"), ("tenant", "a")]));
}

#[test]
fn a_stored_pod_that_was_relabelled_keeps_the_terms_it_was_created_with() {
    let folded = json!({"matchExpressions": [{"key": "hash", "operator": "In", "values": ["1"]}]});
    let metadata = json!({"resourceVersion": "7", "labels": {"hash": "2", "late": "x"}});
    let term = shunning(metadata, json!({"labelSelector": folded, "matchLabelKeys": ["hash", "late"]}));
    assert!(selects(&term, "shop", &[("hash", "1")]));
}

#[test]
fn only_hard_spread_constraints_are_kept_and_an_empty_selector_counts_nobody() {
    let constraints = json!([
        {"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway"},
        {"maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}},
    ]);
    let pod = pod(json!({"spec": {"topologySpreadConstraints": constraints}}));
    let [spread] = &pod.needs.spread[..] else { panic!("{pod:?}") };
    assert_eq!(
        (spread.max_skew, spread.min_domains, spread.honors_affinity, spread.honors_taints),
        (2, 1, true, false)
    );
    assert!(!selects(&spread.term, "shop", &[]));
}

#[test]
fn host_ports_come_from_containers_and_sidecars_and_from_every_port_on_the_host_network() {
    let spec = |host_network| {
        json!({
            "hostNetwork": host_network,
            "containers": [{"ports": [{"containerPort": 1}, {"containerPort": 2, "hostPort": 2, "hostIP": "0.0.0.0"}]}],
            "initContainers": [
                {"ports": [{"containerPort": 3, "hostPort": 3}]},
                {"restartPolicy": "Always", "ports": [{"containerPort": 4, "hostPort": 4, "protocol": "UDP", "hostIP": "::"}]},
            ],
        })
    };
    let tcp = |port| HostPort { port, protocol: "TCP".into(), ip: None };
    let udp = HostPort { port: 4, protocol: "UDP".into(), ip: Some("::".into()) };
    assert_eq!(*daemon(spec(false)).needs.ports, [tcp(2), udp.clone()]);
    assert_eq!(*daemon(spec(true)).needs.ports, [tcp(1), tcp(2), udp]);
}

#[test]
fn a_daemon_gets_its_controllers_tolerations_and_no_more() {
    let tolerates = |host_network, key| {
        daemon(json!({"hostNetwork": host_network})).needs.rules.tolerates(&Taint::no_schedule(key))
    };
    assert!(tolerates(false, keys::UNSCHEDULABLE_TAINT) && tolerates(false, keys::DISK_PRESSURE_TAINT));
    assert!(tolerates(true, keys::NETWORK_UNAVAILABLE_TAINT) && !tolerates(false, keys::NETWORK_UNAVAILABLE_TAINT));
    assert!(!tolerates(true, keys::NOT_READY_TAINT));
}

#[test]
fn a_daemon_template_that_names_a_node_must_still_meet_its_affinity() {
    let terms = json!([{"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}]);
    let pinned =
        daemon(json!({"nodeName": "n", "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}));
    let nodes = [node("n", &[("gpu", "")]), node("m", &[("gpu", "")]), node("n", &[])];
    assert_eq!(nodes.each_ref().map(|node| pinned.needs.rules.selects(node)), [true, false, false]);
    let plain = daemon(json!({"nodeName": "n"}));
    assert_eq!(nodes.each_ref().map(|node| plain.needs.rules.selects(node)), [true, false, true]);
    assert_eq!((pinned.node(), pinned.namespace().as_str()), (None, "shop"));
}

#[test]
fn a_daemon_pod_is_pinned_to_its_node_only_while_it_is_pending() {
    let affinity = |node_name: Option<&str>| {
        let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]);
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": true});
        let spec =
            json!({"nodeName": node_name, "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}});
        pod(json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})).needs.rules.affinity.clone()
    };
    assert_eq!(affinity(Some("n")), None);
    assert_eq!(affinity(None).unwrap().0[0].name, [Test::In(["n".into()].into())]);
}

#[test]
fn a_custom_controller_is_not_taken_for_the_built_in_one_of_its_name() {
    let built_in = |version| {
        let owners = json!([{"kind": "Job"}, {"apiVersion": version, "kind": "StatefulSet", "controller": true}]);
        pod(json!({"metadata": {"ownerReferences": owners}})).traits.owner.as_ref().unwrap().built_in
    };
    assert_eq!([built_in("apps/v1"), built_in("apps.kruise.io/v1")], [Some(Kind::StatefulSet), None]);
}

#[test]
fn annotations_and_volumes_decide_whether_a_pod_may_move() {
    let annotations = json!({
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "cache,logs",
        "cluster-autoscaler.kubernetes.io/pod-scale-up-delay": "1m30s",
    });
    let volumes = json!([
        {"name": "cache", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        {"name": "data", "hostPath": {"path": "/data"}},
        {"name": "kept", "persistentVolumeClaim": {"claimName": "kept"}},
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}},
    ]);
    let pod = pod(json!({"metadata": {"annotations": annotations}, "spec": {"volumes": volumes}}));
    assert_eq!(pod.traits.safe_to_evict, Some(SafeToEvict::No));
    assert_eq!(pod.traits.local_volume.as_deref(), Some("data"));
    assert_eq!(pod.traits.scale_up_delay, Duration::from_secs(90));
    let claims: Vec<_> = pod.claims.iter().map(|claim| (claim.name.as_str(), claim.ephemeral)).collect();
    assert_eq!(claims, [("kept", false), ("web-scratch", true)]);
}

#[test]
fn null_reads_as_absent() {
    let nulls = json!({
        "metadata": {"uid": null, "resourceVersion": null, "creationTimestamp": null, "labels": null, "annotations": null, "ownerReferences": null},
        "spec": {
            "nodeName": null, "nodeSelector": null, "overhead": null, "resources": null, "initContainers": null,
            "affinity": {"nodeAffinity": {REQUIRED: null}, "podAffinity": null, "podAntiAffinity": {REQUIRED: null}},
            "containers": [{"name": "a", "ports": null, "resources": {"requests": null, "limits": null}}],
            "tolerations": [{"key": null, "operator": "Exists", "effect": null}],
            "volumes": [{"name": "v", "emptyDir": null, "hostPath": null, "ephemeral": null}],
        },
        "status": {"conditions": [{"type": "Ready", "status": "False", "reason": null, "lastTransitionTime": null}]},
    });
    assert_eq!(pod(nulls.clone()), pod(without_nulls(nulls)));
}

#[test]
fn a_null_in_a_map_reads_as_empty() {
    let with = |value: Value, amount: Value| {
        let metadata = json!({"labels": {"a": value}, "annotations": {"kubernetes.io/config.mirror": value}});
        pod(json!({"metadata": metadata, "spec": {"nodeSelector": {"a": value}, "overhead": {"cpu": amount}}}))
    };
    assert_eq!(with(Value::Null, Value::Null), with(json!(""), json!("0")));
}
