//! Claims, volumes and the CSI objects around them.

use serde_json::{Value, json};

use super::{DELETED, ZONES, rules};
use crate::decode::fixtures::manifest;
use crate::model::keys::{self, EBS_DRIVER};
use crate::model::random::Random;

/// The driver that publishes its storage capacity.
pub const TRACKING_DRIVER: &str = "local.example.com";
const IN_TREE: &str = "kubernetes.io/aws-ebs";
const DELAYED_CLASSES: [&str; 6] = ["static", "static", "zonal", "local", "gp3", "gp2"];

/// The same in every world.
pub fn csi_drivers() -> [Value; 2] {
    [
        manifest("CSIDriver", EBS_DRIVER, json!({"spec": {}})),
        manifest("CSIDriver", TRACKING_DRIVER, json!({"spec": {"storageCapacity": true}})),
    ]
}

/// As a kubelet writes it.
pub fn csi_node(name: &str, limits: &[(&str, Option<usize>)]) -> Value {
    let driver = |(driver, limit): &(&str, Option<usize>)| json!({"name": driver, "nodeID": name, "allocatable": limit.map(|count| json!({"count": count}))});
    let metadata = json!({"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": IN_TREE}});
    manifest(
        "CSINode",
        name,
        json!({"metadata": metadata, "spec": {"drivers": Vec::from_iter(limits.iter().map(driver))}}),
    )
}

pub struct Storage<'a> {
    random: &'a Random,
    nodes: &'a [String],
    pub objects: Vec<Value>,
    /// Namespaces and names.
    claims: Vec<(&'static str, String)>,
}

impl<'a> Storage<'a> {
    pub fn new(random: &'a Random, nodes: &'a [String]) -> Self {
        let class = |name, provisioner: &str, mode: &str, topologies: Option<Vec<Value>>| {
            let fields =
                json!({"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": topologies});
            manifest("StorageClass", name, fields)
        };
        let one_of = |key: &str, values| json!({"key": key, "values": random.subset(1..=2, values)});
        let topologies = random.several(1..=2, |at| {
            let rack = (at == 1).then(|| one_of("rack", &["r1", "r2"][..]));
            json!({"matchLabelExpressions": Vec::from_iter(rack.into_iter().chain([one_of(keys::EBS_ZONE, &ZONES)]))})
        });
        let delayed = "WaitForFirstConsumer";
        let mut objects = vec![
            class("static", "kubernetes.io/no-provisioner", delayed, None),
            class("zonal", EBS_DRIVER, delayed, Some(topologies)),
            class("local", TRACKING_DRIVER, delayed, None),
            class("gp3", EBS_DRIVER, delayed, None),
            class("gp2", IN_TREE, delayed, None),
            class("immediate", EBS_DRIVER, "Immediate", None),
        ];
        for node in nodes {
            let drivers = random.subset(1..=2, &[EBS_DRIVER, EBS_DRIVER, TRACKING_DRIVER]);
            let mut limits =
                Vec::from_iter(drivers.into_iter().map(|name| (name, random.maybe(85, || random.below(8)))));
            limits.dedup_by_key(|(name, _)| *name);
            objects.push(csi_node(node, &limits));
        }
        objects.extend(random.several(1..=4, |number| {
            let fields = json!({
                "storageClassName": random.pick(&["local", "local", "local", "gp3"]),
                "nodeTopology": random.maybe(90, || json!({"matchLabels": {keys::ZONE: random.maybe_pick(85, &ZONES)}})),
                "capacity": random.maybe_pick(90, &["2Gi", "8Gi"]),
                "maximumVolumeSize": random.maybe_pick(30, &["1Gi", "4Gi"]),
            });
            manifest("CSIStorageCapacity", &format!("capacity-{number}"), fields)
        }));
        let mut storage = Self { random, nodes, objects, claims: Vec::new() };
        for _ in 0..6 + random.below(10) {
            storage.add_volume(random.pick(&["static", "static", "zonal"]), Value::Null, "Available");
        }
        storage
    }

    /// The volumes of one pod.
    pub fn volumes(&mut self, namespace: &'static str, pod: &str) -> Vec<Value> {
        let random = self.random;
        random.several(1..=random.pick(&[1, 1, 3]), |at| {
            let name = format!("v{at}");
            let mut volume = match random.below(10) {
                0 | 1 => inline_disk(random),
                2 => self.ephemeral(namespace, pod, &name),
                _ => json!({"persistentVolumeClaim": {"claimName": self.claim(namespace)}}),
            };
            volume["name"] = json!(name);
            volume
        })
    }

    fn claim(&mut self, namespace: &'static str) -> String {
        let known = Vec::from_iter(self.claims.iter().filter(|(own, _)| *own == namespace).take(12));
        if !known.is_empty() && self.random.chance(35) {
            return self.random.pick(&known).1.clone();
        }
        let name = format!("claim-{}", self.claims.len());
        self.claims.push((namespace, name.clone()));
        self.add_claim(namespace, &name, Value::Null);
        name
    }

    /// The claim's owner has the uid that a pod gets when it is decoded without one.
    fn ephemeral(&mut self, namespace: &str, pod: &str, volume: &str) -> Value {
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": format!("{namespace}/{pod}"), "controller": true});
        // A pod whose claim is not its own never gets a node.
        let owned = pod.starts_with("bound") || self.random.chance(85);
        self.add_claim(namespace, &format!("{pod}-{volume}"), json!(owned.then_some([owner])));
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        json!({"ephemeral": {"volumeClaimTemplate": {"spec": spec}}})
    }

    fn add_claim(&mut self, namespace: &str, name: &str, owners: Value) {
        let (random, class) = (self.random, self.random.pick(&DELAYED_CLASSES));
        let reference = json!({"namespace": namespace, "name": name});
        let mut metadata = json!({"namespace": namespace, "ownerReferences": owners});
        let mut spec = json!({
            "storageClassName": class,
            "accessModes": [random.pick(&["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"])],
            "resources": {"requests": {"storage": random.pick(&["1Gi", "2Gi", "4Gi"])}},
            "volumeMode": random.maybe(8, || "Block"),
            "volumeAttributesClassName": random.maybe(10, || "fast"),
            "selector": random.maybe(12, || json!({"matchLabels": {"disk": "ssd"}})),
        });
        let mut status = Value::Null;
        match random.below(100) {
            0 => return,
            1 | 2 => spec["storageClassName"] = json!(random.maybe_pick(75, &["immediate", "unknown", ""])),
            3 => spec["volumeName"] = json!(self.add_volume(class, reference, "Bound")),
            4 => metadata["deletionTimestamp"] = json!(DELETED),
            5..=49 => {
                let volume = random.maybe(97, || self.add_volume(class, reference, "Bound"));
                spec["volumeName"] = json!(volume.unwrap_or("vanished".into()));
                metadata["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
                status = json!(random.maybe(3, || json!({"phase": "Lost"})));
            }
            50..=56 => metadata["annotations"] = json!({"volume.kubernetes.io/selected-node": random.pick(self.nodes)}),
            57..=60 => {
                metadata["annotations"] =
                    json!({"volume.beta.kubernetes.io/storage-class": spec["storageClassName"].take()});
            }
            61..=68 => drop(self.add_volume(class, reference, random.pick(&["Available", "Pending"]))),
            _ => {}
        }
        let fields = json!({"metadata": metadata, "spec": spec, "status": status});
        self.objects.push(manifest("PersistentVolumeClaim", name, fields));
    }

    fn add_volume(&mut self, class: &str, claim: Value, phase: &str) -> String {
        let (random, number) = (self.random, self.objects.len());
        let (name, handle) = (format!("volume-{number}"), format!("vol-{number}"));
        let driver = random.pick(&[EBS_DRIVER, EBS_DRIVER, EBS_DRIVER, TRACKING_DRIVER]);
        let mut spec = match random.below(10) {
            0 => json!({"nfs": {"server": "files.example.com", "path": "/"}}),
            1 | 2 => json!({"awsElasticBlockStore": {"volumeID": format!("aws://a/{handle}")}}),
            _ => json!({"csi": {"driver": driver, "volumeHandle": handle}}),
        };
        let in_tree = !spec["awsElasticBlockStore"].is_null();
        let one_of =
            |key: &str, values: &[&str]| json!({"key": key, "operator": "In", "values": random.subset(1..=2, values)});
        let affinity = random.maybe(50, || {
            if !in_tree && random.chance(20) {
                return rules::node_selector(random, self.nodes);
            }
            let (zone, region) = random.pick(&[
                (keys::EBS_ZONE, keys::REGION),
                (keys::ZONE, keys::REGION),
                (keys::BETA_ZONE, keys::BETA_REGION),
            ]);
            let expressions =
                random.maybe(30, || one_of(region, &["east", "west"])).into_iter().chain([one_of(zone, &ZONES)]);
            json!({"nodeSelectorTerms": [{"matchExpressions": Vec::from_iter(expressions)}]})
        });
        // No two are of one size, since the scheduler settles a tie by chance.
        spec["capacity"] = json!({"storage": format!("{}Mi", random.pick(&[1024, 2048, 4096, 4096]) + number)});
        spec["accessModes"] =
            json!(random.pick(&[&["ReadWriteOnce"][..], &["ReadWriteOnce", "ReadWriteMany"], &["ReadWriteOncePod"]]));
        spec["volumeMode"] = json!(random.maybe(8, || "Block"));
        spec["volumeAttributesClassName"] = json!(random.maybe(12, || "fast").filter(|_| !spec["csi"].is_null()));
        spec["nodeAffinity"] = json!(affinity.map(|required| json!({"required": required})));
        (spec["storageClassName"], spec["claimRef"]) = (json!(class), claim);
        let labels = json!({
            "disk": random.maybe_pick(70, &["ssd", "hdd"]),
            random.pick(&[keys::ZONE, keys::BETA_ZONE]): random.maybe_pick(55, &["a", "b", "a__c", "b__c", ""]).filter(|zones| !(in_tree && zones.is_empty())),
            random.pick(&[keys::REGION, keys::BETA_REGION]): random.maybe(12, || "east"),
        });
        let metadata = json!({"labels": labels, "deletionTimestamp": random.maybe(5, || DELETED)});
        let phase = if spec["claimRef"].is_null() { random.maybe_pick(10, &["Pending", "Released"]) } else { None }
            .unwrap_or(phase);
        if random.chance(20) {
            let attacher = if in_tree { EBS_DRIVER } else { driver };
            let spec = json!({"attacher": attacher, "nodeName": random.pick(self.nodes), "source": {"persistentVolumeName": name}});
            self.objects.push(manifest("VolumeAttachment", &name, json!({"spec": spec})));
        }
        let fields = json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}});
        self.objects.push(manifest("PersistentVolume", &name, fields));
        name
    }
}

fn inline_disk(random: &Random) -> Value {
    let (id, read_only) = (random.pick(&["a", "a", "b"]), random.chance(50));
    match random.below(7) {
        0 => json!({"gcePersistentDisk": {"pdName": id, "readOnly": read_only}}),
        1 => {
            json!({"iscsi": {"iqn": format!("iqn.2020-01.com.example:{id}"), "targetPortal": "10.0.0.9", "lun": random.below(2), "readOnly": read_only}})
        }
        2 => {
            json!({"rbd": {"monitors": ["10.0.0.9"], "pool": random.maybe_pick(60, &["rbd", "fast"]), "image": id, "readOnly": read_only}})
        }
        3 => json!({"csi": {"driver": EBS_DRIVER}}),
        _ => {
            json!({"awsElasticBlockStore": {"volumeID": format!("{}vol-{id}", random.pick(&["", "", "aws://a/"])), "readOnly": read_only}})
        }
    }
}
