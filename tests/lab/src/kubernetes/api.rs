//! The Kubernetes API as an administrator, in paths and JSON.

use http::{Method, Request, StatusCode};
use serde_json::Value;

use crate::web::{Client, Reply};

pub(super) const ADMIN_TOKEN: &str = "lab-admin";

/// Every method but [`Api::request`] and [`Api::download`] panics unless the server agrees.
#[derive(Clone)]
pub struct Api(pub(super) Client);

impl Api {
    /// Returns whatever the server answers, and fails only if it does not. `PATCH` is a JSON merge patch.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Reply, String> {
        let media_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        self.send(ADMIN_TOKEN, method, path, media_type, body)
    }

    /// Whether the server still takes this token as proof of who is calling.
    #[track_caller]
    pub fn accepts(&self, token: &str) -> bool {
        let reply = self.send(token, "GET", "/api", "application/json", None).expect("the API server answers");
        reply.status != StatusCode::UNAUTHORIZED
    }

    fn send(
        &self,
        token: &str,
        method: &str,
        path: &str,
        media_type: &str,
        body: Option<&Value>,
    ) -> Result<Reply, String> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("authorization", format!("Bearer {token}"))
            .header("content-type", media_type)
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        self.0.send(request.expect("the method and path are valid"))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        agreed(path, self.request("GET", path, None))
    }

    /// Returns the body of whatever the server answers, when it is asked for this media type.
    #[track_caller]
    pub fn download(&self, path: &str, media_type: &str) -> Vec<u8> {
        let request = Request::get(path).header("authorization", format!("Bearer {ADMIN_TOKEN}"));
        let request = request.header("accept", media_type).body(Vec::new()).expect("the path is valid");
        self.0.send_for_bytes(request).expect("the API server answers").1
    }

    /// Like [`Api::get`], for an object that may not exist.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        match self.request("GET", path, None) {
            Ok(reply) if reply.status == StatusCode::NOT_FOUND => None,
            reply => Some(agreed(path, reply)),
        }
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        match self.get(path)["items"].take() {
            Value::Array(items) => items,
            _ => panic!("{path} is not a list"),
        }
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: &Value) -> Value {
        agreed(collection, self.request("POST", collection, Some(object)))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, merge_patch: &Value) -> Value {
        agreed(path, self.request("PATCH", path, Some(merge_patch)))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        agreed(path, self.request("DELETE", path, None));
    }

    /// Creates or updates a manifest's object, as `kubectl apply --server-side` does. Unknown fields are refused.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        let path = format!("{}?fieldManager=lab&force=true&fieldValidation=Strict", self.path_of(object));
        agreed(&path, self.send(ADMIN_TOKEN, "PATCH", &path, "application/apply-patch+yaml", Some(object)))
    }

    #[track_caller]
    fn path_of(&self, object: &Value) -> String {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let (Some(version), Some(name)) = (text("/apiVersion"), text("/metadata/name")) else {
            panic!("an object needs an apiVersion and a name: {object}");
        };
        let root = if version == "v1" { "/api/v1".to_owned() } else { format!("/apis/{version}") };
        let served = self.get(&root);
        let (plural, namespaced) = (served["resources"].as_array().into_iter().flatten())
            .filter(|resource| resource["kind"] == object["kind"])
            .filter_map(|resource| Some((resource["name"].as_str()?, resource["namespaced"] == true)))
            .find(|(plural, _)| !plural.contains('/'))
            .unwrap_or_else(|| panic!("{version} has no kind {}", object["kind"]));
        if namespaced {
            format!("{root}/namespaces/{}/{plural}/{name}", text("/metadata/namespace").unwrap_or("default"))
        } else {
            format!("{root}/{plural}/{name}")
        }
    }
}

#[track_caller]
fn agreed(path: &str, reply: Result<Reply, String>) -> Value {
    match reply {
        Ok(reply) if reply.status.is_success() => reply.json(),
        Ok(reply) => panic!("{path}: {} {}", reply.status, reply.body),
        Err(error) => panic!("{path}: {error}"),
    }
}
