use std::collections::HashSet;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use messaging_core::{Destination, Envelope, Message, Result, Subscriber, Timestamp};
use messaging_ports::{DeadReason, Due, Outgoing};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Bus;
use crate::driver::{Decision, Job};
use crate::handler::Route;

/// One thing that happened to one message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// The message.
    pub envelope: Envelope,
    /// Where it was sent, or the queue that it was taken from.
    pub destination: Destination,
    /// Which attempt this was, or 0 for a message that was sent.
    pub attempt: u32,
    /// When a scheduled message or a retry is due.
    pub due: Option<Timestamp>,
    /// Why it became a dead letter.
    pub reason: Option<DeadReason>,
}

/// Records in the order that they happened. It dereferences to a slice.
#[derive(Clone)]
pub struct Records {
    bus: Bus,
    records: Vec<Record>,
}

impl Records {
    pub(super) fn new(bus: Bus, records: Vec<Record>) -> Self {
        Self { bus, records }
    }

    /// The messages of type `M` among them, decoded.
    pub fn of<M: Message>(&self) -> Result<Vec<M>> {
        let message_type = self.bus.registry().get::<M>()?;
        let is_one = |envelope: &&Envelope| {
            let aliases = message_type.aliases().iter().map(|(alias, _)| alias);
            aliases.chain([message_type.identity()]).any(|identity| identity.as_str() == envelope.ty())
        };
        self.iter().map(|record| &record.envelope).filter(is_one).map(|one| message_type.decode(one)).collect()
    }
}

impl Deref for Records {
    type Target = [Record];

    fn deref(&self) -> &[Record] {
        &self.records
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.records.fmt(f)
    }
}

#[derive(Debug, Default)]
pub(super) struct Lists {
    pub(super) published: Vec<Record>,
    pub(super) scheduled: Vec<Record>,
    pub(super) handled: Vec<Record>,
    pub(super) retried: Vec<Record>,
    pub(super) dead: Vec<Record>,
    /// The queue, source and id of each message that waits for a retry, which the transport may be holding.
    retrying: HashSet<(Destination, String, String)>,
}

/// An open consumer, and the last round in which it found its queue empty.
#[derive(Debug)]
pub(super) struct Reader {
    subscriber: Option<Subscriber>,
    pub(super) drained_in: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct Journal {
    epoch: (Timestamp, Instant),
    lists: Mutex<Lists>,
    readers: Mutex<Vec<Weak<Reader>>>,
    changes: watch::Sender<()>,
    pub(super) round: watch::Sender<u64>,
}

impl Journal {
    pub(super) fn new() -> Self {
        Self {
            epoch: (Timestamp::now(), Instant::now()),
            lists: Mutex::default(),
            readers: Mutex::default(),
            changes: watch::Sender::new(()),
            round: watch::Sender::new(0),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.epoch.0.checked_add(self.epoch.1.elapsed()).unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn note_stored(&self, to: &Destination, message: &Outgoing) {
        if let Some(due) = message.due {
            let due = Some(self.time_of(due));
            self.lists.lock().scheduled.push(Record { due, ..sent(to, message) });
        }
        self.note_change();
    }

    pub(super) fn note_published(&self, to: &Destination, message: &Outgoing) {
        self.lists.lock().published.push(sent(to, message));
    }

    pub(super) fn note_change(&self) {
        self.changes.send_replace(());
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(super) fn copy(&self, list: fn(&Lists) -> &Vec<Record>) -> Vec<Record> {
        list(&self.lists.lock()).clone()
    }

    pub(super) fn add_reader(&self, subscriber: Option<Subscriber>) -> Arc<Reader> {
        let reader = Arc::new(Reader { subscriber, drained_in: AtomicU64::new(0) });
        self.readers.lock().push(Arc::downgrade(&reader));
        reader
    }

    /// Has every consumer fetch once more, and numbers the round.
    pub(super) fn ask_for_fetches(&self) -> u64 {
        self.round.send_modify(|round| *round += 1);
        *self.round.borrow()
    }

    pub(super) fn is_drained(&self, round: u64, is_active: impl Fn(&Subscriber) -> bool) -> bool {
        let retrying = self.lists.lock().retrying.iter().any(|(queue, ..)| queue.subscriber().is_some_and(&is_active));
        let readers = self.readers.lock();
        let mut active =
            readers.iter().filter_map(Weak::upgrade).filter(|one| one.subscriber.as_ref().is_none_or(&is_active));
        !retrying && active.all(|reader| reader.drained_in.load(Ordering::Acquire) >= round)
    }

    fn time_of(&self, due: Due) -> Timestamp {
        match due {
            Due::After(delay) => self.now().checked_add(delay).unwrap_or(Timestamp::MAX),
            Due::At(time) => time,
        }
    }
}

fn sent(to: &Destination, message: &Outgoing) -> Record {
    Record { envelope: message.envelope.clone(), destination: to.clone(), attempt: 0, due: None, reason: None }
}

pub(crate) fn note_decision(route: &Route, job: &Job, decision: &Decision) {
    let (Some(journal), Some(envelope)) = (route.plan.bus.journal(), job.body.envelope()) else { return };
    let destination = Destination::Queue(route.topic.clone(), route.plan.subscriber.clone());
    let name = (destination.clone(), envelope.source().to_owned(), envelope.id().to_owned());
    let attempt = job.lease.history().failures.saturating_add(1);
    let record = Record { envelope: envelope.clone(), destination, attempt, due: None, reason: None };
    let mut lists = journal.lists.lock();
    lists.retrying.remove(&name);
    match decision {
        Decision::Ack if route.plan.takes(envelope) => lists.handled.push(record),
        Decision::Dead(reason) => lists.dead.push(Record { reason: Some(reason.clone()), ..record }),
        Decision::Retry(delay) => {
            lists.retrying.insert(name);
            lists.retried.push(Record { due: Some(journal.time_of(Due::After(*delay))), ..record });
        }
        _ => {}
    }
    journal.note_change();
}
