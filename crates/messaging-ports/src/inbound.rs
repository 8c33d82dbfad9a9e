use std::fmt;

use async_trait::async_trait;
use messaging_core::{Bytes, Envelope};

use crate::{Fault, Lease};

/// One consumer of one queue.
///
/// The runtime runs three loops on it side by side: `wait` then `fetch`; `settle` whenever it has given verdicts; and
/// `renew` three times a lease. So different methods overlap, but no method overlaps itself.
///
/// After a transient or in-doubt fault the runtime backs off and calls again, and nothing may have been lost. A
/// permanent fault means that this consumer is finished, as when its channel or queue is gone: the runtime closes it
/// and opens another.
///
/// # Lanes
///
/// With [`KeyOrder`](crate::Capability::KeyOrder), each key belongs to one lane: a hash bucket, a queue, a partition.
/// A lane has one holder at a time, who fetches it in stored order and may have many of its messages out at once, all
/// under one [`Hold`](crate::Hold). A keyed message that comes back keeps its place, ahead of those not yet fetched. A
/// lane moves to another consumer only when nothing of it is out, or its holder's lease has ended.
#[async_trait]
pub trait Inbound: Send + Sync {
    /// Returns when a fetch may find something, or has a fault to report.
    ///
    /// It returns at once if there may be work already: on the first call, after a fetch that left messages behind,
    /// and if any arrived or came back since the last fetch began. It may return for nothing, which is how a transport
    /// polls, but must not spin on an idle queue. Dropping it loses nothing.
    async fn wait(&self);

    /// Lends out what is ready, without waiting for more.
    ///
    /// It keeps within `budget`, except that a first message may exceed the bytes, and leaves the rest to other
    /// consumers. On success no other consumer gets these messages while the lease lasts. If it is dropped, what it
    /// took comes back when the lease ends or this consumer closes.
    async fn fetch(&self, budget: Budget) -> Result<Vec<Delivery>, Fault>;

    /// Writes the verdicts given so far, in one go. With none it touches nothing.
    ///
    /// On success each one has been applied, or discarded because its hold was lost: a verdict never changes a message
    /// that another holder has. A message leaves its queue only once its retry or dead-letter copy is safe, while an
    /// acknowledgement may be lost in a crash of the server, which only repeats the message. After a transient fault
    /// the verdicts are still pending. If it is dropped, their messages may be delivered again.
    async fn settle(&self) -> Result<(), Fault>;

    /// Tells the transport that this consumer is alive.
    ///
    /// On success everything that is out has a full lease again, or its hold is marked lost. If it is dropped, the
    /// leases may not have been extended.
    async fn renew(&self) -> Result<(), Fault>;

    /// Writes the pending verdicts, gives back whatever else is out, and leaves.
    ///
    /// On success other consumers can take over at once, with no attempt spent and no crash counted. Every hold is
    /// then lost, and later fetches fail. Dropping this call, or the consumer without it, is a crash: its messages
    /// come back within the lease.
    async fn close(&self) -> Result<(), Fault>;
}

/// The most that one fetch may return.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Budget {
    /// How many messages; at least 1.
    pub messages: usize,
    /// The sum of their [`Body::size`].
    pub bytes: usize,
}

/// A message that is lent out.
#[derive(Debug)]
pub struct Delivery {
    /// The message.
    pub body: Body,
    /// The right to decide what becomes of it.
    pub lease: Lease,
}

/// What a transport found in a queue.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// A message.
    Envelope(Envelope),
    /// Something that is no envelope. The runtime makes it a dead letter.
    Unreadable(Box<Unreadable>),
}

impl Body {
    /// The envelope, if it could be read.
    pub fn envelope(&self) -> Option<&Envelope> {
        match self {
            Self::Envelope(envelope) => Some(envelope),
            Self::Unreadable(_) => None,
        }
    }

    /// The bytes that it counts for in a [`Budget`].
    pub fn size(&self) -> usize {
        match self {
            Self::Envelope(envelope) => envelope.size(),
            Self::Unreadable(unreadable) => unreadable.bytes.len(),
        }
    }
}

/// Stored bytes that are not an envelope, kept as they came.
#[derive(Clone, PartialEq)]
pub struct Unreadable {
    /// The content.
    pub bytes: Bytes,
    /// The broker's headers.
    pub properties: Vec<(String, Bytes)>,
    /// Why it could not be read.
    pub reason: String,
}

impl fmt::Debug for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unreadable").field("size", &self.bytes.len()).field("reason", &self.reason).finish()
    }
}
