use async_trait::async_trait;
use messaging_core::{Destination, Envelope, ErrorKind, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Body, Fault};

/// Listing and taking back scheduled messages.
#[async_trait]
pub trait Schedule: Send + Sync {
    /// Cancels a message that was sent with a due time. `true` means that no queue will get it. `false` means that it
    /// has fallen due, was cancelled before, or was never known. If it is dropped, call it again.
    async fn cancel(&self, token: &ScheduleToken) -> Result<bool, Fault>;

    /// Lists up to `limit` messages that were sent with a due time and are in no queue yet, soonest first. The list may
    /// be cut short to bound its bytes. It changes nothing, so it may be dropped. By default it is `Unsupported`.
    async fn upcoming(&self, _limit: usize) -> Result<Vec<Upcoming>, Fault> {
        Err(Fault::permanent(ErrorKind::Unsupported, "this transport cannot list its scheduled messages"))
    }
}

/// A message that waits for its due time.
#[derive(Clone, Debug)]
pub struct Upcoming {
    /// Where it will go.
    pub to: Destination,
    /// When.
    pub due: Timestamp,
    /// The message.
    pub body: Body,
}

/// Names a scheduled message by its CloudEvents identity. It can be stored, and used from another process.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct ScheduleToken {
    source: String,
    id: String,
}

impl ScheduleToken {
    /// The token that cancels `envelope`.
    pub fn of(envelope: &Envelope) -> Self {
        Self { source: envelope.source().to_owned(), id: envelope.id().to_owned() }
    }

    /// The message's source.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The message's id.
    pub fn id(&self) -> &str {
        &self.id
    }
}
