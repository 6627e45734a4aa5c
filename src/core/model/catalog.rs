//! Where each kind lives in the Kubernetes API, and whether Tideline can work without it.

use super::{Key, Kind, Scalable};

pub const PRIORITIES_CONFIG_MAP: &str = "cluster-autoscaler-priority-expander";
/// The ConfigMap in which operators ask for pauses, drains and retries.
pub const CONTROLS_CONFIG_MAP: &str = "tideline-controls";
/// The key of the status ConfigMap that says what has become of each of those.
pub const CONTROLS_REPORT_KEY: &str = "tideline-controls";
/// The key of the status ConfigMap that holds the saved state.
pub const SAVED_STATE_KEY: &str = "tideline-state";
/// The field selector, that leaves out finished pods.
pub const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// The API resource of one [`Kind`].
#[derive(Clone, Copy)]
pub struct Resource {
    pub kind: Kind,
    /// The `kind` that a manifest gives.
    pub name: &'static str,
    pub api_version: &'static str,
    /// Versions with the same fields, which are read where the cluster does not serve `api_version`.
    older_versions: &'static [&'static str],
    pub plural: &'static str,
    pub namespaced: bool,
    /// What is lost if it may not be read, or `None` if it is required.
    pub loss_if_denied: Option<&'static str>,
    /// It is read only once another object calls for it, so that a cluster which has no use for it needs no permission.
    pub on_demand: bool,
}

impl Resource {
    pub fn of(kind: Kind) -> &'static Self {
        RESOURCES.iter().find(|resource| resource.kind == kind).expect("every kind is in the catalog")
    }

    /// The path and the field selector that list what Tideline needs of it.
    pub fn query(&self, own_namespace: &str) -> (String, String) {
        match self.own_config_map() {
            Some(name) => (self.path(Some(own_namespace)), format!("metadata.name={name}")),
            None if self.kind == Kind::Pod => (self.path(None), UNFINISHED_PODS.into()),
            None => (self.path(None), String::new()),
        }
    }

    /// The name of the ConfigMap, if this kind stands for one ConfigMap in the autoscaler's own namespace.
    pub fn own_config_map(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Priorities => Some(PRIORITIES_CONFIG_MAP),
            Kind::Controls => Some(CONTROLS_CONFIG_MAP),
            _ => None,
        }
    }

    /// The kind that stands for the ConfigMap of this name, if Tideline reads it.
    pub fn kind_of_config_map(name: &str) -> Option<Kind> {
        RESOURCES.iter().find(|resource| resource.own_config_map() == Some(name)).map(|resource| resource.kind)
    }

    /// The same resource in each version that can be read, the newest first.
    pub fn versions(&self) -> impl Iterator<Item = Self> {
        let versions = std::iter::once(&self.api_version).chain(self.older_versions);
        versions.map(|api_version| Self { api_version, ..*self })
    }

    pub fn api_group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The path that lists it, in one namespace or in all.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
        format!("/{root}/{}/{scope}{}", self.api_version, self.plural)
    }

    /// The path of one object.
    pub fn path_of(&self, key: &Key) -> String {
        format!("{}/{}", self.path(self.namespaced.then_some(&key.namespace)), key.name)
    }

    const fn on_demand(self) -> Self {
        Self { on_demand: true, ..self }
    }

    const fn or_older(self, older_versions: &'static [&'static str]) -> Self {
        Self { older_versions, ..self }
    }

    const fn global(self) -> Self {
        Self { namespaced: false, ..self }
    }

    const fn optional(self, loss_if_denied: &'static str) -> Self {
        Self { loss_if_denied: Some(loss_if_denied), ..self }
    }
}

const fn resource(kind: Kind, name: &'static str, api_version: &'static str, plural: &'static str) -> Resource {
    Resource {
        kind,
        name,
        api_version,
        older_versions: &[],
        plural,
        namespaced: true,
        loss_if_denied: None,
        on_demand: false,
    }
}

/// The workload's path. It is `None` unless the workload is of a built-in kind, and its name could be an object's.
pub fn workload_path(namespace: &str, Scalable { kind, name }: &Scalable) -> Option<String> {
    let root = match kind.as_str() {
        "Deployment" | "ReplicaSet" | "StatefulSet" => "apis/apps/v1",
        "Job" => "apis/batch/v1",
        "ReplicationController" => "api/v1",
        _ => return None,
    };
    let is_a_name = name.starts_with(char::is_alphanumeric)
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    is_a_name.then(|| format!("/{root}/namespaces/{namespace}/{}s/{name}", kind.to_lowercase()))
}

const STORAGE: &str = "storage.k8s.io/v1";
const DEVICES: &str = "resource.k8s.io/v1";
const NO_DEVICES: &str = "no node is added or drained for a pod with resource claims";

/// Every resource that Tideline reads. A kind that is read on demand comes after those that may call for it.
pub static RESOURCES: [Resource; 30] = [
    resource(Kind::Pod, "Pod", "v1", "pods"),
    resource(Kind::Node, "Node", "v1", "nodes").global(),
    resource(Kind::Namespace, "Namespace", "v1", "namespaces")
        .global()
        .optional("namespace selectors in pod affinity see no labels"),
    resource(Kind::Service, "Service", "v1", "services").optional("removals do not wait for load balancers"),
    resource(Kind::DaemonSet, "DaemonSet", "apps/v1", "daemonsets"),
    resource(Kind::ReplicaSet, "ReplicaSet", "apps/v1", "replicasets"),
    resource(Kind::ReplicationController, "ReplicationController", "v1", "replicationcontrollers")
        .optional("their pods keep their nodes"),
    resource(Kind::StatefulSet, "StatefulSet", "apps/v1", "statefulsets").optional("their pods keep their nodes"),
    resource(Kind::Job, "Job", "batch/v1", "jobs").optional("their pods keep their nodes"),
    resource(Kind::PodDisruptionBudget, "PodDisruptionBudget", "policy/v1", "poddisruptionbudgets"),
    resource(Kind::PersistentVolumeClaim, "PersistentVolumeClaim", "v1", "persistentvolumeclaims"),
    resource(Kind::PersistentVolume, "PersistentVolume", "v1", "persistentvolumes").global(),
    resource(Kind::StorageClass, "StorageClass", STORAGE, "storageclasses")
        .global()
        .optional("pods with unbound claims cause no scale-up"),
    resource(Kind::CsiNode, "CSINode", STORAGE, "csinodes").global().optional("volume attach limits are not seen"),
    resource(Kind::CsiDriver, "CSIDriver", STORAGE, "csidrivers").global().optional("storage capacity is not checked"),
    resource(Kind::CsiStorageCapacity, "CSIStorageCapacity", STORAGE, "csistoragecapacities")
        .optional("drivers that track storage capacity are taken to have none"),
    resource(Kind::VolumeAttachment, "VolumeAttachment", STORAGE, "volumeattachments")
        .global()
        .optional("volumes that outlive their pod are not counted against attach limits"),
    resource(Kind::Priorities, "ConfigMap", "v1", "configmaps").optional("the priority expander keeps every option"),
    resource(Kind::Controls, "ConfigMap", "v1", "configmaps")
        .optional("`tideline pause`, `resume`, `drain` and `retry` have no effect"),
    resource(Kind::NodeOverlay, "NodeOverlay", "karpenter.sh/v1alpha1", "nodeoverlays").global().optional(
        "--enable-node-overlays has no effect until their definition is installed and the role may read them",
    ),
    resource(Kind::PodTemplate, "PodTemplate", "v1", "podtemplates")
        .optional("no ProvisioningRequest or CapacityBuffer that names one is served"),
    resource(Kind::ProvisioningRequest, "ProvisioningRequest", "autoscaling.x-k8s.io/v1", "provisioningrequests")
        .or_older(&["autoscaling.x-k8s.io/v1beta1"])
        .optional("--enable-provisioning-requests has no effect until their definition is installed and the role may read them"),
    resource(Kind::CapacityBuffer, "CapacityBuffer", "autoscaling.x-k8s.io/v1beta1", "capacitybuffers")
        .or_older(&["autoscaling.x-k8s.io/v1alpha1"])
        .optional("no buffer is held until their definition is installed and the role may read them"),
    resource(Kind::CapacityQuota, "CapacityQuota", "autoscaling.x-k8s.io/v1beta1", "capacityquotas")
        .or_older(&["autoscaling.x-k8s.io/v1alpha1"])
        .global()
        .optional("--capacity-quotas-enabled has no effect until their definition is installed and the role may read them"),
    resource(Kind::ResourceQuota, "ResourceQuota", "v1", "resourcequotas")
        .on_demand()
        .optional("a buffer may be larger than its namespace's quota"),
    resource(Kind::PodGroup, "PodGroup", "scheduling.volcano.sh/v1beta1", "podgroups")
        .on_demand()
        .optional("a gang is taken to need all of its members"),
    resource(Kind::ResourceSlice, "ResourceSlice", DEVICES, "resourceslices").global().optional(NO_DEVICES),
    resource(Kind::ResourceClaim, "ResourceClaim", DEVICES, "resourceclaims").on_demand().optional(NO_DEVICES),
    resource(Kind::DeviceClass, "DeviceClass", DEVICES, "deviceclasses").global().on_demand().optional(NO_DEVICES),
    resource(Kind::ResourceClaimTemplate, "ResourceClaimTemplate", DEVICES, "resourceclaimtemplates")
        .on_demand()
        .optional("no room is found for a PodTemplate that names one"),
];
