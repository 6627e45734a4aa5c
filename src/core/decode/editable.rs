//! An object that is read in order to be written back.
//!
//! A tenant can nest `managedFields`, and the spec of a custom object, more deeply than a JSON tree may be built. An
//! update needs neither as a tree: the API server keeps the managed fields if they are left out, and the spec can
//! stay text.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

type Fields<'j> = BTreeMap<String, &'j RawValue>;

/// An object whose `object` part can be changed. Serialising it gives the body of the update.
#[derive(Serialize)]
pub struct Editable {
    #[serde(flatten)]
    pub object: Value,
    #[serde(flatten, serialize_with = "as_entries")]
    unread: Vec<(String, Box<RawValue>)>,
}

impl Editable {
    /// The top-level fields named in `unread` are missing from `object`, and are written back as they came.
    pub fn parse(json: &[u8], unread: &[&str]) -> Result<Self, serde_json::Error> {
        let mut fields: Fields = serde_json::from_slice(json)?;
        let unread = unread.iter().filter_map(|name| fields.remove_entry(*name));
        let unread = unread.map(|(name, text)| (name, text.to_owned())).collect();
        let mut metadata: Fields = serde_json::from_str(fields.remove("metadata").map_or("{}", RawValue::get))?;
        metadata.remove("managedFields");
        let mut object = parse_fields(fields)?;
        object.insert("metadata".into(), parse_fields(metadata)?.into());
        Ok(Self { object: object.into(), unread })
    }
}

fn parse_fields(fields: Fields) -> Result<Map<String, Value>, serde_json::Error> {
    fields.into_iter().map(|(name, text)| Ok((name, serde_json::from_str(text.get())?))).collect()
}

fn as_entries<S: Serializer>(fields: &[(String, Box<RawValue>)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|(name, text)| (name, text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deeply_nested_object_is_edited_and_keeps_its_spec() {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(500), "}".repeat(500));
        let json = format!(r#"{{"metadata":{{"managedFields":[{deep}],"name":"x"}},"spec":{deep},"status":1}}"#);
        let mut editable = Editable::parse(json.as_bytes(), &["spec"]).unwrap();
        editable.object["status"] = 2.into();
        let written = serde_json::to_string(&editable).unwrap();
        assert_eq!(written, format!(r#"{{"metadata":{{"name":"x"}},"status":2,"spec":{deep}}}"#));
    }
}
