use std::time::Duration;

use async_trait::async_trait;
use messaging_core::{Destination, Envelope, Timestamp};

use crate::Fault;

/// The sending side of a transport.
#[async_trait]
pub trait Outbound: Send + Sync {
    /// Stores a batch, and returns one receipt for each message, in order. An empty batch touches nothing.
    ///
    /// `Ok` means that the message will be delivered, and on a durable transport that it survives a crash. The call
    /// makes one try and does not wait out an outage: the caller repeats what failed. Calls may overlap, and then have
    /// no order between them. If it is dropped, every message is in doubt.
    ///
    /// | Destination | Who gets it |
    /// |---|---|
    /// | `Topic` | Each of the topic's queues. With no shared queue it is still accepted, and kept for the first. |
    /// | `Queue` | That shared queue alone, and no replay. If there is none, the fault is a permanent `NoSuchQueue`. |
    /// | `Reply` | That instance's reply queue, best effort. If there is none, it is accepted and dropped. |
    /// | `Dead` | Nobody: the fault is a permanent `Unsupported`. Only a verdict makes a dead letter. |
    ///
    /// Messages with one key are stored in the order given. Once one has a transient or in-doubt fault, the later ones
    /// of its key must not be stored ahead of it, so they fail too. A permanent fault, such as `TooLarge`, concerns
    /// that message alone. A due time that the transport cannot honour is a permanent `Unsupported`.
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt>;
}

/// The transport's answer for one message of a batch.
pub type Receipt = Result<(), Fault>;

/// One message to store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outgoing {
    /// The message.
    pub envelope: Envelope,
    /// When it may be delivered; at once if `None`. A message that falls due joins the tail of its key.
    pub due: Option<Due>,
}

impl Outgoing {
    /// A message that is kept back until `due`, if there is one.
    pub fn new(envelope: Envelope, due: Option<Due>) -> Self {
        Self { envelope, due }
    }
}

impl From<Envelope> for Outgoing {
    fn from(envelope: Envelope) -> Self {
        Self::new(envelope, None)
    }
}

/// The earliest time to deliver a message, by the clock of whatever stores it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Due {
    /// This long after it is stored.
    After(Duration),
    /// At this time, or at once if it has passed.
    At(Timestamp),
}
