use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use messaging_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::handler::panic_text;

const RESTART: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
/// A task that ran this long starts its backoff afresh, and a restarted one counts as well again.
const STEADY: Duration = Duration::from_secs(5);

/// Background work that starts, stops and reports its health with a runtime, as an outbox's relay does.
pub trait Task: Send + Sync + 'static {
    /// Its name in health reports and logs.
    fn name(&self) -> String;

    /// Works until [`TaskContext::stopping`], which comes after the handlers have finished. If it returns before
    /// that, fails or panics, it is reported and started again.
    fn run(&self, context: TaskContext) -> BoxFuture<'_, Result<()>>;

    /// Whether it has nothing to do right now. The test kit waits for this.
    fn is_idle(&self) -> BoxFuture<'_, Result<bool>> {
        Box::pin(std::future::ready(Ok(true)))
    }
}

/// A [`Task`]'s line to its runtime.
#[derive(Clone, Debug)]
pub struct TaskContext {
    stopping: CancellationToken,
    lease: Duration,
    trouble: Arc<Mutex<Option<Error>>>,
}

impl TaskContext {
    /// Returns when the task should wind up. It may be dropped at any point.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Whether the task should wind up.
    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// The runtime's [`lease`](crate::RuntimeOptions::lease), for a task that holds leases of its own.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// Sets what health reports say of the task, until the next call.
    pub fn report(&self, health: Result<()>) {
        *self.trouble.lock() = health.err();
    }
}

/// Keeps one task running.
pub(crate) struct Supervised {
    pub(crate) task: Arc<dyn Task>,
    context: TaskContext,
    death: Mutex<Option<(Error, Instant)>>,
}

impl Supervised {
    pub(super) fn new(task: Arc<dyn Task>, stopping: CancellationToken, lease: Duration) -> Self {
        Self { task, context: TaskContext { stopping, lease, trouble: Arc::default() }, death: Mutex::new(None) }
    }

    pub(super) fn trouble(&self) -> Option<Error> {
        let death = self.death.lock().clone().filter(|(_, until)| Instant::now() < *until);
        death.map(|(error, _)| error).or_else(|| self.context.trouble.lock().clone())
    }

    pub(super) async fn run(self: Arc<Self>) {
        let mut deaths = 0;
        loop {
            let started = Instant::now();
            let ended = AssertUnwindSafe(async { self.task.run(self.context.clone()).await }).catch_unwind().await;
            let cause = match ended {
                Ok(Ok(())) if self.context.is_stopping() => return,
                Ok(Ok(())) => "it returned early".to_owned(),
                Ok(Err(error)) => error.to_string(),
                Err(panic) => format!("it panicked: {}", panic_text(&*panic)),
            };
            let error = Error::new(ErrorKind::TaskFailed, format!("task {} ended: {cause}", self.task.name()));
            tracing::error!(%error, "a background task ended, and is restarted unless the runtime is stopping");
            deaths = if started.elapsed() < STEADY { deaths + 1 } else { 1 };
            let restart = Instant::now() + RESTART.delay(deaths);
            *self.death.lock() = Some((error, restart + STEADY));
            if self.context.stopping.run_until_cancelled(tokio::time::sleep_until(restart)).await.is_none() {
                return;
            }
        }
    }
}
