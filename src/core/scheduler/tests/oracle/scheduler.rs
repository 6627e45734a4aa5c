//! A kube-scheduler that binds nothing, and names every feasible node instead.
//!
//! An extender is shown the nodes that passed all filters. Ours refuses each with its name as the reason, so the
//! whole set ends up in the pod's `PodScheduled` condition, beside the scheduler's reasons for the other nodes.

use std::collections::{BTreeMap, BTreeSet};

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Map, Value, json};
use tideline_lab::{ControlPlane, until_some};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::decode::fixtures::resource_of;
use crate::decode::read_profile;
use crate::decode::tests::protobuf::assert_encodings_agree;
use crate::model::{Key, Kind, Name, Resource, SchedulerProfile};
use crate::scheduler::tests::random::{NAMESPACES, RUNTIME_CLASS, World, csi_drivers, overhead};

const FEASIBLE: &str = "feasible:";

/// The kinds that each world has its own of.
const PASSING_KINDS: [Kind; 11] = [
    Kind::Pod,
    Kind::Node,
    Kind::PersistentVolumeClaim,
    Kind::PersistentVolume,
    Kind::StorageClass,
    Kind::CsiNode,
    Kind::CsiStorageCapacity,
    Kind::VolumeAttachment,
    Kind::DeviceClass,
    Kind::ResourceSlice,
    Kind::ResourceClaim,
];
const LASTING_KINDS: [Kind; 2] = [Kind::Namespace, Kind::CsiDriver];

pub struct Answer {
    /// As the API server has it.
    pub pod: Value,
    pub feasible: BTreeSet<Name>,
    pub message: String,
}

pub struct Scheduler {
    plane: ControlPlane,
    /// As we read its configuration.
    pub profile: SchedulerProfile,
    _extender: Runtime,
}

impl Scheduler {
    pub fn start(mut profile: Value) -> Self {
        profile["plugins"]["postFilter"] = json!({"disabled": [{"name": "*"}]});
        let _extender = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = _extender.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        _extender.spawn(axum::serve(listener, Router::new().route("/filter", post(refuse_by_name))).into_future());

        let plane = ControlPlane::start();
        let runtime_class = json!({
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": RUNTIME_CLASS},
            "handler": RUNTIME_CLASS,
            "overhead": {"podFixed": overhead()},
        });
        for object in csi_drivers().iter().chain([&runtime_class]) {
            plane.api().apply(object);
        }
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": plane.admin_kubeconfig(), "qps": 1000, "burst": 1000},
            "leaderElection": {"leaderElect": false},
            "percentageOfNodesToScore": 100,
            "podInitialBackoffSeconds": 600,
            "podMaxBackoffSeconds": 600,
            "profiles": [profile],
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "90s"}],
        });
        let flag = format!("--config={}", plane.write_file("scheduler.json", &config.to_string()).display());
        Self { plane: plane.with_scheduler(&[&flag]), profile: read_profile(&config).unwrap().0, _extender }
    }

    /// Creates the world's objects, and its incoming pods behind a scheduling gate.
    pub fn install(&self, world: &World) {
        let gated = world.incoming.iter().cloned().map(|mut pod| {
            pod["spec"]["schedulingGates"] = json!([{"name": "world"}]);
            pod
        });
        let mut objects = Vec::from_iter(world.objects.iter().cloned().chain(gated));
        // Pods come before the claims that they own. One that finishes does so before another takes its host port, as
        // a kubelet sees to, since the scheduler would otherwise take the port for free.
        objects.sort_by_key(|object| match (text(&object["kind"]), object["status"]["phase"].as_str()) {
            ("PersistentVolumeClaim" | "ResourceClaim", _) => 3,
            ("Pod", Some("Succeeded" | "Failed")) => 1,
            ("Pod", _) => 2,
            _ => 0,
        });
        let mut uids = BTreeMap::new();
        for mut object in objects {
            if let Some(owner) = object.pointer_mut("/metadata/ownerReferences/0") {
                owner["uid"] = Value::clone(&uids[text(&owner["name"])]);
            }
            let uid = self.create(&object)["metadata"]["uid"].take();
            uids.insert(text(&object["metadata"]["name"]).to_owned(), uid);
        }
    }

    /// Also brings about the status and the deletion that the manifest shows.
    pub fn create(&self, object: &Value) -> Value {
        let (api, resource) = (self.plane.api(), resource_of(object));
        if LASTING_KINDS.contains(&resource.kind) {
            return api.apply(object);
        }
        let collection = resource.path(object["metadata"]["namespace"].as_str());
        let created = api.create(&format!("{collection}?fieldValidation=Strict"), object);
        if resource.kind != Kind::Node && !object["status"].is_null() {
            api.patch(&format!("{}/status", path_of(object)), &json!({"status": object["status"]}));
        }
        if !object["metadata"]["deletionTimestamp"].is_null() {
            // No kubelet or controller is there to complete it.
            api.delete(&path_of(object));
        }
        created
    }

    /// Does nothing to an object that is gone.
    pub fn patch(&self, object: &Value, patch: &Value) {
        let reply = self.plane.api().request("PATCH", &path_of(object), Some(patch)).unwrap();
        assert!(reply.status.is_success() || reply.status == 404, "{reply:?}");
    }

    /// Lets gated pods through to the scheduler.
    pub fn release(&self, pods: &[Value]) -> Vec<Answer> {
        pods.iter().for_each(|pod| self.patch(pod, &json!({"spec": {"schedulingGates": null}})));
        self.answers(pods)
    }

    pub fn answers(&self, pods: &[Value]) -> Vec<Answer> {
        until_some("the scheduler has tried every pod", || {
            let stored = self.list(Resource::of(Kind::Pod));
            let find = |pod: &Value| stored.iter().find(|other| other["metadata"]["name"] == pod["metadata"]["name"]);
            pods.iter().map(|pod| answer_in(find(pod)?)).collect()
        })
    }

    /// Everything that the scheduler's filters read.
    pub fn objects(&self) -> Vec<Value> {
        LASTING_KINDS.into_iter().chain(PASSING_KINDS).flat_map(|kind| self.list(Resource::of(kind))).collect()
    }

    /// The random pods and nodes also test the protobuf reader.
    pub fn assert_encodings_agree(&self) {
        for kind in [Kind::Pod, Kind::Node] {
            assert_encodings_agree(self.plane.api(), kind);
        }
    }

    pub fn clear(&self) {
        for resource in PASSING_KINDS.map(Resource::of) {
            let namespaces = NAMESPACES.into_iter().chain(["default"]).map(Some);
            for scope in if resource.namespaced { namespaces.collect() } else { vec![None] } {
                self.plane.api().delete(&format!("{}?gracePeriodSeconds=0", resource.path(scope)));
            }
            self.list(resource).iter().for_each(|held| self.patch(held, &json!({"metadata": {"finalizers": null}})));
        }
    }

    fn list(&self, resource: &Resource) -> Vec<Value> {
        let mut objects = self.plane.api().list(&resource.path(None));
        for object in &mut objects {
            object["kind"] = json!(resource.name);
            object["metadata"]["managedFields"].take();
        }
        objects
    }
}

async fn refuse_by_name(Json(request): Json<Value>) -> Json<Value> {
    let nodes = request["NodeNames"].as_array().into_iter().flatten().map(text);
    let refusals = Map::from_iter(nodes.map(|node| (node.to_owned(), json!(format!("{FEASIBLE}{node};")))));
    Json(json!({"NodeNames": [], "FailedAndUnresolvableNodes": refusals}))
}

fn answer_in(pod: &Value) -> Option<Answer> {
    let conditions = pod["status"]["conditions"].as_array()?;
    let verdict = conditions.iter().find(|c| c["type"] == "PodScheduled" && c["reason"] != "SchedulingGated")?;
    assert_eq!(verdict["reason"], "Unschedulable", "{pod}");
    let message = text(&verdict["message"]).to_owned();
    let feasible = message.split(FEASIBLE).skip(1).filter_map(|rest| Some(rest.split_once(';')?.0.into())).collect();
    Some(Answer { pod: pod.clone(), feasible, message })
}

fn path_of(object: &Value) -> String {
    let metadata = &object["metadata"];
    resource_of(object).path_of(&Key::new(metadata["namespace"].as_str().unwrap_or_default(), text(&metadata["name"])))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
