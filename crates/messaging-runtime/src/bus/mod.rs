//! The sending side.

mod builder;
mod outlet;
mod publish;
mod recipient;
mod request;
mod store;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use builder::{BusBuilder, IntoTransport};
use futures::{Stream, TryStreamExt};
use messaging_core::{
    DomainEvents, Envelope, Error, ErrorKind, InstanceId, Message, Publisher, Registry, Requester, Result, Sender,
    Service, Source, Subscriber, Timestamp, Topic,
};
use messaging_ports::{Capabilities, Fault, Node, ScheduleToken, Transport};
use outlet::Outlets;
pub use publish::{Direct, Publish, Sent};
pub use recipient::Recipient;
pub use request::Asking;
use request::Replies;
pub(crate) use request::reply_destination;

use crate::backoff::persist;
use crate::middleware::PublishMiddleware;
use crate::{BusOptions, Scope, extend};

/// Sends messages. It needs no [`Runtime`](crate::Runtime), and clones are cheap and share everything.
///
/// While the transport is away or full, a call keeps trying for [`publish_timeout`](BusOptions::publish_timeout).
/// Concurrent calls share writes. An error of kind [`InDoubt`](ErrorKind::InDoubt) means that the message may have been
/// stored all the same.
#[derive(Clone)]
pub struct Bus(Arc<Shared>);

struct Shared {
    node: Node,
    source: Source,
    options: BusOptions,
    registry: Registry,
    transport: Arc<dyn Transport>,
    capabilities: Capabilities,
    middleware: Vec<Box<dyn PublishMiddleware>>,
    outlets: Outlets,
    /// Opened by the first request.
    replies: OnceLock<Replies>,
    #[cfg(feature = "testing")]
    journal: Option<Arc<crate::testing::Journal>>,
}

impl Bus {
    /// Starts on a bus for the service of this name.
    pub fn builder<Form>(service: impl Into<String>, transport: impl IntoTransport<Form>) -> BusBuilder {
        BusBuilder::new(service.into(), transport.into_transport())
    }

    /// Gives each subscriber of the message's topic a copy. On a durable transport, `Ok` means that it survives a crash.
    pub fn publish<M: Message>(&self, message: &M) -> Publish<'_, Direct> {
        Publish::new(self, message, Direct)
    }

    /// Publishes a ready envelope. The current [`Scope`] fills in what it lacks.
    pub fn publish_raw(&self, topic: &Topic, envelope: Envelope) -> Publish<'_, Direct> {
        Publish::raw(self, topic, envelope, Direct)
    }

    /// Publishes many messages in as few writes as fit, and gives a result for each, in order.
    ///
    /// Messages with one key keep their order. If the future is dropped, some of them may have been sent.
    pub fn publish_many<'a, 'm, M, I>(&'a self, messages: I) -> impl Future<Output = Vec<Result<()>>> + use<'a, M, I>
    where
        M: Message,
        I: IntoIterator<Item = &'m M>,
    {
        let scope = Scope::current();
        let prepared = messages.into_iter().map(|message| Publish::new(self, message, ()).prepare_in(&scope));
        self.store_many(prepared.collect())
    }

    /// Sends to one subscriber, by name (`billing.invoices`) or address. Its queue must exist.
    pub fn send<M: Message>(&self, to: impl Into<Recipient>, message: &M) -> Publish<'_, Direct> {
        self.publish(message).to(to)
    }

    /// Publishes a request, and gives the first reply.
    ///
    /// It fails with [`RequestTimeout`](ErrorKind::RequestTimeout) if none comes in time, and with
    /// [`ResponderFailed`](ErrorKind::ResponderFailed) once the responder has given up. Either way, and if it is
    /// dropped, the request may still have been handled.
    pub fn request<M: Message>(&self, message: &M) -> Publish<'_, Asking<M::Reply>> {
        Publish::new(self, message, Asking::new(self.options().request_timeout))
    }

    /// Publishes an aggregate's events in order, and clears the buffer if all were accepted.
    ///
    /// If a type is not registered, none is sent. After another error some may have been; an outbox avoids that.
    pub async fn dispatch(&self, events: &mut DomainEvents) -> Result<()> {
        let prepared = extend::prepare_events(self, events)?;
        self.store_in_order(prepared, Some(self.options().publish_timeout)).await.map_err(|(error, _)| error)?;
        events.clear();
        Ok(())
    }

    /// Cancels a scheduled message. `false` means that it has fallen due already, or was cancelled before.
    pub async fn cancel(&self, token: &ScheduleToken) -> Result<bool> {
        let schedule = self.transport().schedule().ok_or_else(|| self.cannot_schedule())?;
        self.call(|| schedule.cancel(token)).await
    }

    /// Streams what was published to `topic` at or after `since` and is still retained. No subscriber is disturbed.
    pub async fn replay(
        &self,
        topic: &Topic,
        since: Timestamp,
    ) -> Result<impl Stream<Item = Result<Envelope>> + Send + Unpin + use<>> {
        let replay = self.transport().replay().ok_or_else(|| {
            let scheme = self.transport().scheme();
            let problem = format!("cannot replay topic {topic}: the {scheme} transport keeps no history");
            Error::new(ErrorKind::Unsupported, problem)
        })?;
        Ok(self.call(|| replay.read(topic, since)).await?.err_into())
    }

    /// Finishes the writes that are under way, and stops the transport. Stop any runtime on this bus first.
    pub async fn close(&self) {
        let finish = async {
            if let Some(replies) = self.0.replies.get() {
                replies.close().await;
            }
            self.0.outlets.flush().await;
        };
        _ = tokio::time::timeout(self.options().publish_timeout, finish).await;
        self.transport().stop().await;
    }

    /// The service that this bus belongs to.
    pub fn service(&self) -> &Service {
        &self.0.node.service
    }

    /// This running copy of the service.
    pub fn instance(&self) -> &InstanceId {
        &self.0.node.instance
    }

    /// The CloudEvents source of its messages.
    pub fn source(&self) -> &Source {
        &self.0.source
    }

    /// Its settings.
    pub fn options(&self) -> &BusOptions {
        &self.0.options
    }

    /// Its message types and codecs.
    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// Its transport, as for counts and dead letters.
    pub fn transport(&self) -> &Arc<dyn Transport> {
        &self.0.transport
    }

    pub(crate) fn now(&self) -> Timestamp {
        #[cfg(feature = "testing")]
        if let Some(journal) = self.journal() {
            return journal.now();
        }
        Timestamp::now()
    }

    #[cfg(feature = "testing")]
    pub(crate) fn journal(&self) -> Option<&Arc<crate::testing::Journal>> {
        self.0.journal.as_ref()
    }

    async fn call<T, F: Future<Output = Result<T, Fault>>>(&self, call: impl Fn() -> F) -> Result<T> {
        Ok(persist(self.options().publish_timeout, |fault| !fault.is_permanent(), call).await?)
    }

    fn cannot_schedule(&self) -> Error {
        let scheme = self.transport().scheme();
        let problem = format!("the {scheme} transport has no scheduler; schedule and cancel through an outbox");
        Error::new(ErrorKind::Unsupported, problem)
    }
}

impl Publisher for Bus {
    async fn publish<M: Message>(&self, message: &M) -> Result<()> {
        Bus::publish(self, message).await.map(drop)
    }
}

impl Sender for Bus {
    async fn send<M: Message>(&self, to: &Subscriber, message: &M) -> Result<()> {
        Bus::send(self, to, message).await.map(drop)
    }
}

impl Requester for Bus {
    async fn request<M: Message>(&self, message: &M) -> Result<M::Reply> {
        Bus::request(self, message).await
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bus")
            .field("service", self.service())
            .field("instance", self.instance())
            .field("scheme", &self.transport().scheme())
            .finish_non_exhaustive()
    }
}
