//! Helpers with which tests build manifests and decode them.

use serde_json::{Value, json};

use super::{Decoded, decode};
use crate::model::{Cluster, Object, Pod, RESOURCES, Resource};

pub fn resource_of(manifest: &Value) -> &'static Resource {
    RESOURCES.iter().find(|resource| manifest["kind"] == resource.name).expect("the kind is in the catalog")
}

/// Decodes a manifest. It panics if decoding fails, or if pruning for a snapshot would lose a field that is read.
#[track_caller]
pub fn decoded(manifest: &Value) -> Decoded {
    let decoded = decode(resource_of(manifest).kind, manifest.to_string().as_bytes()).unwrap();
    assert_eq!(decoded.problem, None, "{manifest}");
    let pruned = decode(decoded.kind, super::prune(decoded.kind, manifest).to_string().as_bytes()).unwrap();
    assert_eq!(format!("{pruned:?}"), format!("{decoded:?}"), "pruning changes {manifest}");
    decoded
}

#[track_caller]
pub fn pod_of(manifest: &Value) -> Pod {
    match decoded(manifest).object {
        Some(Object::Pod(pod)) => pod,
        Some(Object::DaemonSet(set)) => set.pod,
        other => panic!("{manifest} became {other:?}"),
    }
}

pub fn cluster_of<'a>(manifests: impl IntoIterator<Item = &'a Value>) -> Cluster {
    let mut cluster = Cluster::default();
    for manifest in manifests {
        decoded(manifest).apply(&mut cluster);
    }
    cluster
}

/// Builds a manifest with these top-level fields. A namespaced object is in `shop` unless the fields say otherwise.
pub fn manifest(kind: &str, name: &str, mut fields: Value) -> Value {
    fields["kind"] = json!(kind);
    let resource = resource_of(&fields);
    fields["apiVersion"] = json!(resource.api_version);
    fields["metadata"]["name"] = json!(name);
    if resource.namespaced && fields["metadata"]["namespace"].is_null() {
        fields["metadata"]["namespace"] = json!("shop");
    }
    fields
}

/// Leaves out every field that is `null`.
pub fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(|field| *field = without_nulls(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_nulls(item.take())),
        _ => {}
    }
    value
}
