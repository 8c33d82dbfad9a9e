use std::fmt;
use std::time::Duration;

use futures::future::BoxFuture;
use messaging_core::{
    Address, Destination, Envelope, Error, ErrorKind, ExtensionValue, HeaderValue, Message, Result, Timestamp, Topic,
};
use messaging_ports::{Due, ScheduleToken};

use super::Recipient;
use crate::backoff::LONGEST_WAIT;
use crate::extend::{Prepared, Sink};
use crate::{Bus, Scope};

/// One message on its way out: set options, then await it. A bad option is reported by the await.
///
/// `K` is what the await does: send, ask, or write to an outbox. If the future is dropped, the message either keeps
/// its place in its key's order or is not sent at all.
#[must_use = "nothing is sent until this is awaited"]
pub struct Publish<'a, K> {
    pub(super) bus: &'a Bus,
    pub(super) draft: Result<Prepared>,
    pub(super) sink: K,
}

impl<'a, K> Publish<'a, K> {
    /// Starts a message for its topic, on behalf of a [`Sink`].
    pub fn new<M: Message>(bus: &'a Bus, message: &M, sink: K) -> Self {
        let draft = bus.registry().get::<M>().and_then(|message_type| {
            let message = message_type.encode(message, bus.source())?.into();
            Ok(Prepared { to: Destination::Topic(message_type.topic().clone()), message })
        });
        Self { bus, draft, sink }
    }

    /// Starts a ready envelope for `topic`, on behalf of a [`Sink`].
    pub fn raw(bus: &'a Bus, topic: &Topic, envelope: Envelope, sink: K) -> Self {
        Self { bus, draft: Ok(Prepared { to: Destination::Topic(topic.clone()), message: envelope.into() }), sink }
    }

    /// Sends to this subscriber alone, by name (`billing.invoices`) or address. Its queue must exist.
    pub fn to(self, recipient: impl Into<Recipient>) -> Self {
        let scheme = self.bus.transport().scheme();
        self.edit(|draft| recipient.into().destination(scheme, &draft.to).map(|to| draft.to = to))
    }

    /// Uses this topic in place of the message type's.
    pub fn topic(self, topic: impl AsRef<str>) -> Self {
        self.edit(|draft| {
            let topic = Topic::new(topic.as_ref())?;
            draft.to = match draft.to.subscriber().cloned() {
                Some(subscriber) => Destination::Queue(topic, subscriber),
                None => Destination::Topic(topic),
            };
            Ok(())
        })
    }

    /// Sets the id, by which an inbox knows a repeat. The default is a new UUID.
    pub fn id(self, id: impl AsRef<str>) -> Self {
        self.set(|envelope| envelope.set_id(id.as_ref()))
    }

    /// Sets the CloudEvents subject.
    pub fn subject(self, subject: impl AsRef<str>) -> Self {
        self.set(|envelope| envelope.set_subject(subject.as_ref()))
    }

    /// Sets the key. Messages with one key on one topic are handled one at a time, in order.
    pub fn key(self, key: impl AsRef<str>) -> Self {
        self.set(|envelope| envelope.set_key(key.as_ref()))
    }

    /// Sets one of the application's typed headers.
    pub fn header(self, name: &str, value: impl Into<HeaderValue>) -> Self {
        self.set(|envelope| envelope.set_header(name, value))
    }

    /// Sets a CloudEvents extension attribute.
    pub fn extension<'v>(self, name: &str, value: impl Into<ExtensionValue<'v>>) -> Self {
        self.set(|envelope| envelope.set_extension(name, value))
    }

    /// Sets the correlation id, which everything that follows from this message inherits.
    pub fn correlation_id(self, id: impl AsRef<str>) -> Self {
        self.set(|envelope| envelope.set_correlation_id(id.as_ref()))
    }

    /// Has the handler's result sent to this reply address.
    pub fn reply_to(self, address: &Address) -> Self {
        self.set(|envelope| match address.destination() {
            Destination::Reply(_) => envelope.set_reply_to(address),
            _ => Err(Error::new(
                ErrorKind::InvalidAddress,
                format!("replies cannot go to {address}; use an address of the form SCHEME://reply/INSTANCE"),
            )),
        })
    }

    /// Makes the message a dead letter if it has not been handled by this time.
    pub fn expires_at(self, time: Timestamp) -> Self {
        self.set(|envelope| envelope.set_expiry(time))
    }

    /// Makes the message a dead letter if it has not been handled this long from now.
    pub fn expires_after(self, lifetime: Duration) -> Self {
        let time = self.bus.now().checked_add(lifetime).unwrap_or(Timestamp::MAX);
        self.expires_at(time)
    }

    /// Delivers the message no sooner than this long from now, which may be up to 100 years. [`Sent::token`] cancels it.
    pub fn after(self, delay: Duration) -> Self {
        self.edit(|draft| {
            if delay > LONGEST_WAIT {
                let problem = format!("a message for {} cannot be delayed by more than 100 years", draft.to);
                return Err(Error::new(ErrorKind::InvalidConfiguration, problem));
            }
            draft.message.due = Some(Due::After(delay));
            Ok(())
        })
    }

    /// Delivers the message no sooner than this time. [`Sent::token`] cancels it.
    pub fn at(mut self, time: Timestamp) -> Self {
        if let Ok(draft) = &mut self.draft {
            draft.message.due = Some(Due::At(time));
        }
        self
    }

    fn set(self, change: impl FnOnce(&mut Envelope) -> Result<()>) -> Self {
        self.edit(|draft| change(&mut draft.message.envelope))
    }

    fn edit(mut self, change: impl FnOnce(&mut Prepared) -> Result<()>) -> Self {
        if let Ok(draft) = &mut self.draft
            && let Err(error) = change(draft)
        {
            self.draft = Err(error);
        }
        self
    }
}

impl<'a> Publish<'a, ()> {
    /// Finishes the message without storing it, for a crate that stores messages itself.
    pub fn prepare(self) -> Result<Prepared> {
        self.prepare_in(&Scope::current())
    }

    pub(crate) fn prepare_in(self, scope: &Scope) -> Result<Prepared> {
        self.bus.prepare(self.draft?, scope)
    }

    pub(crate) fn reply<R: Message>(bus: &'a Bus, to: Destination, reply: &R) -> Self {
        let mut publish = Self::new(bus, reply, ());
        if let Ok(draft) = &mut publish.draft {
            draft.to = to;
        }
        publish
    }
}

impl<'a, K: Sink<'a>> IntoFuture for Publish<'a, K> {
    type Output = Result<Sent>;
    type IntoFuture = BoxFuture<'a, Result<Sent>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let prepared = self.bus.prepare(self.draft?, &Scope::current())?;
            let sent = Sent::new(prepared.message.envelope.clone());
            self.sink.store(self.bus, prepared).await?;
            Ok(sent)
        })
    }
}

impl<K> fmt::Debug for Publish<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Publish").field(&self.draft).finish()
    }
}

/// The sink of a [`Publish`] that goes straight to the transport.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Direct;

impl<'a> Sink<'a> for Direct {
    fn store(self, bus: &'a Bus, message: Prepared) -> impl Future<Output = Result<()>> + Send + 'a {
        bus.store_one(message, Some(bus.options().publish_timeout))
    }
}

/// A message that was accepted.
#[derive(Clone, Debug)]
pub struct Sent(Envelope);

impl Sent {
    pub(crate) fn new(envelope: Envelope) -> Self {
        Self(envelope)
    }

    /// Its id.
    pub fn id(&self) -> &str {
        self.0.id()
    }

    /// What cancels it until it falls due, if it was scheduled.
    pub fn token(&self) -> ScheduleToken {
        ScheduleToken::of(&self.0)
    }
}
