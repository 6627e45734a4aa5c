//! Finds the object that people edit for each pod: a ReplicaSet's Deployment, or a Job's CronJob.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tideline_core::decode::TEMPLATE_HASH_LABEL;
use tideline_core::model::{Cluster, Kind, Name, Pod, Resource};
use tideline_input::capture::Capture;

/// An object that owns pods, or a pod that has no owner.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Controller {
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
}

/// What owns each ReplicaSet and Job.
#[derive(Default)]
pub struct Controllers {
    parents: BTreeMap<Controller, Controller>,
    /// The same, by the child's name up to its last dash. That also finds the parent of a child that is gone.
    parents_by_prefix: BTreeMap<Controller, Controller>,
}

impl Controller {
    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), kind: kind.into(), name: name.into() }
    }

    /// The pod's own controller. A static pod is owned by its node, and counts as having none.
    pub fn owning(pod: &Pod) -> Self {
        match pod.traits.owner.as_ref().filter(|owner| owner.kind != "Node") {
            Some(owner) => Self::new(pod.namespace(), &owner.kind, &owner.name),
            None => Self::new(pod.namespace(), "Pod", &pod.name),
        }
    }

    /// The object as kubectl takes it, as in `deployment/web`.
    pub fn for_kubectl(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }

    /// The path of its pod template, if it is of a kind whose pods can be changed by editing it.
    pub fn template_path(&self) -> Option<&'static [&'static str]> {
        match self.kind.as_str() {
            "Deployment" | "StatefulSet" | "DaemonSet" => Some(&["spec", "template"]),
            "CronJob" => Some(&["spec", "jobTemplate", "spec", "template"]),
            _ => None,
        }
    }

    fn without_suffix(&self) -> Option<Self> {
        Some(Self::new(&self.namespace, &self.kind, self.name.rsplit_once('-')?.0))
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.for_kubectl())
    }
}

impl Controllers {
    pub fn of(capture: &Capture, cluster: &Cluster) -> Self {
        let mut controllers = Self::default();
        // A dump may lack the ReplicaSets. A Deployment names them after itself and the hash that their pods carry.
        for pod in cluster.pods() {
            let owner = Controller::owning(pod);
            let hash = pod.identity.labels.get(TEMPLATE_HASH_LABEL).filter(|_| owner.kind == "ReplicaSet");
            if let Some(name) = hash.and_then(|hash| owner.name.strip_suffix(hash.as_str())?.strip_suffix('-')) {
                controllers.add(&owner, Controller::new(&owner.namespace, "Deployment", name));
            }
        }
        for kind in [Kind::ReplicaSet, Kind::Job] {
            for (key, _) in capture.all(kind) {
                let object = capture.object(kind, key);
                let mut references = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
                let parent = references.find(|reference| reference["controller"] == true);
                if let Some((parent_kind, name)) = parent.and_then(|it| it["kind"].as_str().zip(it["name"].as_str())) {
                    let child = Controller::new(&key.namespace, Resource::of(kind).name, &key.name);
                    controllers.add(&child, Controller::new(&key.namespace, parent_kind, name));
                }
            }
        }
        controllers
    }

    /// The object that people edit for this pod.
    pub fn of_pod(&self, pod: &Pod) -> Controller {
        self.parent_or_self(Controller::owning(pod))
    }

    pub fn parent_or_self(&self, owner: Controller) -> Controller {
        self.parents.get(&owner).cloned().unwrap_or(owner)
    }

    /// Like [`Self::parent_or_self`], for an owner from the past, which may have been deleted since.
    pub fn of_past_owner(&self, owner: Controller) -> Controller {
        let by_prefix = || self.parents_by_prefix.get(&owner.without_suffix()?);
        self.parents.get(&owner).or_else(by_prefix).cloned().unwrap_or(owner)
    }

    fn add(&mut self, child: &Controller, parent: Controller) {
        self.parents_by_prefix.insert(Controller { name: parent.name.clone(), ..child.clone() }, parent.clone());
        self.parents.insert(child.clone(), parent);
    }
}
