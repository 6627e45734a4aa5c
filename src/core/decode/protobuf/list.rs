//! Cuts the objects out of a protobuf list as it streams in, so that no more than a chunk of it is ever held.

use super::records::{Header, Malformed};
use super::schema::{self, Field};
use super::{CONTENT_FIELD, JsonWriter, MAGIC};
use crate::model::Kind;

const METADATA_FIELD: u64 = 1;
const ITEMS_FIELD: u64 = 2;
/// This is many times what etcd stores. A damaged length must not make us wait for gigabytes.
const MAX_OBJECT_BYTES: usize = 64 << 20;

/// Reads one response, which is a whole list or a page of one.
pub struct ListReader {
    fields: &'static [Field],
    position: Position,
    /// The start of a record whose end has not come yet.
    unread: Vec<u8>,
    /// The items that the last call returned.
    items: JsonWriter,
    metadata: JsonWriter,
}

/// Where in the response the unread bytes begin.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Start,
    BeforeList,
    InList { bytes_left: usize },
    AfterList,
}

impl ListReader {
    /// Returns `None` unless [`can_read`](super::can_read) holds for the kind.
    pub fn new(kind: Kind) -> Option<Self> {
        Some(Self {
            fields: schema::of(kind)?,
            position: Position::Start,
            unread: Vec::new(),
            items: JsonWriter::default(),
            metadata: JsonWriter::default(),
        })
    }

    /// Takes the next chunk of the response, and returns as JSON the items that end in it.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<Vec<&[u8]>, Malformed> {
        let mut bytes = std::mem::take(&mut self.unread);
        bytes.extend_from_slice(chunk);
        self.items.0.clear();
        let mut items = Vec::new();
        let mut read = 0;
        loop {
            let item_start = self.items.0.len();
            let Some(size) = self.read_next(&bytes[read..])? else { break };
            read += size;
            items.extend(Some(item_start..self.items.0.len()).filter(|item| !item.is_empty()));
        }
        bytes.drain(..read);
        self.unread = bytes;
        Ok(items.into_iter().map(|item| &self.items.0[item]).collect())
    }

    /// Returns the list's `metadata` as JSON, once the response has ended. It fails if the list is not whole, because
    /// the objects that it lacks would be taken for deleted.
    pub fn metadata(&self) -> Result<&[u8], Malformed> {
        let is_whole = self.position == Position::AfterList && !self.metadata.0.is_empty();
        if is_whole { Ok(&self.metadata.0) } else { Err(Malformed) }
    }

    /// Reads the next part of the response and returns its size, or returns `None` if it has not all come yet.
    fn read_next(&mut self, bytes: &[u8]) -> Result<Option<usize>, Malformed> {
        match self.position {
            _ if bytes.is_empty() => Ok(None),
            Position::Start if bytes.len() < MAGIC.len() => Ok(None),
            Position::Start if !bytes.starts_with(MAGIC) => Err(Malformed),
            Position::Start => {
                self.position = Position::BeforeList;
                Ok(Some(MAGIC.len()))
            }
            Position::BeforeList => {
                let Some(header) = Header::read(bytes)? else { return Ok(None) };
                if header.number == CONTENT_FIELD {
                    self.position = Position::InList { bytes_left: header.length };
                    return Ok(Some(header.size));
                }
                Ok(content_of(&header, bytes)?.map(|content| header.size + content.len()))
            }
            Position::InList { bytes_left } => self.read_field_of_list(bytes, bytes_left),
            Position::AfterList => Ok(Some(bytes.len())),
        }
    }

    fn read_field_of_list(&mut self, bytes: &[u8], bytes_left: usize) -> Result<Option<usize>, Malformed> {
        let Some(header) = Header::read(bytes)? else { return Ok(None) };
        let Some(content) = content_of(&header, bytes)? else { return Ok(None) };
        let size = header.size + content.len();
        self.position = match bytes_left.checked_sub(size).ok_or(Malformed)? {
            0 => Position::AfterList,
            bytes_left => Position::InList { bytes_left },
        };
        match header.number {
            METADATA_FIELD => self.metadata.message(schema::LIST_METADATA, content)?,
            ITEMS_FIELD => self.items.message(self.fields, content)?,
            _ => {}
        }
        Ok(Some(size))
    }
}

/// Returns what follows the header of the record that `bytes` begin with, or `None` if it has not all come yet.
fn content_of<'b>(header: &Header, bytes: &'b [u8]) -> Result<Option<&'b [u8]>, Malformed> {
    if header.length > MAX_OBJECT_BYTES { Err(Malformed) } else { Ok(bytes[header.size..].get(..header.length)) }
}
