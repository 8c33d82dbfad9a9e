//! Requests and their replies. A reply names its request as its causation id.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::future::BoxFuture;
use messaging_core::{
    Address, Contract, Destination, Envelope, Error, ErrorKind, Failure, Message, Result, Serialization, Subscriber,
};
use messaging_ports::{DeadReason, Queue, QueueSpec};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::{Bus, Publish};
use crate::backoff::LONGEST_WAIT;
use crate::driver::{Consumer, Decision, Driver, Job, Limits, Signals};
use crate::extend::Prepared;
use crate::{RuntimeOptions, Scope};

const FAULT_TYPE: &str = "urn:message:messaging:fault";

/// The answer of a responder that has given up.
#[derive(Deserialize, Serialize)]
struct Refusal {
    subscriber: String,
    message: String,
}

impl Message for Refusal {
    type Reply = ();

    fn contract() -> Contract<Self> {
        Contract::new().identity(FAULT_TYPE)
    }

    fn serialization() -> Serialization<Self> {
        Serialization::serde()
    }
}

/// The sink of a [`Publish`] that waits for a reply of type `R`.
pub struct Asking<R> {
    timeout: Duration,
    reply: PhantomData<fn() -> R>,
}

impl<R> Asking<R> {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, reply: PhantomData }
    }
}

impl<R> fmt::Debug for Asking<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Asking").field("timeout", &self.timeout).finish()
    }
}

impl<R> Publish<'_, Asking<R>> {
    /// Waits this long for the reply, in place of the bus's [`request_timeout`](crate::BusOptions::request_timeout).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { sink: Asking::new(timeout.min(LONGEST_WAIT)), ..self }
    }
}

impl<'a, R: Message> IntoFuture for Publish<'a, Asking<R>> {
    type Output = Result<R>;
    type IntoFuture = BoxFuture<'a, Result<R>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { bus, draft, sink: Asking { timeout, .. } } = self;
        Box::pin(async move {
            let (reply_type, draft) = (bus.registry().get::<R>()?, draft?);
            let to = draft.to.clone();
            let mut sent = false;
            let asked = tokio::time::timeout(timeout, bus.ask(draft, &mut sent)).await;
            let reply = asked.map_err(|_| {
                let advice = match sent {
                    true => "check that a service subscribes to it and that its runtime runs, or allow more time",
                    false => "the transport did not confirm the request, so check that it is running",
                };
                let error =
                    Error::new(ErrorKind::RequestTimeout, format!("no reply from {to} within {timeout:?}; {advice}"));
                // A handler that passes this on spends no attempt on the outage.
                if sent {
                    error
                } else {
                    error.with_source(Failure::unavailable("the transport did not take the request"))
                }
            })??;
            if reply.ty() == FAULT_TYPE {
                let Refusal { subscriber, message } = bus.registry().get::<Refusal>()?.decode(&reply)?;
                let problem = messaging_core::scrub(&format!("{subscriber} failed to handle the request: {message}"));
                return Err(Error::new(ErrorKind::ResponderFailed, problem));
            }
            reply_type.decode(&reply)
        })
    }
}

impl Bus {
    async fn ask(&self, mut draft: Prepared, sent: &mut bool) -> Result<Envelope> {
        let envelope = &mut draft.message.envelope;
        let address = Address::for_reply(self.transport().scheme(), self.instance().clone())?;
        if envelope.reply_to().is_some_and(|other| other != address) {
            let problem = "a request's reply comes back to its caller; use `publish` or `send` with `reply_to`";
            return Err(Error::new(ErrorKind::InvalidConfiguration, problem));
        }
        envelope.set_reply_to(&address)?;
        let prepared = self.prepare(draft, &Scope::current())?;

        let replies = self.0.replies.get_or_init(|| Replies::start(self));
        let (_entry, reply) = replies.driver.consumer.expect(prepared.message.envelope.id())?;
        let exchange = async {
            replies.driver.until_open().await?;
            self.store_one(prepared, None).await?;
            *sent = true;
            Ok::<_, Error>(reply.await.ok())
        };
        let closed = || Error::new(ErrorKind::Stopped, "the bus is closed, so no reply can arrive");
        replies.signals.stopping.run_until_cancelled(exchange).await.unwrap_or(Ok(None))?.ok_or_else(closed)
    }

    /// Tells whoever waits for a reply to `request` that there will be none.
    pub(crate) async fn refuse_request(&self, request: &Envelope, subscriber: &Subscriber, reason: &DeadReason) {
        let Some(to) = reply_destination(request) else { return };
        let refusal = Refusal { subscriber: subscriber.to_string(), message: reason.detail().to_owned() };
        let sent = async {
            let mut draft = Publish::reply(self, to, &refusal).draft?;
            draft.message.envelope.follow(request)?;
            self.store_one(self.prepare(draft, &Scope::new())?, Some(self.options().publish_timeout)).await
        };
        if let Err(error) = sent.await {
            tracing::warn!(%subscriber, %error, "could not tell a caller that its request failed");
        }
    }
}

/// Anything but a reply address is ignored, or a sender could have this service publish wherever it liked.
pub(crate) fn reply_destination(request: &Envelope) -> Option<Destination> {
    let address = request.reply_to()?;
    if matches!(address.destination(), Destination::Reply(_)) {
        return Some(address.destination().clone());
    }
    tracing::warn!(%address, "not answering a request: that is no reply address");
    None
}

/// This instance's reply queue.
pub(super) struct Replies {
    driver: Arc<Driver<Callers>>,
    signals: Signals,
    task: TaskTracker,
}

impl Replies {
    fn start(bus: &Bus) -> Self {
        let spec = QueueSpec::new(Queue::Replies, bus.instance().clone());
        let RuntimeOptions { prefetch, prefetch_bytes, .. } = RuntimeOptions::default();
        let limits = Limits { workers: 1, batch: 1, least: 256, messages: prefetch, bytes: prefetch_bytes };
        let signals = Signals::default();
        let driver = Driver::new(Callers::default(), bus.transport().clone(), spec, limits, signals.clone());
        let task = TaskTracker::new();
        let (running, stopping) = (driver.clone(), signals.stopping.clone());
        task.spawn(async move {
            // If the transport panics here, requests fail at once instead of timing out.
            let _stop = stopping.drop_guard();
            running.run(None).await
        });
        task.close();
        Self { driver, signals, task }
    }

    pub(super) async fn close(&self) {
        self.signals.stopping.cancel();
        self.task.wait().await;
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.signals.stopping.cancel();
    }
}

/// Those who wait for a reply, by the id of their request.
#[derive(Default)]
struct Callers(Mutex<HashMap<String, Option<oneshot::Sender<Envelope>>>>);

impl Callers {
    fn expect(&self, id: &str) -> Result<(Entry<'_>, oneshot::Receiver<Envelope>)> {
        let mut callers = self.0.lock();
        if callers.contains_key(id) {
            let problem = format!("a request with id {id:?} is waiting for its reply already; give each its own id");
            return Err(Error::new(ErrorKind::DuplicateRegistration, problem));
        }
        let (answer, reply) = oneshot::channel();
        callers.insert(id.to_owned(), Some(answer));
        Ok((Entry { callers: self, id: id.to_owned() }, reply))
    }
}

impl Consumer for Callers {
    async fn consume(&self, job: &Job) -> Decision {
        if let Some(reply) = job.body.envelope()
            && let Some(id) = reply.causation_id().or(reply.correlation_id())
            && let Some(answer) = self.0.lock().get_mut(id).and_then(Option::take)
        {
            _ = answer.send(reply.clone());
        }
        Decision::Ack
    }
}

/// Forgets a request however it ends.
struct Entry<'a> {
    callers: &'a Callers,
    id: String,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.callers.0.lock().remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use messaging_inmemory::InMemoryTransport;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_times_out_or_is_dropped_leaves_no_entry() {
        let bus = Bus::builder("caller", InMemoryTransport::new()).build().await.unwrap();
        assert_eq!(bus.request(&1u8).await.unwrap_err().kind(), ErrorKind::RequestTimeout);
        assert!(tokio::time::timeout(Duration::from_secs(1), bus.request(&2u8)).await.is_err());
        assert!(bus.0.replies.get().unwrap().driver.consumer.0.lock().is_empty());
    }
}
