//! Keeps SQLite from committing any part of a transaction that it has given up, with no statement spent on it.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

const ARMED: u8 = 0;
const RELEASED: u8 = 1;
const TRIPPED: u8 = 2;
const COMMITTED: u8 = 3;

/// What a transaction shares with its connection's commit and rollback hooks.
#[derive(Debug, Default)]
pub struct Tripwire(AtomicU8);

impl Tripwire {
    /// Lets the next commit through, unless there has been a rollback or one comes first.
    pub(crate) fn release(&self) {
        self.step(&[ARMED], RELEASED);
    }

    pub(crate) fn is_tripped(&self) -> bool {
        self.0.load(SeqCst) == TRIPPED
    }

    pub(crate) fn has_committed(&self) -> bool {
        self.0.load(SeqCst) == COMMITTED
    }

    fn step(&self, from: &[u8], to: u8) -> bool {
        self.0.fetch_update(SeqCst, SeqCst, |state| from.contains(&state).then_some(to)).is_ok()
    }

    /// Replaces the connection's hooks. They do nothing once the wire is dropped.
    #[cfg(feature = "sqlite")]
    pub(crate) fn lay(self: &std::sync::Arc<Self>, handle: &mut sqlx::sqlite::LockedSqliteHandle<'_>) {
        let (commits, rollbacks) = (std::sync::Arc::downgrade(self), std::sync::Arc::downgrade(self));
        handle
            .set_commit_hook(move || commits.upgrade().is_none_or(|wire| wire.step(&[RELEASED, COMMITTED], COMMITTED)));
        handle.set_rollback_hook(move || _ = rollbacks.upgrade().map(|wire| wire.step(&[ARMED, RELEASED], TRIPPED)));
    }
}
