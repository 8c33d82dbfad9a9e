//! The tasks that run a queue's messages. They start as the load calls for them, up to the concurrency.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use messaging_ports::History;
use parking_lot::MutexGuard;
use tokio::time::Instant;

use super::{Consumer, Decision, Driver, Job, State};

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
        let mut woken = true;
        let mut finished = None;
        loop {
            let Some(mut job) = self.exchange(finished.take(), std::mem::take(&mut woken)) else {
                self.work.notified().await;
                woken = true;
                continue;
            };
            let decision = if job.is_suspect() {
                Box::pin(self.try_alone(&mut job)).await
            } else {
                self.consumer.consume(&job).await
            };
            finished = Some((job, decision));
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Hands in one message and takes the next, under one lock.
    fn exchange(self: &Arc<Self>, finished: Option<(Job, Decision)>, woken: bool) -> Option<Job> {
        let now = Instant::now();
        let mut state = self.state.lock();
        state.waking &= !woken;
        if let Some((job, decision)) = finished {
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
        let job = state.window.take(now);
        state.idle += usize::from(job.is_none());
        self.tell_loops(&mut state);
        self.wake_worker(state, now);
        job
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
