//! Waiting until the scheduler has seen a whole world.
//!
//! It watches each kind apart, in order. So one more object of each kind is written, and two probes are tried until
//! they get the answers that need all of those objects.

use serde_json::{Value, json};
use tideline_lab::until;

use super::scheduler::Scheduler;
use crate::decode::fixtures::manifest;
use crate::model::keys::EBS_DRIVER;
use crate::scheduler::tests::random::{TRACKING_DRIVER, csi_node};

pub const NODE_PREFIX: &str = "barrier-";

pub fn wait_for_caches(scheduler: &Scheduler, seed: u64) {
    let id = format!("{NODE_PREFIX}{seed}");
    for object in last_objects(&id) {
        scheduler.create(&object);
    }
    let mut attempt = 0;
    until("the scheduler has seen the whole world", || {
        attempt += 1;
        let probes = [("fitting", &["bound", "delayed"][..]), ("excess", &["excess"])]
            .map(|(name, claims)| probe(&id, &format!("{name}-{attempt}"), claims));
        probes.iter().for_each(|probe| drop(scheduler.create(probe)));
        let answers = scheduler.answers(&probes);
        answers[0].feasible.contains(id.as_str()) && answers[1].message.contains("max volume count")
    });
}

fn last_objects(id: &str) -> Vec<Value> {
    let (labels, size) = (json!({"barrier": id}), json!({"storage": "1Gi"}));
    let named = |part: &str| format!("{id}-{part}");
    let volume = |part: &str, driver: &str| {
        let csi = json!({"driver": driver, "volumeHandle": named(part)});
        let spec = json!({"csi": csi, "capacity": size, "accessModes": ["ReadWriteOnce"]});
        manifest("PersistentVolume", &named(part), json!({"spec": spec}))
    };
    let claim = |part: &str, class: &str, bound: bool| {
        let annotations = bound.then(|| json!({"pv.kubernetes.io/bind-completed": "yes"}));
        let spec = json!({
            "storageClassName": class,
            "volumeName": bound.then(|| named(part)),
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": size},
        });
        let metadata = json!({"namespace": "default", "annotations": annotations});
        manifest("PersistentVolumeClaim", &named(part), json!({"metadata": metadata, "spec": spec}))
    };
    let attachment =
        json!({"attacher": EBS_DRIVER, "nodeName": id, "source": {"persistentVolumeName": named("attached")}});
    let bound_pod = json!({"nodeName": id, "containers": [{"name": "app", "image": "pause"}]});
    let capacity = json!({"storageClassName": id, "nodeTopology": {}, "capacity": "1Gi"});
    // The worlds' selectors expect these of every device.
    let attributes = json!({"model": {"string": "none"}, "fast": {"bool": false}, "firmware": {"version": "0.0.0"}});
    let device = json!({"name": "only", "attributes": attributes, "capacity": {"memory": {"value": "1"}}});
    let pool = json!({"name": id, "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"driver": "barrier", "nodeName": id, "pool": pool, "devices": [device]});
    let request = json!({"name": "only", "exactly": {"deviceClassName": id}});
    vec![
        manifest("Namespace", "default", json!({"metadata": {"labels": labels}})),
        manifest("Node", id, json!({"metadata": {"labels": labels}, "status": {"allocatable": {"pods": "9"}}})),
        manifest("Pod", id, json!({"metadata": {"namespace": "default", "labels": labels}, "spec": bound_pod})),
        manifest(
            "StorageClass",
            id,
            json!({"provisioner": TRACKING_DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}),
        ),
        manifest("CSIStorageCapacity", id, capacity),
        csi_node(id, &[(EBS_DRIVER, Some(1))]),
        manifest("VolumeAttachment", id, json!({"spec": attachment})),
        volume("attached", EBS_DRIVER),
        volume("bound", TRACKING_DRIVER),
        claim("excess", "gp3", false),
        claim("delayed", id, false),
        claim("bound", "", true),
        manifest(
            "DeviceClass",
            id,
            json!({"spec": {"selectors": [{"cel": {"expression": "device.driver == 'barrier'"}}]}}),
        ),
        manifest("ResourceSlice", id, json!({"spec": slice})),
        manifest(
            "ResourceClaim",
            id,
            json!({"metadata": {"namespace": "default"}, "spec": {"devices": {"requests": [request]}}}),
        ),
    ]
}

fn probe(id: &str, name: &str, claims: &[&str]) -> Value {
    let selector = json!({"matchLabels": {"barrier": id}});
    let term = json!({"labelSelector": selector, "namespaceSelector": selector, "topologyKey": "barrier"});
    let volume = |claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": format!("{id}-{claim}")}});
    let spec = json!({
        "containers": [{"name": "app", "image": "pause"}],
        "nodeSelector": {"barrier": id},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
        "resourceClaims": [{"name": "only", "resourceClaimName": id}],
        "volumes": Vec::from_iter(claims.iter().map(volume)),
    });
    manifest("Pod", name, json!({"metadata": {"namespace": "default"}, "spec": spec}))
}
