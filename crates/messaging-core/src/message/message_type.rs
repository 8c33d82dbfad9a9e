use std::any::type_name;
use std::cell::Cell;
use std::fmt;

use bytes::Bytes;
use jiff::Timestamp;

use super::contract::{Contract, Extract, Settings};
use super::registry::NamingPolicy;
use super::serialization::{Format, Serialization};
use crate::codec::Codecs;
use crate::envelope::{Contents, Slot, Value, rules};
use crate::error::Quoted;
use crate::limits::MAX_MESSAGE_BYTES;
use crate::{Envelope, Error, ErrorKind, Identity, Message, Result, Source, Topic, media_type};

/// A message type as a [`Registry`](crate::Registry) has settled it: its names, and its way into and out of envelopes.
pub struct MessageType<M> {
    pub(super) names: Names,
    content_type: String,
    format: Format<M>,
    serialization: Serialization<M>,
    codecs: Codecs,
    key: Option<Extract<M>>,
    subject: Option<Extract<M>>,
}

#[derive(Debug)]
pub(super) struct Names {
    pub identity: Identity,
    pub topic: Topic,
    pub aliases: Vec<(Identity, Topic)>,
}

impl<M: Message> MessageType<M> {
    pub(super) fn new(overrides: Contract<M>, naming: &NamingPolicy, codecs: &Codecs) -> Result<Self> {
        let Contract { settings, key, subject } = overrides.over(M::contract());
        let in_type = |error: Error| error.context(format_args!("message type `{}`", type_name::<M>()));
        let names = Names::new(&settings, naming).map_err(in_type)?;
        let serialization = M::serialization();
        let requested = settings.content_type.as_deref().unwrap_or(serialization.default_content_type());
        let format = serialization.format(requested, codecs)?;
        let content_type = match &format {
            Format::Erased(codec, ..) if media_type::same(codec.content_type(), requested) => codec.content_type(),
            _ => check_label(requested).map_err(in_type)?,
        };
        let content_type = content_type.to_owned();
        Ok(Self { names, content_type, format, serialization, codecs: codecs.clone(), key, subject })
    }

    /// The CloudEvents `type` that it is written with.
    pub fn identity(&self) -> &Identity {
        &self.names.identity
    }

    /// The topic that it is published to.
    pub fn topic(&self) -> &Topic {
        &self.names.topic
    }

    /// The earlier identities that it also reads, each with its topic.
    pub fn aliases(&self) -> &[(Identity, Topic)] {
        &self.names.aliases
    }

    /// The content type that it is written with.
    pub fn content_type(&self) -> &str {
        &self.content_type
    }

    /// Wraps `message` in an envelope with a new id, the present time, and its type, key and subject.
    pub fn encode(&self, message: &M, source: &Source) -> Result<Envelope> {
        self.encode_at(message, source, Timestamp::now())
    }

    pub(crate) fn encode_at(&self, message: &M, source: &Source, time: Timestamp) -> Result<Envelope> {
        let mut contents = Contents::new(source, self.identity(), time);
        // Taken, not borrowed: a message's own `Serialize` or `Display` may encode another message.
        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        let filled = self.fill(message, &mut contents, &mut scratch);
        let _ = SCRATCH.try_with(|kept| kept.set(scratch));
        filled.map_err(|error| failed("encode", self.identity(), error))?;
        let envelope = Envelope::from_contents(contents);
        envelope.check_limits(MAX_MESSAGE_BYTES)?;
        Ok(envelope)
    }

    fn fill(&self, message: &M, contents: &mut Contents, scratch: &mut Scratch) -> Result<()> {
        contents.set(Slot::ContentType, Value::string(&self.content_type))?;
        for (slot, extract) in [(Slot::Key, &self.key), (Slot::Subject, &self.subject)] {
            if let Some(written) = extract.as_ref().and_then(|extract| extract(message, &mut scratch.text)) {
                scratch.move_text(written, slot, contents)?;
            }
        }
        let encoded = self.format.encode(message, &mut scratch.data);
        let data = scratch.take_data();
        encoded?;
        contents.data = Some(data);
        contents.data_is_checked_json = matches!(self.format, Format::Json(..));
        Ok(())
    }

    /// Reads the data with the codec that the envelope's content type names, or as JSON if it names none.
    ///
    /// The envelope's type is not checked. An error never quotes the data.
    pub fn decode(&self, envelope: &Envelope) -> Result<M> {
        let content_type = envelope.content_type().unwrap_or(media_type::JSON);
        let decoded = if content_type == self.content_type {
            self.format.decode(envelope)
        } else {
            self.serialization.format(content_type, &self.codecs)?.decode(envelope)
        };
        decoded.map_err(|error| failed("decode", self.identity(), error))
    }
}

impl<M> fmt::Debug for MessageType<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageType")
            .field("names", &self.names)
            .field("content_type", &self.content_type)
            .finish_non_exhaustive()
    }
}

impl Names {
    fn new(settings: &Settings, naming: &NamingPolicy) -> Result<Self> {
        let identity = match (&settings.identity, settings.rust_name) {
            (Some(identity), _) => Identity::new(identity)?,
            (None, Some((crate_name, type_name))) => Identity::new(&naming(crate_name, type_name))?,
            (None, None) => {
                let advice = "it has no identity: register it with `.message(Contract::new().identity(..))`";
                return Err(Error::new(ErrorKind::InvalidConfiguration, advice));
            }
        };
        let topic_of = |identity: &Identity, named: Option<&String>| {
            named.or(settings.topic.as_ref()).map_or_else(|| Topic::derived_from(identity), |topic| Topic::new(topic))
        };
        let topic = topic_of(&identity, None)?;
        let mut aliases = Vec::new();
        for (alias, named) in &settings.aliases {
            let alias = Identity::new(alias)?;
            let alias = (alias.clone(), topic_of(&alias, named.as_ref())?);
            if (&alias.0, &alias.1) != (&identity, &topic) && !aliases.contains(&alias) {
                aliases.push(alias);
            }
        }
        Ok(Self { identity, topic, aliases })
    }
}

/// Checks a label that a contract chooses for what a built-in codec writes.
fn check_label(content_type: &str) -> Result<&str> {
    let problem = if !media_type::is_valid(content_type) {
        "is not a media type"
    } else if media_type::names_other_charset(content_type) {
        "names a charset, but the codec writes UTF-8"
    } else {
        return Ok(content_type);
    };
    Err(Error::new(ErrorKind::InvalidConfiguration, format!("the content type {} {problem}", Quoted(content_type))))
}

#[cold]
fn failed(action: &str, identity: &Identity, error: Error) -> Error {
    error.context(format_args!("cannot {action} a message of type `{identity}`"))
}

thread_local! {
    static SCRATCH: Cell<Scratch> = const { Cell::new(Scratch { text: String::new(), data: Vec::new() }) };
}

/// Buffers that a thread reuses, so that a message's data is allocated once and at its exact size.
#[derive(Default)]
struct Scratch {
    text: String,
    data: Vec<u8>,
}

impl Scratch {
    /// A buffer that has grown past this is given away, so that an idle thread holds little.
    const MAX_KEPT_BYTES: usize = 256 * 1024;

    fn move_text(&mut self, written: fmt::Result, slot: Slot, contents: &mut Contents) -> Result<()> {
        let value = Value::string(&self.text);
        let moved = written
            .map_err(|_| Error::attribute(slot.name(), "could not be formatted"))
            .and_then(|()| rules::check_strictly(slot, value))
            .and_then(|()| contents.set(slot, value));
        self.text.clear();
        self.text.shrink_to(Self::MAX_KEPT_BYTES);
        moved
    }

    fn take_data(&mut self) -> Bytes {
        if self.data.capacity() > Self::MAX_KEPT_BYTES {
            return std::mem::take(&mut self.data).into_boxed_slice().into();
        }
        let data = Bytes::copy_from_slice(&self.data);
        self.data.clear();
        data
    }
}
