//! Reads the lists that the API server sends as protobuf, which costs it a fraction of what JSON does.
//!
//! Only the fields in `schema` are kept, and they are written out as JSON. So both encodings end in the same decoder,
//! and cannot differ in what a field means or in how a damaged object is treated.

mod list;
mod records;
pub(super) mod schema;

use std::io::Write;

pub use self::list::ListReader;
pub use self::records::Malformed;
use self::records::{Payload, Records};
use self::schema::{Field, Type};
use super::wire::is_read_annotation;
use crate::model::Kind;

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// Every protobuf response begins with these bytes, and then has one `runtime.Unknown` message.
const MAGIC: &[u8] = b"k8s\0";
/// The field of that message which holds the list or the object.
const CONTENT_FIELD: u64 = 2;

/// Whether lists of this kind can be read. Those of other kinds are too short for the encoding to matter.
pub fn can_read(kind: Kind) -> bool {
    schema::of(kind).is_some()
}

/// Whether a response that begins with this byte is protobuf. No JSON text begins like that.
pub fn begins_response(byte: u8) -> bool {
    byte == MAGIC[0]
}

/// Returns the JSON form of the `Status` that a failed call is answered with, or `None` if `body` is something else.
pub fn status_as_json(body: &[u8]) -> Option<Vec<u8>> {
    let status = field_of(body.strip_prefix(MAGIC)?, CONTENT_FIELD).ok()??;
    let mut json = JsonWriter::default();
    json.message(schema::STATUS, status.bytes().ok()?).ok()?;
    Some(json.0)
}

/// Returns the first value of a message's field.
fn field_of(message: &[u8], number: u64) -> Result<Option<Payload<'_>>, Malformed> {
    let mut records = Records::new(message);
    while let Some(record) = records.next()? {
        if record.number == number {
            return Ok(Some(record.payload));
        }
    }
    Ok(None)
}

/// Appends the JSON form of protobuf values to a buffer.
#[derive(Default)]
struct JsonWriter(Vec<u8>);

impl JsonWriter {
    fn message(&mut self, fields: &[Field], message: &[u8]) -> Result<(), Malformed> {
        self.0.push(b'{');
        self.fields(fields, message)?;
        self.close(b'}');
        Ok(())
    }

    /// Writes each field that the schema names, with a comma after it.
    fn fields(&mut self, fields: &[Field], message: &[u8]) -> Result<(), Malformed> {
        let mut records = Records::new(message);
        while let Some(record) = records.next()? {
            let Some((_, name, value_type)) = fields.iter().find(|(number, ..)| *number == record.number) else {
                continue;
            };
            if let Type::Inline(inner) = value_type {
                self.fields(inner, record.payload.bytes()?)?;
                continue;
            }
            self.key(name);
            // The API server sends the items of a list or a map one after another.
            let rest = std::iter::from_fn(|| records.next_if(record.number));
            let payloads = std::iter::once(record.payload).chain(rest);
            match value_type {
                Type::List(item_type) => self.list(item_type, payloads)?,
                Type::Map(value_type) => self.map(value_type, payloads, |_| true)?,
                Type::Annotations => self.map(&Type::Text, payloads, is_read_annotation)?,
                _ => self.value(value_type, record.payload)?,
            }
            self.0.push(b',');
        }
        Ok(())
    }

    fn list<'m>(&mut self, item_type: &Type, items: impl Iterator<Item = Payload<'m>>) -> Result<(), Malformed> {
        self.0.push(b'[');
        for item in items {
            self.value(item_type, item)?;
            self.0.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn map<'m>(
        &mut self,
        value_type: &Type,
        entries: impl Iterator<Item = Payload<'m>>,
        is_wanted: fn(&str) -> bool,
    ) -> Result<(), Malformed> {
        self.0.push(b'{');
        for entry in entries {
            let part = |number| Ok(field_of(entry.bytes()?, number)?.unwrap_or(Payload::EMPTY));
            let key = String::from_utf8_lossy(part(1)?.bytes()?);
            if is_wanted(&key) {
                self.key(&key);
                self.value(value_type, part(2)?)?;
                self.0.push(b',');
            }
        }
        self.close(b'}');
        Ok(())
    }

    fn value(&mut self, value_type: &Type, payload: Payload) -> Result<(), Malformed> {
        match value_type {
            // In JSON, the API server also replaces bytes that are not UTF-8.
            Type::Text => self.text(&String::from_utf8_lossy(payload.bytes()?)),
            Type::Integer => self.plain(payload.integer()?),
            Type::Boolean => self.plain(payload.integer()? != 0),
            Type::Quantity => self.value(&Type::Text, field_of(payload.bytes()?, 1)?.unwrap_or(Payload::EMPTY))?,
            Type::Time => self.time(field_of(payload.bytes()?, 1)?.map(Payload::integer).transpose()?),
            Type::Message(fields) => self.message(fields, payload.bytes()?)?,
            Type::List(_) | Type::Map(_) | Type::Annotations | Type::Inline(_) => return Err(Malformed),
        }
        Ok(())
    }

    fn time(&mut self, seconds: Option<i64>) {
        match seconds.map(|seconds| jiff::Timestamp::from_second(seconds).map_err(|_| seconds)) {
            None => self.plain("null"),
            Some(Ok(time)) => self.plain(format_args!("\"{time}\"")),
            // A huge grace period leads to such a time. The decoder refuses the number, which costs only this object.
            Some(Err(seconds)) => self.plain(seconds),
        }
    }

    fn key(&mut self, key: &str) {
        self.text(key);
        self.0.push(b':');
    }

    fn text(&mut self, text: &str) {
        serde_json::to_writer(&mut self.0, text).expect("writing to a vector cannot fail");
    }

    fn plain(&mut self, value: impl std::fmt::Display) {
        write!(self.0, "{value}").expect("writing to a vector cannot fail");
    }

    /// Ends an object or an array, without the comma after its last item.
    fn close(&mut self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}
