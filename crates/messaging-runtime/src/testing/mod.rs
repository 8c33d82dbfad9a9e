//! Runs real handlers in memory, and tells what became of each message.
//!
//! Under tokio's paused clock an hour of retries takes milliseconds. With a database, as for transactional handlers,
//! use the same kit in real time, since a paused clock jumps ahead while I/O waits.
//!
//! ```
//! use messaging_runtime::testing::TestKit;
//! use messaging_runtime::{Context, HandlerError, Message, Runtime};
//! # use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize, Message)]
//! struct OrderPlaced { order: u64 }
//!
//! #[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
//! struct InvoiceIssued { order: u64 }
//!
//! async fn bill(placed: OrderPlaced, cx: Context) -> Result<(), HandlerError> {
//!     cx.publish(&InvoiceIssued { order: placed.order })?;
//!     if cx.attempt() == 1 { Err("not yet".into()) } else { Ok(()) }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> messaging_runtime::Result<()> {
//! let mut kit = TestKit::new("billing").await?;
//! # assert!(kit.idle().await.is_err());
//! kit.start(Runtime::builder(kit.bus()).subscribe("invoices", bill)).await?;
//! kit.bus().publish(&OrderPlaced { order: 7 }).await?;
//! kit.idle().await?;
//!
//! assert_eq!(kit.retried().len(), 1);
//! assert_eq!(kit.published().of::<InvoiceIssued>()?, [InvoiceIssued { order: 7 }]);
//! # Ok(()) }
//! ```

mod journal;
mod recorder;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use journal::{Journal, note_decision};
pub use journal::{Record, Records};
use messaging_core::{Error, ErrorKind, Result, Subscriber};
pub use messaging_ports::{Cause, DeadReason};
use recorder::Recorder;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::driver::Link;
use crate::{Bus, BusBuilder, RuntimeBuilder, RuntimeHandle};

const LONGEST_IDLE_WAIT: Duration = Duration::from_secs(24 * 60 * 60);
const FIRST_LOOK: Duration = Duration::from_millis(1);
const SLOWEST_LOOK: Duration = Duration::from_secs(1);

/// A bus on a transport in memory, the runtimes started on it, and a record of what they did.
///
/// The transport claims to be durable, so that code which opens an outbox runs unchanged. Dropping the kit stops the
/// runtimes.
pub struct TestKit {
    bus: Bus,
    journal: Arc<Journal>,
    runtimes: Vec<(RuntimeHandle, JoinHandle<Result<()>>)>,
    stop: CancellationToken,
}

impl TestKit {
    /// A kit for the service of this name.
    pub async fn new(service: &str) -> Result<Self> {
        Self::with_bus(service, |bus| bus).await
    }

    /// A kit whose bus has registrations, middleware or options.
    pub async fn with_bus(service: &str, configure: impl FnOnce(BusBuilder) -> BusBuilder) -> Result<Self> {
        let journal = Arc::new(Journal::new());
        let mut builder = configure(Bus::builder(service, Recorder::new(journal.clone())));
        builder.journal = Some(journal.clone());
        Ok(Self { bus: builder.build().await?, journal, runtimes: Vec::new(), stop: CancellationToken::new() })
    }

    /// The bus, whose clock follows tokio's.
    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// Builds a runtime that was begun on [`bus`](Self::bus), and runs it in the background.
    pub async fn start<S: Send + Sync + 'static>(&mut self, runtime: RuntimeBuilder<S>) -> Result<RuntimeHandle> {
        let runtime = runtime.build().await?;
        let handle = runtime.handle();
        self.runtimes.push((handle.clone(), tokio::spawn(runtime.run_until(self.stop.clone().cancelled_owned()))));
        Ok(handle)
    }

    /// Waits until every message is handled or dead, through all retries, and every task has nothing to do.
    ///
    /// It does not wait for scheduled messages, which a `sleep` brings on, or for paused subscriptions. It fails if
    /// no runtime runs, if an outbox lacks its relay, or if there is still work after a day on tokio's clock.
    pub async fn idle(&self) -> Result<()> {
        if self.runtimes.is_empty() {
            let problem = "no runtime runs, so nothing would be handled; give one to `TestKit::start` first";
            return Err(Error::new(ErrorKind::InvalidConfiguration, problem));
        }
        let started = Instant::now();
        let mut changes = self.journal.changes();
        let mut round = self.journal.ask_for_fetches();
        let mut pause = FIRST_LOOK;
        while started.elapsed() < LONGEST_IDLE_WAIT {
            let changed = timeout(pause, changes.changed()).await.is_ok();
            // Empty queues prove nothing if anything has happened since they were asked.
            if !changed && self.is_quiet(round).await? && !changes.has_changed().unwrap_or(false) {
                return Ok(());
            }
            if changed {
                round = self.journal.ask_for_fetches();
            }
            pause = if changed { FIRST_LOOK } else { (pause * 2).min(SLOWEST_LOOK) };
        }
        let health: Vec<_> = self.runtimes.iter().map(|(runtime, _)| runtime.health()).collect();
        Err(Error::new(ErrorKind::TaskFailed, format!("still not idle after a day: {health:?}")))
    }

    async fn is_quiet(&self, round: u64) -> Result<bool> {
        if self.runtimes.iter().any(|(_, running)| running.is_finished()) {
            return Err(Error::new(ErrorKind::TaskFailed, "a runtime has died; `TestKit::stop` gives its error"));
        }
        let hosts = || self.runtimes.iter().map(|(runtime, _)| &runtime.0);
        let active: Vec<_> = hosts().flat_map(|host| host.drivers()).filter(|driver| !driver.is_paused()).collect();
        let is_active =
            |subscriber: &Subscriber| active.iter().any(|one| one.consumer.get().plan.subscriber == *subscriber);
        let mut quiet = self.journal.is_drained(round, is_active)
            && active.iter().all(|driver| driver.is_empty() && matches!(driver.link(), Link::Open));
        let tasks: Vec<_> = hosts().flat_map(|host| &host.tasks).collect();
        for supervised in tasks {
            quiet = quiet && supervised.task.is_idle().await?;
        }
        Ok(quiet)
    }

    /// What reached the transport to be delivered at once: from the test, from handlers and from outboxes.
    pub fn published(&self) -> Records {
        self.records(|lists| &lists.published)
    }

    /// What the transport or an outbox accepted with a due time, even if it has since been delivered or cancelled.
    pub fn scheduled(&self) -> Records {
        self.records(|lists| &lists.scheduled)
    }

    /// The attempts that succeeded.
    pub fn handled(&self) -> Records {
        self.records(|lists| &lists.handled)
    }

    /// The attempts that failed and were to be followed by another.
    pub fn retried(&self) -> Records {
        self.records(|lists| &lists.retried)
    }

    /// The messages that a subscriber gave up on.
    pub fn dead_lettered(&self) -> Records {
        self.records(|lists| &lists.dead)
    }

    /// Stops the runtimes gracefully. The records stay.
    pub async fn stop(&mut self) -> Result<()> {
        std::mem::take(&mut self.stop).cancel();
        for (_, running) in std::mem::take(&mut self.runtimes) {
            running.await.map_err(|error| Error::new(ErrorKind::TaskFailed, error.to_string()))??;
        }
        Ok(())
    }

    fn records(&self, list: fn(&journal::Lists) -> &Vec<Record>) -> Records {
        Records::new(self.bus.clone(), self.journal.copy(list))
    }
}

impl Drop for TestKit {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl fmt::Debug for TestKit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestKit").field("bus", &self.bus).finish_non_exhaustive()
    }
}
