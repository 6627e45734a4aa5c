//! `doctor`'s check of the permissions in Cluster API's management cluster.

use tideline_input::capture::{Autoscaler, Capture};
use tideline_input::settings::Settings;

use super::access::{Permission, account_of, review};
use crate::client::capture::Access;
use crate::commands::doctor::finding::{Finding, Status};

/// Checks the autoscaler's ServiceAccount if that is what it uses there, and otherwise this command's credentials.
pub(super) async fn check(access: &Access, capture: &Capture, settings: &Settings) -> Vec<Finding> {
    // Another finding says why there is no connection.
    let Ok(api) = access.api.management_cluster(settings).await else { return Vec::new() };
    let config = crate::cloud::cluster_api_config(&settings.cloud);
    let need = |verbs, resource, loss_if_denied| Permission {
        verbs,
        group: &config.api_group,
        resource,
        namespace: config.namespace().unwrap_or_default(),
        name: "",
        loss_if_denied,
    };
    let mut needs =
        Vec::from(["machines", "machinesets", "machinedeployments"].map(|kind| need(&["list"], kind, None)));
    if !settings.planner.dry_run {
        needs.extend([
            need(&["get", "update"], "machines", None),
            need(&["update"], "machinedeployments/scale", None),
            need(&["update"], "machinepools/scale", Some("no MachinePool is scaled")),
            need(&["get", "update"], "machinesets", Some("no MachineSet of its own is scaled")),
        ]);
    }
    let uses_its_account = |autoscaler: &&Autoscaler| {
        settings.cloud.cloud_config.is_none()
            && !autoscaler.has_flag("cloud-config")
            && !autoscaler.has_flag("kubeconfig")
    };
    let subject = capture.autoscaler.as_ref().filter(uses_its_account);
    let who = subject.map_or("the management cluster's user".into(), account_of);
    let unknown = |error| vec![Status::Skipped.finding(format!("cannot ask what {who} may do: {error}"), "")];
    review(&api, subject, &who, &needs).await.unwrap_or_else(unknown)
}
