use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use messaging_core::Envelope;
use messaging_ports::{Body, Budget, DeadReason, Delivery, History, Hold, Outcome, Verdict};
use tokio::sync::Notify;
use tokio::time::Instant;

/// One queue. Each key is a lane of its own.
#[derive(Debug, Default)]
pub(crate) struct Rows {
    rows: BTreeMap<u64, Row>,
    pub(crate) holders: HashMap<u64, Holder>,
    pub(crate) dead: Vec<(Envelope, DeadReason)>,
    /// The row of each tag that is out. A verdict whose tag is not here is stale.
    loans: HashMap<u64, u64>,
    serial: u64,
}

#[derive(Debug)]
struct Row {
    envelope: Envelope,
    history: History,
    not_before: Instant,
    holder: Option<u64>,
}

/// One term of one consumer.
#[derive(Debug)]
pub(crate) struct Holder {
    pub(crate) hold: Hold,
    pub(crate) expires: Instant,
    pub(crate) wake: Arc<Notify>,
}

impl Rows {
    pub(crate) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn push(&mut self, envelope: Envelope) {
        let place = self.next_serial();
        self.rows
            .insert(place, Row { envelope, history: History::default(), not_before: Instant::now(), holder: None });
        self.wake_all();
    }

    pub(crate) fn lend(&mut self, holder: u64, hold: &Hold, budget: Budget) -> Vec<Delivery> {
        let now = Instant::now();
        let expired = self.holders.iter().filter(|(_, other)| other.expires <= now).map(|(id, _)| *id);
        expired.filter(|id| *id != holder).collect::<Vec<_>>().into_iter().for_each(|id| self.evict(id, 1));

        let elsewhere = self.rows.values().filter(|row| row.holder.is_some_and(|other| other != holder));
        let busy_keys: HashSet<_> = elsewhere.filter_map(|row| row.envelope.key().map(str::to_owned)).collect();
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        for (place, row) in &mut self.rows {
            let is_busy = row.envelope.key().is_some_and(|key| busy_keys.contains(key));
            if is_busy || row.holder.is_some() || row.not_before > now {
                continue;
            }
            bytes += row.envelope.size();
            if deliveries.len() == budget.messages || (bytes > budget.bytes && !deliveries.is_empty()) {
                break;
            }
            self.serial += 1;
            self.loans.insert(self.serial, *place);
            row.holder = Some(holder);
            let lease = hold.lease(self.serial, row.history);
            deliveries.push(Delivery { body: Body::Envelope(row.envelope.clone()), lease });
        }
        deliveries
    }

    pub(crate) fn apply(&mut self, Verdict { tag, outcome, history, .. }: Verdict) {
        let Some((place, mut row)) = self.loans.remove(&tag).and_then(|place| self.rows.remove_entry(&place)) else {
            return;
        };
        row.history = history;
        match outcome {
            Outcome::Ack => return,
            Outcome::Dead(reason) => return self.dead.push((row.envelope, *reason)),
            Outcome::Keep => drop(self.loans.insert(tag, place)),
            Outcome::Retry(delay) if row.envelope.key().is_none() => {
                (row.holder, row.not_before) = (None, Instant::now() + delay);
            }
            Outcome::Retry(_) | Outcome::Release => row.holder = None,
        }
        self.rows.insert(place, row);
    }

    /// Ends a term: its messages come back, and its tags are forgotten.
    pub(crate) fn evict(&mut self, holder: u64, crashes: u32) {
        self.holders.remove(&holder).inspect(|gone| gone.hold.lose());
        for row in self.rows.values_mut().filter(|row| row.holder == Some(holder)) {
            row.holder = None;
            row.history.crashes += crashes;
        }
        self.loans.retain(|_, place| self.rows.get(place).is_some_and(|row| row.holder.is_some()));
        self.wake_all();
    }

    pub(crate) fn wake_all(&self) {
        self.holders.values().for_each(|holder| holder.wake.notify_one());
    }
}
