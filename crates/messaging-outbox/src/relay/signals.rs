//! What the rest of a process tells its relay.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use messaging_core::Envelope;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::pace::FIRST_PAUSE;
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
    /// Whether a commit has been told of since the last row was written. The next probably will be too.
    commits_are_told: bool,
    /// Rows that were written here and have not been read, by their first message's id.
    expected: HashMap<i64, Written>,
    /// When the relay takes its hints again unless it is woken.
    wakes_at: Option<Instant>,
    scheduled: Option<Instant>,
}

/// A row whose transaction may still be open.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Written {
    pub(super) at: Instant,
    /// Whether the relay will probably be told of its commit.
    pub(super) told: bool,
}

/// Reasons to look sooner than the poll interval.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hints {
    pub(super) committed: bool,
    /// The latest row that is expected.
    pub(super) written: Option<Written>,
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
            let (at, told) = (Instant::now(), std::mem::take(&mut state.commits_are_told));
            state.expected.insert(fnv(first.id()), Written { at, told });
            !told || state.wakes_at.is_none_or(|wakes| wakes > at + FIRST_PAUSE)
        });
    }

    pub(crate) fn committed(&self) {
        self.tell(|state| {
            (state.committed, state.commits_are_told) = (true, true);
            true
        });
    }

    pub(crate) fn scheduled(&self, due: Instant) {
        self.tell(|state| {
            state.scheduled = Some(state.scheduled.map_or(due, |other| other.min(due)));
            true
        });
    }

    /// `change` says whether the relay must be woken for it.
    fn tell(&self, change: impl FnOnce(&mut State) -> bool) {
        if self.is_leading() && change(&mut self.state.lock()) {
            self.changed.notify_one();
        }
    }

    pub(super) fn sleeping_until(&self, time: Instant) {
        self.state.lock().wakes_at = Some(time);
    }

    pub(super) fn seen(&self, first: &Envelope) {
        self.state.lock().expected.remove(&fnv(first.id()));
    }

    pub(super) fn take(&self, now: Instant) -> Hints {
        let mut state = self.state.lock();
        state.wakes_at = None;
        state.expected.retain(|_, written| now.saturating_duration_since(written.at) < EXPECT_FOR);
        let scheduled = state.scheduled;
        state.scheduled.take_if(|due| *due <= now);
        Hints {
            committed: std::mem::take(&mut state.committed),
            written: state.expected.values().max().copied(),
            scheduled,
        }
    }
}
