//! The inbox for a handler whose statements are all a library's own.

use std::fmt;

use messaging_core::{Error, HandlerError};
use messaging_runtime::Delivery;
use messaging_runtime::extend::Registration;

use super::Inbox;
use super::attempt::Attempt;
use super::blame::{classed, not_the_messages_fault};
use crate::{Database, Outbox};

/// An inbox at `READ COMMITTED`, for handlers that return the error of every statement. It saves them the check for a
/// swallowed one.
#[derive(Debug)]
pub struct OwnInbox<DB: Database>(Inbox<DB>);

impl<DB: Database> OwnInbox<DB> {
    /// The one of `outbox`.
    pub fn new(outbox: &Outbox<DB>) -> Self {
        Self(Inbox { tripwire: false, ..outbox.inbox() })
    }

    /// Gives a handler the limits and the task that every transactional one has.
    pub fn adopt<S: Send + Sync + 'static>(&self, registration: Registration<S>) -> Registration<S> {
        self.0.complete(registration, true)
    }

    /// Begins a transaction and marks the message in it. It returns `None` if that was handled before.
    pub async fn begin<'a>(&'a self, delivery: &'a [&'a Delivery; 1]) -> Result<Option<Marked<'a, DB>>, HandlerError> {
        Ok(Attempt::begin(&self.0, delivery).await?.map(Marked))
    }

    /// Keeps deadlocks, lock waits and outages from spending attempts. Pass every error of the handler through it.
    pub fn classed(error: HandlerError) -> HandlerError {
        classed(error)
    }

    /// Makes an outage of a statement's failure that every message would meet, as after a lost grant.
    pub fn not_the_messages_fault(error: Error) -> HandlerError {
        not_the_messages_fault(error)
    }
}

/// A transaction that holds a message's inbox mark. Dropping it rolls back.
pub struct Marked<'a, DB: Database>(Attempt<'a, DB>);

impl<DB: Database> Marked<'_, DB> {
    /// Where to run statements.
    pub fn connection(&mut self) -> &mut DB::Connection {
        self.0.guarded.tx()
    }

    /// Stores what the handler has published through its context, and commits.
    pub async fn commit(self) -> Result<(), HandlerError> {
        self.0.commit().await
    }
}

impl<DB: Database> fmt::Debug for Marked<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Marked").finish_non_exhaustive()
    }
}
