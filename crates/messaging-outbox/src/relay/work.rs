//! Carries out the steps of a relay that holds the lease.

use futures::future::{join, join_all};
use messaging_core::{Error, ErrorKind, Result};
use messaging_db::ErrorClass;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Relayed;
use super::engine::Engine;
use super::line::Line;
use super::pace::{Pace, Step};
use super::round::{Outcome, Round};
use super::store::{Changes, StoredRow, Want};
use crate::error::failed;
use crate::options::LARGEST_BATCH;
use crate::tables::BATCH_BYTES;

const TRIES_AT_A_LOCK: u32 = 5;

/// Why the work ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum End {
    /// The relay is stopping, or has lost its lease.
    Told,
    /// The transport has been away for a whole lease, perhaps only from this instance.
    CutOff,
}

pub(super) struct Work<'a> {
    engine: &'a Engine<'a>,
    /// Fires when the relay is stopped or loses its lease. The call in flight still runs to its end.
    ending: &'a CancellationToken,
    pace: Pace,
    /// Rows that are sent. They are marked before any later row is, so what a crash repeats is still in order.
    unmarked: Vec<i64>,
}

impl<'a> Work<'a> {
    pub(super) fn new(engine: &'a Engine<'a>, ending: &'a CancellationToken) -> Self {
        Self { engine, ending, pace: Pace::new(engine.options, Instant::now()), unmarked: Vec::new() }
    }

    pub(super) async fn run(mut self) -> Result<End> {
        let signals = self.engine.signals;
        while !self.ending.is_cancelled() {
            let now = Instant::now();
            self.pace.hear(signals.take(now), now);
            let (at, step) = self.pace.next();
            if at <= now {
                self.take(step).await?;
                (self.engine.report)(self.pace.outage().map_or(Ok(()), |fault| Err(fault.error().clone())));
                if self.pace.away_for() > self.engine.lease {
                    return self.mark().await.map(|()| End::CutOff);
                }
                continue;
            }
            signals.sleeping_until(at);
            tokio::select! {
                biased;
                () = self.ending.cancelled() => {}
                () = signals.changed.notified(), if self.pace.could_read_before(at) => {}
                () = sleep_until(at) => {}
            }
        }
        self.mark().await?;
        self.last_batch().await.map(|()| End::Told)
    }

    /// Sends what the handlers published as they finished, since this may be the last relay to stop. After a lost lease
    /// the read finds nothing.
    async fn last_batch(self) -> Result<()> {
        if self.pace.outage().is_some() {
            return Ok(());
        }
        Work { ending: &CancellationToken::new(), ..self }.one_batch().await.map(drop)
    }

    async fn one_batch(&mut self) -> Result<Relayed> {
        let rows = self.engine.store.read(&self.largest_batch()).await.map_err(reading)?;
        let round = self.screened(rows).await?;
        self.finish(round).await
    }

    /// Takes each step once, with the largest batch.
    pub(super) async fn once(mut self) -> Result<Relayed> {
        let store = self.engine.store;
        let want = self.largest_batch();
        let survey = store.survey().await.map_err(reading)?;
        self.pace.surveyed(survey, Instant::now());
        if survey.scheduled.is_some_and(|wait| wait.is_zero()) {
            self.take(Step::Promote).await?;
        }
        let mut relayed = Relayed::default();
        if survey.held.is_some() {
            relayed += self.finish(Round::new(store.read_held(&want).await.map_err(reading)?, |_| ())).await?;
        }
        relayed += self.one_batch().await?;
        self.pace.outage().map_or(Ok(relayed), |fault| Err(fault.error().clone()))
    }

    fn largest_batch(&self) -> Want {
        Want { rows: self.engine.options.batch_size.unwrap_or(LARGEST_BATCH), ..self.pace.want(Instant::now()) }
    }

    async fn take(&mut self, step: Step) -> Result<()> {
        let store = self.engine.store;
        match step {
            Step::Survey => {
                let survey = store.survey().await.map_err(reading)?;
                self.pace.surveyed(survey, Instant::now());
            }
            Step::Promote => {
                let any = store.promote().await.map_err(|error| failed("release scheduled messages", error))?;
                self.pace.promoted(any, Instant::now());
            }
            Step::Held => {
                let want = self.largest_batch();
                let rows = store.read_held(&want).await.map_err(reading)?;
                let found = !rows.is_empty();
                let relayed = self.finish(Round::new(rows, |_| ())).await?;
                self.pace.held_done(found, relayed.sent > 0, Instant::now());
            }
            Step::Mark => self.mark().await?,
            Step::Fresh => self.fresh().await?,
        }
        Ok(())
    }

    async fn mark(&mut self) -> Result<()> {
        if self.unmarked.is_empty() {
            return Ok(());
        }
        // Consumers in this process that the send has woken go before the bookkeeping.
        yield_now().await;
        write(self.engine, &Changes { finished: std::mem::take(&mut self.unmarked), ..Changes::default() }).await?;
        self.pace.marked(Instant::now() + self.engine.store.between_marks());
        Ok(())
    }

    /// Sends new rows. While there is a backlog, each send overlaps the last batch's write and the next one's read.
    async fn fresh(&mut self) -> Result<()> {
        let (engine, ending) = (self.engine, self.ending);
        let (mut rows, mut full) = read(engine, &mut self.pace, self.unmarked.clone()).await?;
        if full {
            self.mark().await?;
        }
        let mut unwritten = Changes::default();
        while !rows.is_empty() {
            let go_on = full && !ending.is_cancelled() && !self.pace.others_wait(Instant::now());
            let in_flight = rows.iter().map(|row| row.id).collect();
            let round = self.screened(rows).await?;
            let ahead = async {
                write(engine, &unwritten).await?;
                if go_on { read(engine, &mut self.pace, in_flight).await } else { Ok((Vec::new(), false)) }
            };
            let (outcome, ahead) = join(send(engine, round, ending), ahead).await;
            self.pace.sent(&outcome, Instant::now());
            match ahead {
                // Anything that was left behind would have to go before the rows that were read ahead.
                Ok(next) if outcome.clean && !next.0.is_empty() => ((rows, full), unwritten) = (next, outcome.changes),
                Ok(_) if outcome.clean => {
                    self.unmarked.extend(outcome.changes.finished);
                    self.pace.unmarked(self.unmarked.len());
                    return Ok(());
                }
                ahead => {
                    self.mark().await?;
                    return write(engine, &outcome.changes).await.and(ahead.map(drop));
                }
            }
        }
        Ok(())
    }

    /// Makes a round of new rows that holds back the keys that have a held message.
    async fn screened(&mut self, rows: Vec<StoredRow>) -> Result<Round> {
        let mut round = Round::new(rows, |first| self.engine.signals.seen(first));
        if self.pace.any_held {
            let held = self.engine.store.held_lanes(&round.lanes()).await.map_err(reading)?;
            round.lines.iter_mut().for_each(|line| line.hold_back(&held));
        }
        Ok(round)
    }

    async fn finish(&mut self, round: Round) -> Result<Relayed> {
        let outcome = send(self.engine, round, self.ending).await;
        self.pace.sent(&outcome, Instant::now());
        write(self.engine, &outcome.changes).await.map(|()| outcome.relayed)
    }
}

/// Returns a batch, and whether it is full.
async fn read(engine: &Engine<'_>, pace: &mut Pace, skip_rows: Vec<i64>) -> Result<(Vec<StoredRow>, bool)> {
    let start = Instant::now();
    let want = Want { skip_rows, ..pace.want(start) };
    let rows = engine.store.read(&want).await.map_err(reading)?;
    let full = rows.len() >= want.rows || rows.iter().map(|row| row.body.len()).sum::<usize>() >= BATCH_BYTES;
    let now = Instant::now();
    pace.read_done(rows.len(), full, now - start, now);
    Ok((rows, full))
}

async fn send(engine: &Engine<'_>, mut round: Round, ending: &CancellationToken) -> Outcome {
    join_all(round.lines.iter_mut().map(|line| send_line(engine, line, ending))).await;
    let outcome = round.finish(engine.options);
    metrics::counter!("messaging.outbox.sent.messages").increment(outcome.relayed.sent);
    outcome
}

async fn send_line(engine: &Engine<'_>, line: &mut Line, ending: &CancellationToken) {
    while !ending.is_cancelled()
        && let Some((to, batch)) = line.next_call(engine.largest_message)
    {
        let receipts = engine.transport.send(to, batch).await;
        let mut faults = receipts.iter().filter_map(|receipt| receipt.as_ref().err());
        if let Some(error) = faults.next() {
            let failed = 1 + faults.count();
            tracing::warn!(%to, failed, of = batch.len(), %error, "the transport did not take messages from the outbox");
        }
        line.answer(receipts);
    }
}

async fn write(engine: &Engine<'_>, changes: &Changes) -> Result<()> {
    if changes.finished.is_empty() && changes.only_finishes() {
        return Ok(());
    }
    let mut tries = 0;
    let written = loop {
        tries += 1;
        match engine.store.write(changes).await {
            Err(error) if ErrorClass::of(&error) == ErrorClass::Conflict && tries < TRIES_AT_A_LOCK => {}
            written => break written.map_err(|error| failed("record what it sent", error))?,
        }
    };
    if !written {
        return Err(Error::new(
            ErrorKind::Unavailable,
            "the outbox's relay lost its lease, so some messages may repeat",
        ));
    }
    if let Some(first) = changes.dead.first() {
        let (count, to, error) = (changes.dead.len(), &first.destination, &first.refusal.error);
        tracing::error!(count, to, error, "the outbox gave up on messages, and keeps them as dead letters");
        metrics::counter!("messaging.outbox.dead.messages").increment(count as u64);
    }
    Ok(())
}

fn reading(error: sqlx::Error) -> Error {
    failed("read its tables", error)
}
