//! Lends out the messages of the lanes, and applies the verdicts on them. Nothing here waits.

use std::collections::{BTreeMap, VecDeque};

use messaging_core::Timestamp;
use messaging_ports::{Budget, DeadReason, Delivery, History, Outcome, Verdict};
use rdkafka::error::KafkaError;

use super::lane::{Lane, Round, Stranded};
use super::ledger::Ledger;
use super::plan::Place;
use crate::record::Record;
use crate::wire::Decoder;

/// How many messages a lane gives before the next has its turn.
const TURN: usize = 16;

#[derive(Default)]
pub(super) struct Desk {
    pub lanes: BTreeMap<Place, Lane>,
    /// How many more bytes may be lent before the settlement that is under way has ended.
    pub allowance: Option<usize>,
    /// By tag.
    loans: Ledger<Loan>,
    next_tag: u64,
    /// The lane that had the last turn.
    last: Option<Place>,
}

struct Loan {
    place: Place,
    record: Record,
    keyed: bool,
}

/// The result of one fetch.
#[derive(Default)]
pub(super) struct Lent {
    pub deliveries: Vec<Delivery>,
    pub errors: Vec<KafkaError>,
    pub left_some: bool,
    pub commit_first: bool,
    bytes: usize,
}

/// What remains to be done for some verdicts.
#[derive(Default)]
pub(super) struct Applied {
    pub retries: Vec<Move<Timestamp>>,
    pub deaths: Vec<Move<DeadReason>>,
    pub came_back: bool,
    /// Whether more is at stake than a repeat: a count, or a second copy.
    pub commit_now: bool,
}

/// A message that stays lent until it has been copied to another topic.
pub(super) struct Move<T> {
    pub verdict: Verdict,
    pub record: Record,
    pub detail: T,
}

impl Desk {
    pub(super) fn lend(&mut self, budget: Budget, decoder: &Decoder, round: Round<'_>) -> Lent {
        let mut lent = Lent::default();
        if self.allowance == Some(0) {
            return lent;
        }
        let mut turns: VecDeque<_> = self.lanes.keys().copied().collect();
        turns.rotate_left(turns.partition_point(|place| Some(*place) <= self.last));
        while let Some(place) = turns.pop_front().filter(|_| !lent.left_some) {
            self.last = Some(place);
            // So that the first messages of all new lanes wait for the same commit.
            let turn = if self.lanes.get(&place).is_some_and(Lane::is_wary) { 1 } else { TURN };
            if (0..turn).all(|_| self.lend_one(place, budget, decoder, round, &mut lent)) {
                turns.push_back(place);
            }
        }
        self.allowance = self.allowance.map(|bytes| bytes.saturating_sub(lent.bytes));
        lent
    }

    /// Says whether to go on with this lane.
    fn lend_one(&mut self, place: Place, budget: Budget, decoder: &Decoder, round: Round<'_>, lent: &mut Lent) -> bool {
        let Some(lane) = self.lanes.get_mut(&place) else { return false };
        let record = match lane.next(round) {
            Ok(Some(record)) => record,
            Ok(None) => return false,
            Err(error) => {
                lent.errors.push(error);
                return true;
            }
        };
        let body = decoder.decode(&record);
        lent.bytes += body.size();
        if lent.bytes > budget.bytes && !lent.deliveries.is_empty() {
            lane.put_back(record);
            lent.left_some = true;
            return false;
        }
        self.next_tag += 1;
        let (history, wary) = lane.lend(record.offset, self.next_tag);
        let keyed = body.envelope().is_some_and(|envelope| envelope.key().is_some());
        self.loans.push(self.next_tag.cast_signed(), Loan { place, record, keyed });
        lent.deliveries.push(Delivery { body, lease: lane.hold.lease(self.next_tag, history) });
        lent.commit_first |= wary;
        lent.left_some = lent.deliveries.len() >= budget.messages;
        !lent.left_some
    }

    /// Without `has_topics`, retries wait in memory and dead letters are dropped.
    pub(super) fn apply(&mut self, verdicts: Vec<Verdict>, has_topics: bool, now: Timestamp) -> Applied {
        let mut applied = Applied::default();
        self.allowance = None;
        for verdict in verdicts {
            let Verdict { tag, history, .. } = verdict;
            if verdict.outcome == Outcome::Ack {
                applied.commit_now |= history.crashes > 0 || history.solo_crashes > 0;
                self.finish(tag);
                continue;
            }
            let Some((record, keyed)) = self.note(tag, history) else { continue };
            let due = |delay| now.checked_add(delay).unwrap_or(Timestamp::MAX);
            match &verdict.outcome {
                Outcome::Keep => applied.commit_now = true,
                Outcome::Dead(reason) if has_topics => {
                    applied.deaths.push(Move { detail: (**reason).clone(), record, verdict });
                }
                Outcome::Ack | Outcome::Dead(_) => self.finish(tag),
                Outcome::Retry(delay) if has_topics && !keyed => {
                    applied.retries.push(Move { detail: due(*delay), record, verdict });
                }
                Outcome::Retry(delay) if !keyed => {
                    self.take_back(tag, Some(due(*delay)));
                    applied.came_back = true;
                }
                Outcome::Retry(_) | Outcome::Release => {
                    self.take_back(tag, None);
                    applied.came_back = true;
                }
            }
        }
        applied.commit_now |= !applied.retries.is_empty() || !applied.deaths.is_empty();
        applied
    }

    /// Stores a message's history, and returns it with whether it has a key; `None` if it is no longer ours.
    fn note(&mut self, tag: u64, history: History) -> Option<(Record, bool)> {
        let loan = self.loans.get_mut(tag.cast_signed())?;
        let Some(lane) = self.lanes.get_mut(&loan.place).filter(|lane| lane.holds(tag)) else {
            self.loans.remove(tag.cast_signed());
            return None;
        };
        lane.cursor.record(loan.record.offset, history);
        Some((loan.record.clone(), loan.keyed))
    }

    pub(super) fn finish(&mut self, tag: u64) {
        if let Some((lane, record)) = self.end_loan(tag) {
            lane.cursor.finish(record.offset);
        }
    }

    pub(super) fn strand(&mut self, tag: u64, letter: Stranded) {
        if let Some((lane, record)) = self.end_loan(tag) {
            lane.cursor.take_back(record.offset);
            lane.strand(letter);
        }
    }

    pub(super) fn take_back(&mut self, tag: u64, due: Option<Timestamp>) {
        let Some((lane, record)) = self.end_loan(tag) else { return };
        lane.cursor.take_back(record.offset);
        match due {
            Some(due) => lane.park(record, due),
            None => lane.put_back(record),
        }
    }

    /// Ends every hold, with no crash counted.
    pub(super) fn take_back_all(&mut self) {
        let tags: Vec<_> = self.loans.iter().map(|(tag, _)| tag.cast_unsigned()).collect();
        tags.into_iter().for_each(|tag| self.take_back(tag, None));
        self.lose_all();
    }

    fn end_loan(&mut self, tag: u64) -> Option<(&mut Lane, Record)> {
        let loan = self.loans.remove(tag.cast_signed())?;
        let lane = self.lanes.get_mut(&loan.place).filter(|lane| lane.holds(tag))?;
        lane.out -= 1;
        Some((lane, loan.record))
    }

    pub(super) fn lose_all(&self) {
        self.lanes.values().for_each(|lane| lane.hold.lose());
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.lanes.values().filter_map(Lane::next_due).min().filter(|_| self.allowance != Some(0))
    }
}
