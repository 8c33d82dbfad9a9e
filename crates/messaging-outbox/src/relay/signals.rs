//! What the rest of a process tells its relay.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use messaging_core::Envelope;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::hash::fnv;

/// A row that has not shown up by then was probably rolled back.
const EXPECT_FOR: Duration = Duration::from_secs(60);
const MOST_EXPECTED: usize = 4096;

#[derive(Default)]
pub(crate) struct Signals {
    pub(super) leading: AtomicBool,
    pub(super) changed: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    committed: bool,
    /// Rows that were written here and have not been read, by their first message's id.
    expected: HashMap<i64, Instant>,
    scheduled: Option<Instant>,
}

/// Reasons to look sooner than the poll interval.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hints {
    pub(super) committed: bool,
    /// When the latest row was written whose transaction may still be open.
    pub(super) written: Option<Instant>,
    /// When a message that was scheduled here falls due.
    pub(super) scheduled: Option<Instant>,
}

impl Signals {
    /// Whether a relay of this process holds the lease.
    pub(crate) fn is_leading(&self) -> bool {
        self.leading.load(Relaxed)
    }

    /// A row that begins with `first` is being written. sqlx will not say when it commits.
    pub(crate) fn expect(&self, first: &Envelope) {
        self.tell(|state| {
            if state.expected.len() >= MOST_EXPECTED {
                state.expected.clear();
            }
            state.expected.insert(fnv(first.id()), Instant::now());
        });
    }

    pub(crate) fn committed(&self) {
        self.tell(|state| state.committed = true);
    }

    pub(crate) fn scheduled(&self, due: Instant) {
        self.tell(|state| state.scheduled = Some(state.scheduled.map_or(due, |other| other.min(due))));
    }

    fn tell(&self, change: impl FnOnce(&mut State)) {
        if self.is_leading() {
            change(&mut self.state.lock());
            self.changed.notify_one();
        }
    }

    pub(super) fn seen(&self, first: &Envelope) {
        self.state.lock().expected.remove(&fnv(first.id()));
    }

    pub(super) fn take(&self, now: Instant) -> Hints {
        let mut state = self.state.lock();
        state.expected.retain(|_, written| now.saturating_duration_since(*written) < EXPECT_FOR);
        let scheduled = state.scheduled;
        state.scheduled.take_if(|due| *due <= now);
        Hints {
            committed: std::mem::take(&mut state.committed),
            written: state.expected.values().max().copied(),
            scheduled,
        }
    }
}
