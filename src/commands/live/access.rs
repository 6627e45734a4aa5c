//! `doctor`'s checks of RBAC permissions, and of access to the cloud.

use http::Method;
use serde_json::{Value, json};
use tideline_core::model::{Kind, RESOURCES, Resource};
use tideline_input::capture::{Autoscaler, Capture};
use tideline_input::settings::{Provider, Settings};

use crate::client::capture::Access;
use crate::client::{Api, ApiError, RequestClass};
use crate::commands::doctor::AccessChecks;
use crate::commands::doctor::finding::{Finding, Status, or_ok, skipped};

/// A status subresource that the controller writes.
struct StatusWrite {
    kind: Kind,
    subresource: &'static str,
    /// What is lost if the controller may not write it.
    loss: &'static str,
}

const STATUS_WRITES: [StatusWrite; 4] = [
    StatusWrite { kind: Kind::NodeOverlay, subresource: "nodeoverlays/status", loss: "overlays get no conditions" },
    StatusWrite {
        kind: Kind::ProvisioningRequest,
        subresource: "provisioningrequests/status",
        loss: "no request is answered",
    },
    StatusWrite { kind: Kind::CapacityBuffer, subresource: "capacitybuffers/status", loss: "buffers get no status" },
    StatusWrite { kind: Kind::CapacityQuota, subresource: "capacityquotas/status", loss: "quotas get no status" },
];

/// An RBAC permission that the controller needs on one resource.
#[derive(Clone, Copy, Default)]
pub(super) struct Permission<'s> {
    pub verbs: &'static [&'static str],
    pub group: &'s str,
    pub resource: &'static str,
    pub namespace: &'s str,
    pub name: &'s str,
    /// What is lost without it. `None` if it is required.
    pub loss_if_denied: Option<&'static str>,
}

/// Checks what the controller may do in the cluster and in the cloud.
pub(super) async fn check(access: &Access, capture: &Capture, settings: &Settings) -> AccessChecks {
    AccessChecks {
        rbac: rbac(access, capture, settings).await,
        cloud: match settings.cloud.provider {
            Provider::Aws if settings.cloud.names_groups() => iam(access, settings),
            Provider::Aws => skipped("no group is named"),
            Provider::ClusterApi | Provider::ExternalGrpc => provider(access, capture, settings).await,
        },
        cloud_error: access.cloud_error.clone(),
    }
}

fn required_permissions<'s>(settings: &'s Settings, access: &Access) -> Vec<Permission<'s>> {
    let controller = &settings.controller;
    let namespace = controller.namespace.as_str();
    let need = |verbs, resource| Permission { verbs, resource, ..Permission::default() };
    let watched = RESOURCES.iter().filter(|resource| access.reads(resource, settings)).map(|resource| Permission {
        group: resource.api_group(),
        namespace: if resource.own_config_map().is_some() { namespace } else { "" },
        name: resource.own_config_map().unwrap_or_default(),
        loss_if_denied: resource.loss_if_denied,
        ..need(&["list", "watch"], resource.plural)
    });
    let mut needs = Vec::from_iter(watched);
    if settings.planner.dry_run {
        return needs;
    }
    let events = Permission { loss_if_denied: Some("no events are recorded"), ..need(&["create", "patch"], "events") };
    needs.extend([need(&["get", "update"], "nodes"), need(&["create"], "pods/eviction"), events]);
    if settings.planner.drainability.surge_timeout.is_some() {
        let surge = [
            need(&["get", "create", "update", "delete"], "pods"),
            Permission { group: "apps", ..need(&["get"], "replicasets") },
            Permission { group: "apps", ..need(&["get"], "deployments") },
        ];
        let loss_if_denied = Some("--surge-lone-replicas works only in namespaces that grant it");
        needs.extend(surge.map(|need| Permission { loss_if_denied, ..need }));
    }
    if settings.planner.exit_order.sets_deletion_costs {
        let loss_if_denied = Some("--pod-deletion-cost works only in namespaces that grant it");
        needs.push(Permission { loss_if_denied, ..need(&["get", "patch"], "pods") });
    }
    for write in STATUS_WRITES.iter().filter(|write| settings.planner.watches(write.kind)) {
        let resource = Resource::of(write.kind);
        let pair = [need(&["get"], resource.plural), need(&["update"], write.subresource)];
        needs.extend(pair.map(|need| Permission {
            group: resource.api_group(),
            loss_if_denied: Some(write.loss),
            ..need
        }));
    }
    let lease = controller.lease.as_ref().map(|lease| Permission {
        group: "coordination.k8s.io",
        namespace,
        name: &lease.name,
        ..need(&["get", "update"], "leases")
    });
    let status = controller.status_config_map.as_ref().map(|name| {
        let loss_if_denied = Some("no status is published, and a restart loses the timers");
        Permission { namespace, name, loss_if_denied, ..need(&["get", "update"], "configmaps") }
    });
    // RBAC cannot restrict a creation by name.
    needs.extend(
        lease.into_iter().chain(status).flat_map(|own| [own, Permission { verbs: &["create"], name: "", ..own }]),
    );
    needs
}

/// Checks the running autoscaler's ServiceAccount if the user may ask about it, and otherwise the user.
async fn rbac(access: &Access, capture: &Capture, settings: &Settings) -> Vec<Finding> {
    let needs = required_permissions(settings, access);
    let mut findings = Vec::new();
    if let Some(autoscaler) = &capture.autoscaler {
        let who = account_of(autoscaler);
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

pub(super) fn account_of(autoscaler: &Autoscaler) -> String {
    format!("ServiceAccount {}/{}", autoscaler.key.namespace, autoscaler.service_account)
}

/// Reports the kinds that this run could not list. An optional kind counts only if the cluster does not have it.
fn unreadable(access: &Access) -> impl Iterator<Item = Finding> {
    let reported =
        access.unreadable.iter().filter(|(resource, error)| resource.loss_if_denied.is_none() || error.is(404));
    reported.map(|(resource, error)| {
        let status = if resource.loss_if_denied.is_none() { Status::Problem } else { Status::Warning };
        let message = format!("cannot list {}, so the other checks may be wrong: {error}", resource.plural);
        let fix = if error.is(404) { "install its definition" } else { "run this as a user who may list them" };
        status.finding(message, fix)
    })
}

/// Asks the API server about each permission. Without a `subject`, it asks about the current user.
pub(super) async fn review(
    api: &Api,
    subject: Option<&Autoscaler>,
    who: &str,
    needs: &[Permission<'_>],
) -> Result<Vec<Finding>, ApiError> {
    let mut findings = Vec::new();
    for need in needs {
        let mut lacking = Vec::new();
        for verb in need.verbs {
            if !is_allowed(api, subject, need, verb).await? {
                lacking.push(*verb);
            }
        }
        if lacking.is_empty() {
            continue;
        }
        let Permission { group, resource, namespace, name, loss_if_denied, .. } = need;
        let what = [*resource, *name].join(" ");
        let (place, role) =
            if namespace.is_empty() { (String::new(), "ClusterRole") } else { (format!(" in {namespace}"), "Role") };
        let loss = loss_if_denied.map(|loss| format!(", so {loss}")).unwrap_or_default();
        let status = if loss_if_denied.is_none() { Status::Problem } else { Status::Warning };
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

/// Reports the provider's own checks, or why it could not be read.
#[cfg_attr(not(feature = "clusterapi"), expect(unused_variables))]
async fn provider(access: &Access, capture: &Capture, settings: &Settings) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(error) = &access.cloud_error {
        let fix = settings.planner.provider.words.fix_failed_read;
        findings.push(Status::Problem.finding(format!("cannot read the node groups: {error}"), fix));
    }
    for check in &access.provider_checks {
        let status = if check.fix.is_some() { Status::Warning } else { Status::Ok };
        findings.push(status.finding(&check.message, check.fix.clone().unwrap_or_default()));
    }
    #[cfg(feature = "clusterapi")]
    if settings.cloud.provider == Provider::ClusterApi {
        findings.extend(super::management_access::check(access, capture, settings).await);
    }
    findings
}

/// Reports the calls to the cloud that were denied while the input was read.
fn iam(access: &Access, settings: &Settings) -> Vec<Finding> {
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
            "GetSpotPlacementScores" => ("ec2", "--spot-risk uses no placement scores"),
            "GetProducts" => ("pricing", "built-in prices stand in"),
            "DescribeNodegroup" => {
                ("eks", "a managed node group's upgrades go unseen, and its labels and taints are not known from zero")
            }
            _ => ("ec2", "new nodes are predicted less well"),
        };
        let policy = match call.as_str() {
            "DescribeInstanceRefreshes" | "DescribeSpotPriceHistory" | "GetProducts" => "iam-policy-cost.json",
            "GetSpotPlacementScores" => "iam-policy-ahead.json",
            _ => "iam-policy.json",
        };
        Status::Warning.finding(
            format!("{service}:{call} is denied, so {loss}"),
            format!("allow {service}:{call}, as deploy/{policy} does"),
        )
    });
    let mut findings = or_ok(denied.collect(), "these AWS credentials may make every read that Tideline needs");
    let launch = if settings.planner.ahead.launches_in_zone { ", LaunchInstances" } else { "" };
    let writes = format!("autoscaling:SetDesiredCapacity{launch} and TerminateInstanceInAutoScalingGroup");
    findings.push(Status::Skipped.finding(format!("{writes} cannot be tried without effect"), ""));
    findings
}
