//! RBAC and IAM.

use http::Method;
use serde_json::{Value, json};
use tideline_core::model::{Kind, RESOURCES, Resource};
use tideline_input::capture::{Autoscaler, Capture};
use tideline_input::settings::Settings;

use super::{Finding, Status, or_ok};
use crate::client::capture::Access;
use crate::client::{Api, ApiError, RequestClass};

/// The statuses that the controller writes, and what is lost if it may not.
const STATUSES: [(Kind, &str, &str); 4] = [
    (Kind::NodeOverlay, "nodeoverlays/status", "overlays get no conditions"),
    (Kind::ProvisioningRequest, "provisioningrequests/status", "no request is answered"),
    (Kind::CapacityBuffer, "capacitybuffers/status", "buffers get no status"),
    (Kind::CapacityQuota, "capacityquotas/status", "quotas get no status"),
];

/// What the controller does with one resource.
#[derive(Clone, Copy, Default)]
struct Permission<'s> {
    verbs: &'static [&'static str],
    group: &'static str,
    resource: &'static str,
    namespace: &'s str,
    name: &'s str,
    /// What is lost without it. `None` if it is required.
    without_it: Option<&'static str>,
}

fn needs<'s>(settings: &'s Settings, access: &Access) -> Vec<Permission<'s>> {
    let (controller, namespace) = (&settings.controller, settings.controller.namespace.as_str());
    let need = |verbs, resource| Permission { verbs, resource, ..Permission::default() };
    let watched = RESOURCES.iter().filter(|it| access.reads(it, settings)).map(|it| Permission {
        group: it.api_group(),
        namespace: if it.kind == Kind::Priorities { namespace } else { "" },
        name: if it.kind == Kind::Priorities { tideline_core::model::PRIORITIES_CONFIG_MAP } else { "" },
        without_it: it.without_it,
        ..need(&["list", "watch"], it.plural)
    });
    let mut needs = Vec::from_iter(watched);
    if settings.planner.dry_run {
        return needs;
    }
    let events = Permission { without_it: Some("no events are recorded"), ..need(&["create", "patch"], "events") };
    needs.extend([need(&["get", "update"], "nodes"), need(&["create"], "pods/eviction"), events]);
    let statuses = STATUSES.iter().filter(|(kind, ..)| settings.planner.watches(*kind));
    for (kind, subresource, loss) in statuses {
        let (of, without_it) = (Resource::of(*kind), Some(*loss));
        let pair = [need(&["get"], of.plural), need(&["update"], subresource)];
        needs.extend(pair.map(|need| Permission { group: of.api_group(), without_it, ..need }));
    }
    let lease = controller.lease.as_ref().map(|lease| Permission {
        group: "coordination.k8s.io",
        namespace,
        name: &lease.name,
        ..need(&["get", "update"], "leases")
    });
    let status = controller.status_config_map.as_ref().map(|name| {
        let without_it = Some("no status is published, and a restart loses the timers");
        Permission { namespace, name, without_it, ..need(&["get", "update"], "configmaps") }
    });
    // RBAC cannot restrict a creation by name.
    needs.extend(
        lease.into_iter().chain(status).flat_map(|own| [own, Permission { verbs: &["create"], name: "", ..own }]),
    );
    needs
}

/// Of the running autoscaler's ServiceAccount if we may ask about it, and otherwise of ourselves.
pub(super) async fn rbac(access: &Access, capture: &Capture, settings: &Settings) -> Vec<Finding> {
    let (needs, mut findings) = (needs(settings, access), Vec::new());
    if let Some(autoscaler) = &capture.autoscaler {
        let who = format!("ServiceAccount {}/{}", autoscaler.key.namespace, autoscaler.service_account);
        match review(&access.api, Some(autoscaler), &who, &needs).await {
            Ok(found) => return found.into_iter().chain(unreadable(access)).collect(),
            Err(error) => findings.push(Status::Skipped.finding(format!("cannot ask what {who} may do: {error}"), "")),
        }
    }
    match review(&access.api, None, "the current user", &needs).await {
        Ok(found) => findings.extend(found),
        Err(error) => {
            findings.push(Status::Skipped.finding(format!("cannot ask what the current user may do: {error}"), ""))
        }
    }
    findings.extend(unreadable(access));
    findings
}

fn unreadable(access: &Access) -> impl Iterator<Item = Finding> {
    access.unreadable.iter().filter(|(resource, error)| resource.without_it.is_none() || error.is(404)).map(
        |(resource, error)| {
            let message = format!("cannot list {}, so the other checks may be wrong: {error}", resource.plural);
            let fix = if error.is(404) { "install its definition" } else { "run this as a user who may list them" };
            if resource.without_it.is_none() { Status::Problem } else { Status::Warning }.finding(message, fix)
        },
    )
}

async fn review(
    api: &Api,
    subject: Option<&Autoscaler>,
    who: &str,
    needs: &[Permission<'_>],
) -> Result<Vec<Finding>, ApiError> {
    let mut findings = Vec::new();
    for need in needs {
        let mut lacking = Vec::new();
        for verb in need.verbs {
            lacking.extend((!is_allowed(api, subject, need, verb).await?).then_some(*verb));
        }
        if lacking.is_empty() {
            continue;
        }
        let Permission { group, resource, namespace, name, without_it, .. } = need;
        let what = [*resource, *name].join(" ");
        let (place, role) =
            if namespace.is_empty() { (String::new(), "ClusterRole") } else { (format!(" in {namespace}"), "Role") };
        let loss = without_it.map(|loss| format!(", so {loss}")).unwrap_or_default();
        let status = if without_it.is_none() { Status::Problem } else { Status::Warning };
        findings.push(status.finding(
            format!("{who} may not {} {}{place}{loss}", lacking.join(" or "), what.trim()),
            format!(
                "add to its {role}: {{apiGroups: [{group:?}], resources: [{resource}], verbs: [{}]}}",
                lacking.join(", ")
            ),
        ));
    }
    Ok(or_ok(findings, format!("{who} has every permission that Tideline needs")))
}

async fn is_allowed(
    api: &Api,
    subject: Option<&Autoscaler>,
    need: &Permission<'_>,
    verb: &str,
) -> Result<bool, ApiError> {
    let (resource, subresource) = need.resource.split_once('/').unwrap_or((need.resource, ""));
    let mut spec = json!({"resourceAttributes": {
        "verb": verb, "group": need.group, "resource": resource, "subresource": subresource,
        "namespace": need.namespace, "name": need.name,
    }});
    if let Some(Autoscaler { key, service_account, .. }) = subject {
        spec["user"] = format!("system:serviceaccount:{}:{service_account}", key.namespace).into();
        spec["groups"] = json!([
            "system:authenticated",
            "system:serviceaccounts",
            format!("system:serviceaccounts:{}", key.namespace)
        ]);
    }
    let path =
        format!("/apis/authorization.k8s.io/v1/{}subjectaccessreviews", if subject.is_some() { "" } else { "self" });
    let answer: Value = api.write(RequestClass::Action, Method::POST, &path, &json!({"spec": spec})).await?;
    Ok(answer["status"]["allowed"] == true)
}

pub(super) fn iam(access: &Access) -> Vec<Finding> {
    if let Some(error) = &access.cloud_error {
        let fix =
            "check the flags, AWS_REGION and the credentials, and that they have the policy in deploy/iam-policy.json";
        return vec![Status::Problem.finding(format!("cannot read the node groups: {error}"), fix)];
    }
    let denied = access.denied_calls.iter().map(|call| {
        let (service, loss) = match call.as_str() {
            "DescribeScalingActivities" => {
                ("autoscaling", "a failed launch is noticed only at --max-node-provision-time")
            }
            "DescribeInstanceRefreshes" => ("autoscaling", "recycling does not wait for an instance refresh"),
            "DescribeAutoScalingInstances" | "DescribeWarmPool" => ("autoscaling", "warm pools may go unseen"),
            "DescribeLaunchConfigurations" => ("autoscaling", "an empty group's next node cannot be predicted"),
            "DescribeLaunchTemplateVersions" => ("ec2", "an empty group's next node cannot be predicted"),
            "DescribeSpotPriceHistory" => ("ec2", "Spot prices are estimated"),
            "GetProducts" => ("pricing", "built-in prices stand in"),
            "DescribeNodegroup" => {
                ("eks", "a managed node group's upgrades go unseen, and its labels and taints are not known from zero")
            }
            _ => ("ec2", "new nodes are predicted less well"),
        };
        let policy = match call.as_str() {
            "DescribeInstanceRefreshes" | "DescribeSpotPriceHistory" | "GetProducts" => "iam-policy-cost.json",
            _ => "iam-policy.json",
        };
        Status::Warning.finding(
            format!("{service}:{call} is denied, so {loss}"),
            format!("allow {service}:{call}, as deploy/{policy} does"),
        )
    });
    let mut findings = or_ok(denied.collect(), "these AWS credentials may make every read that Tideline needs");
    let writes =
        "autoscaling:SetDesiredCapacity and TerminateInstanceInAutoScalingGroup cannot be tried without effect";
    findings.push(Status::Skipped.finding(writes, ""));
    findings
}
