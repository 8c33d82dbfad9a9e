//! What an operator can see of an outbox and do to it, without a bus.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use messaging_core::{Bytes, Envelope, Result, Timestamp};
use messaging_db::{Dialect, Setup};
use sqlx::Pool;

use crate::error::{failed, set_up_failed};
use crate::tables::{Tables, migrations};
use crate::{Database, OutboxOptions};

/// An operator's view of one outbox. It is cheap to clone, and the same type for every database.
#[derive(Clone)]
pub struct OutboxAdmin(pub(crate) Arc<Tables>);

impl OutboxAdmin {
    /// Opens the tables that `options` name. It creates nothing, and fails unless they are there.
    pub async fn open<DB: Database>(pool: Pool<DB>, options: &OutboxOptions) -> Result<Self> {
        Self::set_up(pool, options, Setup::Check).await
    }

    /// Creates or upgrades the tables that `options` name, and opens them.
    pub async fn migrate<DB: Database>(pool: Pool<DB>, options: &OutboxOptions) -> Result<Self> {
        Self::set_up(pool, options, Setup::Migrate).await
    }

    pub(crate) async fn set_up<DB: Database>(pool: Pool<DB>, options: &OutboxOptions, setup: Setup) -> Result<Self> {
        let names = options.namespace(DB::DIALECT)?;
        Ok(Self(Arc::new(Tables::open(pool, names, setup).await.map_err(set_up_failed)?)))
    }

    /// The SQL that takes the tables from version `from` (0 for an empty database) to the one that this release needs,
    /// for those who run migrations themselves.
    pub fn migration_script(dialect: Dialect, options: &OutboxOptions, from: i64) -> Result<String> {
        let names = options.namespace(dialect)?;
        Ok(migrations(dialect).map(|component| component.script(&names, from) + "\n").join("\n"))
    }

    /// How the outbox stands. Its cost is bounded, whatever the backlog.
    pub async fn status(&self) -> Result<OutboxStatus> {
        self.0.status().await.map_err(|error| failed("read its status", error))
    }

    /// Lists up to `limit` dead letters, oldest first, beginning past the one whose [`Entry::id`] is `after`. A page
    /// may be cut short, so only an empty one ends the list.
    pub async fn dead_letters(&self, after: Option<i64>, limit: usize) -> Result<Vec<DeadRow>> {
        self.0.dead_rows(after, limit).await.map_err(|error| failed("list its dead letters", error))
    }

    /// Lists up to `limit` scheduled messages, soonest first, beginning past the one with the due time and
    /// [`Entry::id`] in `after`. A page may be cut short, so only an empty one ends the list.
    pub async fn scheduled(&self, after: Option<(Timestamp, i64)>, limit: usize) -> Result<Vec<ScheduledRow>> {
        self.0.scheduled_rows(after, limit).await.map_err(|error| failed("list its scheduled messages", error))
    }

    /// Moves dead letters to the tail of the outbox, with their message ids and no attempts, and returns how many.
    /// If it is dropped, each is in one place or the other.
    pub async fn redrive(&self, selection: Selection<'_>) -> Result<u64> {
        self.0.remove_dead(selection, true).await.map_err(|error| failed("redrive dead letters", error))
    }

    /// Deletes dead letters for good, and returns how many. If it is dropped, some may be gone.
    pub async fn purge(&self, selection: Selection<'_>) -> Result<u64> {
        self.0.remove_dead(selection, false).await.map_err(|error| failed("purge dead letters", error))
    }
}

impl fmt::Debug for OutboxAdmin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OutboxAdmin").field(&self.0.names).finish()
    }
}

/// A choice of dead letters.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Selection<'a> {
    /// All that are dead when the call begins.
    All,
    /// Those with these values of [`Entry::id`].
    Ids(&'a [i64]),
}

/// How an outbox stands.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct OutboxStatus {
    /// Committed, and ready to be sent.
    pub backlog: Count,
    /// Refused and waiting for another attempt, or waiting behind such a message of their key.
    pub held: Count,
    /// Waiting for a due time.
    pub scheduled: Count,
    /// Given up on.
    pub dead: Count,
    /// How long ago the oldest message that is ready or held was written.
    pub age: Option<Duration>,
    /// When the first scheduled message is due.
    pub next_due: Option<Timestamp>,
    /// Whose relay holds the lease, as `service/instance`.
    pub relay: Option<String>,
}

/// A number of messages. Counting stops after 100,000 rows.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Count {
    /// How many were counted.
    pub at_least: u64,
    /// Whether those were all.
    pub exact: bool,
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.at_least, if self.exact { "" } else { "+" })
    }
}

/// A stored message.
#[derive(Clone)]
#[non_exhaustive]
pub struct Entry {
    /// Its row's number.
    pub id: i64,
    /// Where it goes, as a [`Destination`](messaging_core::Destination) displays.
    pub destination: String,
    /// The message, unless the row does not decode.
    pub envelope: Option<Envelope>,
    /// The bytes as they are stored.
    pub body: Bytes,
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Entry");
        fields.field("id", &self.id).field("destination", &self.destination).field("envelope", &self.envelope);
        fields.finish_non_exhaustive()
    }
}

/// A message that the relay gave up on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadRow {
    /// The message.
    pub entry: Entry,
    /// When it became a dead letter.
    pub at: Timestamp,
    /// How often it was refused.
    pub attempts: u32,
    /// The last error, capped and scrubbed.
    pub error: String,
}

/// A message that waits for its time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScheduledRow {
    /// The message.
    pub entry: Entry,
    /// When it is due.
    pub due: Timestamp,
}
