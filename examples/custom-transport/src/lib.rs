//! A small, complete transport, which `docs/writing-a-transport.md` walks through.
//!
//! Its store is a few maps behind a lock, standing in for a database or broker. It is unbounded, and a fetch reads a
//! whole queue, so use `messaging-inmemory` for real work.

mod consumer;
mod queue;
mod store;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use messaging_core::{Destination, Envelope, ErrorKind, Subscriber, Topic};
use messaging_ports::{
    Capabilities, Capability, DeadReason, Fault, Inbound, Node, Outbound, Outgoing, QueueSpec, Receipt, Transport,
    async_trait,
};
use parking_lot::{Mutex, MutexGuard};

use crate::consumer::Consumer;
use crate::store::Store;

const SCHEME: &str = "shelf";
const LARGEST_MESSAGE: usize = 1 << 20;

/// The store that connections share.
#[derive(Debug, Default)]
pub struct Shelf(Arc<Mutex<Store>>);

impl Shelf {
    /// A new connection, not yet started.
    pub fn connect(&self) -> ShelfTransport {
        ShelfTransport { store: self.0.clone(), running: Arc::default() }
    }

    /// What one subscriber gave up on. A transport that implements `Admin` shows these to the operator's tools.
    pub fn dead_letters(&self, topic: Topic, subscriber: Subscriber) -> Vec<(Envelope, DeadReason)> {
        let store = self.0.lock();
        store.queues.get(&Destination::Queue(topic, subscriber)).map(|queue| queue.dead.clone()).unwrap_or_default()
    }
}

/// One connection to a [`Shelf`].
#[derive(Clone, Debug)]
pub struct ShelfTransport {
    store: Arc<Mutex<Store>>,
    running: Arc<AtomicBool>,
}

impl ShelfTransport {
    /// Every call comes through here, so a stopped transport refuses them all.
    fn store(&self) -> Result<MutexGuard<'_, Store>, Fault> {
        if self.running.load(Ordering::Acquire) { Ok(self.store.lock()) } else { Err(Fault::stopped(SCHEME)) }
    }

    fn send_one(&self, to: &Destination, message: &Outgoing) -> Receipt {
        if message.due.is_some() {
            return Err(unsupported("schedule a message"));
        }
        let too_large = |error: messaging_core::Error| Fault::permanent(error.kind(), error.message());
        message.envelope.check_limits(LARGEST_MESSAGE).map_err(too_large)?;
        self.store()?.put(to, &message.envelope)
    }
}

#[async_trait]
impl Outbound for ShelfTransport {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        // Every fault here is permanent. After any other kind, the rest of that key would have to fail too.
        batch.iter().map(|message| self.send_one(to, message)).collect()
    }
}

#[async_trait]
impl Transport for ShelfTransport {
    fn scheme(&self) -> &str {
        SCHEME
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::new().with(Capability::KeyOrder).with_max_message_bytes(LARGEST_MESSAGE)
    }

    async fn start(&self, _: &Node) -> Result<(), Fault> {
        self.running.store(true, Ordering::Release);
        Ok(())
    }

    async fn stop(&self) {
        self.running.store(false, Ordering::Release);
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault> {
        let address = self.store()?.create(spec)?;
        Ok(Box::new(Consumer::join(self.clone(), address, spec.lease)?))
    }
}

fn unsupported(what: &str) -> Fault {
    Fault::permanent(ErrorKind::Unsupported, format!("the {SCHEME} transport cannot {what}"))
}
