//! What one consumer has out, and what its verdicts make of the rows. No I/O and no clock.

use std::collections::{BTreeMap, HashMap};

use messaging_core::{Bytes, Envelope};
use messaging_ports::{Body, History, Outcome, Unreadable, Verdict};

use crate::lanes::{KEYED, LANES};
use crate::pack::unpack;
use crate::store::Span;
use crate::tables::settle::{Dead, Remains, Retry, Settlement};

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// By the tag of each one's first message; the others follow on.
    loans: BTreeMap<u64, Loan>,
    loads: [i64; LANES],
    next_tag: u64,
    last_token: i64,
}

/// A delivery row that is out.
#[derive(Debug)]
struct Loan {
    span: Span,
    body: Bytes,
    /// The row's message count, or 1 if its segment cannot be read and is lent out whole.
    leases: usize,
}

impl Ledger {
    /// Reserves tokens, and returns the first.
    pub(super) fn take_tokens(&mut self, count: i64) -> i64 {
        self.last_token += count;
        self.last_token - count + 1
    }

    /// Returns the first of the row's tags.
    pub(super) fn lend(&mut self, span: Span, body: Bytes, leases: usize) -> u64 {
        let first = self.next_tag;
        self.next_tag += leases as u64;
        self.insert(first, Loan { span, body, leases });
        first
    }

    pub(super) fn loads(&self) -> [i64; LANES] {
        self.loads
    }

    pub(super) fn is_empty(&self) -> bool {
        self.loans.is_empty()
    }

    pub(super) fn tokens(&self) -> impl Iterator<Item = i64> {
        self.loans.values().map(|loan| loan.span.token)
    }

    /// Whether the segments that its messages keep in memory are larger than `bytes`.
    pub(super) fn pins_more_than(&self, bytes: usize) -> bool {
        let bodies = self.loans.values().map(|loan| (loan.body.as_ptr(), loan.body.len()));
        // The parts of a divided row share a body, so the quick sum may be too high.
        bodies.clone().map(|(_, size)| size).sum::<usize>() > bytes
            && bodies.collect::<HashMap<_, _>>().values().sum::<usize>() > bytes
    }

    pub(super) fn forget_all(&mut self) {
        self.loans.clear();
        self.loads = [0; LANES];
    }

    /// Applies verdicts here and adds them to `settlement`. Those for messages that are not out are dropped.
    pub(super) fn settle(&mut self, mut verdicts: Vec<Verdict>, settlement: &mut Settlement) {
        verdicts.sort_by_key(|verdict| verdict.tag);
        let mut rest = &verdicts[..];
        while let [next, others @ ..] = rest {
            let found =
                self.loans.range(..=next.tag).next_back().map(|(first, loan)| *first..first + loan.leases as u64);
            let Some(tags) = found.filter(|tags| tags.contains(&next.tag)) else {
                rest = others;
                continue;
            };
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|verdict| verdict.tag < tags.end));
            let Some(loan) = self.loans.remove(&tags.start) else { continue };
            self.loads[loan.span.lane] -= loan.leases as i64;
            settlement.segments.push(loan.span.segment);
            settlement.tokens.push(loan.span.token);
            let only_acks = own.iter().all(|verdict| verdict.outcome == Outcome::Ack);
            settlement.only_acks &= only_acks;
            if !only_acks || own.len() < loan.leases {
                self.divide(tags.start, &loan, own, settlement);
            }
        }
    }

    /// Turns each run of messages that share a fate into a row.
    fn divide(&mut self, first: u64, loan: &Loan, verdicts: &[Verdict], settlement: &mut Settlement) {
        let mut fates: Vec<(&Outcome, History)> = vec![(&Outcome::Keep, loan.span.history); loan.leases];
        for verdict in verdicts {
            let outcome = match &verdict.outcome {
                Outcome::Retry(_) if loan.span.lane < KEYED => &Outcome::Release,
                outcome => outcome,
            };
            fates[(verdict.tag - first) as usize] = (outcome, verdict.history);
        }
        let (parent, stored) = (loan.span.token, loan.span.stored);
        let mut read = None;
        let mut end = 0;
        for run in fates.chunk_by(|a, b| a == b) {
            let ((outcome, history), offsets) = (run[0], end..end + run.len());
            end = offsets.end;
            let messages = if run.len() == loan.leases { loan.span.messages } else { run.len() };
            let mut span = Span { place: loan.span.place + offsets.start, messages, history, token: 0, ..loan.span };
            let bodies = offsets.clone().map(|offset| body_at(read.get_or_insert_with(|| loan.read()), offset));
            match outcome {
                Outcome::Ack => {}
                Outcome::Keep => {
                    span.token = self.take_tokens(1);
                    self.insert(
                        first + offsets.start as u64,
                        Loan { span, body: loan.body.clone(), leases: run.len() },
                    );
                    settlement.remains.push(Remains { parent, span });
                }
                Outcome::Release => {
                    settlement.frees = true;
                    settlement.remains.push(Remains { parent, span });
                }
                &Outcome::Retry(delay) => {
                    settlement.retries.extend(bodies.map(|body| Retry { parent, body, stored, history, delay }));
                }
                Outcome::Dead(reason) => {
                    settlement.dead.extend(bodies.map(|body| Dead {
                        parent,
                        body,
                        history,
                        reason: (**reason).clone(),
                    }));
                }
            }
        }
    }

    fn insert(&mut self, first: u64, loan: Loan) {
        self.loads[loan.span.lane] += loan.leases as i64;
        self.loans.insert(first, loan);
    }
}

impl Loan {
    fn read(&self) -> Result<Vec<Envelope>, Box<Unreadable>> {
        unpack(&self.body, self.span.place..self.span.place + self.span.messages)
    }
}

fn body_at(read: &Result<Vec<Envelope>, Box<Unreadable>>, offset: usize) -> Body {
    match read {
        Ok(envelopes) => Body::Envelope(envelopes[offset].clone()),
        Err(unreadable) => Body::Unreadable(unreadable.clone()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use messaging_core::{Identity, Source, segment};
    use messaging_ports::{Cause, DeadReason, Verdicts};

    use super::*;
    use crate::lanes::UNKEYED;
    use crate::store::Member;

    /// Plays random verdicts against a model of the table, in which each message must have exactly its given fate.
    #[test]
    fn every_message_meets_the_fate_that_it_was_given() {
        let (source, identity) = (Source::new("/test").unwrap(), Identity::new("test").unwrap());
        let envelopes: Vec<_> = (0..40).map(|_| Envelope::new(&source, &identity)).collect();
        let mut body = Vec::new();
        segment::pack(&envelopes, &mut body);
        let place_of = |body: &Body| envelopes.iter().position(|known| Some(known) == body.envelope()).unwrap();

        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ledger, verdicts) = (Ledger::default(), Verdicts::default());
            let span = Span { place: 5, messages: 30, lane: UNKEYED, token: ledger.take_tokens(1), ..Span::default() };
            let (first, hold) = (ledger.lend(span, body.clone().into(), 30), verdicts.hold());
            let mut out: Vec<_> = (0..30).map(|n| (5 + n, hold.lease(first + n as u64, History::default()))).collect();
            let mut table = vec![span];
            let (mut given, mut written) = (BTreeSet::new(), BTreeSet::new());
            while !out.is_empty() {
                for _ in 0..random.usize(1..=out.len()) {
                    let (place, mut lease) = out.swap_remove(random.usize(..out.len()));
                    let failures = lease.history().failures;
                    match random.u8(..5) {
                        0 => lease.ack(),
                        1 => (given.insert((place, "free", failures)), lease.release()).1,
                        2 => (given.insert((place, "retry", failures + 1)), lease.retry(Duration::ZERO)).1,
                        3 => {
                            given.insert((place, "dead", failures));
                            lease.dead_letter(DeadReason::new(Cause::Expired, ""));
                        }
                        _ => {
                            lease.record(History { failures: failures + 1, ..History::default() });
                            out.push((place, lease));
                        }
                    }
                }
                let mut settlement = Settlement::new(Member { id: 1, queue: 1 });
                ledger.settle(verdicts.take(), &mut settlement);
                table.retain(|row| !settlement.tokens.contains(&row.token));
                table.extend(settlement.remains.iter().map(|remains| remains.span));
                written
                    .extend(settlement.retries.iter().map(|one| (place_of(&one.body), "retry", one.history.failures)));
                written.extend(settlement.dead.iter().map(|one| (place_of(&one.body), "dead", one.history.failures)));

                let held = table.iter().filter(|row| row.token != 0);
                let held = held.flat_map(|row| (row.place..row.place + row.messages).map(|place| (place, row.history)));
                let expected = out.iter().map(|(place, lease)| (*place, lease.history()));
                assert_eq!(held.collect::<BTreeMap<_, _>>(), expected.collect(), "seed {seed}");
                assert_eq!(ledger.loads()[UNKEYED], out.len() as i64, "seed {seed}");
            }
            for row in table {
                written
                    .extend((row.place..row.place + row.messages).map(|place| (place, "free", row.history.failures)));
            }
            assert_eq!(written, given, "seed {seed}");
        }
    }
}
