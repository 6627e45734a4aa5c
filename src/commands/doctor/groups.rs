//! Checks that the node groups are found, and that they can grow and shrink.

use tideline_core::explain::Cause;
use tideline_core::model::Node;
use tideline_core::planner::{Concern, ConcernKind, Machine};
use tideline_core::text::{counted, some_of};
use tideline_input::capture::{Capture, Review};
use tideline_input::settings::{CloudSettings, Provider};

use super::finding::{Finding, Status, or_ok};

/// Finds the groups that are missing or not managed, and the nodes that belong to no managed group.
pub(super) fn discovery(capture: &Capture, review: &Review, settings: &CloudSettings) -> Vec<Finding> {
    let provider = review.cluster.provider();
    let fix =
        if settings.provider == Provider::Aws { discovery_fix(settings) } else { provider.words.fix_no_groups.into() };
    let mut findings = Vec::new();
    let names = &review.report.group_names;
    for missing in capture.missing_groups(settings) {
        let (message, fix) = missing.rsplit_once("; ").unwrap_or((&missing, ""));
        findings.push(Status::Problem.finding(message, fix));
    }
    if capture.groups.is_empty() {
        findings.push(Status::Problem.finding("no group is managed", &fix));
    }
    if !capture.other_groups.is_empty() {
        let names = capture.other_groups.join(", ");
        findings.push(
            Status::Warning.finding(format!("these groups lack the discovery tags, and are not scaled: {names}"), &fix),
        );
    }
    let nodes = review
        .cluster
        .nodes()
        .map(|(_, node)| &**node)
        .filter(|node| Machine::of(node, provider.matching) != Machine::Elsewhere);
    let outside_groups = nodes.filter(|node| review.planner.membership(&node.instance).is_none());
    let (without_instance, unmatched): (Vec<_>, Vec<_>) =
        outside_groups.partition(|node| Machine::of(node, provider.matching) == Machine::Unknown);
    let listed = |nodes: &[&Node]| {
        format!("{} ({})", counted(nodes.len(), "node"), some_of(nodes.iter().map(|node| &node.name)))
    };
    // The nodes of a group that cannot be read are unmatched too, and that group has its own finding.
    if !unmatched.is_empty() && !capture.groups.is_empty() && capture.cloud.unreadable_groups.is_empty() {
        findings.push(
            Status::Warning.finding(
                format!("no managed group has {}", listed(&unmatched)),
                format!("if that is not meant, {fix}"),
            ),
        );
    }
    if !without_instance.is_empty() {
        let message = format!(
            "the spec.providerID of {} names no instance, so Tideline removes neither those nodes nor any instance \
             that could be theirs",
            listed(&without_instance)
        );
        findings.push(Status::Warning.finding(message, provider.words.fix_provider_id));
    }
    for concern in &review.report.concerns {
        match concern.kind {
            ConcernKind::OtherCluster(_) | ConcernKind::NeverJoined { .. } => {
                findings.push(warning_of(concern, review));
            }
            ConcernKind::Unreadable(_) => {
                findings.push(Status::Problem.finding(concern.with_short_name(names).to_string(), concern.fix()));
            }
            ConcernKind::WriteRefused { .. } | ConcernKind::CapacityOwed { .. } => {}
        }
    }
    let names = some_of(capture.groups.iter().map(|group| names.short(&group.name)));
    or_ok(findings, format!("{} found, and no node is outside them: {names}", counted(capture.groups.len(), "group")))
}

fn warning_of(concern: &Concern, review: &Review) -> Finding {
    Status::Warning.finding(concern.with_short_name(&review.report.group_names).to_string(), concern.fix())
}

fn discovery_fix(settings: &CloudSettings) -> String {
    let tags = settings.discovery_tags.iter().map(|(key, value)| match value {
        Some(value) => format!("{key}={value}"),
        None => key.clone(),
    });
    let tags = Vec::from_iter(tags).join(" and ");
    let tags = if tags.is_empty() { "k8s.io/cluster-autoscaler/enabled" } else { &tags };
    format!("tag each group to scale with {tags}, or name it in --nodes")
}

/// Counts, for each group, the pending pods that only its size limit stands in the way of.
fn pods_waiting_by_group(review: &Review) -> Vec<usize> {
    let mut counts = vec![0; review.report.groups.len()];
    for no_scale_up in &review.report.no_scale_ups {
        let Some(pod) = no_scale_up.pods.first().and_then(|pod| review.cluster.pod(pod.uid)) else { continue };
        let verdicts = review.explainer().explain_pod_with(pod, Some(no_scale_up)).groups;
        for (count, verdict) in counts.iter_mut().zip(verdicts) {
            if matches!(&verdict.obstacles[..], [only] if only.cause == Cause::Quota) {
                *count += no_scale_up.pods.len();
            }
        }
    }
    counts
}

/// Finds the groups that cannot grow: those that are full, in backoff, unhealthy, or unable to launch.
pub(super) fn capacity(capture: &Capture, review: &Review) -> Vec<Finding> {
    let report = &review.report;
    let mut findings = Vec::new();
    for (group, pods) in report.groups.iter().zip(pods_waiting_by_group(review)) {
        let name = report.group_names.short(&group.name);
        let fix = review.cluster.provider().words.fix_maximum;
        let raised =
            report.dry_run.raises.iter().find(|raise| raise.group == group.name).map_or(group.target, |raise| raise.to);
        let verb = if group.target >= group.max { "is at" } else { "is about to reach" };
        let full = format!("group {name} {verb} its maximum size of {}", group.max);
        if raised >= group.max && pods > 0 {
            findings
                .push(Status::Problem.finding(format!("{full}, with {} waiting for it", counted(pods, "pod")), fix));
        } else if raised >= group.max {
            findings.push(Status::Warning.finding(full, fix));
        }
        if let Some(obstacle) = review.explainer().backoff_of(group) {
            findings.push(Status::Problem.finding(format!("group {name}: {}", obstacle.message), obstacle.fix));
        }
        if !group.healthy {
            let message = format!(
                "group {name} may not grow, with {} of {} nodes unready",
                group.nodes.unready,
                group.nodes.registered()
            );
            findings.push(Status::Problem.finding(message, "repair or terminate those nodes"));
        }
    }
    let owed = report.concerns.iter().filter(|concern| matches!(concern.kind, ConcernKind::CapacityOwed { .. }));
    findings.extend(owed.map(|concern| warning_of(concern, review)));
    for group in &capture.groups {
        if let Some(why) = &group.cannot_launch {
            let message = format!("group {} cannot launch, as {why}", report.group_names.short(&group.name));
            findings.push(Status::Problem.finding(message, "let it launch again"));
        }
    }
    if let Some(halt) = report.halt {
        findings.push(Status::Problem.finding(format!("nothing is scaled: {halt}"), "repair the unready nodes"));
    }
    or_ok(findings, "every group is below its maximum size, and can launch")
}

/// Finds the writes to the cloud that the running Tideline has refused lately, or that this scan would refuse.
pub(super) fn writes(review: &Review) -> Vec<Finding> {
    let refused =
        review.report.concerns.iter().filter(|concern| matches!(concern.kind, ConcernKind::WriteRefused { .. }));
    let findings = refused.map(|concern| warning_of(concern, review));
    or_ok(findings.collect(), "no write to a group has been refused in the last hour")
}

/// Finds the groups of which the provider cannot remove a chosen node.
pub(super) fn scale_down(capture: &Capture, review: &Review) -> Vec<Finding> {
    let findings = capture.groups.iter().filter_map(|group| {
        let blocker = review.planner.scale_down_blocker(&group.name)?;
        let name = review.report.group_names.short(&group.name);
        Some(Status::Warning.finding(format!("group {name} is not scaled down, as {}", blocker.cause), blocker.fix))
    });
    or_ok(findings.collect(), "a chosen node can be removed from every group")
}

/// Finds the groups in which AZRebalance may terminate nodes.
pub(super) fn rebalancing(capture: &Capture, review: &Review) -> Vec<Finding> {
    let findings = capture.groups.iter().filter(|group| group.rebalances_zones).map(|group| {
        let name = review.report.group_names.short(&group.name);
        if capture.cloud.details.get(&group.name).is_some_and(|details| details.drains_its_nodes) {
            let message = format!(
                "group {name} spans zones, and EKS drains a node for up to 15 minutes before AZRebalance terminates it; \
                 leave that process on, as upgrades rely on it"
            );
            return Status::Ok.finding(message, "");
        }
        let full_name = shlex::try_quote(&group.name).unwrap_or_default();
        Status::Warning.finding(
            format!(
                "group {name} spans zones with AZRebalance active, so AWS may terminate its nodes without a drain"
            ),
            format!(
                "aws autoscaling suspend-processes --auto-scaling-group-name={full_name} --scaling-processes AZRebalance"
            ),
        )
    });
    or_ok(findings.collect(), "no group spans zones with AZRebalance active")
}
