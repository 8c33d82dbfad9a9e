use std::collections::BTreeMap;
use std::sync::Arc;

use messaging_core::{Envelope, InstanceId, Subscriber, Timestamp, Topic};
use messaging_ports::{Body, Budget, DeadFilter, DeadLetter, Delivery, Outcome, Queue, QueueStatus, Verdict};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backlog::Backlog;
use crate::holder::{Holder, HolderId, Lending};
use crate::lanes::Lanes;
use crate::stored::{Load, later};

/// One queue, with its consumers and dead letters.
#[derive(Debug)]
pub(crate) struct QueueState {
    pub(crate) name: Queue,
    /// The instance that opened it first, which is part of the name of a queue that is not shared.
    pub(crate) instance: InstanceId,
    pub(crate) holders: Vec<Holder>,
    pub(crate) changed: Arc<Notify>,
    /// Whether anyone may be waiting on `changed`, so that most sends need not touch it.
    watched: bool,
    backlog: Backlog,
    lanes: Lanes,
    pub(crate) dead: BTreeMap<u64, DeadLetter>,
    dead_load: Load,
    last_seen: Timestamp,
}

/// What an idle consumer should do.
pub(crate) enum Prospect {
    Fetch,
    /// Wait for a change, or until this time.
    Sleep(Option<Instant>),
}

/// How a consumer lost its messages.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Parting {
    Orderly,
    Crash,
}

impl QueueState {
    pub(crate) fn new(name: Queue, instance: InstanceId) -> Self {
        Self {
            name,
            instance,
            holders: Vec::new(),
            changed: Arc::default(),
            watched: false,
            backlog: Backlog::default(),
            lanes: Lanes::new(),
            dead: BTreeMap::new(),
            dead_load: Load::default(),
            last_seen: Timestamp::now(),
        }
    }

    pub(crate) fn shared_name(&self) -> Option<(&Topic, &Subscriber)> {
        match &self.name {
            Queue::Shared(topic, subscriber) => Some((topic, subscriber)),
            Queue::Broadcast(..) | Queue::Replies => None,
        }
    }

    /// Whether this queue lives only as long as its holder, and that one has gone or fallen silent.
    pub(crate) fn is_abandoned(&self, now: Instant) -> bool {
        self.shared_name().is_none() && self.holders.iter().all(|holder| holder.expires <= now)
    }

    pub(crate) fn is_full(&self, bound: Load) -> bool {
        self.backlog.load.reaches(bound) || self.is_full_of_dead(bound)
    }

    pub(crate) fn is_full_of_dead(&self, bound: Load) -> bool {
        self.dead_load.reaches(bound)
    }

    pub(crate) fn push(&mut self, envelope: Envelope, at: Timestamp) {
        self.backlog.push(envelope, at);
    }

    pub(crate) fn wake(&mut self) {
        if std::mem::take(&mut self.watched) {
            self.changed.notify_waiters();
        }
    }

    pub(crate) fn prospect(&mut self, id: HolderId, now: Instant) -> Prospect {
        let next_event = self.catch_up(id, now);
        if self.backlog.may_offer(|lane| self.lanes.is_open_to(lane, id)) {
            return Prospect::Fetch;
        }
        self.share_lanes_with(id);
        self.watched = true;
        Prospect::Sleep(next_event)
    }

    pub(crate) fn fetch(&mut self, id: HolderId, budget: Budget, now: Instant) -> Vec<Delivery> {
        self.catch_up(id, now);
        self.renew(id, now);
        let Some(holder) = self.holders.iter_mut().find(|holder| holder.id == id) else { return Vec::new() };
        let deliveries = Vec::with_capacity(budget.messages.min(self.backlog.ready()));
        let mut lending = Lending { holder, lanes: &mut self.lanes, deliveries };
        self.backlog.take(budget, &mut lending);
        let deliveries = lending.deliveries;
        if deliveries.is_empty() {
            self.share_lanes_with(id);
        } else if self.holders.len() > 1 {
            // The others now have a lease to watch.
            self.wake();
        }
        deliveries
    }

    pub(crate) fn renew(&mut self, id: HolderId, now: Instant) {
        self.last_seen = Timestamp::now();
        self.holders.iter_mut().filter(|holder| holder.id == id).for_each(|holder| holder.renew(now));
    }

    /// Applies verdicts. Finished messages go to `spent`, for the caller to free outside the lock.
    pub(crate) fn settle(&mut self, id: HolderId, verdicts: Vec<Verdict>, serial: &mut u64, spent: &mut Vec<Envelope>) {
        let Some(holder) = self.holders.iter_mut().find(|holder| holder.id == id) else { return };
        let now = Instant::now();
        let mut of_interest = false;
        for Verdict { tag, outcome, history, .. } in verdicts {
            if matches!(outcome, Outcome::Keep) {
                holder.on_loan(tag).into_iter().for_each(|message| message.history = history);
                continue;
            }
            let Some((lane, mut message)) = holder.end_loan(tag) else { continue };
            message.history = history;
            if let Some(lane) = lane {
                self.lanes.give_back(lane, now);
                of_interest |= self.backlog.has_aside(Some(lane));
            }
            of_interest |= matches!(outcome, Outcome::Retry(_) | Outcome::Release);
            match (outcome, &self.name) {
                (Outcome::Retry(delay), _) if lane.is_none() => self.backlog.retry_at(later(now, delay), message),
                (Outcome::Retry(_) | Outcome::Release, _) => self.backlog.put_back(lane, message),
                (Outcome::Dead(reason), Queue::Shared(topic, subscriber)) => {
                    *serial += 1;
                    self.dead_load.add(message.envelope.size());
                    let letter = DeadLetter {
                        handle: serial.to_string(),
                        topic: topic.clone(),
                        subscriber: subscriber.clone(),
                        body: Body::Envelope(message.envelope),
                        reason: *reason,
                        history,
                        at: Timestamp::now(),
                    };
                    self.dead.insert(*serial, letter);
                }
                (Outcome::Ack | Outcome::Dead(_) | Outcome::Keep, _) => spent.push(message.envelope),
            }
        }
        holder.tidy();
        if of_interest {
            self.wake();
        }
    }

    pub(crate) fn leave(&mut self, id: HolderId, parting: Parting) {
        self.take_back(parting, |holder| holder.id == id);
        self.holders.retain(|holder| holder.id != id);
    }

    /// Tells every holder that the queue is gone.
    pub(crate) fn dissolve(mut self) {
        self.take_back(Parting::Orderly, |_| true);
    }

    pub(crate) fn take_dead(&mut self, filter: &DeadFilter) -> Vec<Body> {
        let taken = self.dead.extract_if(.., |_, letter| filter.matches(letter));
        taken.map(|(_, letter)| letter.body).inspect(|body| self.dead_load.remove(body.size())).collect()
    }

    pub(crate) fn status(&mut self, now: Instant) -> Option<QueueStatus> {
        self.backlog.ripen(now);
        let (topic, subscriber) = self.shared_name()?;
        let mut status = QueueStatus::new(topic.clone(), Some(subscriber.clone()));
        status.waiting = Some(self.backlog.ready() as u64);
        status.in_flight = Some(self.holders.iter().map(|holder| holder.out() as u64).sum());
        status.scheduled = Some(self.backlog.retrying() as u64);
        status.dead = Some(self.dead.len() as u64);
        status.oldest = self.holders.iter().filter_map(Holder::oldest).chain(self.backlog.oldest_ready()).min();
        status.last_seen = Some(self.last_seen);
        Some(status)
    }

    /// Does what has fallen due, and returns when the next thing will. The asker is plainly alive, so a late one keeps
    /// its lease: otherwise advancing a paused clock would repeat its messages.
    fn catch_up(&mut self, asker: HolderId, now: Instant) -> Option<Instant> {
        let at_risk = |holder: &Holder| holder.id != asker && holder.out() > 0;
        self.take_back(Parting::Crash, |holder| at_risk(holder) && holder.expires <= now);
        let next_expiry = self.holders.iter().filter(|holder| at_risk(holder)).map(|holder| holder.expires).min();
        [next_expiry, self.backlog.ripen(now), self.lanes.lapse(now)].into_iter().flatten().min()
    }

    fn take_back(&mut self, parting: Parting, chosen: impl Fn(&Holder) -> bool) {
        let mut any = false;
        for holder in self.holders.iter_mut().filter(|holder| chosen(holder)) {
            any = true;
            self.lanes.evict(holder.id);
            for (lane, mut message) in holder.forfeit() {
                message.history.crashes = message.history.crashes.saturating_add((parting == Parting::Crash).into());
                self.backlog.put_back(lane, message);
            }
        }
        if any {
            self.wake();
        }
    }

    fn share_lanes_with(&mut self, idle: HolderId) {
        if self.holders.len() > 1 {
            self.lanes.share_with(idle, |lane| self.backlog.has_aside(lane));
        }
    }
}
