//! The seed, the faults, and a ledger of every message.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use messaging_core::{Destination, Envelope, Identity, Source, Topic, segment};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::broker::LARGEST_MESSAGE;
use super::tables::Tables;
use super::{LEASE, millis};
use crate::hash::{Lane, LineId};
use crate::relay::signals::Signals;
use crate::relay::store::{Origin, Split, StoredRow};
use crate::tables::enqueue::pack;

const MOST_TRIPS: u32 = 5000;

pub(super) struct World {
    random: Mutex<fastrand::Rng>,
    state: Mutex<State>,
    trips: AtomicU32,
    pub(super) announcements: Notify,
}

#[derive(Default)]
pub(super) struct State {
    stormy: bool,
    pub(super) tables: Tables,
    /// A message's id is its place here.
    pub(super) messages: Vec<Message>,
    pub(super) accepted: Vec<(usize, Instant)>,
}

#[derive(Default)]
pub(super) struct Message {
    pub(super) lane: Option<Lane>,
    pub(super) due: Option<Instant>,
    pub(super) committed: bool,
    /// The transport always refuses it.
    pub(super) poison: bool,
    pub(super) oversized: bool,
    pub(super) refusals: u32,
}

/// A row whose transaction is open.
pub(super) struct Written(StoredRow, Vec<usize>);

impl World {
    pub(super) fn new(seed: u64, stormy: bool) -> Self {
        let (random, state) = (fastrand::Rng::with_seed(seed).into(), State { stormy, ..State::default() }.into());
        Self { random, state, trips: AtomicU32::new(0), announcements: Notify::new() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn below(&self, limit: u64) -> u64 {
        self.random.lock().u64(..limit)
    }

    pub(super) fn chance(&self, percent: u64) -> bool {
        self.below(100) < percent
    }

    pub(super) fn is_stormy(&self) -> bool {
        self.state().stormy
    }

    pub(super) fn calm_down(&self) {
        self.state().stormy = false;
    }

    pub(super) fn fault(&self, percent: u64) -> bool {
        self.is_stormy() && self.chance(percent)
    }

    /// One way of a call: mostly quick, sometimes slow enough to be overtaken, and rarely longer than the lease.
    pub(super) async fn travel(&self) {
        assert!(self.trips.fetch_add(1, Relaxed) < MOST_TRIPS, "a relay is spinning");
        if self.fault(1) {
            sleep(LEASE + millis(self.below(200))).await;
        } else if self.fault(25) {
            sleep(millis(self.below(15))).await;
        }
    }

    /// Each publisher has keys of its own.
    pub(super) fn write_row(&self, publisher: usize, signals: &Signals) -> Written {
        let key = || (!self.chance(20)).then(|| format!("{publisher}-{}", self.below(2)));
        let keys: Vec<_> = (0..=self.below(3)).map(|_| key()).collect();
        self.row(&keys, signals)
    }

    pub(super) fn commit(&self, Written(row, numbers): Written) {
        let mut state = self.state();
        numbers.into_iter().for_each(|number| state.messages[number].committed = true);
        state.tables.commit(row);
    }

    pub(super) fn schedule(&self, delay: Duration) {
        let (Written(row, numbers), due) = (self.row(&[None], &Signals::default()), Instant::now() + delay);
        let mut state = self.state();
        let message = &mut state.messages[numbers[0]];
        (message.committed, message.due) = (true, Some(due));
        state.tables.scheduled.push((due, row));
    }

    fn row(&self, keys: &[Option<String>], signals: &Signals) -> Written {
        let topic = Topic::new(if self.chance(70) { "one" } else { "two" }).unwrap();
        let blank = Envelope::new(&Source::from(&topic), &Identity::new("t").unwrap());
        let command = self.chance(20).then(|| Destination::Queue(topic.clone(), "a.b".parse().unwrap()));
        let to = command.unwrap_or(Destination::Topic(topic));
        let line = LineId::of(&to);
        let message = |key: &Option<String>| {
            let (mut envelope, poison, oversized) = (blank.clone(), self.fault(3), self.fault(2));
            if let Some(key) = key {
                envelope.set_key(key).unwrap();
            }
            if oversized {
                envelope.set_data("text/plain", vec![b'x'; LARGEST_MESSAGE].into()).unwrap();
            }
            let messages = &mut self.state().messages;
            envelope.set_id(&messages.len().to_string()).unwrap();
            let lane = key.as_ref().map(|key| line.lane(key));
            messages.push(Message { lane, poison, oversized, ..Message::default() });
            envelope
        };
        let envelopes: Vec<_> = keys.iter().map(message).collect();
        signals.expect(&envelopes[0]);
        let (id, body) = (self.state().tables.next_id(), pack(&envelopes.iter().collect::<Vec<_>>()).into());
        let origin = Origin::Fresh { resolved: Vec::new() };
        let row = StoredRow { id, created: 0, line, destination: to.to_string(), body, origin };
        Written(row, envelopes.iter().map(number).collect())
    }
}

pub(super) fn number(envelope: &Envelope) -> usize {
    envelope.id().parse().unwrap()
}

pub(super) fn number_in(split: &Split) -> usize {
    number(&segment::unpack(split.body.clone()).unwrap()[0])
}
