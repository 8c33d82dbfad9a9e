//! An envelope as a protocol's message: a content type, name/value pairs and a body.
//!
//! In binary content mode the attributes are the pairs and the data is the body. In structured mode the body is the
//! whole event as [`json`]. A [`Binding`] writes either and reads both.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::envelope::{Contents, DataForm, Slot, Value};
use crate::error::Quoted;
use crate::media_type::{self, strip_prefix_ignoring_case};
use crate::wire::{self, DEFAULT_POLICY, Intake, Policy};
use crate::{Envelope, Error, ExtensionNames, Identity, Result, Source, Timestamp, json};

/// The prefixes of the HTTP, Kafka and AMQP bindings.
pub(crate) const PREFIXES: [&str; 4] = ["ce-", "ce_", "cloudEvents_", "cloudEvents:"];
const STRUCTURED: &str = "application/cloudevents";

/// Where a message carries its attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContentMode {
    /// In the protocol's headers, with the data as the body.
    #[default]
    Binary,
    /// In the body, which is the whole event as JSON.
    Structured,
}

/// What a written message has besides its pairs.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Payload<'a> {
    /// For the protocol's own content type field.
    pub content_type: Option<&'a str>,
    /// The body, unless it is an event without data in binary mode.
    pub body: Option<Bytes>,
}

impl std::fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Payload").field("content_type", &self.content_type).finish_non_exhaustive()
    }
}

/// The mapping between envelopes and one protocol's messages.
#[derive(Clone, Debug)]
pub struct Binding {
    prefix: &'static str,
    mode: ContentMode,
    pub(crate) policy: Policy,
}

impl Binding {
    /// Writes binary mode, with `prefix` before each attribute's name.
    ///
    /// It reads that prefix and also `ce-`, `ce_`, `cloudEvents_` and `cloudEvents:`, in any case.
    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, mode: ContentMode::Binary, policy: Policy::default() }
    }

    /// Sets the mode that is written.
    #[must_use]
    pub fn mode(mut self, mode: ContentMode) -> Self {
        self.mode = mode;
        self
    }

    /// Sets the wire names of well-known extensions.
    #[must_use]
    pub fn names(mut self, names: ExtensionNames) -> Self {
        self.policy.names = names;
        self
    }

    /// Whether reading refuses all that the spec does not allow, even where its meaning is clear.
    #[must_use]
    pub fn strict(mut self, strict: bool) -> Self {
        self.policy.strict = strict;
        self
    }

    /// Calls `pair` with each name and value, and gives the content type and body.
    ///
    /// In binary mode every value is a string. Two kinds of event are always written in structured mode, because they
    /// would be misread otherwise: one whose data is present but empty, and one whose data is itself a CloudEvent.
    ///
    /// Fails only if a renamed extension's name is that of another in the envelope.
    pub fn write<'a>(&self, envelope: &'a Envelope, mut pair: impl FnMut(&str, &str)) -> Result<Payload<'a>> {
        let contents = envelope.contents();
        self.policy.names.check_no_clash(contents)?;
        let ambiguous =
            envelope.data().is_some_and(Bytes::is_empty) || envelope.content_type().is_some_and(is_structured);
        if self.mode == ContentMode::Structured || ambiguous {
            let mut body = Vec::new();
            json::write_event(envelope, &self.policy.names, &mut body);
            return Ok(Payload { content_type: Some(json::CONTENT_TYPE), body: Some(body.into()) });
        }
        let mut prefixed = String::with_capacity(48);
        wire::each_attribute(contents, &self.policy.names, |name, value| {
            if name != Slot::ContentType.name() {
                prefixed.clear();
                prefixed.extend([self.prefix, name]);
                pair(&prefixed, value.text);
            }
        });
        // JSON is implied only within the JSON format, so outside it the label has to be explicit.
        let implied = (contents.data.is_some() && contents.data_form != DataForm::Base64).then_some(media_type::JSON);
        Ok(Payload { content_type: envelope.content_type().or(implied), body: contents.data.clone() })
    }

    /// Reads a message in either mode. `None` means that it is no CloudEvent at all: see [`plain`].
    ///
    /// Pairs without a known prefix are ignored, and an empty body is no data. Give values that the protocol has typed
    /// as their canonical strings. Unless reading is strict, a whole event that is labelled as mere JSON, or not at
    /// all, is recognised too.
    pub fn read<N: AsRef<str>, V: AsRef<[u8]>>(
        &self,
        content_type: Option<&str>,
        pairs: impl IntoIterator<Item = (N, V)>,
        body: &Bytes,
    ) -> Result<Option<Envelope>> {
        let content_type = content_type.map(str::trim_ascii).filter(|content_type| !content_type.is_empty());
        if let Some(content_type) = content_type.filter(|content_type| is_structured(content_type)) {
            return self.read_structured(content_type, body).map(Some);
        }
        let mut intake = Intake::new(&self.policy);
        let mut has_attributes = false;
        for (name, value) in pairs {
            if let Some(name) = self.attribute_name(name.as_ref()) {
                has_attributes = true;
                self.accept(&mut intake, name, value.as_ref(), content_type.is_some())?;
            }
        }
        if has_attributes {
            set_body(&mut intake, content_type, body)?;
            return intake.finish().map(Some);
        }
        Ok(self.read_unlabelled(content_type, body))
    }

    pub(crate) fn attribute_name<'a>(&self, name: &'a str) -> Option<&'a str> {
        let after = |prefix| strip_prefix_ignoring_case(name, prefix);
        after(self.prefix).or_else(|| PREFIXES.into_iter().find_map(after))
    }

    fn accept(&self, intake: &mut Intake<'_>, name: &str, value: &[u8], has_content_type: bool) -> Result<()> {
        if name.eq_ignore_ascii_case(Slot::ContentType.name()) {
            if self.policy.strict {
                return Err(Error::attribute(name, "belongs in the protocol's content type"));
            } else if has_content_type {
                return Ok(());
            }
        }
        let text = str::from_utf8(value).map_err(|_| Error::attribute(name, "is not UTF-8"))?;
        intake.accept(name, Some(Value::string(text)))
    }

    fn read_structured(&self, content_type: &str, body: &Bytes) -> Result<Envelope> {
        if !media_type::same(content_type, json::CONTENT_TYPE) {
            let found = Quoted(content_type);
            return Err(Error::envelope(format!("the format {found} is not read here: send `{}`", json::CONTENT_TYPE)));
        }
        json::read_event(body, Some(body), &self.policy)
    }

    fn read_unlabelled(&self, content_type: Option<&str>, body: &Bytes) -> Option<Envelope> {
        let may_be_event = !self.policy.strict
            && content_type.is_none_or(media_type::is_json)
            && memchr::memmem::find(body, b"\"specversion\"").is_some();
        may_be_event.then(|| json::read_event(body, Some(body), &self.policy).ok()).flatten()
    }
}

/// Wraps a message that is no CloudEvent, so that it can be handled as one of the type `identity`.
///
/// Give an `id` that stays the same when the message is delivered again, if there is one: inboxes go by it. The
/// envelope has no time. Without a content type, its data is decoded as JSON.
pub fn plain(
    source: &Source,
    identity: &Identity,
    id: Option<&str>,
    content_type: Option<&str>,
    body: &Bytes,
) -> Result<Envelope> {
    let mut intake = Intake::new(&DEFAULT_POLICY);
    intake.contents = Contents::new(source, identity, Timestamp::now());
    intake.contents.time = None;
    intake.accept(crate::envelope::rules::SPEC_VERSION, Some(Value::string(wire::VERSION)))?;
    intake.accept(Slot::Id.name(), id.filter(|id| !id.is_empty()).map(Value::string))?;
    set_body(&mut intake, content_type, body)?;
    intake.finish()
}

fn set_body(intake: &mut Intake<'_>, content_type: Option<&str>, body: &Bytes) -> Result<()> {
    if let Some(content_type) = content_type {
        intake.accept(Slot::ContentType.name(), Some(Value::string(content_type)))?;
    }
    if !body.is_empty() {
        intake.contents.data = Some(body.clone());
        if intake.contents.get(Slot::ContentType).is_none() {
            intake.contents.data_form = DataForm::Base64;
        }
    }
    Ok(())
}

fn is_structured(content_type: &str) -> bool {
    strip_prefix_ignoring_case(content_type.trim_ascii_start(), STRUCTURED).is_some()
}
