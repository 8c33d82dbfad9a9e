//! What the relay does next, and when. It does no I/O, and is fed the time.

use std::collections::BTreeMap;
use std::time::Duration;

use messaging_ports::Fault;
use tokio::time::Instant;

use super::round::Outcome;
use super::signals::{Hints, Written};
use super::store::{Survey, Want};
use crate::OutboxOptions;
use crate::hash::LineId;
use crate::options::LARGEST_BATCH;

const MILLISECOND: Duration = Duration::from_millis(1);
const FIRST_BATCH: usize = 64;
/// The first pause after work, which then doubles.
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// After a read that found several rows, the next waits this long for each. So a trickle is not delayed, and a flood
/// gathers into batches that are worth their two statements.
const GATHER_A_ROW: Duration = Duration::from_micros(500);
const LONGEST_GATHER: Duration = Duration::from_millis(8);
/// Each read has to be told to step over the rows that are sent and not marked.
const MOST_UNMARKED: usize = 200;
/// The pause before looking again for something that is due but out of reach.
const OUT_OF_REACH: Duration = Duration::from_millis(100);
const FIRST_PROBE: Duration = Duration::from_millis(100);
const LAST_PROBE: Duration = Duration::from_secs(2);
/// A pause that ended this long ago is of a line that has no rows any more.
const FORGET_PAUSE: Duration = Duration::from_secs(60);
/// A lane is free only once all that follows in it is sent, so that gets more turns than new rows do.
const HELD_TURNS: u32 = 8;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Step {
    Survey,
    Promote,
    Held,
    Mark,
    Fresh,
}

struct Pause {
    until: Instant,
    length: Duration,
    fault: Fault,
}

pub(super) struct Pace {
    poll: Duration,
    fixed_batch: Option<usize>,
    batch: usize,
    survey_at: Instant,
    promote_at: Option<Instant>,
    held_at: Option<Instant>,
    mark_at: Option<Instant>,
    fresh_at: Instant,
    promote_from: Instant,
    held_from: Instant,
    mark_from: Instant,
    fresh_from: Instant,
    held_turns: u32,
    last_read: Instant,
    last_work: Instant,
    /// Whether new messages must be checked against held ones.
    pub(super) any_held: bool,
    paused: BTreeMap<LineId, Pause>,
    /// The first and the latest of the rounds in a row that met an outage and sent nothing.
    away: Option<(Instant, Instant)>,
}

impl Pace {
    pub(super) fn new(options: &OutboxOptions, now: Instant) -> Self {
        Self {
            poll: options.poll_interval,
            fixed_batch: options.batch_size,
            batch: FIRST_BATCH,
            survey_at: now,
            promote_at: None,
            held_at: None,
            mark_at: None,
            fresh_at: now,
            promote_from: now,
            held_from: now,
            mark_from: now,
            fresh_from: now,
            held_turns: 0,
            last_read: now,
            last_work: now,
            any_held: true,
            paused: BTreeMap::new(),
            away: None,
        }
    }

    pub(super) fn hear(&mut self, hints: Hints, now: Instant) {
        if hints.committed {
            self.fresh_at = self.fresh_at.min(now);
        }
        if let Some(Written { at: written, told }) = hints.written {
            // Within 10 ms for a transaction's first two seconds, and within 0.5% of its length after that.
            let open_for = self.last_read.saturating_duration_since(written);
            let shortest = if told { FIRST_PAUSE } else { MILLISECOND };
            let pause = (open_for / 4).clamp(shortest, FIRST_PAUSE).max(open_for / 200);
            self.fresh_at = self.fresh_at.min(self.last_read.max(written) + pause);
        }
        self.survey_at = hints.scheduled.map_or(self.survey_at, |due| due.min(self.survey_at));
    }

    /// The step that has the earliest time, which may have passed.
    pub(super) fn next(&self) -> (Instant, Step) {
        let others = [
            self.promote_at.map(|at| (at.max(self.promote_from), Step::Promote)),
            self.held_at.map(|at| (at.max(self.held_from), Step::Held)),
            self.mark_at.map(|at| (at, Step::Mark)),
            Some((self.fresh_at.max(self.fresh_from), Step::Fresh)),
        ];
        others.into_iter().flatten().fold((self.survey_at, Step::Survey), Ord::min)
    }

    /// Whether news of a commit could bring the next read forward from `at`.
    pub(super) fn could_read_before(&self, at: Instant) -> bool {
        self.fresh_from < at
    }

    /// Whether a step other than [`Step::Fresh`] is waiting for its turn.
    pub(super) fn others_wait(&self, now: Instant) -> bool {
        let held = self.held_at.map(|at| at.max(self.held_from));
        let promote = self.promote_at.map(|at| at.max(self.promote_from));
        [Some(self.survey_at), held, promote].into_iter().flatten().any(|at| at <= now)
    }

    pub(super) fn want(&self, now: Instant) -> Want {
        let skip_lines = self.paused.iter().filter(|(_, pause)| pause.until > now).map(|(line, _)| *line).collect();
        Want { rows: self.fixed_batch.unwrap_or(self.batch), skip_rows: Vec::new(), skip_lines }
    }

    /// The outage that some line is waiting out.
    pub(super) fn outage(&self) -> Option<&Fault> {
        self.paused.values().map(|pause| &pause.fault).next()
    }

    /// For how long the transport has taken nothing at all.
    pub(super) fn away_for(&self) -> Duration {
        self.away.map_or(Duration::ZERO, |(first, latest)| latest - first)
    }

    pub(super) fn surveyed(&mut self, survey: Survey, now: Instant) {
        // What was due already keeps its place in the queue of steps.
        let due = |known: Option<Instant>, wait: Option<Duration>| {
            let at = now + wait?.min(2 * self.poll);
            Some(known.filter(|_| at == now).map_or(at, |known| known.min(at)))
        };
        self.held_at = due(self.held_at, survey.held);
        self.promote_at = due(self.promote_at, survey.scheduled);
        self.any_held = survey.held.is_some();
        self.survey_at = now + self.poll;
        if !survey.fresh && now - self.last_work >= self.poll {
            // The survey is all that an idle relay asks, since it goes first and would show a new row.
            self.fresh_at = self.survey_at;
        }
        self.paused.retain(|_, pause| now < pause.until + FORGET_PAUSE);
    }

    pub(super) fn promoted(&mut self, any: bool, now: Instant) {
        (self.promote_at, self.survey_at) = (None, now);
        if any {
            self.fresh_at = self.fresh_at.min(now);
        } else {
            self.promote_from = now + OUT_OF_REACH;
        }
    }

    /// After a round of held messages, which `sent` some.
    pub(super) fn held_done(&mut self, found: bool, sent: bool, now: Instant) {
        let just_sent = self.held_turns > 0;
        self.held_turns = if sent { (self.held_turns + 1) % HELD_TURNS } else { 0 };
        if self.held_turns == 0 {
            // Finding nothing right after sending only means that the lane is empty. Otherwise what is due is on a
            // paused line, or the lease is lost.
            self.held_from = if found || just_sent { now } else { now + OUT_OF_REACH };
            (self.held_at, self.survey_at) = (None, now);
        }
    }

    /// After a read that `took` so long, found `rows`, and may have left some out if it was `full`.
    pub(super) fn read_done(&mut self, rows: usize, full: bool, took: Duration, now: Instant) {
        self.last_read = now;
        self.last_work = if rows > 0 { now } else { self.last_work };
        if full {
            (self.fresh_at, self.batch) = (now, (self.batch * 4).min(LARGEST_BATCH));
            return;
        }
        self.fresh_at = now + (now - self.last_work).max(FIRST_PAUSE).min(self.poll);
        if rows > 1 {
            (self.fresh_at, self.fresh_from) = (now, now + (GATHER_A_ROW * rows as u32).min(LONGEST_GATHER));
        }
        if let Some(probe) = self.paused.values().map(|pause| pause.until).filter(|until| *until > now).min() {
            // Each read has to step over the rows of the paused lines.
            (self.fresh_at, self.fresh_from) = (self.fresh_at.min(probe), now + (10 * took).min(LAST_PROBE));
        }
    }

    /// After a round that leaves so many `rows` sent and not marked.
    pub(super) fn unmarked(&mut self, rows: usize) {
        self.mark_at = Some(if rows < MOST_UNMARKED { self.mark_from } else { self.mark_from.min(self.last_read) });
    }

    pub(super) fn marked(&mut self, next: Instant) {
        (self.mark_at, self.mark_from) = (None, next);
    }

    pub(super) fn sent(&mut self, outcome: &Outcome, now: Instant) {
        for (line, outage) in &outcome.lines {
            let last = self.paused.remove(line);
            if let Some(fault) = outage.clone() {
                let length = last.map_or(FIRST_PROBE, |last| (2 * last.length).min(LAST_PROBE));
                self.paused.insert(*line, Pause { until: now + length, length, fault });
                self.batch = FIRST_BATCH;
            }
        }
        if outcome.relayed.sent > 0 || self.paused.is_empty() {
            self.away = None;
        } else if !outcome.lines.is_empty() {
            self.away = Some((self.away.map_or(now, |(first, _)| first), now));
        }
        if !outcome.clean {
            self.fresh_at = self.fresh_at.min(now);
        }
        if !outcome.changes.hold.is_empty() {
            (self.any_held, self.survey_at) = (true, self.survey_at.min(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times of the reads of an empty outbox, in milliseconds.
    fn reads(hints: impl Fn(Instant) -> Hints, until: Duration) -> Vec<u128> {
        let start = Instant::now();
        let (mut pace, mut times) = (Pace::new(&OutboxOptions::default(), start), Vec::new());
        loop {
            pace.hear(hints(start), start);
            match pace.next() {
                (at, _) if at > start + until => return times,
                (at, Step::Fresh) => {
                    pace.read_done(0, false, Duration::ZERO, at);
                    times.push((at - start).as_millis());
                }
                (at, _) => pace.surveyed(Survey::default(), at),
            }
        }
    }

    #[test]
    fn an_idle_relay_backs_off_until_the_survey_is_its_only_look() {
        let times = reads(|_| Hints::default(), Duration::from_secs(4));
        assert_eq!(times, [0, 10, 20, 40, 80, 160, 320, 640]);
    }

    #[test]
    fn an_open_transaction_is_watched_closely() {
        let times = reads(
            |start| Hints { written: Some(Written { at: start, told: false }), ..Hints::default() },
            Duration::from_secs(2),
        );
        assert_eq!(times[..4], [0, 1, 2, 3]);
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= 10));
        assert!(times.len() < 250, "{} reads", times.len());
    }

    #[test]
    fn a_due_retry_that_cannot_be_read_is_not_asked_for_in_a_loop() {
        let now = Instant::now();
        let mut pace = Pace::new(&OutboxOptions::default(), now);
        pace.read_done(0, false, Duration::ZERO, now);
        pace.held_done(false, false, now);
        pace.surveyed(Survey { held: Some(Duration::ZERO), ..Survey::default() }, now);
        assert!(pace.next().0 > now);
    }

    #[test]
    fn batches_grow_with_the_backlog() {
        let now = Instant::now();
        let mut pace = Pace::new(&OutboxOptions::default(), now);
        let sizes = [(); 4].map(|()| {
            let rows = pace.want(now).rows;
            pace.read_done(rows, true, Duration::ZERO, now);
            rows
        });
        assert_eq!(sizes, [64, 256, 1000, 1000]);
    }
}
