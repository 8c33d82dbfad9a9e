//! One partition, for as long as this consumer holds it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use messaging_core::{InstanceId, Timestamp};
use messaging_ports::{DeadReason, Fault, History, Hold, HoldState, Verdicts};
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::KafkaError;

use super::checkpoint::Checkpoint;
use super::cursor::{Cursor, Reading};
use super::member::Events;
use super::plan::Role;
use crate::faults::{code_of, is_unreadable};
use crate::record::Record;
use crate::{copies, wire};

/// With this much waiting for its time or for the dead-letter topic, a lane reads no further until some has gone.
const MAX_PARKED: usize = 10_000;
const MAX_PARKED_BYTES: usize = 8 << 20;
/// How many messages after a crash are committed as lent before they are handed out.
const WARY_AFTER_CRASH: u32 = 1000;

pub(super) struct Lane {
    pub hold: Hold,
    pub cursor: Cursor,
    /// What the group is known to have.
    pub committed: Checkpoint,
    /// How many messages are lent.
    pub out: usize,
    /// Why nothing more can be read.
    pub damage: Option<KafkaError>,
    /// Commits lag, so a message that kills the process at once would never be counted. The first message of each
    /// term, and many after a crash, therefore wait for one.
    wary: u32,
    /// The tag of the first message that was lent under `hold`.
    first_tag: Option<u64>,
    role: Role,
    queue: PartitionQueue<Events>,
    /// Read and not lent, by offset.
    ready: BTreeMap<i64, Record>,
    parked: BTreeMap<(Timestamp, i64), Record>,
    /// By offset.
    stranded: BTreeMap<i64, Arc<Stranded>>,
    /// Of the parked and the stranded.
    parked_bytes: usize,
}

/// A dead letter whose copy was refused. It is unfinished, but no longer lent, and this holder does not lend it again.
pub(super) struct Stranded {
    pub record: Record,
    pub reason: DeadReason,
    pub history: History,
    pub _alarm: Arc<Fault>,
}

/// What reading needs to know.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub now: Timestamp,
    pub replies_for: Option<&'a InstanceId>,
    pub verdicts: &'a Verdicts,
}

impl Lane {
    pub(super) fn new(role: Role, queue: PartitionQueue<Events>, checkpoint: Checkpoint, hold: Hold) -> Self {
        Self {
            hold,
            cursor: Cursor::resume(checkpoint.clone()),
            wary: if checkpoint.tells_of_a_crash() { WARY_AFTER_CRASH } else { 1 },
            committed: checkpoint,
            out: 0,
            damage: None,
            first_tag: None,
            role,
            queue,
            ready: BTreeMap::new(),
            parked: BTreeMap::new(),
            stranded: BTreeMap::new(),
            parked_bytes: 0,
        }
    }

    /// The next message to lend. The caller lends it or puts it back.
    pub(super) fn next(&mut self, round: Round<'_>) -> Result<Option<Record>, KafkaError> {
        if self.hold.state() != HoldState::Held {
            return Ok(None);
        }
        while let Some(entry) = self.parked.first_entry().filter(|entry| entry.key().0 <= round.now) {
            let record = entry.remove();
            self.parked_bytes -= record.size();
            self.put_back(record);
        }
        if let Some((_, record)) = self.ready.pop_first() {
            return Ok(Some(record));
        }
        while self.damage.is_none() && self.has_room() {
            let Some(polled) = self.queue.poll(Duration::ZERO) else { break };
            match polled.map(|message| Record::read(&message)) {
                Ok(record) => {
                    if let Some(record) = self.admit(record, round) {
                        return Ok(Some(record));
                    }
                }
                Err(error) if is_unreadable(code_of(&error)) => self.damage = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn has_room(&self) -> bool {
        self.parked.len() + self.stranded.len() < MAX_PARKED && self.parked_bytes < MAX_PARKED_BYTES
    }

    fn admit(&mut self, record: Record, round: Round<'_>) -> Option<Record> {
        if round.replies_for.is_some_and(|instance| record.header(wire::REPLY_FOR) != Some(instance.as_str())) {
            return None;
        }
        let (history, due) = match self.role {
            Role::Retry => (copies::history(&record), copies::due(&record)),
            Role::Source | Role::Direct => (History::default(), None),
        };
        match (self.cursor.read(record.offset, history), due) {
            (Reading::Finished, _) => None,
            (Reading::Rewound, _) => {
                self.begin_anew(record.offset, round.verdicts.hold());
                self.admit(record, round)
            }
            (Reading::Open, Some(due)) if due > round.now => {
                self.park(record, due);
                None
            }
            (Reading::Open, _) => Some(record),
        }
    }

    fn begin_anew(&mut self, offset: i64, hold: Hold) {
        std::mem::replace(&mut self.hold, hold).lose();
        self.cursor = Cursor::resume(Checkpoint::at(offset));
        self.ready.clear();
        self.parked.clear();
        self.stranded.clear();
        (self.out, self.parked_bytes, self.first_tag) = (0, 0, None);
    }

    pub(super) fn is_wary(&self) -> bool {
        self.wary > 0
    }

    /// Returns the message's history, and whether it must be committed as lent first.
    pub(super) fn lend(&mut self, offset: i64, tag: u64) -> (History, bool) {
        self.first_tag.get_or_insert(tag);
        let wary = self.is_wary();
        self.wary = self.wary.saturating_sub(1);
        self.out += 1;
        (self.cursor.lend(offset), wary)
    }

    /// Whether a message that was lent from this partition is still ours.
    pub(super) fn holds(&self, tag: u64) -> bool {
        self.first_tag.is_some_and(|first| first <= tag) && self.hold.state() != HoldState::Lost
    }

    pub(super) fn put_back(&mut self, record: Record) {
        self.ready.insert(record.offset, record);
    }

    pub(super) fn park(&mut self, record: Record, due: Timestamp) {
        self.parked_bytes += record.size();
        self.parked.insert((due, record.offset), record);
    }

    pub(super) fn strand(&mut self, letter: Stranded) {
        self.parked_bytes += letter.record.size();
        self.stranded.insert(letter.record.offset, Arc::new(letter));
    }

    pub(super) fn stranded(&self) -> impl Iterator<Item = &Arc<Stranded>> {
        self.stranded.values().filter(|_| self.hold.state() == HoldState::Held)
    }

    /// Finishes a stranded letter whose copy is confirmed, unless it is one of an earlier term.
    pub(super) fn finish_stranded(&mut self, letter: &Arc<Stranded>) {
        let offset = letter.record.offset;
        if self.stranded.get(&offset).is_some_and(|known| Arc::ptr_eq(known, letter)) {
            self.stranded.remove(&offset);
            self.parked_bytes -= letter.record.size();
            self.cursor.finish(offset);
        }
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.parked.first_key_value().map(|((due, _), _)| *due).filter(|_| self.hold.state() == HoldState::Held)
    }
}
