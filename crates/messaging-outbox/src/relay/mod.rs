//! Moves committed messages to the transport.
//!
//! The decisions are in `pace` (what to do next), and in `round` and `line` (what to send, and what a receipt means).
//! `work` and `engine` carry them out on a [`store::Store`].

pub(crate) mod clean;
mod engine;
mod line;
mod pace;
mod round;
pub(crate) mod signals;
#[cfg(test)]
mod simulation;
pub(crate) mod store;
mod work;

use std::fmt;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use messaging_core::{ErrorKind, Result};
use messaging_runtime::{Task, TaskContext};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::engine::Engine;
use crate::error::failed;
use crate::shared::Shared;
use crate::tables::SqlStore;
use crate::tables::inspect::Horizon;

/// How long a relay that is told to stop waits for the transport and the database.
const WIND_UP: Duration = Duration::from_secs(10);
const LONGEST_FLUSH_PAUSE: Duration = Duration::from_millis(250);

/// The task that sends an outbox's messages and cleans its tables. Give it to
/// [`RuntimeBuilder::task`](messaging_runtime::RuntimeBuilder::task).
///
/// Any number of processes may run one. One works, and the others stand by.
#[must_use = "nothing is sent until it runs, as a runtime's task"]
pub struct Relay(pub(crate) Arc<Shared>);

/// What one pass of the relay did, in messages.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Relayed {
    /// Accepted by the transport.
    pub sent: u64,
    /// Refused, and waiting for another attempt.
    pub refused: u64,
    /// Given up on.
    pub dead: u64,
}

impl AddAssign for Relayed {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.refused += other.refused;
        self.dead += other.dead;
    }
}

impl Task for Relay {
    fn name(&self) -> String {
        self.0.task_name("relay")
    }

    fn run(&self, context: TaskContext) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let lease = self.0.options.lease.unwrap_or(context.lease());
            let (store, stop) = (self.0.store(lease), CancellationToken::new());
            let report = |health| context.report(health);
            let engine = self.0.engine(&store, lease, &report);
            let give_up = async {
                context.stopping().await;
                stop.cancel();
                sleep(WIND_UP).await;
            };
            tokio::select! {
                () = engine.run(&stop) => {}
                () = give_up => tracing::warn!("the outbox's relay was cut off as it stopped, so some messages may repeat"),
            }
            Ok(())
        })
    }

    fn is_idle(&self) -> BoxFuture<'_, Result<bool>> {
        Box::pin(async {
            Ok(self.0.tables.overdue().await.map_err(|error| failed("read its tables", error))?.is_none())
        })
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Relay").field(&self.name()).finish()
    }
}

impl Shared {
    pub(crate) fn store(&self, lease: Duration) -> SqlStore {
        let holder = format!("{}/{}", self.bus.service(), self.bus.instance());
        SqlStore::new(self.tables.clone(), holder, lease, self.options.retention)
    }

    fn engine<'a>(
        &'a self,
        store: &'a SqlStore,
        lease: Duration,
        report: &'a (dyn Fn(Result<()>) + Sync),
    ) -> Engine<'a> {
        let (transport, options, signals) = (&**self.bus.transport(), &self.options, &self.signals);
        let largest_message = transport.capabilities().max_message_bytes();
        Engine { store, transport, largest_message, options, lease, signals, report }
    }

    pub(crate) async fn run_once(&self) -> Result<Option<Relayed>> {
        let lease = self.options.own_lease();
        self.engine(&self.store(lease), lease, &drop).once().await
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        let lease = self.options.own_lease();
        let store = self.store(lease);
        let (mut horizon, mut pause) = (Horizon::Unknown, Duration::from_millis(1));
        self.signals.committed();
        loop {
            let sent = match self.tables.passed(&mut horizon).await {
                Ok(true) => return Ok(()),
                Ok(false) if self.signals.is_leading() => Ok(None),
                Ok(false) => self.engine(&store, lease, &drop).once().await,
                Err(error) => Err(failed("read its tables", error)),
            };
            match sent {
                Ok(Some(relayed)) if relayed != Relayed::default() => continue,
                Err(error) if matches!(error.kind(), ErrorKind::Stopped | ErrorKind::Storage) => return Err(error),
                Err(error) if self.tables.source.is_closed() => return Err(error),
                _ => sleep(pause).await,
            }
            pause = (pause * 3 / 2).min(LONGEST_FLUSH_PAUSE);
        }
    }
}
