//! Hosting subscriptions and background tasks, from start to shutdown.

mod builder;
mod handle;
mod health;
mod plan;
mod task;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use builder::RuntimeBuilder;
pub use handle::{RuntimeHandle, SubscriptionInfo};
pub use health::{Component, ComponentKind, Health, Status};
use messaging_core::{Error, ErrorKind, Result};
use messaging_ports::Inbound;
use parking_lot::Mutex;
use task::Supervised;
pub use task::{Task, TaskContext};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::Bus;
use crate::driver::{CLOSING, Driver, Signals};
use crate::handler::Route;
use crate::striped::{Local, Striped};

type QueueDriver = Driver<Striped<Local<Route>>>;

/// Runs subscriptions and background tasks.
#[must_use = "nothing is handled until `run_until` is awaited"]
pub struct Runtime {
    host: Arc<Host>,
    /// One for each driver, in order.
    opened: Vec<Box<dyn Inbound>>,
}

pub(crate) struct Host {
    bus: Bus,
    pub(crate) subscriptions: Vec<Hosted>,
    pub(crate) tasks: Vec<Arc<Supervised>>,
    signals: Signals,
    stop_tasks: CancellationToken,
    grace: Duration,
    phase: Mutex<Phase>,
}

pub(crate) struct Hosted {
    pub(crate) info: SubscriptionInfo,
    pub(crate) drivers: Vec<Arc<QueueDriver>>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Phase {
    Built,
    Running,
    Stopped,
}

impl Host {
    pub(crate) fn drivers(&self) -> impl Iterator<Item = &Arc<QueueDriver>> {
        self.subscriptions.iter().flat_map(|hosted| &hosted.drivers)
    }
}

impl Runtime {
    /// Starts on a runtime that consumes from the bus's transport, as its service.
    pub fn builder(bus: &Bus) -> RuntimeBuilder {
        RuntimeBuilder::new(bus.clone())
    }

    /// A handle for health, pausing and listing, which can be used while the runtime runs.
    pub fn handle(&self) -> RuntimeHandle {
        RuntimeHandle(self.host.clone())
    }

    /// Handles messages until `shutdown` finishes, then stops gracefully and gives its output.
    ///
    /// Intake stops first. Running handlers get the [grace period](crate::RuntimeOptions::grace) to finish and publish,
    /// their verdicts are written, and the other messages are released. Background tasks stop last. The bus stays open.
    ///
    /// Outages are waited out, so an error means that a part of the runtime itself has died. If this future is dropped,
    /// running handlers are dropped too, and their messages come again.
    pub async fn run_until<F: IntoFuture>(self, shutdown: F) -> Result<F::Output> {
        let Self { host, opened } = self;
        let mut running = Running { host: &host, drivers: JoinSet::new(), tasks: JoinSet::new() };
        *host.phase.lock() = Phase::Running;
        for (driver, inbound) in host.drivers().zip(opened) {
            running.drivers.spawn(driver.clone().run(Some(inbound)));
        }
        for task in &host.tasks {
            let task = task.clone();
            running.tasks.spawn(async move {
                task.run().await;
                Ok(())
            });
        }
        let outcome = tokio::select! {
            output = shutdown.into_future() => Ok(output),
            Some(ended) = running.drivers.join_next() => Err(died(ended)),
            Some(ended) = running.tasks.join_next() => Err(died(ended)),
        };
        let stopped = running.stop().await;
        outcome.and_then(|output| stopped.map(|()| output))
    }
}

struct Running<'a> {
    host: &'a Host,
    drivers: JoinSet<Result<()>>,
    tasks: JoinSet<Result<()>>,
}

impl Running<'_> {
    async fn stop(&mut self) -> Result<()> {
        let Host { signals, stop_tasks, grace, phase, .. } = self.host;
        *phase.lock() = Phase::Stopped;
        signals.stopping.cancel();
        let grace_ends = Instant::now() + *grace;
        let mut result = Ok(());
        if !join_by(grace_ends, &mut self.drivers, &mut result).await {
            tracing::warn!(?grace, "the grace period is over; dropping the handlers that still run");
            signals.abort.cancel();
            join_by(Instant::now() + CLOSING, &mut self.drivers, &mut result).await;
            self.drivers.abort_all();
        }
        stop_tasks.cancel();
        if !join_by(grace_ends.max(Instant::now() + CLOSING), &mut self.tasks, &mut result).await {
            tracing::warn!("a background task did not stop in time, and is dropped");
            self.tasks.abort_all();
        }
        result
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        *self.host.phase.lock() = Phase::Stopped;
        self.host.signals.stopping.cancel();
        self.host.signals.abort.cancel();
        self.host.stop_tasks.cancel();
        // They give their messages and leases back on their own, which is sooner than waiting for a lease to end.
        self.drivers.detach_all();
        self.tasks.detach_all();
    }
}

/// Says whether all of `set` ended by `deadline`, and keeps the first death in `result`.
async fn join_by(deadline: Instant, set: &mut JoinSet<Result<()>>, result: &mut Result<()>) -> bool {
    let all = async {
        while let Some(ended) = set.join_next().await {
            if result.is_ok() && !matches!(ended, Ok(Ok(()))) {
                *result = Err(died(ended));
            }
        }
    };
    timeout_at(deadline, all).await.is_ok()
}

fn died(ended: Result<Result<()>, JoinError>) -> Error {
    let cause = match ended {
        Ok(Err(error)) => return error,
        Ok(Ok(())) => "it returned".to_owned(),
        Err(error) => error.to_string(),
    };
    Error::new(ErrorKind::TaskFailed, format!("a part of the runtime died, so the runtime has stopped: {cause}"))
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.handle()).finish()
    }
}
