//! Single cases: what the scheduler cannot be asked about, and what it once corrected.

use std::sync::Arc;

use serde_json::{Value, json};

use super::random::csi_node;
use crate::decode::fixtures::{cluster_of, manifest, pod_of};
use crate::model::keys::{self, EBS_DRIVER};
use crate::model::{Cluster, Pod, Resources, Uid, VolumeLimits};
use crate::scheduler::{FilterFailure, Sandbox, TemplateNode};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn node(name: &str, mut labels: Value) -> Value {
    labels[keys::HOSTNAME] = json!(name);
    manifest("Node", name, json!({"metadata": {"labels": labels}, "status": {"allocatable": {"cpu": 2, "pods": 9}}}))
}

fn pod(name: &str, spec: Value) -> Value {
    manifest("Pod", name, json!({"metadata": {"labels": {"app": "web"}}, "spec": spec}))
}

fn on(node: &str, mut pod: Value) -> Value {
    pod["spec"]["nodeName"] = json!(node);
    pod
}

fn using(name: &str, claim: &str) -> Value {
    pod(name, json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]}))
}

fn bound_claim(name: &str, mode: &str) -> Value {
    let metadata = json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    let spec = json!({"volumeName": name, "accessModes": [mode], "storageClassName": "gp3"});
    manifest("PersistentVolumeClaim", name, json!({"metadata": metadata, "spec": spec}))
}

fn ebs_volume(name: &str) -> Value {
    manifest("PersistentVolume", name, json!({"spec": {"csi": {"driver": EBS_DRIVER, "volumeHandle": name}}}))
}

fn delayed_class(provisioner: &str) -> Value {
    manifest("StorageClass", "gp3", json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}))
}

fn pinned(key: &str, value: &str) -> Value {
    let expression = json!({"key": key, "operator": "In", "values": [value]});
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}})
}

fn sandbox_of(cluster: &Cluster) -> Sandbox<'_> {
    Sandbox::new(cluster, std::iter::empty(), std::iter::empty())
}

fn named<'a>(cluster: &'a Cluster, name: &str) -> &'a Pod {
    cluster.pod(Uid::new(&format!("shop/{name}"))).unwrap()
}

/// For each node, in the order given.
fn verdicts(objects: &[Value], incoming: &Value) -> Vec<Result<(), FilterFailure>> {
    let (cluster, pod) = (cluster_of(objects.iter().chain([incoming])), pod_of(incoming));
    let mut sandbox = sandbox_of(&cluster);
    let query = sandbox.query(&pod);
    cluster.nodes().map(|(id, _)| sandbox.check(query, id)).collect()
}

fn template_node(cluster: &Cluster, daemons: Vec<Pod>) -> TemplateNode {
    let (node, reserved) = (Arc::clone(cluster.node("n").unwrap()), Resources::from_iter([("cpu", 500)]));
    TemplateNode {
        node,
        daemons,
        reserved,
        volume_limits: VolumeLimits::from([(EBS_DRIVER.into(), 1)]),
        devices: Vec::new(),
    }
}

#[test]
fn an_expendable_pod_takes_room_only_from_a_pod_that_cannot_preempt() {
    let objects = [node("n", json!({})), on("n", pod("filler", json!({"priority": -100, "overhead": {"cpu": 2}})))];
    let wanting = |policy| pod("p", json!({"preemptionPolicy": policy, "overhead": {"cpu": 1}}));
    assert_eq!(verdicts(&objects, &wanting("PreemptLowerPriority")), [Ok(())]);
    assert_eq!(verdicts(&objects, &wanting("Never"))[0].as_ref().unwrap_err().to_string(), "Insufficient cpu");
}

#[test]
fn a_new_node_is_charged_for_its_daemons_and_static_pods() {
    let wanting = |name, cpu| pod(name, json!({"overhead": {"cpu": cpu}}));
    let cluster = cluster_of(&[node("n", json!({})), wanting("fits", "1"), wanting("spills", "1001m")]);
    let template_node = template_node(&cluster, vec![pod_of(&wanting("daemon", "500m"))]);
    let mut sandbox = sandbox_of(&cluster);
    let [fits, spills] = ["fits", "spills"].map(|name| sandbox.query(named(&cluster, name)));
    assert!(sandbox.check_new(fits, &template_node).is_ok() && sandbox.check_new(spills, &template_node).is_err());
    assert_eq!(template_node.free().cpu, 1000);
}

#[test]
fn a_foreseen_node_is_judged_as_it_will_be_with_the_pods_it_has() {
    let wanting = |name, cpu| pod(name, json!({"overhead": {"cpu": cpu}}));
    let mut starting = node("starting", json!({}));
    starting["spec"]["taints"] = json!([{"key": keys::NOT_READY_TAINT, "effect": "NoSchedule"}]);
    let early = on("starting", wanting("early", "1"));
    let cluster = cluster_of(&[starting, node("n", json!({})), early, wanting("p", "500m")]);
    let (template_node, pod) = (template_node(&cluster, Vec::new()), named(&cluster, "p"));
    let mut sandbox = Sandbox::new(&cluster, std::iter::empty(), [(0, &template_node)].into_iter());
    let query = sandbox.query(pod);
    assert_eq!(sandbox.check(query, 0), Ok(()));
    sandbox.place(pod, 0);
    assert!(!sandbox.has_room(query, 0));
}

#[test]
fn the_first_pod_of_a_group_may_go_anywhere_and_the_rest_must_join_it() {
    let term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": keys::HOSTNAME});
    let sociable = pod("p", json!({"affinity": {"podAffinity": {REQUIRED: [term]}}}));
    let cluster = cluster_of(&[node("n", json!({})), node("m", json!({})), sociable]);
    let (mut sandbox, pod) = (sandbox_of(&cluster), named(&cluster, "p"));
    let query = sandbox.query(pod);
    assert_eq!([0, 1].map(|node| sandbox.check(query, node).is_ok()), [true, true]);
    sandbox.place(pod, 1);
    assert_eq!([0, 1].map(|node| sandbox.check(query, node).is_ok()), [false, true]);
}

#[test]
fn pods_that_differ_only_in_their_own_volume_share_a_query_and_still_fill_the_limit() {
    let stateful = |name| [using(name, name), bound_claim(name, "ReadWriteOnce"), ebs_volume(name)];
    let cluster = cluster_of([node("n", json!({}))].iter().chain(&stateful("a")).chain(&stateful("b")));
    let template_node = template_node(&cluster, Vec::new());
    let (mut sandbox, [a, b]) = (sandbox_of(&cluster), ["a", "b"].map(|name| named(&cluster, name)));
    let (query, node) = (sandbox.query(a), sandbox.add_node(&template_node));
    assert_eq!((sandbox.query(b), sandbox.check(query, node)), (query, Ok(())));
    sandbox.place(a, node);
    assert_eq!(sandbox.check(query, node), Err(FilterFailure::VolumeLimit(EBS_DRIVER.into())));
}

#[test]
fn an_exclusive_claim_is_free_only_while_its_user_is_removed() {
    let storage = [bound_claim("data", "ReadWriteOncePod"), ebs_volume("data")];
    let others = [node("n", json!({})), node("m", json!({})), on("n", using("holder", "data")), using("p", "data")];
    let cluster = cluster_of(storage.iter().chain(&others));
    let (mut sandbox, holder) = (sandbox_of(&cluster), named(&cluster, "holder"));
    let (query, in_use) = (sandbox.query(named(&cluster, "p")), Err(FilterFailure::ExclusiveClaimInUse("data".into())));
    assert_eq!(sandbox.check(query, 1), in_use);
    sandbox.remove_pod(holder, 0);
    assert_eq!(sandbox.check(query, 1), Ok(()));
    sandbox.place(holder, 1);
    assert_eq!(sandbox.check(query, 0), in_use);
}

#[test]
fn a_moved_pod_is_held_to_its_claims_zone_but_not_to_that_of_an_ephemeral_volume() {
    let mut volume = ebs_volume("p-v");
    volume["spec"]["nodeAffinity"] = pinned(keys::ZONE, "a");
    let objects =
        [node("m", json!({keys::ZONE: "b"})), delayed_class(EBS_DRIVER), bound_claim("p-v", "ReadWriteOnce"), volume];
    let ephemeral = pod("p", json!({"volumes": [{"name": "v", "ephemeral": {}}]}));
    assert_eq!(verdicts(&objects, &on("n", using("p", "p-v"))), [Err(FilterFailure::VolumeAffinity)]);
    assert_eq!(verdicts(&objects, &on("n", ephemeral)), [Ok(())]);
}

#[test]
fn a_volume_that_is_already_on_the_node_is_not_counted_again() {
    let storage = ["a", "b"].map(|name| [bound_claim(name, "ReadWriteOnce"), ebs_volume(name)]).concat();
    let full = [node("n", json!({})), csi_node("n", &[(EBS_DRIVER, Some(1))]), on("n", using("holder", "a"))];
    let objects = [&storage[..], &full].concat();
    assert_eq!(verdicts(&objects, &using("p", "a")), [Ok(())]);
    assert_eq!(verdicts(&objects, &using("p", "b")), [Err(FilterFailure::VolumeLimit(EBS_DRIVER.into()))]);
}

fn in_tree_volume(name: &str, labels: Value, affinity: Value) -> Value {
    let spec = json!({"awsElasticBlockStore": {"volumeID": format!("aws://a/{name}")}, "nodeAffinity": affinity});
    manifest("PersistentVolume", name, json!({"metadata": {"labels": labels}, "spec": spec}))
}

#[test]
fn an_in_tree_volume_needs_the_ebs_drivers_zone_label_wherever_it_gives_its_zone() {
    let nodes = [node("driver", json!({keys::ZONE: "a", keys::EBS_ZONE: "a"})), node("none", json!({keys::ZONE: "a"}))];
    for key in [keys::ZONE, keys::BETA_ZONE] {
        for (labels, affinity) in [(json!({}), pinned(key, "a")), (json!({key: "a__b"}), Value::Null)] {
            let storage = [bound_claim("old", "ReadWriteOnce"), in_tree_volume("old", labels, affinity)];
            let objects = [&nodes[..], &storage].concat();
            assert_eq!(verdicts(&objects, &using("p", "old")), [Ok(()), Err(FilterFailure::VolumeAffinity)]);
        }
    }
}

#[test]
fn a_zone_label_that_cannot_be_parsed_is_ignored() {
    for (zones, verdict) in [("", Ok(())), ("b____c", Ok(())), ("b__c", Err(FilterFailure::VolumeZone))] {
        let mut volume = ebs_volume("data");
        volume["metadata"]["labels"] = json!({keys::ZONE: zones});
        let objects = [node("n", json!({keys::ZONE: "a"})), bound_claim("data", "ReadWriteOnce"), volume];
        assert_eq!(verdicts(&objects, &using("p", "data")), [verdict]);
    }
}

#[test]
fn a_claim_takes_only_a_volume_of_its_attributes_class() {
    let spec = |class: Option<&str>| json!({"storageClassName": "gp3", "volumeAttributesClassName": class});
    let fits = |wanted, offered| {
        let objects = [
            node("n", json!({})),
            delayed_class("kubernetes.io/no-provisioner"),
            manifest("PersistentVolumeClaim", "data", json!({"spec": spec(wanted)})),
            manifest("PersistentVolume", "free", json!({"spec": spec(offered), "status": {"phase": "Available"}})),
        ];
        verdicts(&objects, &using("p", "data")) == [Ok(())]
    };
    assert!(fits(None, None) && fits(Some("fast"), Some("fast")));
    assert!(!fits(Some("fast"), None) && !fits(None, Some("fast")));
}

#[test]
fn inline_disks_clash_by_their_spelling_but_are_counted_by_their_handle() {
    let mounting = |name, id| pod(name, json!({"volumes": [{"name": "v", "awsElasticBlockStore": {"volumeID": id}}]}));
    let objects = [node("n", json!({})), csi_node("n", &[(EBS_DRIVER, Some(1))]), on("n", mounting("holder", "vol-1"))];
    assert_eq!(verdicts(&objects, &mounting("p", "vol-1")), [Err(FilterFailure::DiskInUse)]);
    assert_eq!(verdicts(&objects, &mounting("p", "aws://a/vol-1")), [Ok(())]);
}

#[test]
fn a_ceph_disk_without_a_pool_is_in_the_default_one() {
    let mounting = |name, pool| pod(name, json!({"volumes": [{"name": "v", "rbd": {"image": "a", "pool": pool}}]}));
    let objects = [node("n", json!({})), on("n", mounting("holder", Some("rbd")))];
    assert_eq!(verdicts(&objects, &mounting("p", None)), [Err(FilterFailure::DiskInUse)]);
    assert_eq!(verdicts(&objects, &mounting("p", Some("other"))), [Ok(())]);
}

#[test]
fn an_attachment_that_outlives_its_pod_counts_unless_its_volume_is_in_tree() {
    let fits = |left_over| {
        let attachment = json!({"spec": {"nodeName": "n", "source": {"persistentVolumeName": "old"}}});
        let objects = [
            node("n", json!({})),
            csi_node("n", &[(EBS_DRIVER, Some(1))]),
            manifest("VolumeAttachment", "old", attachment),
            left_over,
            bound_claim("data", "ReadWriteOnce"),
            ebs_volume("data"),
        ];
        verdicts(&objects, &using("p", "data")) == [Ok(())]
    };
    assert!(!fits(ebs_volume("old")) && fits(in_tree_volume("old", json!({}), Value::Null)));
}

#[test]
fn a_pod_on_a_node_that_is_gone_does_not_hold_its_exclusive_claim() {
    let storage = [bound_claim("data", "ReadWriteOncePod"), ebs_volume("data")];
    let objects = [&storage[..], &[node("n", json!({})), on("gone", using("holder", "data"))]].concat();
    assert_eq!(verdicts(&objects, &using("p", "data")), [Ok(())]);
}

#[test]
fn a_negative_namespace_selector_spares_the_namespaces_that_it_leaves_out() {
    let elsewhere = json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["red"]}]});
    let term = json!({"labelSelector": {}, "namespaceSelector": elsewhere, "topologyKey": keys::HOSTNAME});
    let aloof = pod("p", json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}));
    let fits = |team| {
        let namespace = manifest("Namespace", "shop", json!({"metadata": {"labels": {"team": team}}}));
        verdicts(&[node("n", json!({})), namespace, on("n", pod("other", json!({})))], &aloof) == [Ok(())]
    };
    assert!(fits("red") && !fits("blue"));
}
