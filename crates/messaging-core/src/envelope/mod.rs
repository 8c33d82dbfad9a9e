mod contents;
pub(crate) mod rules;
mod setters;
mod slot;
mod value;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
pub(crate) use contents::{Contents, DataForm};
use jiff::Timestamp;
pub(crate) use slot::Slot;
use uuid::Uuid;
pub use value::ExtensionValue;
pub(crate) use value::Value;

use crate::error::Quoted;
use crate::limits::MAX_MESSAGE_BYTES;
use crate::{Address, Error, ErrorKind, Headers, Identity, Result, Source, time};

/// A CloudEvents 1.0 event: attributes, extensions, the application's headers, and data as bytes.
///
/// Clones share everything, and a setter copies the attributes (never the data) only if they are shared. Setters
/// accept what the spec allows and leave the envelope as it was when they fail.
#[derive(Clone, PartialEq, Eq)]
pub struct Envelope(Arc<Contents>);

macro_rules! text_getters {
    ($($(#[$doc:meta])* $name:ident: $slot:ident,)+) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self) -> Option<&str> {
            self.0.get(Slot::$slot)
        }
    )+};
}

impl Envelope {
    /// An event that happens now, with a new UUID v7 as its id and no data.
    pub fn new(source: &Source, identity: &Identity) -> Self {
        Self::from_contents(Contents::new(source, identity, Timestamp::now()))
    }

    /// The id, which together with the source identifies the event.
    #[inline]
    pub fn id(&self) -> &str {
        self.0.text(Slot::Id)
    }

    /// Where the event comes from.
    #[inline]
    pub fn source(&self) -> &str {
        self.0.text(Slot::Source)
    }

    /// The CloudEvents `type`: the message's identity.
    #[inline]
    pub fn ty(&self) -> &str {
        self.0.text(Slot::Type)
    }

    /// When the event happened.
    #[inline]
    pub fn time(&self) -> Option<Timestamp> {
        self.0.time
    }

    /// The payload. JSON `null` is the four bytes `null`, which differs from no data.
    #[inline]
    pub fn data(&self) -> Option<&Bytes> {
        self.0.data.as_ref()
    }

    text_getters! {
        /// What the event is about, within its source.
        subject: Subject,
        /// The `datacontenttype`. Without one, data is decoded as JSON.
        content_type: ContentType,
        /// The URI of the data's schema.
        data_schema: DataSchema,
        /// The W3C `traceparent`.
        traceparent: Traceparent,
        /// The W3C `tracestate`.
        tracestate: Tracestate,
        /// The W3C `baggage`.
        baggage: Baggage,
        /// The `correlationid`, shared by all messages of one conversation.
        correlation_id: CorrelationId,
        /// The `causationid`: the id of the message that led to this one.
        causation_id: CausationId,
        /// The `tenant` that the message belongs to.
        tenant: Tenant,
        /// The `principal` on whose behalf it was sent, as the sender claims.
        principal: Principal,
        /// The sender's `locale`.
        locale: Locale,
    }

    /// The `partitionkey`. Messages that share one are handled in order.
    #[inline]
    pub fn key(&self) -> Option<&str> {
        self.0.get(Slot::Key).filter(|key| !key.is_empty())
    }

    /// The `expirytime`, after which the message is not to be handled.
    #[inline]
    pub fn expiry(&self) -> Option<Timestamp> {
        time::parse(self.0.get(Slot::Expiry)?).map(|(time, _)| time)
    }

    /// Where a reply is awaited: `replyto`, if it holds an address.
    #[inline]
    pub fn reply_to(&self) -> Option<Address> {
        self.0.get(Slot::ReplyTo)?.parse().ok()
    }

    /// An extension by name, well-known ones included.
    pub fn extension(&self, name: &str) -> Option<ExtensionValue<'_>> {
        let value = match Slot::named(name).filter(|slot| slot.is_extension()) {
            Some(slot) => self.0.get(slot).map(|_| self.0.value(slot)),
            None => self.0.other(name),
        };
        value.map(ExtensionValue::of)
    }

    /// Every extension: the well-known ones, then the others by name.
    pub fn extensions(&self) -> impl Iterator<Item = (&str, ExtensionValue<'_>)> {
        let well_known = Slot::each_in(self.0.present()).filter(|slot| slot.is_extension());
        let all = well_known.map(|slot| (slot.name(), self.0.value(slot))).chain(self.0.others());
        all.map(|(name, value)| (name, ExtensionValue::of(value)))
    }

    /// The application's headers.
    #[inline]
    pub fn headers(&self) -> &Headers {
        self.0.headers()
    }

    /// The size that limits apply to: data, attributes and headers, about as a segment stores them.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.metadata_size() + self.data().map_or(0, Bytes::len)
    }

    /// Fails if [`size`](Self::size) is over `max_bytes` or over [`MAX_MESSAGE_BYTES`].
    #[inline]
    pub fn check_limits(&self, max_bytes: usize) -> Result<()> {
        let limit = max_bytes.min(MAX_MESSAGE_BYTES);
        if self.size() > limit { Err(self.too_large(limit)) } else { Ok(()) }
    }

    #[cold]
    fn too_large(&self, limit: usize) -> Error {
        let (ty, size) = (Quoted(self.ty()), self.size());
        let named = if limit == MAX_MESSAGE_BYTES { " (16 MiB)" } else { "" };
        let advice = "store the content elsewhere and send a reference to it";
        let message =
            format!("a message of type {ty} takes {size} bytes, over the limit of {limit} bytes{named}: {advice}");
        Error::new(ErrorKind::TooLarge, message)
    }

    #[inline]
    pub(crate) fn from_contents(contents: Contents) -> Self {
        Self(Arc::new(contents))
    }

    #[inline]
    pub(crate) fn contents(&self) -> &Contents {
        &self.0
    }

    #[inline]
    fn contents_mut(&mut self) -> &mut Contents {
        Arc::make_mut(&mut self.0)
    }
}

impl Contents {
    /// The required attributes and the time, with an id made from that time.
    #[inline]
    pub(crate) fn new(source: &Source, identity: &Identity, time: Timestamp) -> Self {
        let mut contents = Self::default();
        contents.fill(Slot::Id, id_at(time).hyphenated().encode_lower(&mut [0; 36]));
        contents.fill(Slot::Source, source.as_str());
        contents.fill(Slot::Type, identity.as_str());
        contents.time = Some(time);
        contents
    }
}

/// A UUID v7 whose first 12 free bits hold the fraction of the millisecond, so that ids sort by time without a lock.
fn id_at(time: Timestamp) -> Uuid {
    let nanoseconds = time.subsec_nanosecond().unsigned_abs();
    let fraction = u64::from(nanoseconds % 1_000_000) * 4096 / 1_000_000;
    Uuid::new_v7(uuid::Timestamp::from_unix_time(time.as_second().unsigned_abs(), nanoseconds, fraction.into(), 12))
}

impl fmt::Debug for Envelope {
    /// Leaves out the payload, and the values of extensions and headers.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("id", &self.id())
            .field("source", &self.source())
            .field("type", &self.ty())
            .field("time", &self.time())
            .field("subject", &self.subject())
            .field("content_type", &self.content_type())
            .field("extensions", &self.extensions().map(|(name, _)| name).collect::<Vec<_>>())
            .field("headers", self.headers())
            .field("data_bytes", &self.data().map(Bytes::len))
            .finish_non_exhaustive()
    }
}
