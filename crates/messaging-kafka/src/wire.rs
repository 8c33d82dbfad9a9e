//! Envelopes as Kafka records, by the CloudEvents binding for Kafka.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use messaging_core::binary::{self, Binding, ContentMode};
use messaging_core::{Bytes, Envelope, Error, ErrorKind, Identity, Result, Source};
use messaging_ports::{Body, Unreadable};

use crate::record::{Draft, Record};
use crate::{KafkaOptions, TOMBSTONE_TYPE, copies};

/// The header that names the instance which a reply is for.
pub(crate) const REPLY_FOR: &str = "messaging-reply-for";
const CONTENT_TYPE: &str = "content-type";
/// What a record usually takes beyond its envelope: the names of its headers, and the key a second time.
const RECORD_OVERHEAD: usize = 4096;

pub(crate) fn largest_message(options: &KafkaOptions) -> usize {
    let room = options.max_message_bytes.saturating_sub(RECORD_OVERHEAD);
    match options.content_mode {
        ContentMode::Binary => room,
        // The data may be written in base64.
        ContentMode::Structured => room / 4 * 3,
    }
}

pub(crate) struct Wire(Binding);

impl Wire {
    pub(crate) fn new(options: &KafkaOptions) -> Self {
        Self(Binding::new("ce_").mode(options.content_mode).names(options.extension_names.clone()))
    }

    pub(crate) fn encode<'a>(&self, envelope: &'a Envelope) -> Result<Draft<'a>> {
        let mut draft = Draft::new(envelope.key().map(str::as_bytes), None);
        let payload = self.0.write(envelope, |name, value| draft.add_header(name, Some(value.as_bytes())))?;
        if let Some(content_type) = payload.content_type {
            draft.add_header(CONTENT_TYPE, Some(content_type.as_bytes()));
        }
        draft.value = payload.body;
        Ok(draft)
    }

    /// Reads the records of a Kafka topic, and their copies.
    pub(crate) fn decoder(&self, topic: &str, plain_type: Option<&Identity>) -> Result<Decoder> {
        Ok(Decoder {
            binding: self.0.clone(),
            source: Source::new(&format!("/kafka/{topic}"))?,
            plain_type: plain_type.cloned(),
            tombstone_type: Identity::new(TOMBSTONE_TYPE)?,
        })
    }
}

pub(crate) struct Decoder {
    binding: Binding,
    source: Source,
    plain_type: Option<Identity>,
    tombstone_type: Identity,
}

impl Decoder {
    pub(crate) fn decode(&self, record: &Record) -> Body {
        self.envelope(record).map(Body::Envelope).unwrap_or_else(|error| {
            let own =
                |(name, value): (&str, Option<&[u8]>)| (name.into(), Bytes::copy_from_slice(value.unwrap_or(&[])));
            let properties = copies::original_headers(record).map(own).collect();
            let (bytes, reason) = (record.value().unwrap_or_default(), error.message().into());
            Body::Unreadable(Box::new(Unreadable { bytes, properties, reason }))
        })
    }

    fn envelope(&self, record: &Record) -> Result<Envelope> {
        if record.damaged {
            return Err(Error::new(ErrorKind::InvalidEnvelope, "the name of a Kafka header is not UTF-8"));
        }
        let (content_type, value) = (record.header(CONTENT_TYPE), record.value());
        let plain_type = self.plain_type.as_ref().or(value.is_none().then_some(&self.tombstone_type));
        let body = value.unwrap_or_default();
        let pairs = record.headers().filter_map(|(name, value)| Some((name, value?)));
        let mut envelope = match (self.binding.read(content_type, pairs, &body)?, plain_type) {
            (Some(envelope), _) => envelope,
            (None, Some(ty)) => binary::plain(&self.source, ty, Some(&copies::origin(record)), content_type, &body)?,
            (None, None) => {
                let text = "the record is no CloudEvent; to take such records, give the subscription a `plain_type`";
                return Err(Error::new(ErrorKind::InvalidEnvelope, text));
            }
        };
        if envelope.key().is_none()
            && let Some(key) = record.key().filter(|key| !key.is_empty())
            && !str::from_utf8(key).is_ok_and(|text| envelope.set_key(text).is_ok())
        {
            envelope.set_key(&STANDARD.encode(key))?;
        }
        Ok(envelope)
    }
}
