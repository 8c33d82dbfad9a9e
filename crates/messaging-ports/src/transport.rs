use std::fmt;

use async_trait::async_trait;
use messaging_core::{InstanceId, Service, limits};

use crate::{Admin, Fault, Inbound, Outbound, QueueSpec, Replay, Schedule};

/// A connection to something that stores and delivers messages.
#[async_trait]
pub trait Transport: Outbound + fmt::Debug + 'static {
    /// The scheme of this transport's addresses, such as `postgres`.
    fn scheme(&self) -> &str;

    /// What this transport promises. Once it has started, the answer does not change.
    fn capabilities(&self) -> Capabilities;

    /// Connects, and creates whatever storage is missing. On success the other calls may be used.
    ///
    /// A call on a running transport does nothing, and one on a stopped transport starts it again. If it is dropped,
    /// call it again.
    async fn start(&self, node: &Node) -> Result<(), Fault>;

    /// Closes connections and ends background tasks. Afterwards every call fails with [`Fault::stopped`], as it does
    /// before the first start. Stored messages stay. Stopping twice is harmless; if it is dropped, call it again.
    async fn stop(&self);

    /// Creates the queue if it is missing, and joins its consumers.
    ///
    /// On success the queue gets a copy of everything that is published to its topic from now on, and a
    /// [`Queue::Shared`](crate::Queue::Shared) goes on collecting after it is closed. Nothing is lent out before the
    /// first fetch. A part of `spec` that the transport cannot honour is a permanent fault, never ignored. If it is
    /// dropped, the queue may exist.
    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault>;

    /// Trouble that the transport knows of without asking its server, such as a lost connection or a broker's alarm.
    fn health(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Counts and dead letters, if the transport offers them.
    fn admin(&self) -> Option<&dyn Admin> {
        None
    }

    /// A topic's history, if the transport keeps it.
    fn replay(&self) -> Option<&dyn Replay> {
        None
    }

    /// Cancellation of scheduled messages. A transport with [`Capability::NativeSchedule`] offers it.
    fn schedule(&self) -> Option<&dyn Schedule> {
        None
    }
}

/// Who is using a transport, for naming its connections.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// The service.
    pub service: Service,
    /// This running copy of the service.
    pub instance: InstanceId,
}

impl Node {
    /// Names one instance of a service.
    pub fn new(service: Service, instance: InstanceId) -> Self {
        Self { service, instance }
    }
}

/// A promise that only some transports make.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Capability {
    /// An accepted message survives a crash, and a topic keeps messages for its first subscriber.
    Durable,
    /// A message with a [`Due`](crate::Due) time is kept back until then, and can be cancelled.
    NativeSchedule,
    /// Queues are bounded. A send to a full one waits for a while, then fails with [`Fault::full`].
    Backpressure,
    /// Each key belongs to one lane, which has one holder at a time and is fetched in stored order.
    KeyOrder,
    /// [`Queue::Broadcast`](crate::Queue::Broadcast) can be opened.
    Broadcast,
}

/// The [`Capability`] values that a transport declares, and its largest message.
///
/// ```
/// use messaging_ports::{Capabilities, Capability};
///
/// let declared = Capabilities::new().with(Capability::KeyOrder).with_max_message_bytes(1 << 20);
/// assert!(declared.has(Capability::KeyOrder) && !declared.has(Capability::Durable));
/// ```
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Capabilities {
    declared: u32,
    max_message_bytes: usize,
    overlap_from: usize,
}

impl Capabilities {
    /// No capabilities, and the general limit on size.
    pub const fn new() -> Self {
        Self { declared: 0, max_message_bytes: limits::MAX_MESSAGE_BYTES, overlap_from: 100 }
    }

    /// Declares a capability.
    #[must_use]
    pub const fn with(self, capability: Capability) -> Self {
        Self { declared: self.declared | 1 << capability as u32, ..self }
    }

    /// Withdraws a capability, as a wrapper may need to.
    #[must_use]
    pub const fn without(self, capability: Capability) -> Self {
        Self { declared: self.declared & !(1 << capability as u32), ..self }
    }

    /// Sets the largest [`Envelope::size`](messaging_core::Envelope::size) that is accepted, up to the general limit.
    #[must_use]
    pub fn with_max_message_bytes(self, bytes: usize) -> Self {
        Self { max_message_bytes: bytes.min(limits::MAX_MESSAGE_BYTES), ..self }
    }

    /// Sets how many waiting messages make a batch that the bus sends beside one in flight, and not after it.
    ///
    /// The default is 100. Lower it if a send has little fixed cost, as on a pipelined connection.
    #[must_use]
    pub const fn with_overlap_from(self, messages: usize) -> Self {
        Self { overlap_from: messages, ..self }
    }

    /// Whether a capability is declared.
    pub const fn has(self, capability: Capability) -> bool {
        self.declared & 1 << capability as u32 != 0
    }

    /// The largest [`Envelope::size`](messaging_core::Envelope::size) that is accepted.
    pub const fn max_message_bytes(self) -> usize {
        self.max_message_bytes
    }

    /// What [`with_overlap_from`](Self::with_overlap_from) sets.
    pub const fn overlap_from(self) -> usize {
        self.overlap_from
    }
}

impl Default for Capabilities {
    fn default() -> Self {
        Self::new()
    }
}
