use crate::{HandlerError, Message, Result, Subscriber};

/// Handles messages of type `M`. The runtime chooses the context `C`.
///
/// A message is acknowledged only after `handle` returns `Ok`, and may be delivered more than once.
pub trait Handler<M: Message, C>: Send + Sync + 'static {
    /// Handles one message and gives its reply, which is `()` unless the message names another.
    fn handle(&self, message: M, context: C) -> impl Future<Output = Result<M::Reply, HandlerError>> + Send;
}

/// Publishes events. A library takes one of these to publish without depending on the runtime.
pub trait Publisher {
    /// Publishes `message` to every subscriber of its topic. `Ok` means that the transport has accepted it.
    fn publish<M: Message>(&self, message: &M) -> impl Future<Output = Result<()>> + Send;
}

/// Sends commands to one subscriber.
pub trait Sender {
    /// Puts `message` in the queue of `to` alone. `Ok` means that the transport has accepted it.
    fn send<M: Message>(&self, to: &Subscriber, message: &M) -> impl Future<Output = Result<()>> + Send;
}

/// Asks and waits for the answer.
pub trait Requester {
    /// Sends `message` and gives its reply. After an error, it may still have been handled.
    fn request<M: Message>(&self, message: &M) -> impl Future<Output = Result<M::Reply>> + Send;
}
