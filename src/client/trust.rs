//! Asks the API server whether a pod that looks like the autoscaler can be trusted to be it.

use std::collections::BTreeSet;

use http::Method;
use serde_json::{Value, json};
use tideline_input::capture::{Autoscaler, Capture, Trust};
use tideline_input::flags::Invocation;

use super::{Api, RequestClass};

/// At most this many ServiceAccounts are asked about, however many pods look like an autoscaler.
const MAX_ACCESS_REVIEWS: usize = 20;

/// Asks whether a ServiceAccount may update nodes. The answer is also false if the user may not ask.
async fn may_update_nodes(api: &Api, namespace: &str, service_account: &str) -> bool {
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": format!("system:serviceaccount:{namespace}:{service_account}"),
        "resourceAttributes": {"verb": "update", "resource": "nodes"},
    }});
    let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    let answer = api.write::<Value>(RequestClass::Action, Method::POST, path, &review).await;
    answer.is_ok_and(|answer| answer["status"]["allowed"] == true)
}

pub(super) fn has_trusted_autoscaler(capture: &Capture, invocation: &Invocation) -> bool {
    capture.candidates.iter().any(|candidate| candidate.is_running() && candidate.trust(invocation).is_some())
}

/// Finds an autoscaler that is installed in a namespace of its own, by a permission that no tenant has.
pub(super) async fn review_candidates(capture: &mut Capture, api: &Api, invocation: &Invocation) {
    if has_trusted_autoscaler(capture, invocation) {
        return;
    }
    let account_of = |candidate: &Autoscaler| (candidate.key.namespace.clone(), candidate.service_account.clone());
    let unknown = capture.candidates.iter().filter(|candidate| candidate.trust(invocation).is_none());
    for account in BTreeSet::from_iter(unknown.map(account_of)).into_iter().take(MAX_ACCESS_REVIEWS) {
        if may_update_nodes(api, &account.0, &account.1).await {
            for candidate in capture.candidates.iter_mut().filter(|candidate| account_of(candidate) == account) {
                candidate.other_trust = Some(Trust::UpdatesNodes);
            }
        }
    }
}
