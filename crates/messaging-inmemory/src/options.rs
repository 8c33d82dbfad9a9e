use std::time::Duration;

use messaging_core::ErrorKind;
use messaging_ports::Fault;
use serde::Deserialize;

use crate::stored::Load;

/// The bounds of an [`InMemoryTransport`](crate::InMemoryTransport) broker. A bound in bytes may be passed by one message.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct InMemoryOptions {
    /// How many messages may wait in one queue; 100,000 by default. A send to a full queue waits for room.
    /// What handlers publish may fill it to twice this, so that producers cannot lock them out of their own queue.
    ///
    /// A queue's dead letters and the broker's scheduled messages each have a bound of the same size, with the same
    /// effect. A topic without subscribers keeps this many for its first one, and past that drops the oldest.
    pub capacity: usize,
    /// The same bound in bytes; 64 MiB by default.
    pub capacity_bytes: usize,
    /// How many of its latest messages each topic remembers for replay; 10,000 by default.
    pub history: usize,
    /// The same bound in bytes; 16 MiB by default.
    pub history_bytes: usize,
    /// How long a send waits without finding room before it fails with `QueueFull`; 5 seconds by default.
    #[serde(with = "humantime_serde")]
    pub send_timeout: Duration,
}

impl Default for InMemoryOptions {
    fn default() -> Self {
        Self {
            capacity: 100_000,
            capacity_bytes: 64 << 20,
            history: 10_000,
            history_bytes: 16 << 20,
            send_timeout: Duration::from_secs(5),
        }
    }
}

impl InMemoryOptions {
    pub(crate) fn check(&self) -> Result<(), Fault> {
        let bounds = [("capacity", self.capacity), ("capacity_bytes", self.capacity_bytes)];
        bounds.iter().find(|(_, bound)| *bound == 0).map_or(Ok(()), |(key, _)| {
            let problem = format!("the in-memory transport's `{key}` must be at least 1");
            Err(Fault::permanent(ErrorKind::InvalidConfiguration, problem))
        })
    }

    pub(crate) fn queue_bound(&self) -> Load {
        Load { messages: self.capacity, bytes: self.capacity_bytes }
    }

    pub(crate) fn history_bound(&self) -> Load {
        Load { messages: self.history, bytes: self.history_bytes }
    }
}
