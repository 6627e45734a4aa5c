//! Explains why a pod would not fit the next node of a group. In the messages, "its nodes" are the group's.

use tideline_cloudprovider::{Declaration, Vocabulary};

use super::obstacle::ObstacleKind;
use super::words::{self, amount, unmet_requirements};
use super::{Cause, Obstacle};
use crate::model::{
    ClaimRef, Cluster, Filter, Key, Labels, Name, Node, NodeSelector, Pod, Requirement, Selector, Taint, Test, keys,
};
use crate::planner::{Daemon, NextNode};
use crate::scheduler::{DeviceProblem, FilterFailure};
use crate::text::is_plain_word;

/// The labels that say which programs a node can run.
const PLATFORM_LABELS: [&str; 4] = [keys::ARCH, keys::OS, "beta.kubernetes.io/arch", "beta.kubernetes.io/os"];
/// The usual taint of the nodes that are kept for system add-ons.
const SYSTEM_TAINT: &str = "CriticalAddonsOnly";

/// Returns every obstacle that follows from the node alone, whereas the scheduler's filters stop at the first.
pub(super) fn obstacles_on_node(cluster: &Cluster, pod: &Pod, next: &NextNode) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    if pod.traits.set_aside.is_some() {
        return obstacles;
    }
    let profile = &cluster.profile;
    if profile.runs(Filter::TaintToleration) {
        obstacles.extend(untolerated_taints(pod, &next.node));
    }
    if profile.runs(Filter::NodeAffinity) {
        obstacles.extend(unmet_node_affinity(cluster, pod, &next.node));
    }
    for (name, wanted) in profile.checked_requests(&pod.needs.requests).iter() {
        if wanted > next.free.get(&name) {
            obstacles.push(insufficient_resource(&name, wanted, next, cluster.provider().words));
        }
    }
    obstacles
        .extend(profile.if_enabled(Filter::VolumeBinding, || unreachable_volumes(cluster, pod, &next.node.labels)));
    obstacles
}

fn untolerated_taints(pod: &Pod, node: &Node) -> impl Iterator<Item = Obstacle> {
    node.taints.iter().filter(|taint| !pod.needs.rules.tolerates(taint)).map(|taint| {
        Cause::Constraint
            .obstacle(
                format!("its nodes have the taint {}, which the pod does not tolerate", words::taint(taint)),
                format!("if the pod belongs there, give it a toleration for {}", taint.key),
            )
            .of_kind(kind_of_taint(taint, pod, node))
    })
}

/// A toleration is easy to add, but it is seldom the right fix if the nodes are of another platform or for other work.
fn kind_of_taint(taint: &Taint, pod: &Pod, node: &Node) -> ObstacleKind {
    let wants_accelerators = pod.needs.claims_devices || pod.needs.requests.possible_accelerators().next().is_some();
    if pod.needs.rules.selectors().any(|selector| singles_out_group(selector, node)) {
        ObstacleKind::Taint
    } else if PLATFORM_LABELS.iter().any(|key| node.labels.get(key) == Some(&taint.value)) {
        ObstacleKind::Platform
    } else if taint.key == SYSTEM_TAINT || (node.accelerators().next().is_some() && !wants_accelerators) {
        ObstacleKind::Reserved
    } else {
        ObstacleKind::Taint
    }
}

/// Whether the selector asks for such nodes by more than where they are, or that they run Linux.
fn singles_out_group(selector: &Selector, node: &Node) -> bool {
    let is_specific = |Requirement { key, test }: &Requirement| match test {
        Test::In(values) => {
            values.len() == 1 && values[0] != "linux" && values[0] != "amd64" && !key.starts_with("topology.")
        }
        _ => false,
    };
    selector.0.iter().any(is_specific) && selector.matches(&node.labels)
}

fn kind_of_label(key: &str) -> ObstacleKind {
    if PLATFORM_LABELS.contains(&key) { ObstacleKind::Platform } else { ObstacleKind::Label }
}

/// Checks the pod's nodeSelector and node affinity, and the affinity that the scheduler's profile adds.
fn unmet_node_affinity(cluster: &Cluster, pod: &Pod, node: &Node) -> Vec<Obstacle> {
    let unmet_in = |affinity: Option<&NodeSelector>| match affinity {
        Some(affinity) if !affinity.matches(node) => unmet_in_nearest_term(affinity, &node.labels),
        _ => Vec::new(),
    };
    let declare = cluster.provider().words.how_to_declare(Declaration::Label("KEY"));
    let in_pod_field = |field: &str, (key, unmet): (Name, String)| {
        Cause::Constraint
            .obstacle(
                format!("the pod's {field} wants {unmet}"),
                format!("change the {field}; or if its nodes do have the label, {declare}"),
            )
            .of_kind(kind_of_label(&key))
    };
    let mut obstacles = Vec::new();
    for unmet in unmet_requirements(&pod.needs.rules.selector, &node.labels) {
        obstacles.push(in_pod_field("nodeSelector", unmet));
    }
    for unmet in unmet_in(pod.needs.rules.affinity.as_ref()) {
        obstacles.push(in_pod_field("node affinity", unmet));
    }
    for (key, unmet) in unmet_in(cluster.profile.added_affinity.as_ref()) {
        obstacles.push(
            Cause::Constraint
                .obstacle(
                    format!("the scheduler's addedAffinity wants {unmet}"),
                    "use a group that it allows, or change --scheduler-config-file",
                )
                .of_kind(kind_of_label(&key)),
        );
    }
    obstacles
}

/// Describes the unmet requirements of the term that has the fewest.
fn unmet_in_nearest_term(selector: &NodeSelector, labels: &Labels) -> Vec<(Name, String)> {
    let failures = selector.0.iter().map(|term| unmet_requirements(&term.labels, labels));
    let nearest = failures.filter(|failures| !failures.is_empty()).min_by_key(Vec::len);
    nearest.unwrap_or_else(|| vec![(Name::default(), "one node by name, which no new node has".into())])
}

fn insufficient_resource(name: &str, wanted: i64, next: &NextNode, vocabulary: &Vocabulary) -> Obstacle {
    let NextNode { node, free, daemons } = next;
    let allocatable = node.allocatable.get(name);
    let free = free.get(name).max(0);
    let request = format!("the pod requests {} of {name}", amount(name, wanted));
    if allocatable == 0 {
        let declare = vocabulary.how_to_declare(Declaration::Resource(name));
        let fix = format!("use a group whose nodes have {name}; or if these do, {declare}");
        let obstacle = Cause::Request.obstacle(format!("{request}, and its nodes have none"), fix);
        return obstacle.of_kind(ObstacleKind::MissingResource).briefly(format!("no {name}"));
    }
    let left =
        if free < allocatable { format!(", of which DaemonSets leave {}", amount(name, free)) } else { String::new() };
    let largest = Daemon::largest(daemons, name)
        .map(|daemon| {
            let taken = amount(name, daemon.needs.requests.get(name));
            format!(" ({} {} takes {taken})", daemon.kind, daemon.key)
        })
        .unwrap_or_default();
    let obstacle = Cause::Request.obstacle(
        format!("{request}, and a new node has {} allocatable{left}{largest}", amount(name, allocatable)),
        format!("request less than {}, or use a larger instance type", amount(name, free)),
    );
    let shortfall_percent = (100.0 * (1.0 - free as f64 / wanted as f64)) as u8;
    Obstacle { shortfall_percent, ..obstacle.of_kind(ObstacleKind::TooSmall).briefly(format!("too little {name}")) }
}

/// Returns an obstacle for each bound volume whose node affinity or zone labels rule out a node with these labels.
fn unreachable_volumes(cluster: &Cluster, pod: &Pod, labels: &Labels) -> Vec<Obstacle> {
    let obstacle = |claim: &ClaimRef| {
        let name = &cluster.storage.claims.get(&Key::new(pod.namespace().clone(), claim.name.clone()))?.volume;
        let volume = cluster.storage.volumes.get(&Key::global(name))?;
        let zone_requirements = volume.zones.iter().map(|rule| {
            let key = rule.key.replace(keys::BETA_ZONE, keys::ZONE).replace(keys::BETA_REGION, keys::REGION);
            Requirement { key: key.into(), test: Test::In(rule.values.clone().into()) }
        });
        let zones = Selector(zone_requirements.filter(|zone| labels.get(&zone.key).is_some()).collect());
        let failures = match &volume.affinity {
            Some(affinity) if !affinity.matches_labels(labels) => unmet_in_nearest_term(affinity, labels),
            _ => unmet_requirements(&zones, labels),
        };
        Some(
            Cause::Volume
                .obstacle(
                    format!("volume {name} of claim {} needs {}", claim.name, failures.first()?.1),
                    "let a group in the volume's zone grow, or move the data to a new volume",
                )
                .of_kind(ObstacleKind::VolumeZone),
        )
    };
    pod.claims.iter().filter_map(obstacle).collect()
}

/// Whether the pod would fail this way on any node, so that no group could help.
pub(super) fn is_independent_of_node(filter_failure: &FilterFailure) -> bool {
    matches!(
        filter_failure,
        FilterFailure::Skipped(_)
            | FilterFailure::Claim(..)
            | FilterFailure::DeviceClaim(_)
            | FilterFailure::ExclusiveClaimInUse(_)
    )
}

/// Explains a filter failure that [`obstacles_on_node`] does not find.
pub(super) fn describe(filter_failure: &FilterFailure, vocabulary: &Vocabulary) -> Obstacle {
    let obstacle = message_and_fix(filter_failure, vocabulary);
    match filter_failure {
        FilterFailure::Taint(_) => obstacle.of_kind(ObstacleKind::Taint),
        FilterFailure::NodeAffinity | FilterFailure::AddedAffinity => obstacle.of_kind(ObstacleKind::Label),
        FilterFailure::Insufficient(_) => obstacle.of_kind(ObstacleKind::TooSmall),
        FilterFailure::VolumeAffinity | FilterFailure::VolumeZone => obstacle.of_kind(ObstacleKind::VolumeZone),
        FilterFailure::Devices(_) => obstacle.of_kind(ObstacleKind::MissingResource).briefly("no such devices"),
        FilterFailure::Cordoned => obstacle.briefly("cordoned nodes"),
        FilterFailure::HostPort(_) => obstacle.briefly("host port in use"),
        FilterFailure::Spread(_) | FilterFailure::SpreadLabelMissing(_) => obstacle.briefly("topology spread"),
        FilterFailure::PodAffinity(_) => obstacle.briefly("pod affinity"),
        FilterFailure::AntiAffinity(_) | FilterFailure::OthersAntiAffinity(_) => obstacle.briefly("pod anti-affinity"),
        FilterFailure::UndeclaredFeature(_) => obstacle.briefly("missing kubelet feature"),
        FilterFailure::VolumeLimit(_) => obstacle.briefly("too many volumes"),
        FilterFailure::NoVolumeToBind(_) | FilterFailure::NoStorageCapacity(_) => obstacle.briefly("no storage"),
        FilterFailure::DiskInUse | FilterFailure::ExclusiveClaimInUse(_) => obstacle.briefly("a volume is in use"),
        FilterFailure::DeviceClaim(_) => obstacle.briefly("a device claim cannot be served"),
        FilterFailure::Skipped(_) | FilterFailure::Claim(..) => obstacle,
    }
}

fn message_and_fix(filter_failure: &FilterFailure, vocabulary: &Vocabulary) -> Obstacle {
    use Cause::{Constraint, Request, Volume};
    match filter_failure {
        FilterFailure::Cordoned => Constraint.obstacle(
            "its only nodes are cordoned, so Tideline expects a new one to be cordoned too",
            "uncordon one, or give --scale-from-unschedulable",
        ),
        FilterFailure::Taint(_) | FilterFailure::NodeAffinity => Constraint
            .obstacle(filter_failure.to_string(), "change the pod's tolerations, nodeSelector or node affinity"),
        FilterFailure::Insufficient(_) => {
            Request.obstacle(filter_failure.to_string(), "request less, or use a larger instance type")
        }
        FilterFailure::HostPort(port) => Constraint
            .obstacle(format!("a DaemonSet uses host port {port} on its nodes"), "use another hostPort, or none"),
        FilterFailure::SpreadLabelMissing(key) => Constraint.obstacle(
            format!("the pod spreads over {key}, and its nodes lack that label"),
            format!("if they do have it, {}", vocabulary.how_to_declare(Declaration::Label(key))),
        ),
        FilterFailure::Spread(key) => Constraint.obstacle(
            format!("a node there would break the pod's topology spread over {key}"),
            "let a group in the emptiest domain grow, or raise maxSkew, or use whenUnsatisfiable: ScheduleAnyway",
        ),
        FilterFailure::PodAffinity(key) => Constraint.obstacle(
            format!("the pods that it must share a {key} with would not be there"),
            "make room beside those pods, or make the pod affinity a preference",
        ),
        FilterFailure::AntiAffinity(key) => Constraint.obstacle(
            format!("the pod's anti-affinity over {key} rules out a node there"),
            format!("add a group with another {key}, or make the anti-affinity a preference"),
        ),
        FilterFailure::OthersAntiAffinity(key) => Constraint.obstacle(
            format!("another pod's anti-affinity over {key} keeps the pod away"),
            format!("add a group with another {key}, or change the pod's labels"),
        ),
        FilterFailure::Skipped(skip) => Constraint.obstacle(format!("the pod {skip}"), skip.fix()),
        FilterFailure::UndeclaredFeature(feature) => Constraint.obstacle(
            format!("the pod needs the feature {feature}, which its nodes do not declare"),
            "use a group whose kubelets are new enough, and have that feature gate on",
        ),
        FilterFailure::AddedAffinity => {
            Constraint.obstacle(filter_failure.to_string(), "see addedAffinity in --scheduler-config-file")
        }
        FilterFailure::Devices(problem) | FilterFailure::DeviceClaim(problem) => {
            device_obstacle(filter_failure, problem)
        }
        FilterFailure::VolumeLimit(driver) => Volume.obstacle(
            format!("its nodes cannot attach as many {driver} volumes as the pod has"),
            "use fewer volumes, or an instance type that attaches more",
        ),
        FilterFailure::VolumeAffinity | FilterFailure::VolumeZone => {
            Volume.obstacle(filter_failure.to_string(), "let a group in the volume's zone grow")
        }
        FilterFailure::NoVolumeToBind(class) => Volume.obstacle(
            format!("StorageClass {class} has no volume for a node there, and can provision none"),
            "create a PersistentVolume, or widen the class's allowedTopologies",
        ),
        FilterFailure::NoStorageCapacity(class) => Volume.obstacle(
            format!("StorageClass {class} reports too little capacity for a node there"),
            "claim less, or add storage there",
        ),
        FilterFailure::DiskInUse | FilterFailure::ExclusiveClaimInUse(_) => {
            Volume.obstacle(filter_failure.to_string(), "stop the pod that uses it, or give each pod its own")
        }
        // The API server does not check a pod's `claimName`, so it can be any text.
        FilterFailure::Claim(claim, _) if !is_plain_word(claim) => {
            Volume.obstacle(filter_failure.to_string(), "no claim can have that name; correct the pod's claimName")
        }
        FilterFailure::Claim(claim, _) => Volume.obstacle(
            filter_failure.to_string(),
            format!("no node would help; see `kubectl describe pvc {claim}`, and that its StorageClass exists"),
        ),
    }
}

fn device_obstacle(filter_failure: &FilterFailure, problem: &DeviceProblem) -> Obstacle {
    let fix = match problem {
        DeviceProblem::TooFew(class) => {
            return Cause::Request.obstacle(
                format!("its nodes are not known to have as many devices of class {class} as the pod claims"),
                "claim fewer; or if they do have them, run one node of the group once, so that Tideline sees them",
            );
        }
        DeviceProblem::NoCombination => "claim fewer devices, or loosen the claims' constraints",
        DeviceProblem::AllocatedElsewhere => "make room on the node that has the claim's devices",
        DeviceProblem::Missing(..) => {
            "create it; or if it exists, see `tideline doctor` and --enable-dynamic-resource-allocation"
        }
        DeviceProblem::SelectorFails(_) => "fix the CEL expression, in the claim or in its DeviceClass",
        DeviceProblem::Unmodelled(_) => "scale up a group for the pod by hand",
    };
    Cause::Request.obstacle(filter_failure.to_string(), fix)
}
