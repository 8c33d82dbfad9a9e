use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};
use messaging_core::{Timestamp, Topic};
use messaging_ports::{
    Admin, Capabilities, Capability, Fault, Inbound, Node, QueueSpec, Replay, ReplayStream, Schedule, ScheduleToken,
    Transport, async_trait,
};
use parking_lot::MutexGuard;

use crate::InMemoryOptions;
use crate::broker::{Broker, State};
use crate::consumer::Consumer;

const SCHEME: &str = "memory";

/// A connection to a broker in this process.
///
/// A clone is another connection to the same broker, which starts and stops by itself: give each bus its own. The
/// broker and its messages last until the last connection and consumer are dropped.
pub struct InMemoryTransport {
    pub(crate) connection: Arc<Connection>,
}

pub(crate) struct Connection {
    pub(crate) broker: Arc<Broker>,
    pub(crate) id: u64,
    running: AtomicBool,
}

impl InMemoryTransport {
    /// A new, empty broker with the default bounds.
    pub fn new() -> Self {
        Self::with_options(InMemoryOptions::default())
    }

    /// A new, empty broker. The options are checked when it starts.
    pub fn with_options(options: InMemoryOptions) -> Self {
        Self::connected_to(Arc::new(Broker::new(options)))
    }

    fn connected_to(broker: Arc<Broker>) -> Self {
        let id = broker.lock().next_serial();
        Self { connection: Arc::new(Connection { broker, id, running: AtomicBool::new(false) }) }
    }
}

impl Connection {
    pub(crate) fn check(&self) -> Result<(), Fault> {
        if self.running.load(Ordering::Acquire) { Ok(()) } else { Err(Fault::stopped(SCHEME)) }
    }

    /// Locks the broker, if this connection is running. Checking under the lock lets nothing slip in behind a stop.
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>, Fault> {
        let state = self.broker.lock();
        self.check().map(|()| state)
    }
}

impl Clone for InMemoryTransport {
    fn clone(&self) -> Self {
        Self::connected_to(self.connection.broker.clone())
    }
}

impl Default for InMemoryTransport {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for InMemoryTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Connection { broker, running, .. } = &*self.connection;
        f.debug_struct("InMemoryTransport").field("running", running).field("options", &broker.options).finish()
    }
}

#[async_trait]
impl Transport for InMemoryTransport {
    fn scheme(&self) -> &str {
        SCHEME
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::new()
            .with(Capability::NativeSchedule)
            .with(Capability::Backpressure)
            .with(Capability::KeyOrder)
            .with(Capability::Broadcast)
    }

    async fn start(&self, _: &Node) -> Result<(), Fault> {
        self.connection.broker.options.check()?;
        self.connection.running.store(true, Ordering::Release);
        Ok(())
    }

    async fn stop(&self) {
        let Connection { broker, id, running } = &*self.connection;
        running.store(false, Ordering::Release);
        broker.lock().disconnect(*id);
        broker.room.notify_waiters();
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault> {
        Ok(Box::new(Consumer::open(&self.connection, spec)?))
    }

    fn health(&self) -> Result<(), Fault> {
        self.connection.check()
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }

    fn replay(&self) -> Option<&dyn Replay> {
        Some(self)
    }

    fn schedule(&self) -> Option<&dyn Schedule> {
        Some(self)
    }
}

#[async_trait]
impl Replay for InMemoryTransport {
    async fn read(&self, topic: &Topic, since: Timestamp) -> Result<ReplayStream, Fault> {
        let state = self.connection.lock()?;
        let history = state.topics.get(topic).into_iter().flat_map(|topic| topic.log.since(since));
        Ok(stream::iter(history.map(|(_, envelope)| Ok(envelope.clone())).collect::<Vec<_>>()).boxed())
    }
}

#[async_trait]
impl Schedule for InMemoryTransport {
    async fn cancel(&self, token: &ScheduleToken) -> Result<bool, Fault> {
        let cancelled = self.connection.lock()?.agenda.cancel(token);
        self.connection.broker.room.notify_waiters();
        Ok(cancelled)
    }
}
