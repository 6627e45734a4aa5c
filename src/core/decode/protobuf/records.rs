//! Protobuf's wire format: a message is a series of records, each with a field's number and one value.

/// The bytes are not the protobuf message that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the API server's protobuf is damaged or cut short; if a proxy does that, use \
     --kube-api-content-type=application/json"
)]
pub struct Malformed;

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;
const MAX_VARINT_BYTES: usize = 10;

pub(super) struct Record<'m> {
    pub number: u64,
    pub payload: Payload<'m>,
}

#[derive(Clone, Copy)]
pub(super) enum Payload<'m> {
    Integer(u64),
    Bytes(&'m [u8]),
}

impl<'m> Payload<'m> {
    pub const EMPTY: Self = Self::Bytes(&[]);

    pub fn bytes(self) -> Result<&'m [u8], Malformed> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Malformed) }
    }

    pub fn integer(self) -> Result<i64, Malformed> {
        if let Self::Integer(bits) = self { Ok(bits.cast_signed()) } else { Err(Malformed) }
    }
}

/// The start of a record, which says how long the rest is.
pub(super) struct Header {
    pub number: u64,
    /// The size of the header itself.
    pub size: usize,
    /// How many more bytes the record has.
    pub length: usize,
    /// The value, if it is an integer and so ends with the header.
    integer: Option<u64>,
}

impl Header {
    /// Returns `None` if the bytes end before the header does.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let Some((tag, tag_size)) = varint(bytes)? else { return Ok(None) };
        let header = |size, length, integer| Self { number: tag >> 3, size: tag_size + size, length, integer };
        let next = || varint(&bytes[tag_size..]);
        Ok(match tag & 7 {
            VARINT => next()?.map(|(integer, size)| header(size, 0, Some(integer))),
            LENGTH_DELIMITED => match next()? {
                Some((length, size)) => Some(header(size, length.try_into().map_err(|_| Malformed)?, None)),
                None => None,
            },
            FIXED_64 => Some(header(0, 8, None)),
            FIXED_32 => Some(header(0, 4, None)),
            _ => return Err(Malformed),
        })
    }
}

/// Returns an integer and its size, or `None` if the bytes end before it does.
fn varint(bytes: &[u8]) -> Result<Option<(u64, usize)>, Malformed> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(MAX_VARINT_BYTES).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    if bytes.len() < MAX_VARINT_BYTES { Ok(None) } else { Err(Malformed) }
}

/// The records of a whole message.
#[derive(Clone)]
pub(super) struct Records<'m> {
    rest: &'m [u8],
}

impl<'m> Records<'m> {
    pub fn new(message: &'m [u8]) -> Self {
        Self { rest: message }
    }

    pub fn next(&mut self) -> Result<Option<Record<'m>>, Malformed> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let header = Header::read(self.rest)?.ok_or(Malformed)?;
        let (bytes, rest) = self.rest[header.size..].split_at_checked(header.length).ok_or(Malformed)?;
        self.rest = rest;
        let payload = header.integer.map_or(Payload::Bytes(bytes), Payload::Integer);
        Ok(Some(Record { number: header.number, payload }))
    }

    /// Takes the next record if it is of this field. A malformed one is left for [`Self::next`] to report.
    pub fn next_if(&mut self, number: u64) -> Option<Payload<'m>> {
        let mut ahead = self.clone();
        let record = ahead.next().ok()?.filter(|record| record.number == number)?;
        *self = ahead;
        Some(record.payload)
    }
}
