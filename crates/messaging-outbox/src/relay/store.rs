//! What the relay needs of a database.

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use messaging_core::Bytes;

use crate::database::Heard;
use crate::hash::{Lane, LineId};

/// One relay's view of the tables. It remembers that relay's term of the lease.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Extends this relay's term if it is still running, or else begins one if no other is.
    async fn acquire(&self) -> sqlx::Result<Claim>;
    async fn renew(&self) -> sqlx::Result<bool>;
    async fn release(&self) -> sqlx::Result<()>;

    async fn survey(&self) -> sqlx::Result<Survey>;
    /// Moves some scheduled messages that are due to the tail of the outbox, and says whether it moved any.
    async fn promote(&self) -> sqlx::Result<bool>;
    /// The oldest rows that are not dispatched, oldest first. Nothing, once another term has begun.
    async fn read(&self, want: &Want) -> sqlx::Result<Vec<StoredRow>>;
    /// Held messages that are due, each followed by more of its lane if it has not been tried. Nothing, once another
    /// term has begun.
    async fn read_held(&self, want: &Want) -> sqlx::Result<Vec<StoredRow>>;
    /// Those of `lanes` that have a held message.
    async fn held_lanes(&self, lanes: &[Lane]) -> sqlx::Result<HashSet<Lane>>;
    /// Writes all or nothing, and leaves the first message of each lane with a due time. It returns `false` if the term
    /// has ended, unless the changes only finish rows: that is true whoever writes it.
    async fn write(&self, changes: &Changes) -> sqlx::Result<bool>;
    /// For how long after one write that only finishes rows the next should gather.
    fn between_marks(&self) -> Duration;
    /// Deletes a little of what is past its retention, and says whether more may be left.
    async fn clean(&self) -> sqlx::Result<bool>;
    /// Calls `heard` when another process may have committed. It may be dropped, and is called again if it returns.
    async fn listen(&self, heard: Heard<'_>) -> sqlx::Result<()>;
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Claim {
    Granted,
    /// Another relay's term lasts this long, unless it is renewed.
    Taken(Duration),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Survey {
    /// Whether any row is not dispatched.
    pub(crate) fresh: bool,
    /// How long until the first held message is due, if there is one.
    pub(crate) held: Option<Duration>,
    /// The same for scheduled messages.
    pub(crate) scheduled: Option<Duration>,
}

/// The bounds of a batch, besides its bytes.
#[derive(Clone, Debug)]
pub(crate) struct Want {
    pub(crate) rows: usize,
    pub(crate) skip_rows: Vec<i64>,
    pub(crate) skip_lines: Vec<LineId>,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredRow {
    pub(crate) id: i64,
    pub(crate) created: i64,
    pub(crate) line: LineId,
    pub(crate) destination: String,
    pub(crate) body: Bytes,
    pub(crate) origin: Origin,
}

#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// A row of the outbox itself, with a bit for each of its messages that needs nothing more from it.
    Fresh { resolved: Vec<u8> },
    /// One held message.
    Held { lane: Option<Lane>, attempts: u32 },
}

/// What one round did.
#[derive(Clone, Debug, Default)]
pub(crate) struct Changes {
    /// Rows of the outbox that are dispatched.
    pub(crate) finished: Vec<i64>,
    pub(crate) partial: Vec<Partial>,
    /// New held messages, in order.
    pub(crate) hold: Vec<Split>,
    /// Held messages that were refused.
    pub(crate) delay: Vec<(i64, Refusal)>,
    /// Held messages that were sent or are dead.
    pub(crate) unhold: Vec<i64>,
    pub(crate) dead: Vec<Split>,
    /// The lanes that gain or lose a held message.
    pub(crate) lanes: Vec<Lane>,
}

impl Changes {
    pub(crate) fn only_finishes(&self) -> bool {
        self.partial.is_empty() && self.dead.is_empty() && !self.touches_held()
    }

    pub(crate) fn touches_held(&self) -> bool {
        !(self.hold.is_empty() && self.delay.is_empty() && self.unhold.is_empty())
    }
}

/// A row of the outbox that still has messages to send.
#[derive(Clone, Debug)]
pub(crate) struct Partial {
    pub(crate) id: i64,
    pub(crate) resolved: Vec<u8>,
    pub(crate) left: usize,
}

/// A message that gets a row of its own.
#[derive(Clone, Debug)]
pub(crate) struct Split {
    pub(crate) created: i64,
    pub(crate) line: LineId,
    pub(crate) lane: Option<Lane>,
    pub(crate) destination: String,
    pub(crate) body: Bytes,
    pub(crate) refusal: Refusal,
}

/// The default is that of a message that only waits behind another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Refusal {
    pub(crate) attempts: u32,
    pub(crate) error: String,
    pub(crate) retry_in: Option<Duration>,
}
