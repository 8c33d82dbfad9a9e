//! Envelopes as AMQP messages.

use std::borrow::Cow;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use messaging_core::binary::{self, Binding, ContentMode};
use messaging_core::{Bytes, Envelope, Error, ErrorKind, Identity, Source, Timestamp, Topic, Uuid};
use messaging_ports::{Body, Fault, Unreadable};

use crate::RabbitMqOptions;
use crate::layout::text;
use crate::session::Session;

pub(crate) const PERSISTENT: u8 = 2;
/// The id that was made up for a plain message which came without one.
pub(crate) const GIVEN_ID: &str = "messaging-id";
pub(crate) const DELIVERY_COUNT: &str = "x-delivery-count";
/// All properties must fit one frame. This much is left for what the broker and a dead letter add.
const FRAME_RESERVE: usize = 8 * 1024;
/// A header's type and the lengths of its name and value.
pub(crate) const HEADER_FRAMING: usize = 6;

/// A message as the broker has it.
#[derive(Clone)]
pub(crate) struct Raw {
    pub(crate) properties: BasicProperties,
    pub(crate) body: Bytes,
}

impl From<Delivery> for Raw {
    fn from(delivery: Delivery) -> Self {
        Self { properties: delivery.properties, body: delivery.data.into() }
    }
}

impl Raw {
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&str, &AMQPValue)> {
        self.properties.headers().iter().flat_map(FieldTable::inner).map(|(name, value)| (name.as_str(), value))
    }

    pub(crate) fn header(&self, name: &str) -> Option<String> {
        let value = header(&self.properties, name).and_then(canonical)?;
        Some(String::from_utf8_lossy(&value).into_owned())
    }

    pub(crate) fn count(&self, name: &str) -> u32 {
        count(&self.properties, name)
    }

    pub(crate) fn set_header(&mut self, name: &'static str, value: AMQPValue) {
        let mut headers = self.properties.headers().clone().unwrap_or_default();
        headers.insert(name.into(), value);
        self.properties = std::mem::take(&mut self.properties).with_headers(headers);
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, Cow<'_, [u8]>)> {
        self.headers().filter_map(|(name, value)| Some((name, canonical(value)?)))
    }
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

fn count(properties: &BasicProperties, name: &str) -> u32 {
    let digits = header(properties, name).and_then(canonical);
    digits.and_then(|digits| str::from_utf8(&digits).ok()?.parse().ok()).unwrap_or_default()
}

/// How often the broker has delivered it before. A classic queue tells only whether it has.
pub(crate) fn earlier_deliveries(delivery: &Delivery) -> u32 {
    if delivery.redelivered { count(&delivery.properties, DELIVERY_COUNT).max(1) } else { 0 }
}

/// A value as CloudEvents spells it in text. Tables and lists have no such form.
fn canonical(value: &AMQPValue) -> Option<Cow<'_, [u8]>> {
    let spelt = match value {
        AMQPValue::LongString(text) => return Some(text.as_bytes().into()),
        AMQPValue::ShortString(text) => return Some(text.as_str().as_bytes().into()),
        AMQPValue::ByteArray(bytes) => return Some(bytes.as_slice().into()),
        AMQPValue::Boolean(value) => value.to_string(),
        AMQPValue::ShortShortInt(number) => number.to_string(),
        AMQPValue::ShortShortUInt(number) => number.to_string(),
        AMQPValue::ShortInt(number) => number.to_string(),
        AMQPValue::ShortUInt(number) => number.to_string(),
        AMQPValue::LongInt(number) => number.to_string(),
        AMQPValue::LongUInt(number) => number.to_string(),
        AMQPValue::LongLongInt(number) => number.to_string(),
        AMQPValue::Float(number) => number.to_string(),
        AMQPValue::Double(number) => number.to_string(),
        AMQPValue::Timestamp(seconds) => Timestamp::from_second((*seconds).try_into().ok()?).ok()?.to_string(),
        _ => return None,
    };
    Some(spelt.into_bytes().into())
}

/// The CloudEvents binding in the configured mode, and in the one that can carry any attribute.
pub(crate) struct Bindings {
    usual: Binding,
    structured: Binding,
}

impl Bindings {
    pub(crate) fn new(options: &RabbitMqOptions) -> Self {
        let binding = Binding::new("ce-").names(options.extension_names.clone());
        Self { usual: binding.clone().mode(options.content_mode), structured: binding.mode(ContentMode::Structured) }
    }
}

/// `None` if the attributes do not fit AMQP's properties.
fn write(binding: &Binding, envelope: &Envelope, room: usize) -> Result<Option<Raw>, Error> {
    let (mut headers, mut size, mut fits) = (FieldTable::default(), 0, true);
    let payload = binding.write(envelope, |name, value| {
        size += HEADER_FRAMING + name.len() + value.len();
        match ShortString::try_new(name) {
            Ok(name) => _ = headers.insert(name, text(value)),
            Err(_) => fits = false,
        }
    })?;
    let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers);
    match payload.content_type.map(ShortString::try_new) {
        Some(Ok(content_type)) => properties = properties.with_content_type(content_type),
        Some(Err(_)) => fits = false,
        None => {}
    }
    Ok((fits && size <= room).then(|| Raw { properties, body: payload.body.unwrap_or_default() }))
}

impl Session {
    pub(crate) fn encode(&self, envelope: &Envelope) -> Result<Raw, Fault> {
        let refuse = |error| Fault::new(messaging_ports::FaultKind::Permanent, error);
        envelope.check_limits(self.options().max_message_bytes).map_err(refuse)?;
        let room = self.largest_frame.saturating_sub(FRAME_RESERVE);
        let raw = match write(&self.bindings.usual, envelope, room).map_err(refuse)? {
            None => write(&self.bindings.structured, envelope, room).map_err(refuse)?,
            raw => raw,
        };
        let largest = self.largest_body();
        raw.filter(|raw| raw.body.len() <= largest).ok_or_else(|| {
            let text = format!("message {} is over RabbitMQ's limit of {largest} bytes; send less", envelope.id());
            Fault::permanent(ErrorKind::TooLarge, text)
        })
    }

    /// A plain message without an id is given one, which its copies keep.
    pub(crate) fn decode(&self, raw: &mut Raw, plain: Option<(&Topic, &Identity)>) -> Body {
        self.read(raw, plain).map(Body::Envelope).unwrap_or_else(|reason| {
            let content_type =
                raw.properties.content_type().iter().map(|ty| ("content-type", ty.as_str().as_bytes().into()));
            let properties = raw.pairs().filter(|(name, _)| !crate::copy::is_bookkeeping(name)).chain(content_type);
            let properties = properties.map(|(name, value)| (name.to_owned(), value.into_owned().into())).collect();
            Body::Unreadable(Box::new(Unreadable { bytes: raw.body.clone(), properties, reason }))
        })
    }

    fn read(&self, raw: &mut Raw, plain: Option<(&Topic, &Identity)>) -> Result<Envelope, String> {
        let why = |error: Error| error.message().to_owned();
        let content_type = raw.properties.content_type().as_ref().map(ShortString::as_str);
        if let Some(event) = self.bindings.usual.read(content_type, raw.pairs(), &raw.body).map_err(why)? {
            return Ok(event);
        }
        let (topic, identity) = plain.ok_or("it is no CloudEvent; give the subscription a plain type to take it")?;
        let own_id = raw.properties.message_id().as_ref().map(ShortString::to_string).filter(|id| !id.is_empty());
        let known_id = own_id.or_else(|| raw.header(GIVEN_ID));
        let id = known_id.clone().unwrap_or_else(|| Uuid::now_v7().to_string());
        let envelope =
            binary::plain(&Source::from(topic), identity, Some(&id), content_type, &raw.body).map_err(why)?;
        if known_id.is_none() {
            raw.set_header(GIVEN_ID, text(&id));
        }
        Ok(envelope)
    }
}
