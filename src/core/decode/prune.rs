//! Cuts an object down to the fields that decisions read, so that a snapshot of it can hold no secret.
//!
//! Each kind has an outline: a JSON object that names the fields to keep. In it, `true` keeps a field whole, and a
//! nested outline prunes the field in turn. When a decoder starts to read a field, add the field to the outline.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use crate::model::{Kind, keys};

/// The annotations that are read, by name or by prefix.
const ANNOTATIONS: [&str; 16] = [
    keys::MACHINE[0],
    keys::MACHINE[1],
    keys::DELETION_COST,
    keys::CONSUMED_REQUEST[0],
    keys::GANG[0],
    keys::GANG[1],
    keys::GANG_TASK,
    "cluster-autoscaler.kubernetes.io/",
    "delay-deletion.cluster-autoscaler.kubernetes.io/",
    "k8s.io/cluster-autoscaler-enabled",
    "karpenter.sh/do-not-disrupt",
    "kubernetes.io/config.mirror",
    "pv.kubernetes.io/bind-completed",
    "tideline.io/",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
];

const CLAIM_FIELDS: &str =
    "storageClassName volumeAttributesClassName accessModes volumeMode volumeName resources selector";

/// Builds an outline that keeps the space-separated fields in `whole`, and prunes those in `parts` by their outlines.
fn fields(whole: &str, mut parts: Value) -> Value {
    for name in whole.split_whitespace() {
        parts[name] = true.into();
    }
    parts
}

/// Builds an outline that keeps the space-separated fields in `whole`, and nothing else.
fn only(whole: &str) -> Value {
    fields(whole, json!({}))
}

static METADATA: LazyLock<Value> = LazyLock::new(|| {
    let own = "name namespace uid resourceVersion generation creationTimestamp deletionTimestamp labels annotations";
    fields(own, json!({"ownerReferences": only("apiVersion kind name uid controller")}))
});

static POD: LazyLock<Value> = LazyLock::new(|| {
    let container = fields("name restartPolicy resources ports", json!({"restartPolicyRules": only("action")}));
    // The two states are for `cost` and `advise`: an image that cannot be pulled, and an OOM kill.
    let states = json!({"state": {"waiting": only("reason")}, "lastState": {"terminated": only("reason")}});
    let container_status = fields("name resources allocatedResources", states);
    let sources = json!({
        "hostPath": {}, "ephemeral": {"volumeClaimTemplate": {"spec": only(CLAIM_FIELDS)}},
        "emptyDir": only("medium"), "persistentVolumeClaim": only("claimName"),
        "awsElasticBlockStore": only("volumeID readOnly"), "gcePersistentDisk": only("pdName readOnly"),
        "iscsi": only("iqn readOnly"), "rbd": only("image pool readOnly"),
    });
    let spec = fields(
        "nodeName schedulerName priority priorityClassName preemptionPolicy terminationGracePeriodSeconds hostNetwork \
         hostUsers resources overhead nodeSelector affinity tolerations topologySpreadConstraints schedulingGates",
        json!({
            "containers": container, "initContainers": container, "volumes": fields("name", sources),
            "resourceClaims": only("name resourceClaimName resourceClaimTemplateName"),
        }),
    );
    let status = fields(
        "phase nominatedNodeName resize startTime resources allocatedResources resourceClaimStatuses",
        json!({
            "conditions": *CONDITION, "containerStatuses": container_status, "initContainerStatuses": container_status,
        }),
    );
    json!({"metadata": *METADATA, "spec": spec, "status": status})
});

static CONDITION: LazyLock<Value> = LazyLock::new(|| only("type status reason lastTransitionTime"));

/// This leaves out the drivers' configuration, which can hold anything.
fn device_requests_outline() -> Value {
    json!({"devices": only("requests constraints")})
}

fn outline(kind: Kind) -> Value {
    let mut outline = match kind {
        Kind::Pod => return POD.clone(),
        Kind::Node => json!({
            "spec": only("providerID unschedulable taints"),
            "status": fields("capacity allocatable declaredFeatures", json!({"conditions": *CONDITION})),
        }),
        Kind::Namespace => json!({}),
        Kind::Service => json!({"spec": only("type")}),
        Kind::DaemonSet => json!({"spec": {"template": *POD}}),
        Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job => {
            let status = fields("replicas readyReplicas active succeeded", json!({"conditions": *CONDITION}));
            json!({"spec": only("replicas parallelism completions suspend podManagementPolicy"), "status": status})
        }
        Kind::PodDisruptionBudget => json!({
            "spec": only("selector minAvailable maxUnavailable unhealthyPodEvictionPolicy"),
            "status": only("disruptionsAllowed expectedPods"),
        }),
        Kind::PersistentVolumeClaim => json!({"spec": only(CLAIM_FIELDS), "status": only("phase")}),
        Kind::PersistentVolume => {
            let sources = json!({
                "claimRef": only("namespace name"), "csi": only("driver volumeHandle"),
                "awsElasticBlockStore": only("volumeID"),
            });
            json!({"spec": fields(&format!("{CLAIM_FIELDS} capacity nodeAffinity"), sources), "status": only("phase")})
        }
        Kind::StorageClass => only("provisioner volumeBindingMode allowedTopologies"),
        Kind::CsiNode => json!({"spec": {"drivers": only("name allocatable")}}),
        Kind::CsiDriver => json!({"spec": only("storageCapacity")}),
        Kind::CsiStorageCapacity => only("storageClassName nodeTopology capacity maximumVolumeSize"),
        Kind::VolumeAttachment => json!({"spec": fields("nodeName", json!({"source": only("persistentVolumeName")}))}),
        Kind::Priorities => json!({"data": only("priorities")}),
        Kind::Controls => only("data"),
        Kind::NodeOverlay | Kind::CapacityQuota | Kind::ResourceSlice => only("spec"),
        Kind::PodTemplate => json!({"template": *POD}),
        Kind::ProvisioningRequest => json!({
            "spec": fields("podSets provisioningClassName", json!({"parameters": only("noRetry processorInstance")})),
            "status": {"conditions": *CONDITION},
        }),
        Kind::CapacityBuffer => {
            fields("spec", json!({"status": fields("podTemplateRef replicas", json!({"conditions": *CONDITION}))}))
        }
        Kind::ResourceQuota => json!({"spec": only("scopes scopeSelector"), "status": only("hard used")}),
        Kind::PodGroup => json!({"spec": only("minMember minTaskMember subGroupPolicy"), "status": only("succeeded")}),
        Kind::ResourceClaim => {
            let allocation = fields("nodeSelector", json!({"devices": only("results")}));
            let status = fields("reservedFor", json!({"allocation": allocation}));
            json!({"spec": device_requests_outline(), "status": status})
        }
        Kind::ResourceClaimTemplate => json!({"spec": {"spec": device_requests_outline()}}),
        Kind::DeviceClass => json!({"spec": only("selectors")}),
    };
    outline["metadata"] = METADATA.clone();
    outline
}

/// Returns a copy of the object with only the fields and annotations that are read.
pub fn prune(kind: Kind, object: &Value) -> Value {
    let mut pruned =
        if kind == Kind::Pod { keep_outlined(object, &POD) } else { keep_outlined(object, &outline(kind)) };
    for path in ["/metadata/annotations", "/spec/template/metadata/annotations", "/template/metadata/annotations"] {
        if let Some(Value::Object(annotations)) = pruned.pointer_mut(path) {
            annotations.retain(|key, _| ANNOTATIONS.iter().any(|known| key.starts_with(known)));
        }
    }
    pruned
}

/// A value of the wrong type is kept, so that the decoder reports it.
fn keep_outlined(value: &Value, outline: &Value) -> Value {
    match (value, outline) {
        (Value::Array(items), Value::Object(_)) => items.iter().map(|item| keep_outlined(item, outline)).collect(),
        (Value::Object(fields), Value::Object(wanted)) => {
            let kept =
                fields.iter().filter_map(|(name, value)| Some((name.clone(), keep_outlined(value, wanted.get(name)?))));
            Map::from_iter(kept).into()
        }
        _ => value.clone(),
    }
}
