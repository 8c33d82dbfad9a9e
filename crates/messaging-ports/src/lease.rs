use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Cause, DeadReason};

/// What has happened to a message in one queue. The transport stores it, and a redrive clears it.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct History {
    /// Attempts that failed.
    pub failures: u32,
    /// How often its holder vanished while it was out. The transport counts these, and leaves 0 if it cannot.
    pub crashes: u32,
    /// How often its holder vanished while running it alone. The runtime counts these, with [`Lease::record`].
    pub solo_crashes: u32,
}

/// What is to become of a message.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Outcome {
    /// It was handled: remove it.
    Ack,
    /// Deliver it again to any consumer, no sooner than this, without holding up others. A keyed message waits out its
    /// delays in the runtime instead, so for one of those this is a release.
    Retry(Duration),
    /// Deliver it again at once.
    Release,
    /// Move it to the queue's dead letters, bytes intact.
    Dead(Box<DeadReason>),
    /// It stays out, and another verdict will follow: only store its history, if the transport can.
    Keep,
}

/// A decision that waits for [`Inbound::settle`](crate::Inbound::settle).
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// The number that the transport gave the lease.
    pub tag: u64,
    /// What to do.
    pub outcome: Outcome,
    /// The history to store in place of the old one.
    pub history: History,
}

/// Where one consumer's leases leave their verdicts. Clones share one list.
#[derive(Clone, Debug, Default)]
pub struct Verdicts(Arc<Mutex<Vec<Verdict>>>);

impl Verdicts {
    /// Begins a term of holding something: a lane, or the messages of one fetch.
    pub fn hold(&self) -> Hold {
        Hold(Arc::new(Term { state: AtomicU8::new(HELD), verdicts: self.clone() }))
    }

    /// Removes the pending verdicts, in the order given. Those of lost holds are among them.
    pub fn take(&self) -> Vec<Verdict> {
        mem::take(&mut *self.0.lock())
    }

    /// Returns verdicts that could not be written, ahead of any given since.
    pub fn put_back(&self, unwritten: Vec<Verdict>) {
        self.0.lock().splice(..0, unwritten);
    }
}

const HELD: u8 = 0;
const RECALLED: u8 = 1;
const LOST: u8 = 2;

#[derive(Debug)]
struct Term {
    state: AtomicU8,
    verdicts: Verdicts,
}

/// Whether a consumer should still start on the messages of a [`Hold`]. It only ever moves down this list.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum HoldState {
    /// They are its own.
    Held,
    /// The transport wants them back: the runtime finishes those that are running and releases the rest.
    Recalled,
    /// Another consumer may have them, and verdicts no longer count.
    Lost,
}

/// One term of holding a lane or a batch. The transport keeps it, to tell all of its leases at once that the term is
/// ending. The runtime looks before it starts each message, and after each renewal.
#[derive(Clone, Debug)]
pub struct Hold(Arc<Term>);

impl Hold {
    /// Lends out one message. A consumer never uses a `tag` twice, so that an old verdict cannot hit a new delivery.
    pub fn lease(&self, tag: u64, history: History) -> Lease {
        Lease { hold: self.clone(), tag, history, decided: false }
    }

    /// Asks for the messages back, so that the lane can move to another consumer.
    pub fn recall(&self) {
        self.0.state.fetch_max(RECALLED, Ordering::AcqRel);
    }

    /// Says that the messages are no longer this consumer's.
    pub fn lose(&self) {
        self.0.state.store(LOST, Ordering::Release);
    }

    /// How the term stands.
    pub fn state(&self) -> HoldState {
        match self.0.state.load(Ordering::Acquire) {
            HELD => HoldState::Held,
            RECALLED => HoldState::Recalled,
            _ => HoldState::Lost,
        }
    }
}

/// The right to decide what becomes of one message.
///
/// A verdict consumes the lease, so there cannot be two. It takes effect with the consumer's next
/// [`settle`](crate::Inbound::settle). Dropping a lease releases the message; it never acknowledges it.
#[derive(Debug)]
#[must_use = "a dropped lease gives its message back"]
pub struct Lease {
    hold: Hold,
    tag: u64,
    history: History,
    decided: bool,
}

impl Lease {
    /// What happened to the message before this delivery, or what was last recorded.
    pub fn history(&self) -> History {
        self.history
    }

    /// Whether the message is still this consumer's to start on.
    pub fn state(&self) -> HoldState {
        self.hold.state()
    }

    /// The message was handled.
    pub fn ack(self) {
        self.decide(Outcome::Ack);
    }

    /// Counts a failed attempt, and has the message delivered again after a delay.
    pub fn retry(mut self, after: Duration) {
        self.history.failures = self.history.failures.saturating_add(1);
        self.decide(Outcome::Retry(after));
    }

    /// Gives the message back, with no attempt spent.
    pub fn release(self) {
        self.decide(Outcome::Release);
    }

    /// Makes the message a dead letter. [`Cause::Failed`] counts one more failed attempt.
    pub fn dead_letter(mut self, reason: DeadReason) {
        self.history.failures = self.history.failures.saturating_add((reason.cause() == Cause::Failed).into());
        self.decide(Outcome::Dead(Box::new(reason)));
    }

    /// Keeps the message and replaces its history, so that the counts outlive this process.
    pub fn record(&mut self, history: History) {
        self.history = history;
        self.give(Outcome::Keep);
    }

    fn decide(mut self, outcome: Outcome) {
        self.decided = true;
        self.give(outcome);
    }

    fn give(&self, outcome: Outcome) {
        self.hold.0.verdicts.0.lock().push(Verdict { tag: self.tag, outcome, history: self.history });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.decided {
            self.give(Outcome::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_spend_attempts() {
        let verdicts = Verdicts::default();
        let hold = verdicts.hold();
        let lease = |tag| hold.lease(tag, History { failures: 1, ..History::default() });
        lease(0).retry(Duration::ZERO);
        lease(1).release();
        lease(2).dead_letter(DeadReason::new(Cause::Failed, "no"));
        lease(3).dead_letter(DeadReason::new(Cause::Expired, "late"));
        let failures: Vec<_> = verdicts.take().iter().map(|verdict| verdict.history.failures).collect();
        assert_eq!(failures, [2, 1, 2, 1]);
    }

    #[test]
    fn unwritten_verdicts_keep_their_place() {
        let verdicts = Verdicts::default();
        let hold = verdicts.hold();
        hold.lease(0, History::default()).ack();
        let unwritten = verdicts.take();
        hold.lease(1, History::default()).ack();
        verdicts.put_back(unwritten);
        assert_eq!(verdicts.take().iter().map(|verdict| verdict.tag).collect::<Vec<_>>(), [0, 1]);
    }

    #[test]
    fn a_lost_hold_stays_lost() {
        let hold = Verdicts::default().hold();
        let lease = hold.lease(0, History::default());
        hold.lose();
        hold.recall();
        assert_eq!(lease.state(), HoldState::Lost);
    }
}
