//! Whether the groups are found, and can grow and shrink.

use tideline_core::explain::{Cause, Explainer};
use tideline_core::planner::{ConcernKind, Machine};
use tideline_core::text::{counted, some_of};
use tideline_input::capture::{Capture, Review};
use tideline_input::settings::CloudSettings;

use super::{Finding, Status, or_ok};

pub(super) fn discovery(capture: &Capture, review: &Review, settings: &CloudSettings) -> Vec<Finding> {
    let tag =
        |(key, value): &(String, Option<String>)| value.as_ref().map_or(key.clone(), |value| format!("{key}={value}"));
    let tags = Some(Vec::from_iter(settings.discovery_tags.iter().map(tag)).join(" and ")).filter(|it| !it.is_empty());
    let tags = tags.as_deref().unwrap_or("k8s.io/cluster-autoscaler/enabled");
    let fix = format!("tag each group to scale with {tags}, or name it in --nodes");
    let mut findings = Vec::new();
    let absent = settings.named_groups.iter().filter(|named| capture.groups.iter().all(|it| it.name != named.name));
    findings.extend(absent.map(|named| {
        Status::Problem.finding(
            format!("--nodes names {}, and there is no such group", named.name),
            "check the name and AWS_REGION",
        )
    }));
    if capture.groups.is_empty() {
        findings.push(Status::Problem.finding("no group is managed", &fix));
    }
    if !capture.other_groups.is_empty() {
        let names = capture.other_groups.join(", ");
        findings.push(
            Status::Warning.finding(format!("these groups lack the discovery tags, and are not scaled: {names}"), &fix),
        );
    }
    let nodes = review.cluster.nodes().map(|(_, node)| node).filter(|node| Machine::of(node) != Machine::Elsewhere);
    let unmatched = Vec::from_iter(nodes.filter(|node| review.planner.membership(&node.instance).is_none()));
    let (without_instance, unmatched): (Vec<_>, Vec<_>) =
        unmatched.into_iter().partition(|node| Machine::of(node) == Machine::Unknown);
    let listed = |nodes: &[&std::sync::Arc<tideline_core::model::Node>]| {
        format!("{} ({})", counted(nodes.len(), "node"), some_of(nodes.iter().map(|it| &it.name)))
    };
    if !unmatched.is_empty() && !capture.groups.is_empty() {
        findings.push(
            Status::Warning.finding(
                format!("no managed group has {}", listed(&unmatched)),
                format!("if that is not meant, {fix}"),
            ),
        );
    }
    if !without_instance.is_empty() {
        let message = format!(
            "the spec.providerID of {} names no EC2 instance, so Tideline removes neither those nodes nor any instance \
             that could be theirs",
            listed(&without_instance)
        );
        findings.push(Status::Warning.finding(
            message,
            "run the AWS cloud controller manager, or give the kubelet --provider-id=aws:///ZONE/INSTANCE_ID",
        ));
    }
    for concern in &review.report.concerns {
        match concern.kind {
            ConcernKind::OtherCluster(_) | ConcernKind::NeverJoined { .. } => {
                findings.push(Status::Warning.finding(concern.to_string(), concern.fix()));
            }
            ConcernKind::WriteRefused { .. } | ConcernKind::CapacityOwed { .. } => {}
        }
    }
    let names = some_of(capture.groups.iter().map(|group| &group.name));
    or_ok(findings, format!("{} found, and no node is outside them: {names}", counted(capture.groups.len(), "group")))
}

pub(super) fn capacity(capture: &Capture, review: &Review) -> Vec<Finding> {
    let (report, mut findings) = (&review.report, Vec::new());
    let mut waiting_pods = vec![0; report.groups.len()];
    for no_scale_up in &report.unhelped {
        let Some(pod) = no_scale_up.pods.first().and_then(|pod| review.cluster.pod(pod.uid)) else { continue };
        let verdicts = review.explainer().explain_as_one_of(pod, Some(no_scale_up)).groups;
        for (pods, verdict) in waiting_pods.iter_mut().zip(verdicts) {
            let is_only_full = matches!(&verdict.obstacles[..], [only] if only.cause == Cause::Quota);
            *pods += if is_only_full { no_scale_up.pods.len() } else { 0 };
        }
    }
    for (group, pods) in report.groups.iter().zip(waiting_pods) {
        let (name, fix) = (&group.name, "raise its MaxSize, and its bound in --nodes if it has one");
        let raised =
            report.dry_run.raises.iter().find(|raise| raise.group == *name).map_or(group.target, |raise| raise.to);
        let stands = if group.target >= group.max { "is at" } else { "is about to reach" };
        let full = format!("group {name} {stands} its maximum size of {}", group.max);
        if raised >= group.max && pods > 0 {
            findings
                .push(Status::Problem.finding(format!("{full}, with {} waiting for it", counted(pods, "pod")), fix));
        } else if raised >= group.max {
            findings.push(Status::Warning.finding(full, fix));
        }
        if let Some(obstacle) = group.backoff.as_ref().map(|(failure, until)| Explainer::paused(failure, *until)) {
            findings.push(Status::Problem.finding(format!("group {name}: {}", obstacle.message), obstacle.fix));
        }
        if !group.healthy {
            let message = format!(
                "group {name} may not grow, with {} of {} nodes unready",
                group.nodes.unready,
                group.nodes.registered()
            );
            findings.push(Status::Problem.finding(message, "mend or terminate those nodes"));
        }
    }
    let owed = report.concerns.iter().filter(|concern| matches!(concern.kind, ConcernKind::CapacityOwed { .. }));
    findings.extend(owed.map(|concern| Status::Warning.finding(concern.to_string(), concern.fix())));
    findings.extend(capture.groups.iter().filter_map(|group| {
        Some(Status::Problem.finding(
            format!("group {} cannot launch, as {}", group.name, group.cannot_launch.as_ref()?),
            "let it launch again",
        ))
    }));
    findings.extend(
        report.halt.map(|halt| Status::Problem.finding(format!("nothing is scaled: {halt}"), "mend the unready nodes")),
    );
    or_ok(findings, "every group is below its maximum size, and can launch")
}

/// The writes that the running Tideline has refused lately, or that this scan would.
pub(super) fn writes(review: &Review) -> Vec<Finding> {
    let refused =
        review.report.concerns.iter().filter(|concern| matches!(concern.kind, ConcernKind::WriteRefused { .. }));
    let findings = refused.map(|concern| Status::Warning.finding(concern.to_string(), concern.fix()));
    or_ok(findings.collect(), "no write to a group has been refused in the last hour")
}

pub(super) fn rebalancing(capture: &Capture) -> Vec<Finding> {
    let findings = capture.groups.iter().filter(|group| group.rebalances_zones).map(|group| {
        if capture.cloud.details.get(&group.name).is_some_and(|details| details.drains_its_nodes) {
            let message = format!(
                "group {} spans zones, and EKS drains a node for up to 15 minutes before AZRebalance terminates it; \
                 leave that process on, as upgrades rely on it",
                group.name
            );
            return Status::Ok.finding(message, "");
        }
        let name = shlex::try_quote(&group.name).unwrap_or_default();
        Status::Warning.finding(
            format!(
                "group {} spans zones with AZRebalance active, so AWS may terminate its nodes without a drain",
                group.name
            ),
            format!(
                "aws autoscaling suspend-processes --auto-scaling-group-name={name} --scaling-processes AZRebalance"
            ),
        )
    });
    or_ok(findings.collect(), "no group spans zones with AZRebalance active")
}
