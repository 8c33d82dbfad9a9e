//! The transaction around one call of a transactional handler.

use std::time::Duration;

use messaging_core::{Error, ErrorKind, Failure, FailureKind, HandlerError};
use messaging_db::{Dialect, ErrorClass};
use messaging_runtime::{Delivery, extend};
use tokio::sync::{MutexGuard, SemaphorePermit};
use tokio::time::timeout;

use super::guard::Guarded;
use super::{Inbox, Isolation, Tx};
use crate::Database;
use crate::database::On;
use crate::error::{commit_failed, failed};
use crate::hash::{Mark, mark};

/// A wait for a lock or a connection ends as a conflict after this, before it can run into the handler's time limit.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// Dropping it rolls back.
pub(super) struct Attempt<'a, DB: Database> {
    pub(super) guarded: Guarded<DB>,
    /// For each delivery: unless it was handled before, where this handler's part of its outgoing buffer begins.
    pub(super) new: Vec<Option<usize>>,
    /// Messages to store ahead of the handler's own.
    pub(super) outgoing: Vec<extend::Prepared>,
    inbox: &'a Inbox<DB>,
    deliveries: &'a [&'a Delivery],
    _turn: Option<MutexGuard<'a, ()>>,
    _slot: Option<SemaphorePermit<'a>>,
}

impl<'a, DB: Database> Attempt<'a, DB> {
    /// Begins a transaction and marks the deliveries in it. It returns `None` if all were handled before.
    pub(super) async fn begin(
        inbox: &'a Inbox<DB>,
        deliveries: &'a [&'a Delivery],
    ) -> Result<Option<Self>, HandlerError> {
        Self::begin_within(LONGEST_WAIT, inbox, deliveries).await
    }

    /// [`begin`](Self::begin), waiting up to `patience` for other handlers to make room.
    pub(super) async fn begin_within(
        patience: Duration,
        inbox: &'a Inbox<DB>,
        deliveries: &'a [&'a Delivery],
    ) -> Result<Option<Self>, HandlerError> {
        let shared = &*inbox.outbox.shared;
        let queue = async { (shared.handlers.acquire().await.ok(), shared.tables.turn_to_write().await) };
        let busy = |_| Failure::conflict("other transactional handlers hold all of the connections that they may");
        let (slot, turn) = timeout(patience, queue).await.map_err(busy)?;
        let beginning = |error| not_the_messages_fault(failed("begin a transaction", error));
        let tx = begin(inbox).await.map_err(beginning)?;
        let mut guarded = Guarded::new(tx, inbox.tripwire).await.map_err(beginning)?;
        if let Some(hook) = &inbox.on_begin {
            hook(guarded.tx(), deliveries).await?;
        }
        let marks: Vec<_> = deliveries.iter().map(|delivery| mark_of(delivery)).collect();
        let session = &mut On::<DB, _>::new(&mut **guarded.tx());
        let marking = |error| not_the_messages_fault(failed("mark a message as handled", error));
        let mut added =
            shared.tables.add_marks(session, &marks, shared.options.inbox_retention).await.map_err(marking)?;
        if added.len() < marks.len() {
            metrics::counter!("messaging.inbox.duplicate.messages").increment((marks.len() - added.len()) as u64);
        }
        if added.is_empty() {
            return Ok(None);
        }
        let start = |(mark, delivery): (_, &&Delivery)| added.remove(mark).then(|| extend::outgoing_len(delivery));
        let new = marks.iter().zip(deliveries).map(start).collect();
        Ok(Some(Self { guarded, new, outgoing: Vec::new(), inbox, deliveries, _turn: turn, _slot: slot }))
    }

    /// Stores what the handler published, and commits.
    pub(super) async fn commit(mut self) -> Result<(), HandlerError> {
        let shared = &self.inbox.outbox.shared;
        self.guarded.check().await.map_err(rolled_back)?;
        let starts = self.deliveries.iter().zip(&self.new).filter_map(|(delivery, start)| Some((delivery, (*start)?)));
        self.outgoing.extend(starts.flat_map(|(delivery, start)| extend::take_outgoing(delivery, start)));
        let any = !self.outgoing.is_empty();
        shared
            .store_messages(&mut On::<DB, _>::new(&mut **self.guarded.tx()), self.outgoing)
            .await
            .map_err(not_the_messages_fault)?;
        self.guarded.commit().await.map_err(commit_failed)?;
        if any {
            shared.wake_relay();
        }
        Ok(())
    }
}

pub(super) fn mark_of(delivery: &Delivery) -> Mark {
    mark(delivery.subscriber().as_str(), delivery.envelope().source(), delivery.envelope().id())
}

async fn begin<DB: Database>(inbox: &Inbox<DB>) -> sqlx::Result<Tx<DB>> {
    let level = inbox.isolation.map(|isolation| match isolation {
        Isolation::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
        Isolation::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
        Isolation::Serializable => "ISOLATION LEVEL SERIALIZABLE",
    });
    let statement = sqlx::AssertSqlSafe(match (DB::DIALECT, level) {
        // A transaction that reads first could not wait for the write lock later.
        (Dialect::Sqlite, _) => "BEGIN IMMEDIATE".to_owned(),
        (Dialect::Postgres, level) if inbox.outbox.shared.tables.waits_for_ever => {
            format!("BEGIN {}; SET LOCAL lock_timeout = {}", level.unwrap_or_default(), LONGEST_WAIT.as_millis())
        }
        (_, None) => "BEGIN".to_owned(),
        (Dialect::Postgres, Some(level)) => format!("BEGIN {level}"),
        (Dialect::MySql, Some(level)) => format!("SET TRANSACTION {level}; BEGIN"),
    });
    let pool = inbox.outbox.pool();
    if DB::DIALECT != Dialect::MySql {
        return pool.begin_with(statement).await;
    }
    // If it were dropped halfway, sqlx would put the connection back in the pool with the transaction open.
    let pool = pool.clone();
    tokio::spawn(async move { pool.begin_with(statement).await }).await.map_err(|_| sqlx::Error::WorkerCrashed)?
}

fn rolled_back(error: sqlx::Error) -> Error {
    if ErrorClass::of(&error).is_transient() {
        return failed("finish a transaction", error);
    }
    let problem = "the database has given up the handler's transaction, but the handler returned success; \
                   return the errors of its statements, or run one that may fail in a nested transaction";
    Error::new(ErrorKind::Storage, problem).with_source(error)
}

/// Keeps deadlocks, lock waits and outages from spending attempts, unless the handler has classed its error itself.
pub(super) fn classed(error: HandlerError) -> HandlerError {
    if error.find::<Failure>().is_some() || !matches!(error.kind(), FailureKind::Retry | FailureKind::Unavailable) {
        return error;
    }
    match error.find::<sqlx::Error>().filter(|error| !asks_too_much(error)).map(ErrorClass::of) {
        Some(ErrorClass::Conflict) => Failure::conflict(error.into_inner()).into(),
        Some(ErrorClass::Outage | ErrorClass::InDoubt) => Failure::unavailable(error.into_inner()).into(),
        _ => error,
    }
}

/// When one of the inbox's own statements fails, as after a changed password or a lost grant, every message would.
pub(super) fn not_the_messages_fault(error: Error) -> HandlerError {
    if error.kind() == ErrorKind::Storage { Failure::unavailable(error).into() } else { error.into() }
}

/// Whether a statement was too large or too slow. That looks like an outage, but one message can cause it every time.
fn asks_too_much(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Protocol(text) => text.contains("too many arguments"),
        sqlx::Error::Database(error) => {
            #[cfg(feature = "mysql")]
            if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
                // Sort memory, packet size, and MariaDB's and MySQL's statement timeouts
                return matches!(error.number(), 1038 | 1153 | 1969 | 3024);
            }
            error.code().is_some_and(|state| state == "57014")
        }
        _ => false,
    }
}
