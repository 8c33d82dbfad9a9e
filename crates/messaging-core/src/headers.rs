use std::fmt;

use bytes::Bytes;
use jiff::Timestamp;
use uuid::Uuid;

use crate::envelope::rules;
use crate::error::Quoted;
use crate::limits::MAX_METADATA_BYTES;
use crate::media_type::strip_prefix_ignoring_case;
use crate::reader::Reader;
use crate::{Error, ErrorKind, Result, binary, time};

const VERSION: u8 = 1;

mod tag {
    pub(super) const NULL: u8 = 0;
    pub(super) const BOOL: u8 = 1;
    pub(super) const I64: u8 = 2;
    pub(super) const F64: u8 = 3;
    pub(super) const STRING: u8 = 4;
    pub(super) const BYTES: u8 = 5;
    pub(super) const UUID: u8 = 6;
    pub(super) const TIMESTAMP: u8 = 7;
}

/// The value of one of the application's [`Headers`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum HeaderValue {
    /// Present without a value, which differs from missing.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer.
    I64(i64),
    /// A floating-point number.
    F64(f64),
    /// Any text.
    String(String),
    /// Any bytes.
    Bytes(Bytes),
    /// A UUID.
    Uuid(Uuid),
    /// An instant, to the nanosecond.
    Timestamp(Timestamp),
}

macro_rules! header_value_from {
    ($($variant:ident: $($from:ty),+;)+) => {$($(
        impl From<$from> for HeaderValue {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

header_value_from! {
    Bool: bool;
    I64: i64, i32, i16, u32, u16, u8;
    F64: f64, f32;
    String: String, &String, &str;
    Bytes: Bytes, Vec<u8>;
    Uuid: Uuid;
    Timestamp: Timestamp;
}

impl<T: Into<HeaderValue>> From<Option<T>> for HeaderValue {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// The application's own typed values, held as the binary block in which they travel.
///
/// Keys are case-sensitive. The block is parsed only when it is read, so one of an unknown version is forwarded intact.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(Bytes);

impl Headers {
    /// No headers.
    pub const fn new() -> Self {
        Self(Bytes::new())
    }

    /// Wraps a block without checking it.
    pub fn from_bytes(block: Bytes) -> Self {
        Self(block)
    }

    /// The block, which is empty when there are no headers.
    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    /// Whether there is no block.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value under `key`. `None` if it is missing or the block cannot be read.
    pub fn get(&self, key: &str) -> Option<HeaderValue> {
        self.find(key)?.value()
    }

    /// The string under `key`, without allocating. `None` if it is missing or of another type, or if the block is
    /// truncated or of an unknown version.
    pub fn get_str(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.find(key).filter(|entry| entry.tag == tag::STRING)?.value).ok()
    }

    /// Every entry, in the order in which they were set. Fails if the block is damaged or of an unknown version.
    pub fn decode(&self) -> Result<Vec<(&str, HeaderValue)>> {
        let decode = |entry| Entry::decode(&entry).ok_or_else(damaged);
        self.entries()?.into_iter().map(decode).collect()
    }

    /// Adds or replaces an entry.
    ///
    /// Refuses an empty key and the reserved ones: the names of CloudEvents attributes and well-known extensions, and
    /// whatever starts with `ce-`, `ce_`, `cloudEvents_` or `cloudEvents:`.
    pub fn insert(&mut self, key: &str, value: impl Into<HeaderValue>) -> Result<()> {
        let has_prefix = |prefix: &&str| strip_prefix_ignoring_case(key, prefix).is_some();
        if key.is_empty() || rules::is_reserved(key) || binary::PREFIXES.iter().any(has_prefix) {
            return Err(Error::envelope(format!("the header key {} is reserved: choose another", Quoted(key))));
        }
        self.replace(key, Some(&value.into()))
    }

    /// Removes an entry, if it is there. Fails if the block cannot be read.
    pub fn remove(&mut self, key: &str) -> Result<()> {
        self.replace(key, None)
    }

    fn replace(&mut self, key: &str, value: Option<&HeaderValue>) -> Result<()> {
        let mut kept = self.entries()?;
        kept.retain(|entry| entry.key != key.as_bytes());
        let count = kept.len() + usize::from(value.is_some());
        let mut block = vec![VERSION];
        write_length(count, &mut block);
        kept.iter().for_each(|entry| block.extend_from_slice(entry.whole));
        if let Some(value) = value {
            write_sized(key.as_bytes(), &mut block);
            write_value(value, &mut block);
        }
        if block.len() > MAX_METADATA_BYTES {
            let message = format!("header {} takes the headers over the limit of 64 KiB", Quoted(key));
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.0 = if count == 0 { Bytes::new() } else { block.into() };
        Ok(())
    }

    fn find(&self, key: &str) -> Option<Entry<'_>> {
        let mut found = None;
        self.walk(|entry| {
            if entry.key == key.as_bytes() {
                found = Some(entry);
            }
        })?;
        found
    }

    fn entries(&self) -> Result<Vec<Entry<'_>>> {
        let mut entries = Vec::new();
        match self.0.first() {
            None => {}
            Some(&VERSION) => self.walk(|entry| entries.push(entry)).ok_or_else(damaged)?,
            Some(other) => return Err(Error::envelope(format!("the header block has the unknown version {other}"))),
        }
        Ok(entries)
    }

    /// Visits every entry, and gives `None` unless they make up exactly the whole block.
    fn walk<'a>(&'a self, mut visit: impl FnMut(Entry<'a>)) -> Option<()> {
        let mut reader = Reader(&self.0);
        reader.byte().filter(|&version| version == VERSION)?;
        for _ in 0..read_length(&mut reader)? {
            visit(Entry::read(&mut reader)?);
        }
        reader.is_empty().then_some(())
    }
}

impl fmt::Debug for Headers {
    /// Shows only the keys: values may be secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entries() {
            Ok(entries) => {
                f.debug_set().entries(entries.iter().map(|entry| String::from_utf8_lossy(entry.key))).finish()
            }
            Err(_) => write!(f, "<{} unreadable bytes>", self.0.len()),
        }
    }
}

struct Entry<'a> {
    whole: &'a [u8],
    key: &'a [u8],
    tag: u8,
    value: &'a [u8],
}

impl<'a> Entry<'a> {
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let mut start = reader.clone();
        let key_length = read_length(reader)?;
        let key = reader.take(key_length)?;
        let tag = reader.byte()?;
        let length = match tag {
            tag::NULL => 0,
            tag::BOOL => 1,
            tag::I64 | tag::F64 => 8,
            tag::STRING | tag::BYTES => read_length(reader)?,
            tag::UUID => 16,
            tag::TIMESTAMP => 12,
            _ => return None,
        };
        let value = reader.take(length)?;
        Some(Self { whole: start.take(start.0.len() - reader.0.len())?, key, tag, value })
    }

    fn decode(&self) -> Option<(&'a str, HeaderValue)> {
        Some((str::from_utf8(self.key).ok()?, self.value()?))
    }

    fn value(&self) -> Option<HeaderValue> {
        let mut value = Reader(self.value);
        Some(match self.tag {
            tag::NULL => HeaderValue::Null,
            tag::BOOL => HeaderValue::Bool(value.byte().filter(|&byte| byte <= 1)? == 1),
            tag::I64 => HeaderValue::I64(i64::from_le_bytes(value.array()?)),
            tag::F64 => HeaderValue::F64(f64::from_le_bytes(value.array()?)),
            tag::STRING => str::from_utf8(self.value).ok()?.into(),
            tag::BYTES => HeaderValue::Bytes(Bytes::copy_from_slice(self.value)),
            tag::UUID => HeaderValue::Uuid(Uuid::from_bytes(value.array()?)),
            tag::TIMESTAMP => HeaderValue::Timestamp(time::from_bytes(value.array()?)?),
            _ => return None,
        })
    }
}

fn write_value(value: &HeaderValue, block: &mut Vec<u8>) {
    let (tag, bytes): (u8, &[u8]) = match value {
        HeaderValue::Null => (tag::NULL, &[]),
        HeaderValue::Bool(value) => (tag::BOOL, &[u8::from(*value)]),
        HeaderValue::I64(value) => (tag::I64, &value.to_le_bytes()),
        HeaderValue::F64(value) => (tag::F64, &value.to_le_bytes()),
        HeaderValue::String(value) => (tag::STRING, value.as_bytes()),
        HeaderValue::Bytes(value) => (tag::BYTES, value),
        HeaderValue::Uuid(value) => (tag::UUID, value.as_bytes()),
        HeaderValue::Timestamp(value) => (tag::TIMESTAMP, &time::to_bytes(*value)),
    };
    block.push(tag);
    if matches!(tag, tag::STRING | tag::BYTES) {
        write_length(bytes.len(), block);
    }
    block.extend_from_slice(bytes);
}

fn write_sized(bytes: &[u8], block: &mut Vec<u8>) {
    write_length(bytes.len(), block);
    block.extend_from_slice(bytes);
}

/// A length that saturates belongs to a block that is refused for its size.
fn write_length(length: usize, block: &mut Vec<u8>) {
    block.extend_from_slice(&i32::try_from(length).unwrap_or(i32::MAX).to_le_bytes());
}

fn read_length(reader: &mut Reader<'_>) -> Option<usize> {
    usize::try_from(i32::from_le_bytes(reader.array()?)).ok()
}

fn damaged() -> Error {
    Error::envelope("the header block is truncated or damaged")
}
