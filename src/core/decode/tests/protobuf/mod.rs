//! The protobuf reader against the JSON of a real API server, and against damaged copies of that server's lists.
//!
//! `TIDELINE_FUZZ_CASES` sets how many copies are tried.

mod objects;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tideline_lab::{Api, ControlPlane};

use crate::decode::decode;
use crate::decode::fixtures::{resource_of, within_schema};
use crate::decode::protobuf::schema::{self, Field, Type};
use crate::decode::protobuf::{ListReader, MEDIA_TYPE, Malformed, can_read, status_as_json};
use crate::model::random::{Random, setting};
use crate::model::{Kind, RESOURCES, Resource};

/// A list as the reader gives it.
#[derive(Debug, PartialEq)]
pub struct ReadList {
    metadata: Value,
    items: Vec<Value>,
}

#[test]
fn protobuf_reads_as_the_same_servers_json_does_and_damage_is_an_error() {
    let plane = ControlPlane::start();
    let api = plane.api();
    install(api);

    let mut unset = BTreeSet::new();
    for resource in RESOURCES.iter().filter(|resource| can_read(resource.kind)) {
        let list = assert_encodings_agree(api, resource.kind);
        find_unset_fields(resource.name, schema::of(resource.kind).unwrap(), &list.items, &mut unset);

        let bytes = api.download(&resource.path(None), MEDIA_TYPE);
        assert_chunks_do_not_matter(resource.kind, &bytes);
        assert_damage_is_survived(resource.kind, &bytes);
    }
    unset.retain(|field| !objects::UNSET_FIELDS.contains(&field.as_str()));
    assert!(unset.is_empty(), "no object sets these fields: {unset:?}");

    let first_page = read(Kind::Pod, &api.download("/api/v1/pods?limit=1", MEDIA_TYPE), 4096).unwrap();
    let token = first_page.metadata["continue"].as_str().unwrap();
    assert_eq!(api.list(&format!("/api/v1/pods?continue={token}")).len(), 2);

    let missing = status_as_json(&api.download("/api/v1/nodes/b", MEDIA_TYPE)).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&missing).unwrap(),
        json!({"message": "nodes \"b\" not found", "code": 404})
    );
}

#[test]
fn a_time_that_no_calendar_holds_costs_only_its_pod() {
    let record = |number: u8, content: &[u8]| [&[number << 3 | 2, content.len() as u8], content].concat();
    let far_future = [&[1 << 3][..], &[0xff; 8], &[0x0f]].concat();
    let metadata = [record(1, b"web\xff"), record(9, &far_future)].concat();
    let pod = [record(1, &metadata), record(2, &record(10, b"a"))].concat();
    let list = [record(1, &[]), record(2, &pod)].concat();

    let list = read(Kind::Pod, &[b"k8s\0", &record(2, &list)[..]].concat(), 4096).unwrap();
    let pod = decode(Kind::Pod, list.items[0].to_string().as_bytes()).unwrap();
    assert_eq!(pod.key.name, "web\u{fffd}");
    assert!(pod.problem.is_some() && pod.object.is_some(), "{pod:?}");
}

/// Lists a kind in both encodings at one resource version, and compares the fields and what is decoded from them.
pub fn assert_encodings_agree(api: &Api, kind: Kind) -> ReadList {
    let path = Resource::of(kind).path(None);
    let list = read(kind, &api.download(&path, MEDIA_TYPE), 4096).unwrap();
    let version = list.metadata["resourceVersion"].as_str().unwrap();
    let expected = api.list(&format!("{path}?resourceVersion={version}&resourceVersionMatch=Exact"));
    assert_eq!(list.items.len(), expected.len());
    for (ours, theirs) in list.items.iter().zip(&expected) {
        assert_eq!(without_defaults(ours), without_defaults(&within_schema(kind, theirs)));
        let decoded = |object: &Value| format!("{:?}", decode(kind, object.to_string().as_bytes()).unwrap());
        assert_eq!(decoded(ours), decoded(theirs));
    }
    list
}

fn install(api: &Api) {
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "shop"}}));
    for class in objects::classes() {
        api.apply(&class);
    }
    for mut object in objects::all() {
        let status = object.as_object_mut().unwrap().remove("status");
        let collection = resource_of(&object).path(object["metadata"]["namespace"].as_str());
        let path = format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap());
        api.create(&format!("{collection}?fieldValidation=Strict"), &object);
        if let Some(status) = status {
            api.patch(&format!("{path}/status"), &json!({"status": status}));
        }
        if object["metadata"]["finalizers"].is_array() {
            api.delete(&path);
        }
    }
}

/// Panics if the reader gives anything but JSON.
fn read(kind: Kind, bytes: &[u8], chunk_size: usize) -> Result<ReadList, Malformed> {
    let mut reader = ListReader::new(kind).unwrap();
    let mut items = Vec::new();
    for chunk in bytes.chunks(chunk_size) {
        items.extend(reader.feed(chunk)?.into_iter().map(|item| serde_json::from_slice::<Value>(item).unwrap()));
    }
    Ok(ReadList { metadata: serde_json::from_slice(reader.metadata()?).unwrap_or_default(), items })
}

fn assert_chunks_do_not_matter(kind: Kind, bytes: &[u8]) {
    let whole = read(kind, bytes, bytes.len());
    for chunk_size in [1, 2, 3, 7, 64, 1000] {
        assert_eq!(read(kind, bytes, chunk_size), whole);
    }
    for length in 0..bytes.len() {
        let cut = read(kind, &bytes[..length], 4096);
        assert!(cut.is_err() || cut == whole, "a list that ends after {length} bytes passes for a shorter one");
    }
}

fn assert_damage_is_survived(kind: Kind, bytes: &[u8]) {
    let cases = setting("TIDELINE_FUZZ_CASES", 2000);
    let mut refused = 0;
    for seed in 0..cases {
        let random = Random::new(seed);
        let mut damaged = bytes.to_vec();
        for _ in 0..=random.below(4) {
            let position = random.below(damaged.len());
            match random.below(5) {
                0 => drop(damaged.remove(position)),
                1 => damaged.insert(position, random.below(256) as u8),
                2 => drop(damaged.splice(position..position, [0xff; 9])),
                _ => damaged[position] = random.below(256) as u8,
            }
        }
        match read(kind, &damaged, 1 + random.below(2000)) {
            Ok(list) => list.items.iter().for_each(|item| drop(decode(kind, item.to_string().as_bytes()))),
            Err(Malformed) => refused += 1,
        }
    }
    assert!((1..cases).contains(&refused), "{refused} of {cases} damaged lists were refused");
}

/// Protobuf has a value for most fields that JSON leaves out.
fn without_defaults(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let is_default =
                |value: &Value| [Value::Null, json!(""), json!(0), json!(false), json!({})].contains(value);
            let fields = fields.iter().map(|(name, value)| (name, without_defaults(value)));
            fields.filter(|(_, value)| !is_default(value)).collect()
        }
        Value::Array(items) => items.iter().map(without_defaults).collect(),
        _ => value.clone(),
    }
}

/// Adds the path of each field that none of the messages sets, since its number could be wrong unnoticed.
fn find_unset_fields(path: &str, fields: &[Field], messages: &[Value], unset: &mut BTreeSet<String>) {
    for (_, name, field_type) in fields {
        let path_of_field = format!("{path}.{name}");
        let values = messages.iter().map(|message| message[*name].clone());
        let values =
            Vec::from_iter(values.filter(|value| ![Value::Null, json!(""), json!(0), json!(false)].contains(value)));
        match field_type {
            Type::Inline(inner) => find_unset_fields(path, inner, messages, unset),
            _ if values.is_empty() => drop(unset.insert(path_of_field)),
            Type::Message(inner) => find_unset_fields(&path_of_field, inner, &values, unset),
            Type::List(Type::Message(inner)) => {
                let items = Vec::from_iter(values.iter().flat_map(|list| list.as_array().unwrap().clone()));
                find_unset_fields(&path_of_field, inner, &items, unset);
            }
            _ => {}
        }
    }
}
