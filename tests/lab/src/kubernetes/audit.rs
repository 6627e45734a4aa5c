//! What service accounts asked of the API server, from its audit log.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub at: Timestamp,
    /// The service account's name.
    pub account: String,
    pub verb: String,
    /// The resource as RBAC spells it, such as `nodes` or `pods/eviction`.
    pub resource: String,
    pub name: String,
    pub status: u64,
}

impl ApiRequest {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
    })
}

pub(super) fn parse(log: &str) -> Vec<ApiRequest> {
    // The last line may still be being written.
    let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries
        .map(|entry| {
            let text = |pointer| entry.pointer(pointer).and_then(Value::as_str);
            let resource = [text("/objectRef/resource").or(text("/requestURI")), text("/objectRef/subresource")];
            ApiRequest {
                at: text("/requestReceivedTimestamp").and_then(|at| at.parse().ok()).unwrap_or_default(),
                account: text("/user/username").and_then(|user| user.rsplit(':').next()).unwrap_or_default().into(),
                verb: text("/verb").unwrap_or_default().into(),
                resource: resource.into_iter().flatten().collect::<Vec<_>>().join("/"),
                name: text("/objectRef/name").unwrap_or_default().into(),
                status: entry["responseStatus"]["code"].as_u64().unwrap_or_default(),
            }
        })
        .collect()
}
