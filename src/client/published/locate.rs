//! Finds the autoscaler's status ConfigMap without listing the cluster's pods, which would take seconds.
//!
//! A tenant can make a ConfigMap of the same name. So one counts only in the namespace that the user gave, in
//! `kube-system`, or beside an autoscaler whose ServiceAccount may update nodes.

use anyhow::{Result, bail};
use tideline_core::text::some_of;
use tideline_input::capture::{Autoscaler, Capture, object_from_server};
use tideline_input::flags::Invocation;

use super::Published;
use crate::client::trust::review_candidates;
use crate::client::{Api, ApiError};

/// At most this many other namespaces are looked into, however many have a ConfigMap of the name.
const MAX_NAMESPACES: usize = 10;

/// Returns the first ConfigMap that a Tideline keeps up to date, or else the one that was written last.
pub(super) async fn locate(api: &Api, invocation: &Invocation) -> Result<Published> {
    let settings = &invocation.settings.controller;
    let usual = Published::read(api, settings).await?;
    if usual.absence().is_none() {
        return Ok(usual);
    }
    let mut found = Vec::from_iter(beside_an_autoscaler(api, &settings.namespace, invocation).await?);
    let is_named = invocation.is_given("namespace");
    let mut untrusted = Vec::new();
    if !is_named && found.iter().all(|published| published.absence().is_some()) {
        for namespace in other_namespaces(api, invocation).await {
            match beside_an_autoscaler(api, &namespace, invocation).await? {
                Some(published) => found.push(published),
                None => untrusted.push(namespace),
            }
        }
    }
    if usual.map.is_some() || (is_named && found.is_empty()) {
        found.push(usual);
    }

    let at_work = Vec::from_iter(found.iter().filter(|it| it.absence().is_none()).map(|it| &it.namespace));
    if at_work.len() > 1 {
        bail!("Tideline runs in the namespaces {}; choose one with --namespace", some_of(at_work.iter()));
    }
    let doubt = (!untrusted.is_empty()).then(|| {
        format!(
            "there is a status ConfigMap in {}, but any tenant can make one; if it is the autoscaler's, give its \
             namespace with --namespace",
            some_of(untrusted.iter())
        )
    });
    match (found.into_iter().max_by_key(|it| (it.absence().is_none(), it.written_at())), doubt) {
        (Some(best), _) if best.absence().is_none() => Ok(best),
        (Some(best), doubt) => Ok(Published { notes: Vec::from_iter(doubt), ..best }),
        (None, Some(doubt)) => bail!("no autoscaler was found in {}; {doubt}", settings.namespace),
        (None, None) => bail!(
            "no autoscaler was found in {}; give --namespace if it runs elsewhere, and --status-config-map-name if it \
             has that flag",
            settings.namespace
        ),
    }
}

/// Reads the ConfigMap that the flags of a trusted autoscaler in this namespace name, if there is such an autoscaler.
async fn beside_an_autoscaler(api: &Api, namespace: &str, invocation: &Invocation) -> Result<Option<Published>> {
    // A namespace has few Deployments, and `kube-system` may have thousands of pods.
    let mut capture = Capture::default();
    for path in
        [format!("/apis/apps/v1/namespaces/{namespace}/deployments"), format!("/api/v1/namespaces/{namespace}/pods")]
    {
        if capture.candidates.is_empty() {
            capture.candidates = list(api, &path, "", Autoscaler::candidate_in).await.unwrap_or_default();
        }
    }
    review_candidates(&mut capture, api, invocation).await;
    let mut settings = capture.adopt_flags(invocation).settings.controller;
    if capture.autoscaler.is_none() {
        return Ok(None);
    }
    // The flag may be a variable that only the pod can resolve, and the ConfigMap was seen in this namespace.
    if namespace != invocation.settings.controller.namespace {
        settings.namespace = namespace.into();
    }
    Published::read(api, &settings).await.map(Some)
}

/// The other namespaces that have a ConfigMap of the status's name. It is empty if the user may not list them.
async fn other_namespaces(api: &Api, invocation: &Invocation) -> Vec<String> {
    let settings = &invocation.settings.controller;
    let Some(name) = &settings.status_config_map else { return Vec::new() };
    let filter = format!("metadata.name={name},metadata.namespace!={}", settings.namespace);
    let namespace_of = |map: &serde_json::Value| map["metadata"]["namespace"].as_str().map(String::from);
    let mut namespaces = list(api, "/api/v1/configmaps", &filter, namespace_of).await.unwrap_or_default();
    namespaces.truncate(MAX_NAMESPACES);
    namespaces
}

async fn list<T>(
    api: &Api,
    path: &str,
    filter: &str,
    pick: impl Fn(&serde_json::Value) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let mut picked = Vec::new();
    let mut listing = api.list(path, filter);
    while let Some(items) = listing.next().await? {
        picked.extend(items.into_iter().filter_map(|item| pick(&object_from_server(item))));
    }
    Ok(picked)
}
