//! Kafka records as they are read and written.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use messaging_core::Bytes;
use rdkafka::message::{BorrowedMessage, Header, Headers, Message, OwnedHeaders};

const NULL: u32 = u32::MAX;
const USUAL_HEADER_BYTES: usize = 384;

/// A record that was read, packed in one allocation.
#[derive(Clone)]
pub(crate) struct Record {
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    /// Whether a header was left out because its name is not UTF-8.
    pub damaged: bool,
    /// Each header's name and value with their lengths before them, then the key, then the value.
    bytes: Bytes,
    headers_end: usize,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
}

impl Record {
    pub(crate) fn read(message: &BorrowedMessage<'_>) -> Self {
        let mut bytes = Vec::with_capacity(USUAL_HEADER_BYTES + message.key_len() + message.payload_len());
        let mut damaged = false;
        if let Some(headers) = message.headers() {
            for index in 0..headers.count() {
                // rdkafka panics on a name that is not UTF-8, and has no other safe way to read one.
                match catch_unwind(AssertUnwindSafe(|| headers.try_get(index))) {
                    Ok(Some(Header { key, value })) => {
                        put_field(&mut bytes, Some(key.as_bytes()));
                        put_field(&mut bytes, value);
                    }
                    _ => damaged = true,
                }
            }
        }
        let headers_end = bytes.len();
        let mut append = |part: &[u8]| {
            bytes.extend_from_slice(part);
            bytes.len() - part.len()..bytes.len()
        };
        let (key, value) = (message.key().map(&mut append), message.payload().map(&mut append));
        let (partition, offset, timestamp) = (message.partition(), message.offset(), message.timestamp().to_millis());
        Self { partition, offset, timestamp, damaged, bytes: bytes.into(), headers_end, key, value }
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn key(&self) -> Option<&[u8]> {
        self.bytes.get(self.key.clone()?)
    }

    /// `None` for a tombstone.
    pub(crate) fn value(&self) -> Option<Bytes> {
        self.value.clone().map(|range| self.bytes.slice(range))
    }

    pub(crate) fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.raw_headers().filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value)))
    }

    /// The last header of this name, in any case, if it is text.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.raw_headers().filter(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes())).last()?.1?)
            .ok()
    }

    fn raw_headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = self.bytes.get(..self.headers_end).unwrap_or_default();
        std::iter::from_fn(move || Some((take_field(&mut rest)??, take_field(&mut rest)?)))
    }
}

fn put_field(bytes: &mut Vec<u8>, field: Option<&[u8]>) {
    // Kafka's lengths are 31 bits.
    bytes.extend_from_slice(&field.map_or(NULL, |field| field.len() as u32).to_le_bytes());
    bytes.extend_from_slice(field.unwrap_or_default());
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) {
        NULL => Some(None),
        length => rest.split_off(..length as usize).map(Some),
    }
}

/// A record to write.
pub(crate) struct Draft<'a> {
    /// `None` leaves it to the key.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<Bytes>,
    pub headers: Option<OwnedHeaders>,
    header_bytes: usize,
}

impl<'a> Draft<'a> {
    /// The most that the lengths of one header take on the wire.
    const HEADER_FRAMING: usize = 6;

    pub(crate) fn new(key: Option<&'a [u8]>, value: Option<Bytes>) -> Self {
        Self { partition: None, key, value, headers: None, header_bytes: 0 }
    }

    pub(crate) fn in_partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub(crate) fn add_header(&mut self, key: &str, value: Option<&[u8]>) {
        self.header_bytes += Self::HEADER_FRAMING + key.len() + value.map_or(0, <[u8]>::len);
        let headers = self.headers.take().unwrap_or_else(|| OwnedHeaders::new_with_capacity(8));
        self.headers = Some(headers.insert(Header { key, value }));
    }

    pub(crate) fn size(&self) -> usize {
        self.header_bytes + self.key.map_or(0, <[u8]>::len) + self.value.as_ref().map_or(0, Bytes::len)
    }
}
