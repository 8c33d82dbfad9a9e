//! The transaction around one call of a transactional handler.

use std::time::Duration;

use messaging_core::{ErrorKind, Failure, HandlerError};
use messaging_db::{Dialect, ErrorClass};
use messaging_runtime::{Delivery, extend};
use sqlx::Connection;
use tokio::sync::{MutexGuard, SemaphorePermit};
use tokio::time::timeout;

use super::Inbox;
use super::blame::{explain_lock_wait, is_cut_off, not_the_messages_fault, rolled_back};
use crate::Database;
use crate::error::{commit_failed, failed};
use crate::guard::{Guarded, LONGEST_WAIT};
use crate::hash::{Mark, mark};
use crate::session::On;

/// Dropping it rolls back.
pub(super) struct Attempt<'a, DB: Database> {
    pub(super) guarded: Guarded<DB>,
    /// For each delivery: unless it was handled before, where this handler's part of its outgoing buffer begins.
    pub(super) new: Vec<Option<usize>>,
    /// Messages to store ahead of the handler's own.
    pub(super) outgoing: Vec<extend::Prepared>,
    inbox: &'a Inbox<DB>,
    deliveries: &'a [&'a Delivery],
    /// The first message stands for a batch.
    first: Mark,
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
        let Some(leader) = deliveries.first() else { return Ok(None) };
        let shared = &*inbox.outbox.shared;
        let queue = async { (shared.handlers.acquire().await.ok(), shared.tables.turn_to_write().await) };
        let busy = |_| Failure::conflict("other transactional handlers hold all of the connections that they may");
        let (slot, turn) = timeout(patience, queue).await.map_err(busy)?;
        let beginning = |error| not_the_messages_fault(failed("begin a transaction", error));
        let mut guarded = Guarded::begin(inbox.outbox.pool(), inbox.terms(leader)).await.map_err(beginning)?;
        if let Some(hook) = &inbox.on_begin {
            hook(guarded.tx(), deliveries).await?;
        }
        let marks: Vec<_> = deliveries.iter().map(|delivery| mark_of(delivery)).collect();
        let session = &mut On::<DB, _>::new(&mut *guarded);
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
        Ok(Some(Self {
            guarded,
            new,
            outgoing: Vec::new(),
            inbox,
            deliveries,
            first: marks[0],
            _turn: turn,
            _slot: slot,
        }))
    }

    /// Passes on what the handler returned, unless it keeps breaking this transaction's connection or waits for its lock.
    pub(super) async fn judge<T>(&mut self, handled: Result<T, HandlerError>) -> Result<T, HandlerError> {
        let error = match handled {
            Err(error) if is_cut_off(&error) => error,
            Err(error) if DB::DIALECT == Dialect::Sqlite => return Err(explain_lock_wait(error)),
            other => return other,
        };
        let connection: &mut DB::Connection = &mut self.guarded;
        let broken = connection.ping().await.is_err_and(|error| ErrorClass::of(&error) == ErrorClass::InDoubt);
        Err(if broken { self.inbox.outbox.shared.mishaps.judge(self.first, error) } else { error })
    }

    /// Stores what the handler published, and commits.
    pub(super) async fn commit(mut self) -> Result<(), HandlerError> {
        let shared = &self.inbox.outbox.shared;
        let starts = self.deliveries.iter().zip(&self.new).filter_map(|(delivery, start)| Some((delivery, (*start)?)));
        self.outgoing.extend(starts.flat_map(|(delivery, start)| extend::take_outgoing(delivery, start)));
        let any = !self.outgoing.is_empty();
        let checks = !self.inbox.tripwire || Guarded::<DB>::needs_check(any) || shared.mishaps.any(&self.first);
        if checks {
            self.guarded.check().await.map_err(rolled_back)?;
        }
        match shared.store_messages(&mut On::<DB, _>::new(&mut *self.guarded), self.outgoing).await {
            // The error may be one that the handler left behind. The next try checks first, and so can tell.
            Err(error) if !checks && error.kind() == ErrorKind::Storage => {
                shared.mishaps.note(self.first);
                return Err(Failure::conflict(error).into());
            }
            stored => stored.map_err(not_the_messages_fault)?,
        }
        self.guarded.commit().await.map_err(|error| match ErrorClass::of(&error) {
            // MySQL's commit begins with the check.
            ErrorClass::Permanent if DB::DIALECT == Dialect::MySql && !checks => rolled_back(error),
            _ if matches!(error, sqlx::Error::InvalidArgument(_)) => rolled_back(error),
            _ => commit_failed(error),
        })?;
        if any {
            shared.wake_relay();
        }
        Ok(())
    }
}

pub(super) fn mark_of(delivery: &Delivery) -> Mark {
    mark(delivery.subscriber().as_str(), delivery.envelope().source(), delivery.envelope().id())
}
