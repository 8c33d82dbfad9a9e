//! Structured mode: an event, or a batch of them, as one JSON document.
//!
//! The functions read tolerantly and use the usual extension names. [`Format`] has the options.
//!
//! JSON data passes through byte for byte. An event that was read is written again with the same attributes, and with
//! its data in the same member.

mod read;
mod scan;
mod write;

use bytes::Bytes;

use crate::wire::{DEFAULT_POLICY, Policy};
use crate::{Envelope, ExtensionNames, Result};

#[cfg(feature = "http")]
pub(crate) use read::batch as read_batch;
pub(crate) use read::event as read_event;
pub(crate) use scan::needs_escape;
pub(crate) use write::event as write_event;

/// The content type of one event.
pub const CONTENT_TYPE: &str = "application/cloudevents+json";

/// The content type of a batch.
pub const BATCH_CONTENT_TYPE: &str = "application/cloudevents-batch+json";

/// Reads one event.
pub fn from_slice(document: &[u8]) -> Result<Envelope> {
    read::event(document, None, &DEFAULT_POLICY)
}

/// Reads one event, whose data is a slice of `document` wherever it needs no decoding.
pub fn from_bytes(document: &Bytes) -> Result<Envelope> {
    read::event(document, Some(document), &DEFAULT_POLICY)
}

/// Reads a batch. One bad event fails the whole, and the error gives its place, counted from 1.
pub fn batch_from_slice(document: &[u8]) -> Result<Vec<Envelope>> {
    read::batch(document, &DEFAULT_POLICY)
}

/// Writes one event.
pub fn to_vec(envelope: &Envelope) -> Vec<u8> {
    let mut document = Vec::new();
    write::event(envelope, &DEFAULT_POLICY.names, &mut document);
    document
}

/// Writes a batch.
pub fn batch_to_vec<'a>(envelopes: impl IntoIterator<Item = &'a Envelope>) -> Vec<u8> {
    let mut document = Vec::new();
    write::batch(envelopes, &DEFAULT_POLICY.names, &mut document);
    document
}

/// Structured JSON with options.
#[derive(Clone, Debug, Default)]
pub struct Format(Policy);

impl Format {
    /// Tolerant, with the usual extension names.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether reading refuses all that the spec does not allow, even where its meaning is clear.
    #[must_use]
    pub fn strict(mut self, strict: bool) -> Self {
        self.0.strict = strict;
        self
    }

    /// Sets the wire names of well-known extensions.
    #[must_use]
    pub fn names(mut self, names: ExtensionNames) -> Self {
        self.0.names = names;
        self
    }

    /// Reads one event.
    pub fn read(&self, document: &[u8]) -> Result<Envelope> {
        read::event(document, None, &self.0)
    }

    /// Reads a batch. One bad event fails the whole, and the error gives its place, counted from 1.
    pub fn read_batch(&self, document: &[u8]) -> Result<Vec<Envelope>> {
        read::batch(document, &self.0)
    }

    /// Appends one event to `out`. Fails only if a renamed extension's name is that of another in the envelope.
    pub fn write(&self, envelope: &Envelope, out: &mut Vec<u8>) -> Result<()> {
        self.0.names.check_no_clash(envelope.contents())?;
        write::event(envelope, &self.0.names, out);
        Ok(())
    }

    /// Appends a batch to `out`, or nothing if [`write`](Self::write) would fail for one of its events.
    pub fn write_batch(&self, envelopes: &[Envelope], out: &mut Vec<u8>) -> Result<()> {
        envelopes.iter().try_for_each(|envelope| self.0.names.check_no_clash(envelope.contents()))?;
        write::batch(envelopes, &self.0.names, out);
        Ok(())
    }
}
