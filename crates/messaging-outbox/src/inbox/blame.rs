//! Whether a failure is the message's fault, and so spends an attempt.

use std::collections::HashMap;

use messaging_core::{Error, ErrorKind, Failure, FailureKind, HandlerError};
use messaging_db::ErrorClass;
use parking_lot::Mutex;

use crate::error::failed;
use crate::hash::Mark;

/// So many outages do not all strike between one message's mark and its commit.
const MISHAPS_BY_CHANCE: u32 = 4;
const MOST_REMEMBERED: usize = 4096;

/// How often each message's transaction has failed without showing whose fault that was.
#[derive(Default)]
pub(crate) struct Mishaps(Mutex<HashMap<Mark, u32>>);

impl Mishaps {
    pub(super) fn any(&self, mark: &Mark) -> bool {
        self.0.lock().contains_key(mark)
    }

    /// Returns how many the message has had now.
    pub(super) fn note(&self, mark: Mark) -> u32 {
        let mut counts = self.0.lock();
        if counts.len() >= MOST_REMEMBERED {
            counts.clear();
        }
        *counts.entry(mark).and_modify(|count| *count = count.saturating_add(1)).or_insert(1)
    }

    /// Passes on the error of a handler whose own connection has broken. A server may answer a statement that is too
    /// large in that way, which differs from an outage only in that it happens each time.
    pub(super) fn judge(&self, mark: Mark, error: HandlerError) -> HandlerError {
        if self.note(mark) <= MISHAPS_BY_CHANCE {
            return error;
        }
        let problem = "the connection to the database breaks each time that this message is handled, \
                       as after a statement that is too large";
        format!("{problem}: {error}").into()
    }
}

/// Whether some connection broke, which need not be that of the handler's transaction.
pub(super) fn is_cut_off(error: &HandlerError) -> bool {
    unclassed(error).is_some_and(|cause| ErrorClass::of(cause) == ErrorClass::InDoubt)
}

/// A transaction that holds SQLite's write lock waits for no other, so the statement ran on another connection. Unless
/// that is to another file, it would wait each time, and meanwhile keep out every writer.
pub(super) fn explain_lock_wait(error: HandlerError) -> HandlerError {
    const SQLITE_BUSY: &str = "5";
    if unclassed(&error).and_then(|cause| cause.as_database_error()?.code()).is_none_or(|code| code != SQLITE_BUSY) {
        return error;
    }
    let advice = "the handler's transaction holds SQLite's write lock, so run its statements on `tx`, not on the pool";
    Failure::unavailable(format!("{error}; {advice}")).into()
}

/// Keeps deadlocks, lock waits and outages from spending attempts, unless the handler has classed its error itself.
pub(super) fn classed(error: HandlerError) -> HandlerError {
    match unclassed(&error).map(ErrorClass::of) {
        Some(ErrorClass::Conflict) => Failure::conflict(error.into_inner()).into(),
        Some(ErrorClass::Outage | ErrorClass::InDoubt) => Failure::unavailable(error.into_inner()).into(),
        _ => error,
    }
}

/// The database's error among the causes, if that is left to decide what follows.
fn unclassed(error: &HandlerError) -> Option<&sqlx::Error> {
    if error.find::<Failure>().is_some() || !matches!(error.kind(), FailureKind::Retry | FailureKind::Unavailable) {
        return None;
    }
    error.find::<sqlx::Error>().filter(|error| !asks_too_much(error))
}

/// When one of the inbox's own statements fails, as after a changed password or a lost grant, every message would.
pub(super) fn not_the_messages_fault(error: Error) -> HandlerError {
    if error.kind() == ErrorKind::Storage { Failure::unavailable(error).into() } else { error.into() }
}

pub(super) fn rolled_back(error: sqlx::Error) -> Error {
    if ErrorClass::of(&error).is_transient() {
        return failed("finish a transaction", error);
    }
    let problem = "the database has given up the handler's transaction, but the handler returned success; \
                   return the errors of its statements, or run one that may fail in a nested transaction";
    Error::new(ErrorKind::Storage, problem).with_source(error)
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
            // The limits on temporary files, and on the time of a statement and of a transaction
            error.code().is_some_and(|state| matches!(&*state, "53400" | "57014" | "25P04"))
        }
        _ => false,
    }
}
