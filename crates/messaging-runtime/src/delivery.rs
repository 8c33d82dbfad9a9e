use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use messaging_core::{Envelope, Message, Result, Subscriber, Topic};
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::bus::reply_destination;
use crate::driver::Job;
use crate::extend::Prepared;
use crate::handler::Route;
use crate::striped::Local;
use crate::{Bus, Publish, Scope, Sent};

/// How a subscription's instances divide its messages.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Mode {
    /// Each message goes to one instance.
    Competing,
    /// Each live instance gets a copy, best effort.
    Broadcast,
}

/// One attempt at one message.
pub struct Delivery {
    route: Local<Route>,
    envelope: Envelope,
    attempt: u32,
    urgent: bool,
    troubled: bool,
    replied: AtomicBool,
    ended: AtomicBool,
    outgoing: Mutex<Vec<Prepared>>,
    values: Mutex<Vec<Box<dyn Any + Send + Sync>>>,
    cancellation: OnceLock<CancellationToken>,
}

impl Delivery {
    pub(crate) fn new(route: Local<Route>, envelope: Envelope, job: &Job) -> Self {
        let failures = job.lease.history().failures;
        Self {
            route,
            envelope,
            attempt: failures.saturating_add(1),
            urgent: job.waited,
            troubled: failures > 0 || job.conflicts > 0 || job.is_suspect(),
            replied: AtomicBool::new(false),
            ended: AtomicBool::new(false),
            outgoing: Mutex::default(),
            values: Mutex::default(),
            cancellation: OnceLock::new(),
        }
    }

    /// The message as it travelled, with its id, headers and extensions.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The topic that it came from.
    pub fn topic(&self) -> &Topic {
        &self.route.topic
    }

    /// The subscriber that is handling it.
    pub fn subscriber(&self) -> &Subscriber {
        &self.route.plan.subscriber
    }

    /// Which attempt this is, from 1. Outages and shutdowns do not raise it.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the subscription competes or is a broadcast.
    pub fn mode(&self) -> Mode {
        self.route.plan.mode
    }

    /// The bus, which sends at once, whatever becomes of this attempt.
    pub fn bus(&self) -> &Bus {
        &self.route.plan.bus
    }

    /// Text that is the same for every delivery of this message to this subscriber, and differs for any other. Give
    /// it to a service that must not act twice. It is a UUID.
    pub fn idempotency_key(&self) -> String {
        let name = [self.subscriber().as_str(), self.envelope.source(), self.envelope.id()].join("\0");
        uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_URL, name.as_bytes()).to_string()
    }

    /// Fires when shutdown begins or this attempt times out. A handler that then fails because of the shutdown spends
    /// no attempt. One that ignores it is dropped when the grace period ends.
    pub fn cancellation(&self) -> &CancellationToken {
        self.cancellation.get_or_init(|| self.route.plan.stopping.child_token())
    }

    /// Hands a value to later middleware and the handlers, for this attempt only. It replaces any of the same type.
    pub fn insert<T: Send + Sync + 'static>(&self, value: T) {
        let mut values = self.values.lock();
        values.retain(|other| !other.is::<T>());
        values.push(Box::new(value));
    }

    /// A copy of the value of this type that middleware inserted.
    pub fn get<T: Clone + 'static>(&self) -> Option<T> {
        self.values.lock().iter().find_map(|value| value.downcast_ref()).cloned()
    }

    pub(crate) fn route(&self) -> &Route {
        &self.route
    }

    /// Whether it has waited already, so that a batch should not keep it waiting for company.
    pub(crate) fn is_urgent(&self) -> bool {
        self.urgent
    }

    /// Whether it has failed or crashed before, so that it should not share a batch.
    pub(crate) fn is_troubled(&self) -> bool {
        self.troubled
    }

    pub(crate) fn outgoing(&self) -> MutexGuard<'_, Vec<Prepared>> {
        self.outgoing.lock()
    }

    /// Forgets what a failed run of the handlers published, in case middleware goes on to report success.
    pub(crate) fn discard_outgoing(&self) {
        self.outgoing().clear();
    }

    /// Closes the buffer and takes what is in it.
    pub(crate) fn end(&self) -> Vec<Prepared> {
        let mut outgoing = self.outgoing();
        self.ended.store(true, Ordering::Relaxed);
        std::mem::take(&mut outgoing)
    }

    pub(crate) fn push(&self, prepared: Prepared) -> Result<Sent> {
        let mut outgoing = self.outgoing();
        if self.ended.load(Ordering::Relaxed) {
            let problem = format!(
                "a context of subscriber {} was used after its handler ended, so nothing was sent to {}; \
                 use `cx.bus()` in work that outlives the handler",
                self.subscriber(),
                prepared.to
            );
            return Err(messaging_core::Error::new(messaging_core::ErrorKind::Stopped, problem));
        }
        let sent = Sent::new(prepared.message.envelope.clone());
        outgoing.push(prepared);
        Ok(sent)
    }

    pub(crate) fn reply<R: Message>(self: &Arc<Self>, reply: &R) -> Result<()> {
        let Some(to) = reply_destination(&self.envelope) else { return Ok(()) };
        if self.replied.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        self.push(Publish::reply(self.bus(), to, reply).prepare_in(&Scope::around(self))?).map(drop)
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("subscriber", self.subscriber())
            .field("topic", self.topic())
            .field("id", &self.envelope.id())
            .field("attempt", &self.attempt)
            .finish()
    }
}
