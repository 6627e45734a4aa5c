//! Helpers with which tests build manifests and decode them.

use serde_json::{Map, Value, json};

use super::protobuf::schema::{self, Field, Type};
use super::wire::is_read_annotation;
use super::{Decoded, decode};
use crate::model::{Cluster, Kind, Object, Pod, RESOURCES, Resource};

pub fn resource_of(manifest: &Value) -> &'static Resource {
    RESOURCES.iter().find(|resource| manifest["kind"] == resource.name).expect("the kind is in the catalog")
}

/// Decodes a manifest. It panics if decoding fails, or if a snapshot or a protobuf list would lack a field that is read.
#[track_caller]
pub fn decoded(manifest: &Value) -> Decoded {
    let decoded = decode(resource_of(manifest).kind, manifest.to_string().as_bytes()).unwrap();
    assert_eq!(decoded.problem, None, "{manifest}");
    let parts =
        [("prune.rs", super::prune(decoded.kind, manifest)), ("schema.rs", within_schema(decoded.kind, manifest))];
    for (file, part) in parts {
        let from_part = decode(decoded.kind, part.to_string().as_bytes()).unwrap();
        assert_eq!(format!("{from_part:?}"), format!("{decoded:?}"), "{file} lacks a field of {manifest}");
    }
    decoded
}

/// Returns the part of an object that would be kept if it came as protobuf.
pub fn within_schema(kind: Kind, object: &Value) -> Value {
    fn keep_fields(fields: &[Field], message: &Value) -> Map<String, Value> {
        let keep = |(_, name, field_type): &Field| match (field_type, message.get(name)) {
            (Type::Inline(inner), _) => keep_fields(inner, message),
            (_, value) => Map::from_iter(value.map(|value| (name.to_string(), keep_value(field_type, value)))),
        };
        fields.iter().flat_map(keep).collect()
    }
    fn keep_value(value_type: &Type, value: &Value) -> Value {
        match (value_type, value) {
            (Type::Message(fields), Value::Object(_)) => keep_fields(fields, value).into(),
            (Type::List(item_type), Value::Array(items)) => {
                items.iter().map(|item| keep_value(item_type, item)).collect()
            }
            (Type::Annotations, Value::Object(all)) => {
                all.clone().into_iter().filter(|(key, _)| is_read_annotation(key)).collect()
            }
            _ => value.clone(),
        }
    }
    schema::of(kind).map_or_else(|| object.clone(), |fields| keep_fields(fields, object).into())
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
