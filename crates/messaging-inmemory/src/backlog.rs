use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use messaging_core::{Envelope, Timestamp};
use messaging_ports::{Budget, History};
use tokio::time::Instant;

use crate::lanes::{LaneId, lane_of};
use crate::stored::{Load, Stored};

/// The messages of a queue that are not lent out.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// Those that no fetch has reached yet, in order. With one consumer and no failures, that is all of them.
    fresh: VecDeque<Stored>,
    /// Those that came back, or were passed over because another consumer had their lane. No lane here is empty.
    aside: BTreeMap<LaneId, BTreeMap<u64, Stored>>,
    retries: BTreeMap<(Instant, u64), Stored>,
    places: u64,
    pub(crate) load: Load,
}

impl Backlog {
    pub(crate) fn push(&mut self, envelope: Envelope, at: Timestamp) {
        self.places += 1;
        self.load.add(envelope.size());
        self.fresh.push_back(Stored { envelope, place: self.places, at, history: History::default() });
    }

    /// Returns a message to the place that it had.
    pub(crate) fn put_back(&mut self, lane: LaneId, message: Stored) {
        self.load.add(message.envelope.size());
        self.set_aside(lane, message);
    }

    pub(crate) fn retry_at(&mut self, due: Instant, message: Stored) {
        self.load.add(message.envelope.size());
        self.retries.insert((due, message.place), message);
    }

    /// Makes ready the retries that are due, and returns when the next one will be.
    pub(crate) fn ripen(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let first = self.retries.first_entry()?;
            if first.key().0 > now {
                return Some(first.key().0);
            }
            let message = first.remove();
            self.set_aside(None, message);
        }
    }

    pub(crate) fn may_offer(&self, is_open: impl Fn(LaneId) -> bool) -> bool {
        !self.fresh.is_empty() || self.aside.keys().any(|lane| is_open(*lane))
    }

    pub(crate) fn has_aside(&self, lane: LaneId) -> bool {
        self.aside.contains_key(&lane)
    }

    /// Hands the oldest messages of the open lanes to `taker`, within `budget`.
    pub(crate) fn take(&mut self, budget: Budget, taker: &mut impl Taker) {
        let mut taken = Load::default();
        let mut fits = |message: &Stored| {
            taken.add(message.envelope.size());
            taken.messages <= budget.messages && (taken.messages == 1 || taken.bytes <= budget.bytes)
        };

        let open = self.aside.iter().filter(|(lane, _)| taker.may_take(**lane));
        let mut heads: BinaryHeap<_> =
            open.filter_map(|(lane, queue)| Some(Reverse((*queue.keys().next()?, *lane)))).collect();
        while let Some(Reverse((_, lane))) = heads.pop() {
            let Some(queue) = self.aside.get_mut(&lane) else { continue };
            let Some(head) = queue.first_entry().filter(|head| fits(head.get())) else { return };
            let message = head.remove();
            match queue.keys().next() {
                Some(place) => heads.push(Reverse((*place, lane))),
                None => drop(self.aside.remove(&lane)),
            }
            self.load.remove(message.envelope.size());
            taker.take(lane, message);
        }

        while let Some(message) = self.fresh.pop_front() {
            let lane = lane_of(&message.envelope);
            if !taker.may_take(lane) {
                self.set_aside(lane, message);
            } else if fits(&message) {
                self.load.remove(message.envelope.size());
                taker.take(lane, message);
            } else {
                return self.fresh.push_front(message);
            }
        }
    }

    pub(crate) fn ready(&self) -> usize {
        self.load.messages - self.retrying()
    }

    pub(crate) fn retrying(&self) -> usize {
        self.retries.len()
    }

    pub(crate) fn oldest_ready(&self) -> Option<Timestamp> {
        let heads = self.aside.values().filter_map(|queue| queue.values().next());
        heads.chain(self.fresh.front()).map(|message| message.at).min()
    }

    fn set_aside(&mut self, lane: LaneId, message: Stored) {
        self.aside.entry(lane).or_default().insert(message.place, message);
    }
}

/// The receiving end of one fetch.
pub(crate) trait Taker {
    fn may_take(&self, lane: LaneId) -> bool;
    fn take(&mut self, lane: LaneId, message: Stored);
}
