//! For crates that build on the bus, as the outbox and sagas do. A service has no need of it.
//!
//! - To store messages somewhere else, implement [`Sink`] and hand out a [`Publish`](crate::Publish) on it, or use
//!   the functions here for many messages at once.
//! - To offer another form of handler, return a [`Registration`].
//! - To run something in the background, implement [`Task`](crate::Task).

use messaging_core::{Destination, DomainEvents, Envelope, Message, Result, Timestamp, Topic};
use messaging_ports::Outgoing;

pub use crate::backoff::Backoff;
pub use crate::bus::{Asking, Direct};
pub use crate::handler::Registration;
use crate::{Bus, Context, Delivery};

/// A message that is ready to store: encoded, given its scope and trace context, passed by the publish middleware,
/// and checked against what the transport can carry. A due time is not checked, since a sink may honour it itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prepared {
    /// Where it goes.
    pub to: Destination,
    /// The envelope and its due time.
    pub message: Outgoing,
}

/// Where an awaited [`Publish`](crate::Publish) puts its message.
pub trait Sink<'a>: Send + 'a {
    /// Stores the message, and tells the publish middleware the result with [`report_stored`].
    fn store(self, bus: &'a Bus, message: Prepared) -> impl Future<Output = Result<()>> + Send + 'a;
}

/// Prepares a message for its topic.
pub fn prepare<M: Message>(bus: &Bus, message: &M) -> Result<Prepared> {
    crate::Publish::new(bus, message, ()).prepare()
}

/// Prepares a ready envelope for a topic.
pub fn prepare_raw(bus: &Bus, topic: &Topic, envelope: Envelope) -> Result<Prepared> {
    crate::Publish::raw(bus, topic, envelope, ()).prepare()
}

/// Prepares all of an aggregate's events, in order, or none. The buffer is left as it is.
pub fn prepare_events(bus: &Bus, events: &DomainEvents) -> Result<Vec<Prepared>> {
    events.envelopes(bus.registry())?.into_iter().map(|(topic, envelope)| prepare_raw(bus, &topic, envelope)).collect()
}

/// Tells the publish middleware what became of messages that a sink was given.
pub fn report_stored<'a>(bus: &Bus, messages: impl IntoIterator<Item = &'a Prepared>, result: &Result<()>) {
    bus.report_stored(messages.into_iter().map(|prepared| (&prepared.to, &prepared.message, result)));
}

// The rest is for the outbox and sagas, which are pinned to this version.

/// Adds the answer to a request to the handler's outgoing buffer, if the request has a reply address. Only an
/// attempt's first answer counts, so a handler form that stores the buffer itself can call this beforehand.
#[doc(hidden)]
pub fn reply<S, R: Message>(context: &Context<S>, reply: &R) -> Result<()> {
    context.delivery().reply(reply)
}

/// How many messages are in the handler's outgoing buffer. Earlier handlers of the subscription may have put some there.
#[doc(hidden)]
pub fn outgoing_len(delivery: &Delivery) -> usize {
    delivery.outgoing().len()
}

/// Takes the handler's outgoing buffer from position `from` on. Storing these is then up to the caller.
#[doc(hidden)]
pub fn take_outgoing(delivery: &Delivery, from: usize) -> Vec<Prepared> {
    let mut outgoing = delivery.outgoing();
    let from = from.min(outgoing.len());
    outgoing.split_off(from)
}

/// How long one call of this delivery's handlers may take.
#[doc(hidden)]
pub fn handler_timeout(delivery: &Delivery) -> std::time::Duration {
    delivery.route().plan.settings.handler_timeout
}

/// The time by the bus's clock, which under the test kit follows tokio's.
#[doc(hidden)]
pub fn now(bus: &Bus) -> Timestamp {
    bus.now()
}
