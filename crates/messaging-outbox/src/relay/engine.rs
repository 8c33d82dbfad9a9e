//! A relay's life: standing by, holding the lease, and the chores that go with it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use messaging_core::Result;
use messaging_ports::Outbound;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Relayed;
use super::clean::{clean, keep_clean};
use super::signals::Signals;
use super::store::{Claim, Store};
use super::work::{End, Work};
use crate::OutboxOptions;
use crate::error::failed;

/// A relay without the lease asks for it at least this often.
const LONGEST_STAND_BY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(2);
const LISTEN_AGAIN: Duration = Duration::from_secs(1);
/// They delete ten times what a pass can relay, and do not keep the lease for long.
const CLEANINGS_A_PASS: u32 = 20;

pub(super) struct Engine<'a> {
    pub(super) store: &'a dyn Store,
    pub(super) transport: &'a dyn Outbound,
    pub(super) largest_message: usize,
    pub(super) options: &'a OutboxOptions,
    pub(super) lease: Duration,
    pub(super) signals: &'a Signals,
    pub(super) report: &'a (dyn Fn(Result<()>) + Sync),
}

impl Engine<'_> {
    /// Relays whenever it can get the lease, until `stop`.
    pub(super) async fn run(&self, stop: &CancellationToken) {
        let mut retry = FIRST_RETRY;
        while !stop.is_cancelled() {
            let start = Instant::now();
            let pause = match self.turn(stop).await {
                Ok(pause) => {
                    (self.report)(Ok(()));
                    retry = FIRST_RETRY;
                    pause
                }
                Err(error) => {
                    tracing::warn!(%error, "the outbox's relay is held up, and will try again");
                    (self.report)(Err(error));
                    retry = if start.elapsed() > LAST_RETRY { FIRST_RETRY } else { (2 * retry).min(LAST_RETRY) };
                    retry
                }
            };
            rest(pause, stop).await;
        }
        self.release().await;
    }

    /// One pass, unless another relay has the lease.
    pub(super) async fn once(&self) -> Result<Option<Relayed>> {
        if self.acquire().await? != Claim::Granted {
            return Ok(None);
        }
        let (ending, done) = (CancellationToken::new(), CancellationToken::new());
        let work = async {
            let _done = done.drop_guard_ref();
            let relayed = Work::new(self, &ending).once().await?;
            for _ in 0..CLEANINGS_A_PASS {
                if !clean(self.store).await? {
                    break;
                }
            }
            Ok(Some(relayed))
        };
        let (relayed, ()) = tokio::join!(work, self.renew(&ending, &done));
        self.release().await;
        relayed
    }

    /// Returns how long to wait before the next turn.
    async fn turn(&self, stop: &CancellationToken) -> Result<Duration> {
        let stand_by = LONGEST_STAND_BY.min(self.options.poll_interval).min(self.lease / 3);
        if let Claim::Taken(left) = self.acquire().await? {
            return Ok(stand_by.min(left));
        }
        tracing::debug!("this instance now relays the outbox");
        let _leading = Leading::new(self.signals);
        let (ending, done) = (stop.child_token(), CancellationToken::new());
        let work = async {
            let _done = done.drop_guard_ref();
            Work::new(self, &ending).run().await
        };
        let listen = done.run_until_cancelled(self.listen());
        let (end, ..) =
            tokio::join!(work, self.renew(&ending, &done), keep_clean(self.store, self.options, &done), listen);
        if end? == End::CutOff {
            self.release().await;
            // Long enough for a relay that stands by to ask first.
            rest(2 * stand_by, stop).await;
        }
        Ok(Duration::ZERO)
    }

    async fn acquire(&self) -> Result<Claim> {
        self.store.acquire().await.map_err(|error| failed("ask for the relay's lease", error))
    }

    async fn release(&self) {
        if let Err(error) = self.store.release().await {
            let error = failed("give up the relay's lease", error);
            tracing::warn!(%error, "another relay can take over only when the lease ends");
        }
    }

    /// A renewal that fails is only tried again: reads and writes are fenced.
    async fn renew(&self, ending: &CancellationToken, done: &CancellationToken) {
        let mut pause = self.lease / 3;
        while rest(pause, done).await {
            pause = match self.store.renew().await {
                Ok(true) => self.lease / 3,
                Ok(false) => return ending.cancel(),
                Err(_) => self.lease / 10,
            };
        }
    }

    async fn listen(&self) {
        loop {
            if let Err(error) = self.store.listen(&|| self.signals.committed()).await {
                let error = failed("listen for commits", error);
                tracing::debug!(%error, "the relay relies on polling for now");
                sleep(LISTEN_AGAIN).await;
            }
        }
    }
}

/// Says whether the pause ran to its end.
pub(super) async fn rest(pause: Duration, until: &CancellationToken) -> bool {
    until.run_until_cancelled(sleep(pause)).await.is_some()
}

struct Leading<'a>(&'a Signals);

impl<'a> Leading<'a> {
    fn new(signals: &'a Signals) -> Self {
        signals.leading.store(true, Relaxed);
        Self(signals)
    }
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.leading.store(false, Relaxed);
    }
}
