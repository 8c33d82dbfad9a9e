//! The CloudEvents HTTP binding, for webhooks, on the types of the `http` crate.
//!
//! It works on headers and a body, so it serves requests and responses of any client or server. Limit the size of a
//! body while you collect it, and authenticate the sender: nothing here does.

use std::borrow::Cow;

use ::http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use crate::binary::{Binding, ContentMode};
use crate::envelope::Slot;
use crate::{Envelope, Error, ExtensionNames, Result, json, media_type};

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

/// The mapping between envelopes and HTTP messages. The default writes binary mode and reads tolerantly.
#[derive(Clone, Debug)]
pub struct HttpBinding(Binding);

impl Default for HttpBinding {
    fn default() -> Self {
        Self(Binding::new("ce-"))
    }
}

impl HttpBinding {
    /// Writes binary mode and reads tolerantly.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the mode that is written.
    #[must_use]
    pub fn mode(self, mode: ContentMode) -> Self {
        Self(self.0.mode(mode))
    }

    /// Sets the wire names of well-known extensions.
    #[must_use]
    pub fn names(self, names: ExtensionNames) -> Self {
        Self(self.0.names(names))
    }

    /// Whether reading refuses all that the spec does not allow, even where its meaning is clear.
    #[must_use]
    pub fn strict(self, strict: bool) -> Self {
        Self(self.0.strict(strict))
    }

    /// The headers and body of a message that carries `envelope`. See also [`Binding::write`].
    ///
    /// Fails if HTTP cannot hold an attribute: two extensions whose names differ only in case, say.
    pub fn write(&self, envelope: &Envelope) -> Result<(HeaderMap, Bytes)> {
        let mut headers = HeaderMap::new();
        let mut outcome = Ok(());
        let payload = self.0.write(envelope, |name, value| {
            if outcome.is_ok() {
                outcome = insert(&mut headers, name, &Cow::from(utf8_percent_encode(value, ESCAPED)));
            }
        })?;
        outcome?;
        if let Some(content_type) = payload.content_type {
            insert(&mut headers, CONTENT_TYPE.as_str(), content_type)?;
        }
        Ok((headers, payload.body.unwrap_or_default()))
    }

    /// Reads one event, in binary or structured mode.
    pub fn read(&self, headers: &HeaderMap, body: &Bytes) -> Result<Envelope> {
        let attributes = headers.iter().filter(|(name, _)| self.0.attribute_name(name.as_str()).is_some());
        let pairs = attributes.map(|(name, value)| (name, decode(value.as_bytes())));
        self.0.read(content_type(headers)?, pairs, body)?.ok_or_else(|| {
            Error::envelope(format!("this is no CloudEvent: send `ce-` headers or `{}`", json::CONTENT_TYPE))
        })
    }

    /// Reads a batch, or one event in either mode.
    pub fn read_batch(&self, headers: &HeaderMap, body: &Bytes) -> Result<Vec<Envelope>> {
        if content_type(headers)?.is_some_and(|found| media_type::same(found, json::BATCH_CONTENT_TYPE)) {
            json::read_batch(body, &self.0.policy)
        } else {
            self.read(headers, body).map(|envelope| vec![envelope])
        }
    }
}

fn insert(headers: &mut HeaderMap, name: &str, value: &str) -> Result<()> {
    let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
    match header.map(|(name, value)| headers.try_insert(name, value)) {
        Some(Ok(None)) => Ok(()),
        Some(Ok(Some(_))) => Err(Error::attribute(name, "differs from another only in case, which HTTP ignores")),
        _ => Err(Error::attribute(name, "does not fit in an HTTP header")),
    }
}

fn content_type(headers: &HeaderMap) -> Result<Option<&str>> {
    let text = headers.get(CONTENT_TYPE).map(|value| str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| Error::attribute(Slot::ContentType.name(), "is not UTF-8"))
}

/// Undoes double-quoting, which older senders use, and then percent-encoding.
fn decode(value: &[u8]) -> Cow<'_, [u8]> {
    let [b'"', quoted @ .., b'"'] = value else { return percent_decode(value).into() };
    let mut unquoted = Vec::with_capacity(quoted.len());
    let mut bytes = quoted.iter();
    while let Some(byte) = bytes.next() {
        unquoted.push(*if *byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte });
    }
    percent_decode(&unquoted).collect()
}
