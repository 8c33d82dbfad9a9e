//! The history of messages that stay in their queue.
//!
//! The broker cannot change a queued message, and counts a clean handover like a crash. So whoever records a history or
//! gives messages back writes a note in the subscriber's journal, and whoever gets a redelivery looks there. A note that
//! is lost costs no message: attempts are counted again, or a crash is counted that was none.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::mem;

use messaging_core::Timestamp;
use messaging_ports::{Fault, History};
use serde::{Deserialize, Serialize};

use super::Consumer;
use super::tap::{Lent, Message, Tap};
use crate::layout::Home;

/// Above this the oldest are forgotten.
const MOST_NOTES: usize = 20_000;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Note {
    /// The message's fingerprint.
    of: u64,
    /// The deliveries that `counts` accounts for. Any further one ended in a crash.
    deliveries: u32,
    /// Microseconds since 1970.
    at: i64,
    /// Failures, crashes and solo crashes, or `None` once the message has left the queue.
    counts: Option<[u32; 3]>,
}

impl Note {
    pub(super) fn kept(message: &Lent) -> Self {
        Self::new(message, message.content.fingerprint())
    }

    fn new<C>(message: &Message<C>, of: u64) -> Self {
        let History { failures, crashes, solo_crashes } = message.history;
        Self {
            of,
            deliveries: message.earlier_deliveries,
            at: Timestamp::now().as_microsecond(),
            counts: Some([failures, crashes, solo_crashes]),
        }
    }

    pub(super) fn given_back<C>(message: &Message<C>, fingerprint: u64) -> Self {
        Self { deliveries: message.earlier_deliveries.saturating_add(1), ..Self::new(message, fingerprint) }
    }

    pub(super) fn gone(message: &Lent) -> Self {
        Self { counts: None, ..Self::kept(message) }
    }

    fn history(&self, earlier_deliveries: u32) -> Option<History> {
        let [failures, crashes, solo_crashes] = self.counts?;
        let crashes = crashes.saturating_add(earlier_deliveries.saturating_sub(self.deliveries));
        Some(History { failures, crashes, solo_crashes })
    }
}

/// The last word on each message that is still queued. Clocks differ, so a later delivery counts before a later time.
fn latest(mut notes: Vec<Note>) -> Vec<Note> {
    notes.sort_by_key(|note| (note.of, Reverse((note.deliveries, note.counts.is_none(), note.at))));
    notes.dedup_by_key(|note| note.of);
    notes.retain(|note| note.counts.is_some());
    notes.sort_by_key(|note| Reverse(note.at));
    notes.truncate(MOST_NOTES);
    notes
}

impl Consumer {
    /// Corrects the history of redeliveries that have just arrived.
    pub(super) async fn consult_notes(&self, home: &Home, taps: Vec<&mut Tap>) {
        if taps.iter().all(|tap| tap.unchecked_from.is_none()) {
            return;
        }
        let notes = self.session.read_journal(&home.notes(), false, latest).await;
        let notes = notes.inspect_err(|fault| self.complain(fault)).unwrap_or_default();
        let notes: HashMap<_, _> = notes.iter().map(|note| (note.of, note)).collect();
        for tap in taps {
            let Some(first) = tap.unchecked_from.take().filter(|_| !notes.is_empty()) else { continue };
            for message in tap.ready.iter_mut().filter(|message| message.tag >= first && message.earlier_deliveries > 0)
            {
                let note = notes.get(&message.content.fingerprint());
                if let Some(history) = note.and_then(|note| note.history(message.earlier_deliveries)) {
                    (message.history, message.noted) = (history, true);
                }
            }
        }
    }

    /// What cannot be written now is left for the next call.
    pub(super) async fn write_notes(&self) {
        let mut notes = mem::take(&mut self.state.lock().await.unwritten);
        if !self.append_notes(&notes).await {
            notes.drain(..notes.len().saturating_sub(MOST_NOTES));
            self.state.lock().await.unwritten.append(&mut notes);
        }
    }

    /// Says whether they are done with.
    pub(super) async fn append_notes(&self, notes: &[Note]) -> bool {
        let Some(journal) = self.home.as_ref().filter(|_| !notes.is_empty()).map(Home::notes) else { return true };
        if let Err(fault) = self.session.append(&journal, notes).await {
            self.complain(&fault);
            return fault.is_permanent();
        }
        if self.session.is_due_for_merging(&journal).await
            && let Err(fault) = self.session.read_journal(&journal, false, latest).await
        {
            self.complain(&fault);
        }
        true
    }

    fn complain(&self, fault: &Fault) {
        tracing::warn!(queue = %self.spec.queue, %fault, "counts of attempts may not survive a restart");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_delivery_wins_whatever_the_clocks_say() {
        let note = |of, deliveries, at, failures: Option<u32>| Note {
            of,
            deliveries,
            at,
            counts: failures.map(|n| [n, 0, 0]),
        };
        let notes = vec![note(1, 0, 9, Some(1)), note(1, 1, 5, Some(2)), note(2, 1, 7, Some(1)), note(2, 1, 6, None)];
        assert_eq!(latest(notes), [note(1, 1, 5, Some(2))]);
    }

    #[test]
    fn only_deliveries_past_the_note_are_crashes() {
        let note = Note { of: 1, deliveries: 3, at: 0, counts: Some([2, 1, 0]) };
        assert_eq!([3, 5].map(|deliveries| note.history(deliveries).unwrap().crashes), [1, 3]);
    }
}
