use std::time::Duration;

use messaging_core::{Envelope, Timestamp};
use messaging_ports::History;
use tokio::time::Instant;

/// One queue's copy of a message.
#[derive(Debug)]
pub(crate) struct Stored {
    pub(crate) envelope: Envelope,
    /// Its place in the queue's order.
    pub(crate) place: u64,
    pub(crate) at: Timestamp,
    pub(crate) history: History,
}

/// An amount of messages, or a bound on one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

impl Load {
    pub(crate) fn add(&mut self, bytes: usize) {
        self.messages += 1;
        self.bytes += bytes;
    }

    pub(crate) fn remove(&mut self, bytes: usize) {
        self.messages -= 1;
        self.bytes -= bytes;
    }

    pub(crate) fn doubled(self) -> Self {
        Self { messages: self.messages.saturating_mul(2), bytes: self.bytes.saturating_mul(2) }
    }

    pub(crate) fn reaches(self, bound: Self) -> bool {
        self.messages >= bound.messages || self.bytes >= bound.bytes
    }
}

/// A time that cannot overflow, however long the delay.
pub(crate) fn later(now: Instant, delay: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    now + delay.min(CENTURY)
}
