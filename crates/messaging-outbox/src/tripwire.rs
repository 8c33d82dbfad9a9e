//! Keeps SQLite from committing any part of a transaction that it has given up, with no statement spent on it.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

const ARMED: u8 = 0;
const RELEASED: u8 = 1;
const TRIPPED: u8 = 2;

/// What a transaction shares with its connection's commit and rollback hooks.
#[derive(Debug, Default)]
pub struct Tripwire(AtomicU8);

impl Tripwire {
    /// Lets the next commit through, unless there has been a rollback or one comes first.
    pub(crate) fn release(&self) {
        _ = self.0.compare_exchange(ARMED, RELEASED, SeqCst, SeqCst);
    }

    pub(crate) fn is_tripped(&self) -> bool {
        self.0.load(SeqCst) == TRIPPED
    }

    /// Replaces the connection's hooks. They do nothing once the wire is dropped.
    #[cfg(feature = "sqlite")]
    pub(crate) fn lay(self: &std::sync::Arc<Self>, handle: &mut sqlx::sqlite::LockedSqliteHandle<'_>) {
        let (commits, rollbacks) = (std::sync::Arc::downgrade(self), std::sync::Arc::downgrade(self));
        handle.set_commit_hook(move || commits.upgrade().is_none_or(|wire| wire.0.load(SeqCst) == RELEASED));
        handle.set_rollback_hook(move || _ = rollbacks.upgrade().map(|wire| wire.0.store(TRIPPED, SeqCst)));
    }
}
