//! Label, taint and annotation keys, and resource names, that have a meaning of their own.

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const OS: &str = "kubernetes.io/os";
pub const ARCH: &str = "kubernetes.io/arch";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
pub const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";
pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const BETA_INSTANCE_TYPE: &str = "beta.kubernetes.io/instance-type";
/// The annotations in which Cluster API names the namespace and the name of a node's Machine.
pub const MACHINE: [&str; 2] = ["cluster.x-k8s.io/cluster-namespace", "cluster.x-k8s.io/machine"];
pub const EKS_NODE_GROUP: &str = "eks.amazonaws.com/nodegroup";
pub const EKSCTL_INSTANCE_ID: &str = "alpha.eksctl.io/instance-id";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Only overlays see these two.
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";

pub const EKS_CAPACITY_TYPE: &str = "eks.amazonaws.com/capacityType";
/// Labels that say whether a node is Spot: EKS's, Karpenter's, and the one that eksctl sets.
pub const CAPACITY_LABELS: [&str; 3] = [EKS_CAPACITY_TYPE, CAPACITY_TYPE, "node-lifecycle"];

pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// The node annotation that asks for a replacement.
pub const REPLACE: &str = "tideline.io/replace";

/// A pod's gang, as Volcano has written it at different times, and its task in that gang.
pub const GANG: [&str; 2] = ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
pub const GANG_TASK: &str = "volcano.sh/task-spec";
pub const CONSUMED_REQUEST: [&str; 2] = [
    "autoscaling.x-k8s.io/consume-provisioning-request",
    "cluster-autoscaler.kubernetes.io/consume-provisioning-request",
];
/// The one strategy of a CapacityBuffer that is defined.
pub const ACTIVE_CAPACITY: &str = "buffer.x-k8s.io/active-capacity";

/// The taint of a node that is being removed.
pub const TO_BE_DELETED_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// The `PreferNoSchedule` taint of a node that is unneeded.
pub const DELETION_CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
pub const DISK_PRESSURE_TAINT: &str = "node.kubernetes.io/disk-pressure";
pub const NETWORK_UNAVAILABLE_TAINT: &str = "node.kubernetes.io/network-unavailable";
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// Taints that report a passing state of one node, and say nothing about its group.
pub const CONDITION_TAINTS: [&str; 11] = [
    NOT_READY_TAINT,
    "node.kubernetes.io/unreachable",
    UNSCHEDULABLE_TAINT,
    "node.kubernetes.io/memory-pressure",
    DISK_PRESSURE_TAINT,
    "node.kubernetes.io/pid-pressure",
    NETWORK_UNAVAILABLE_TAINT,
    UNINITIALIZED_TAINT,
    "node.cloudprovider.kubernetes.io/shutdown",
    "cloud.google.com/impending-node-termination",
    "NodeWithImpairedVolumes",
];

/// The node annotation that holds a [`super::RemovalRecord`].
pub const REMOVAL_RECORD: &str = "tideline.io/removal";

/// The annotation of a pod that Tideline has created to replace a lone replica, until that is done.
pub const SURGE_RECORD: &str = "tideline.io/surge";

/// The `PreferNoSchedule` taints of the nodes that lead the exit order. A node has the first few of them, and the
/// scheduler avoids it the more, the more it has.
pub const EXIT_TAINTS: [&str; 3] = ["tideline.io/exit-order-1", "tideline.io/exit-order-2", "tideline.io/exit-order-3"];

/// Of equally ready pods, a ReplicaSet that has too many deletes the one with the lowest value here.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// The pod annotation which says that Tideline has set the deletion cost, and to what.
pub const DELETION_COST_RECORD: &str = "tideline.io/deletion-cost";

/// The resources by which Cluster Autoscaler knows a GPU node.
pub const GPU_RESOURCES: [&str; 5] =
    ["nvidia.com/gpu", "amd.com/gpu", "habana.ai/gaudi", "gpu.intel.com/xe", "microsoft.com/directx"];

/// Whether a Dynamic Resource Allocation driver serves accelerators, as `gpu.nvidia.com`, `gpu.amd.com` and
/// `neuron.aws.com` do.
pub fn is_accelerator_driver(driver: &str) -> bool {
    driver.starts_with("gpu.") || driver.starts_with("neuron.")
}

pub const EBS_DRIVER: &str = "ebs.csi.aws.com";
pub const SYSTEM_NAMESPACE: &str = "kube-system";

/// The well-known labels whose value differs on every node.
pub const PER_NODE_LABELS: [&str; 2] = [HOSTNAME, EKSCTL_INSTANCE_ID];
