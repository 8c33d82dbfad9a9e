//! The loops that run side by side on one open consumer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use messaging_ports::{Fault, Inbound};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{Appetite, CLOSING, Consumer, Driver, Link};
use crate::backoff::{RECONNECT, persist};

/// How long a nearly full window waits for more room before it fetches the little that fits.
const TOP_UP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
enum Call {
    Fetch,
    Settle,
    Renew,
}

struct Session<'a, C> {
    driver: &'a Arc<Driver<C>>,
    inbound: &'a dyn Inbound,
    /// Fetch no more.
    ending: CancellationToken,
    /// Nothing more will be decided.
    over: CancellationToken,
    broken: OnceLock<Fault>,
}

impl<C: Consumer> Driver<C> {
    /// Works on `inbound` until a stop, a pause or a permanent fault, and closes it.
    pub(super) async fn session(self: &Arc<Self>, inbound: &dyn Inbound) -> Result<(), Fault> {
        let session = Session {
            driver: self,
            inbound,
            ending: self.signals.stopping.child_token(),
            over: CancellationToken::new(),
            broken: OnceLock::new(),
        };
        self.state.lock().window.open(Instant::now() + self.spec.lease);
        self.link.send_replace(Link::Open);
        tokio::join!(session.fetch(), session.settle(), session.renew(), session.keep_time(), session.wind_down());

        let broken = session.broken.into_inner();
        self.state.lock().window.clear();
        let patience = if broken.is_some() { Duration::ZERO } else { CLOSING };
        let closed = timeout(CLOSING, persist(patience, |fault| !fault.is_permanent(), || inbound.close())).await;
        if broken.is_none() && !matches!(closed, Ok(Ok(()))) {
            let fault = closed.ok().and_then(Result::err).map(tracing::field::display);
            tracing::warn!(queue = %self.spec.queue, fault, "could not close the queue, so some messages may be repeated");
        }
        self.end_settle_round(self.begin_settle_round());
        *self.faults.lock() = Default::default();
        broken.map_or(Ok(()), Err)
    }

    fn begin_settle_round(&self) -> u64 {
        let mut state = self.state.lock();
        state.settle_asked = false;
        state.settle_round += 1;
        state.settle_round - 1
    }

    fn end_settle_round(&self, round: u64) {
        self.state.lock().trial.take_if(|(_, release_after)| *release_after <= round);
        self.settled.send_replace(round);
    }
}

impl<C: Consumer> Session<'_, C> {
    async fn fetch(&self) {
        let driver = self.driver;
        let mut failures = 0;
        loop {
            let work = async {
                self.until_appetite(Appetite::Little).await;
                _ = timeout(TOP_UP, self.until_appetite(Appetite::Plenty)).await;
                match failures {
                    0 => self.inbound.wait().await,
                    _ => sleep(RECONNECT.delay(failures)).await,
                }
            };
            if self.ending.run_until_cancelled(work).await.is_none() || self.ending.is_cancelled() {
                return;
            }
            let started = Instant::now();
            let Some(budget) = driver.state.lock().window.budget(started) else { continue };
            if let Some(deliveries) = self.check(Call::Fetch, self.inbound.fetch(budget).await, &mut failures) {
                let mut state = driver.state.lock();
                state.window.admit(deliveries, started + driver.spec.lease);
                driver.wake_worker(state, Instant::now());
            }
            // A transport that is always ready must not keep the other loops from their turn.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn until_appetite(&self, least: Appetite) {
        loop {
            {
                let mut state = self.driver.state.lock();
                let enough = state.window.appetite() >= least;
                state.fetch_at = (!enough).then_some(least);
                if enough {
                    return;
                }
            }
            self.driver.room.notified().await;
        }
    }

    async fn settle(&self) {
        let mut failures = 0;
        loop {
            let asked = async {
                match failures {
                    0 => self.driver.verdicts.notified().await,
                    _ => sleep(RECONNECT.delay(failures)).await,
                }
            };
            if self.over.run_until_cancelled(asked).await.is_none() {
                return;
            }
            let round = self.driver.begin_settle_round();
            if self.check(Call::Settle, self.inbound.settle().await, &mut failures).is_some() {
                self.driver.end_settle_round(round);
            }
        }
    }

    async fn renew(&self) {
        let driver = self.driver;
        let interval = driver.spec.lease / 3;
        let mut failures = 0;
        let mut next = Instant::now() + interval;
        while self.over.run_until_cancelled(sleep_until(next)).await.is_some() {
            let started = Instant::now();
            if self.check(Call::Renew, self.inbound.renew().await, &mut failures).is_none() {
                next = Instant::now() + RECONNECT.delay(failures).min(interval);
                continue;
            }
            next = started + interval;
            let mut state = driver.state.lock();
            state.window.renewed(started + driver.spec.lease);
            driver.tell_loops(&mut state);
            driver.wake_worker(state, Instant::now());
        }
    }

    /// Brings back messages whose delay is over.
    async fn keep_time(&self) {
        let driver = self.driver;
        let ticking = async {
            loop {
                let next = {
                    let now = Instant::now();
                    let mut state = driver.state.lock();
                    state.window.tick(now);
                    let next = state.window.next_tick();
                    driver.wake_worker(state, now);
                    next
                };
                match next {
                    Some(time) => _ = tokio::time::timeout_at(time, driver.timers.notified()).await,
                    None => driver.timers.notified().await,
                }
            }
        };
        self.over.run_until_cancelled(ticking).await;
    }

    /// Waits for the end, then for the running handlers, whose verdicts a broken consumer could not write anyway.
    async fn wind_down(&self) {
        let driver = self.driver;
        self.ending.run_until_cancelled(driver.until_leaving_is(true)).await;
        self.ending.cancel();
        driver.state.lock().window.shut();
        self.over.run_until_cancelled(driver.until_drained()).await;
        self.over.cancel();
    }

    /// Keeps the books on one call's result.
    fn check<T>(&self, call: Call, result: Result<T, Fault>, failures: &mut u32) -> Option<T> {
        let queue = &self.driver.spec.queue;
        let fault = match result {
            Ok(value) => {
                if std::mem::take(failures) > 0 {
                    tracing::info!(%queue, ?call, "the transport is back");
                    self.driver.faults.lock()[call as usize] = None;
                }
                return Some(value);
            }
            Err(fault) => fault,
        };
        *failures = failures.saturating_add(1);
        if fault.is_permanent() {
            self.broken.get_or_init(|| fault.clone());
            self.ending.cancel();
            self.over.cancel();
        } else if *failures == 1 {
            tracing::warn!(%queue, ?call, %fault, "a call to the transport failed, and is repeated until it works");
        }
        self.driver.faults.lock()[call as usize] = Some(fault);
        None
    }
}
