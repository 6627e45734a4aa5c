//! The number, the JSON name and the type of each field that the decoders read, for the kinds that can be numerous.
//!
//! The numbers are those in Kubernetes' `generated.proto` files, and never change. When a decoder starts to read a
//! field, add it here and to the objects in `tests/protobuf`, which check it against a real API server.

use self::Type::{Annotations, Boolean, Inline, Integer, List, Map, Message, Quantity, Text, Time};
use crate::model::Kind;

pub(in crate::decode) type Field = (u64, &'static str, Type);

pub(in crate::decode) enum Type {
    Text,
    Integer,
    Boolean,
    Time,
    Quantity,
    Message(&'static [Field]),
    /// A message whose fields JSON puts directly in the message around it.
    Inline(&'static [Field]),
    List(&'static Type),
    /// A map from text to values of this type.
    Map(&'static Type),
    /// A map from text to text, of which only the annotations that are read are kept.
    Annotations,
}

pub(in crate::decode) fn of(kind: Kind) -> Option<&'static [Field]> {
    match kind {
        Kind::Pod => Some(POD),
        Kind::Node => Some(NODE),
        Kind::ReplicaSet => Some(REPLICA_SET),
        Kind::StatefulSet => Some(STATEFUL_SET),
        Kind::Job => Some(JOB),
        _ => None,
    }
}

pub(super) const LIST_METADATA: &[Field] = &[(2, "resourceVersion", Text), (3, "continue", Text)];

pub(super) const STATUS: &[Field] = &[(3, "message", Text), (6, "code", Integer)];

const TEXTS: Type = List(&Text);
const LABELS: Type = Map(&Text);
const AMOUNTS: Type = Map(&Quantity);
/// A message of which only the presence matters.
const PRESENT: Type = Message(&[]);

const METADATA: Type = Message(&[
    (1, "name", Text),
    (3, "namespace", Text),
    (5, "uid", Text),
    (6, "resourceVersion", Text),
    (7, "generation", Integer),
    (8, "creationTimestamp", Time),
    (9, "deletionTimestamp", Time),
    (11, "labels", LABELS),
    (12, "annotations", Annotations),
    (13, "ownerReferences", List(&OWNER_REFERENCE)),
]);

const OWNER_REFERENCE: Type = Message(&[
    (1, "kind", Text),
    (3, "name", Text),
    (4, "uid", Text),
    (5, "apiVersion", Text),
    (6, "controller", Boolean),
]);

/// The conditions of pods, nodes and Jobs have the time of a probe as their third field.
const PROBED_CONDITIONS: Type =
    List(&Message(&[(1, "type", Text), (2, "status", Text), (4, "lastTransitionTime", Time), (5, "reason", Text)]));

const CONDITIONS: Type =
    List(&Message(&[(1, "type", Text), (2, "status", Text), (3, "lastTransitionTime", Time), (4, "reason", Text)]));

const POD: &[Field] = &[(1, "metadata", METADATA), (2, "spec", POD_SPEC), (3, "status", POD_STATUS)];

const POD_SPEC: Type = Message(&[
    (1, "volumes", List(&Message(&[(1, "name", Text), (2, "volumeSource", Inline(VOLUME_SOURCE))]))),
    (2, "containers", CONTAINERS),
    (4, "terminationGracePeriodSeconds", Integer),
    (7, "nodeSelector", LABELS),
    (10, "nodeName", Text),
    (11, "hostNetwork", Boolean),
    (18, "affinity", AFFINITY),
    (19, "schedulerName", Text),
    (20, "initContainers", CONTAINERS),
    (22, "tolerations", List(&TOLERATION)),
    (25, "priority", Integer),
    (31, "preemptionPolicy", Text),
    (32, "overhead", AMOUNTS),
    (33, "topologySpreadConstraints", List(&SPREAD_CONSTRAINT)),
    (37, "hostUsers", Boolean),
    (38, "schedulingGates", List(&PRESENT)),
    (39, "resourceClaims", List(&RESOURCE_CLAIM)),
    (40, "resources", REQUIREMENTS),
]);

const VOLUME_SOURCE: &[Field] = &[
    (1, "hostPath", PRESENT),
    (2, "emptyDir", Message(&[(1, "medium", Text)])),
    (3, "gcePersistentDisk", Message(&[(1, "pdName", Text), (4, "readOnly", Boolean)])),
    (4, "awsElasticBlockStore", Message(&[(1, "volumeID", Text), (4, "readOnly", Boolean)])),
    (8, "iscsi", Message(&[(2, "iqn", Text), (6, "readOnly", Boolean)])),
    (10, "persistentVolumeClaim", Message(&[(1, "claimName", Text)])),
    (11, "rbd", Message(&[(2, "image", Text), (4, "pool", Text), (8, "readOnly", Boolean)])),
    (29, "ephemeral", PRESENT),
];

const CONTAINERS: Type = List(&Message(&[
    (1, "name", Text),
    (6, "ports", List(&PORT)),
    (8, "resources", REQUIREMENTS),
    (24, "restartPolicy", Text),
    (25, "restartPolicyRules", List(&Message(&[(1, "action", Text)]))),
]));

const PORT: Type =
    Message(&[(2, "hostPort", Integer), (3, "containerPort", Integer), (4, "protocol", Text), (5, "hostIP", Text)]);

const REQUIREMENTS: Type = Message(&[(1, "limits", AMOUNTS), (2, "requests", AMOUNTS)]);

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

const AFFINITY: Type = Message(&[
    (1, "nodeAffinity", Message(&[(1, REQUIRED, Message(&[(1, "nodeSelectorTerms", List(&NODE_SELECTOR_TERM))]))])),
    (2, "podAffinity", Message(&[(1, REQUIRED, List(&AFFINITY_TERM))])),
    (3, "podAntiAffinity", Message(&[(1, REQUIRED, List(&AFFINITY_TERM))])),
]);

const NODE_SELECTOR_TERM: Type = Message(&[(1, "matchExpressions", EXPRESSIONS), (2, "matchFields", EXPRESSIONS)]);

const LABEL_SELECTOR: Type = Message(&[(1, "matchLabels", LABELS), (2, "matchExpressions", EXPRESSIONS)]);

const EXPRESSIONS: Type = List(&Message(&[(1, "key", Text), (2, "operator", Text), (3, "values", TEXTS)]));

const AFFINITY_TERM: Type = Message(&[
    (1, "labelSelector", LABEL_SELECTOR),
    (2, "namespaces", TEXTS),
    (3, "topologyKey", Text),
    (4, "namespaceSelector", LABEL_SELECTOR),
    (5, "matchLabelKeys", TEXTS),
    (6, "mismatchLabelKeys", TEXTS),
]);

const TOLERATION: Type = Message(&[(1, "key", Text), (2, "operator", Text), (3, "value", Text), (4, "effect", Text)]);

const SPREAD_CONSTRAINT: Type = Message(&[
    (1, "maxSkew", Integer),
    (2, "topologyKey", Text),
    (3, "whenUnsatisfiable", Text),
    (4, "labelSelector", LABEL_SELECTOR),
    (5, "minDomains", Integer),
    (6, "nodeAffinityPolicy", Text),
    (7, "nodeTaintsPolicy", Text),
    (8, "matchLabelKeys", TEXTS),
]);

const RESOURCE_CLAIM: Type =
    Message(&[(1, "name", Text), (3, "resourceClaimName", Text), (4, "resourceClaimTemplateName", Text)]);

const POD_STATUS: Type = Message(&[
    (1, "phase", Text),
    (2, "conditions", PROBED_CONDITIONS),
    (7, "startTime", Time),
    (8, "containerStatuses", CONTAINER_STATUSES),
    (10, "initContainerStatuses", CONTAINER_STATUSES),
    (11, "nominatedNodeName", Text),
    (14, "resize", Text),
    (15, "resourceClaimStatuses", List(&Message(&[(1, "name", Text), (2, "resourceClaimName", Text)]))),
    (19, "allocatedResources", AMOUNTS),
    (20, "resources", REQUIREMENTS),
]);

const CONTAINER_STATUSES: Type =
    List(&Message(&[(1, "name", Text), (10, "allocatedResources", AMOUNTS), (11, "resources", REQUIREMENTS)]));

const NODE: &[Field] = &[(1, "metadata", METADATA), (2, "spec", NODE_SPEC), (3, "status", NODE_STATUS)];

const NODE_SPEC: Type = Message(&[
    (3, "providerID", Text),
    (4, "unschedulable", Boolean),
    (5, "taints", List(&Message(&[(1, "key", Text), (2, "value", Text), (3, "effect", Text)]))),
]);

const NODE_STATUS: Type = Message(&[
    (1, "capacity", AMOUNTS),
    (2, "allocatable", AMOUNTS),
    (4, "conditions", PROBED_CONDITIONS),
    (14, "declaredFeatures", TEXTS),
]);

const REPLICA_SET: &[Field] = &[
    (1, "metadata", METADATA),
    (2, "spec", Message(&[(1, "replicas", Integer)])),
    (3, "status", Message(&[(1, "replicas", Integer), (4, "readyReplicas", Integer), (6, "conditions", CONDITIONS)])),
];

const STATEFUL_SET: &[Field] = &[
    (1, "metadata", METADATA),
    (2, "spec", Message(&[(1, "replicas", Integer), (6, "podManagementPolicy", Text)])),
    (3, "status", Message(&[(2, "replicas", Integer), (3, "readyReplicas", Integer), (10, "conditions", CONDITIONS)])),
];

const JOB: &[Field] = &[
    (1, "metadata", METADATA),
    (2, "spec", Message(&[(1, "parallelism", Integer), (2, "completions", Integer), (10, "suspend", Boolean)])),
    (3, "status", Message(&[(1, "conditions", PROBED_CONDITIONS), (4, "active", Integer), (5, "succeeded", Integer)])),
];
