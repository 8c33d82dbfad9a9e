//! The tasks that run a queue's messages. They start as the load calls for them, up to the concurrency.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use messaging_ports::History;
use parking_lot::MutexGuard;
use tokio::time::Instant;

use super::{Consumer, Decision, Driver, Job, State};

const LONGEST_RUN: usize = 64;
/// How long a run may last, give or take a few handlers, and so how late a worker may notice a pause, a stop or a lost
/// lease.
const QUICK: Duration = Duration::from_micros(200);
/// Reading the clock costs a good part of what a quick handler does, so it is read once for this many.
const CLOCK_EVERY: usize = 4;

/// The messages that a worker has taken at once. Runs grow while handlers end quickly and without waiting, which
/// spares them the lock; at the first that does not, the rest go back for other workers.
struct Run {
    woken: bool,
    length: usize,
    waiting: VecDeque<Job>,
    finished: Vec<(Job, Decision)>,
}

/// Counts work on `messages` messages against the task's turn, and yields once if that ends it.
pub(crate) async fn share_thread(messages: usize) {
    for _ in 0..messages {
        let last = !tokio::task::coop::has_budget_remaining();
        tokio::task::coop::consume_budget().await;
        if last {
            return;
        }
    }
}

impl<C: Consumer> Driver<C> {
    /// Gets one more worker going, if there is work for it.
    pub(super) fn wake_worker(self: &Arc<Self>, mut state: MutexGuard<'_, State>, now: Instant) {
        if state.waking || (state.idle == 0 && state.spawned == self.most_workers) || !state.window.has_work(now) {
            return;
        }
        state.waking = true;
        if state.idle > 0 {
            state.idle -= 1;
            drop(state);
            self.work.notify_one();
        } else {
            state.spawned += 1;
            drop(state);
            self.spawn_worker();
        }
    }

    fn spawn_worker(self: &Arc<Self>) {
        let driver = self.clone();
        self.workers.spawn(async move {
            let work = AssertUnwindSafe(driver.work()).catch_unwind();
            if driver.dismissed.run_until_cancelled(work).await.is_some() {
                driver.worker_died.cancel();
            }
        });
    }

    async fn work(self: &Arc<Self>) {
        let mut run = Run { woken: true, length: 1, waiting: VecDeque::new(), finished: Vec::new() };
        loop {
            let began = self.exchange(&mut run, true);
            if run.waiting.is_empty() {
                self.work.notified().await;
                run.woken = true;
                continue;
            }
            let taken = run.waiting.len();
            if self.batch > 1 && taken > 1 {
                self.run_together(&mut run).await;
            } else {
                self.run_in_turn(&mut run, began).await;
            }
            // Longer turns than a publisher's keep the backlog short, and so in the processor's cache.
            share_thread(taken.div_ceil(8)).await;
        }
    }

    async fn run_in_turn(self: &Arc<Self>, run: &mut Run, began: Instant) {
        let mut quick = true;
        while quick && let Some(mut job) = run.waiting.pop_front() {
            let decision = if job.is_suspect() {
                Box::pin(self.try_alone(&mut job)).await
            } else {
                let mut attempt = pin!(self.consumer.consume(&job));
                if let Poll::Ready(decision) = futures::poll!(&mut attempt) {
                    decision
                } else {
                    quick = false;
                    if !run.waiting.is_empty() || !run.finished.is_empty() {
                        self.exchange(run, false);
                    }
                    attempt.await
                }
            };
            quick &= matches!(decision, Decision::Ack | Decision::Retry(_) | Decision::Dead(_));
            run.finished.push((job, decision));
            if run.waiting.len().is_multiple_of(CLOCK_EVERY) {
                quick = quick && began.elapsed() < QUICK;
            }
        }
        run.length = if quick { LONGEST_RUN.min(run.length * 2) } else { 1 };
    }

    /// The messages of a batch wait for one another, and on one task they do so without a switch between tasks.
    async fn run_together(self: &Arc<Self>, run: &mut Run) {
        let attempt = |job| async move {
            let decision = self.consumer.consume(&job).await;
            (job, decision)
        };
        let mut attempts = run.waiting.drain(..).map(attempt).collect::<FuturesUnordered<_>>().ready_chunks(self.batch);
        while let Some(finished) = attempts.next().await {
            run.finished = finished;
            self.exchange(run, false);
        }
    }

    /// Hands in what is finished and what was not started, and takes the next run if asked, all under one lock.
    fn exchange(self: &Arc<Self>, run: &mut Run, take: bool) -> Instant {
        let now = Instant::now();
        let mut state = self.state.lock();
        state.waking &= !std::mem::take(&mut run.woken);
        for job in run.waiting.drain(..).rev() {
            state.window.finish(job, Decision::Postponed, now);
        }
        for (job, decision) in run.finished.drain(..) {
            match decision {
                Decision::Ack | Decision::Dead(_) => {}
                Decision::Postponed if self.signals.stopping.is_cancelled() => state.window.shut(),
                _ => self.timers.notify_one(),
            }
            state.window.finish(job, decision, now);
            let round = state.settle_round;
            if let Some((_, release_after)) = &mut state.trial {
                *release_after = round.min(*release_after);
                self.ask_to_settle(&mut state);
            }
        }
        if take {
            let length = if self.batch > 1 { self.batch } else { run.length };
            run.waiting.extend(std::iter::from_fn(|| state.window.take(now)).take(length));
            state.idle += usize::from(run.waiting.is_empty());
        }
        self.tell_loops(&mut state);
        self.wake_worker(state, now);
        now
    }

    /// Wakes the loops that a change of the window may concern.
    pub(super) fn tell_loops(&self, state: &mut State) {
        if state.window.take_verdict_mark() {
            self.ask_to_settle(state);
        }
        if state.fetch_at.is_some_and(|least| state.window.appetite() >= least) {
            state.fetch_at = None;
            self.room.notify_one();
        }
        if state.draining && state.window.running() == 0 {
            state.draining = false;
            self.drained.notify_one();
        }
    }

    fn ask_to_settle(&self, state: &mut State) {
        if !std::mem::replace(&mut state.settle_asked, true) {
            self.verdicts.notify_one();
        }
    }

    /// Runs a message that may be what kills the process. The crash is written down beforehand, and struck out if it
    /// does not happen.
    async fn try_alone(&self, job: &mut Job) -> Decision {
        let stopping = &self.signals.stopping;
        let kept = self.state.lock().trial.take().map(|(turn, _)| turn);
        let turn = match kept {
            Some(turn) => Some(turn),
            None => stopping.run_until_cancelled(self.signals.trial.clone().lock_owned()).await,
        };
        let before = job.lease.history();
        job.lease.record(History { solo_crashes: before.solo_crashes.saturating_add(1), ..before });
        let trial = Trial { job, before };
        let may_start = stopping.run_until_cancelled(self.until_settled(trial.job)).await.is_some()
            && self.state.lock().window.may_start(trial.job, Instant::now());
        let decision = if may_start { self.consumer.consume(trial.job).await } else { Decision::Postponed };
        // Until this verdict is stored, a crash in another queue's trial would count against this message.
        self.state.lock().trial = turn.map(|turn| (turn, u64::MAX));
        decision
    }

    /// Waits until the verdicts given so far are written, or their session is over.
    async fn until_settled(&self, job: &Job) {
        let round = {
            let mut state = self.state.lock();
            if !state.window.may_start(job, Instant::now()) {
                return;
            }
            self.ask_to_settle(&mut state);
            state.settle_round
        };
        _ = self.settled.subscribe().wait_for(|settled| *settled >= round).await;
    }

    /// Waits for the running handlers, or until they have been dropped at the end of the grace period.
    pub(super) async fn until_drained(&self) {
        let drained = async {
            while self.mark_draining() {
                self.drained.notified().await;
            }
        };
        if self.dismissed.run_until_cancelled(drained).await.is_none() {
            self.workers.close();
            self.workers.wait().await;
        }
    }

    fn mark_draining(&self) -> bool {
        let mut state = self.state.lock();
        state.draining = state.window.running() > 0;
        state.draining
    }
}

/// Strikes out the crash that was written down in advance, also when the handler is dropped at shutdown.
struct Trial<'a> {
    job: &'a mut Job,
    before: History,
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.job.lease.record(self.before);
    }
}
