//! Noticing an outbox that fills while no relay runs anywhere.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::BoxFuture;
use messaging_core::{Error, ErrorKind, Result};
use messaging_runtime::{Task, TaskContext};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::failed;
use crate::relay::clean::keep_clean;
use crate::shared::Shared;

/// How long the server must let the clean-up's connection sit between two batches.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// How long a runtime that stops waits to learn whether it leaves messages unsent.
const LAST_LOOK: Duration = Duration::from_millis(500);

/// The task that puts [`Outbox::health`](crate::Outbox::health) into the health of a runtime that has no relay. While
/// none runs anywhere, it also cleans the tables.
#[must_use = "give it to a runtime as a task"]
pub struct Monitor(pub(crate) Arc<Shared>);

impl Task for Monitor {
    fn name(&self) -> String {
        self.0.task_name("backlog")
    }

    fn run(&self, context: TaskContext) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let watch = async {
                loop {
                    while self.check(&context).await {}
                    // A service whose handlers publish nothing needs no relay, and its inbox must still be cleaned.
                    let (store, relay_runs) = (self.0.store(LONGEST_IDLE), CancellationToken::new());
                    let until_a_relay_runs = async {
                        while !self.check(&context).await {}
                        relay_runs.cancel();
                    };
                    tokio::join!(until_a_relay_runs, keep_clean(&store, &self.0.options, &relay_runs));
                }
            };
            tokio::select! {
                never = watch => never,
                () = context.stopping() => {}
            }
            if let Ok(Err(error)) = timeout(LAST_LOOK, self.check_relay()).await {
                tracing::warn!(%error, "the runtime stops, and its outbox may not have been sent");
            }
            Ok(())
        })
    }

    fn is_idle(&self) -> BoxFuture<'_, Result<bool>> {
        Box::pin(async { self.check_relay().await.map(|()| true) })
    }
}

impl Monitor {
    /// Fails if messages wait, however briefly, for a relay that this program has not made and no other runs.
    async fn check_relay(&self) -> Result<()> {
        if self.0.has_relay.load(Relaxed) { Ok(()) } else { health(self.0.attention(Duration::ZERO).await) }
    }

    /// Reports the outbox's health, pauses, and says whether a relay ran.
    async fn check(&self, context: &TaskContext) -> bool {
        let attention = self.0.attention(self.0.options.own_lease()).await;
        let relay_runs = matches!(attention, Ok(Attention::Given));
        context.report(health(attention));
        sleep(self.0.options.lease.unwrap_or(context.lease()) / 3).await;
        relay_runs
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.name()).finish()
    }
}

enum Attention {
    /// A relay runs.
    Given,
    /// Nothing waits.
    NotNeeded,
    /// Something waits, and a relay may yet start.
    Soon,
    Missing(Error),
}

fn health(attention: sqlx::Result<Attention>) -> Result<()> {
    match attention.map_err(|error| failed("check for a relay", error))? {
        Attention::Missing(error) => Err(error),
        Attention::Given | Attention::NotNeeded | Attention::Soon => Ok(()),
    }
}

impl Shared {
    pub(crate) async fn health(&self) -> Result<()> {
        health(self.attention(self.options.own_lease()).await)
    }

    async fn attention(&self, patience: Duration) -> sqlx::Result<Attention> {
        if self.signals.is_leading() || self.tables.relay_holder().await?.is_some() {
            return Ok(Attention::Given);
        }
        Ok(match self.tables.overdue().await? {
            None => Attention::NotNeeded,
            Some(waited) if waited < patience => Attention::Soon,
            Some(waited) => {
                let problem = format!(
                    "messages have waited in the outbox ({}) for {} s, and no relay runs anywhere; \
                     add `.task(outbox.relay())` to a runtime",
                    self.tables.label,
                    waited.as_secs()
                );
                Attention::Missing(Error::new(ErrorKind::Unavailable, problem))
            }
        })
    }

    /// Looks again in a while, and logs a warning for as long as no relay turns up. It ends with the outbox.
    pub(crate) fn watch(self: &Arc<Self>) {
        if self.watching.swap(true, Relaxed) {
            return;
        }
        let (outbox, pause) = (Arc::downgrade(self), self.options.own_lease());
        tokio::spawn(async move {
            sleep(pause).await;
            let Some(shared) = outbox.upgrade() else { return };
            shared.watching.store(false, Relaxed);
            match shared.attention(pause).await {
                Ok(Attention::Given | Attention::NotNeeded) | Err(_) => return,
                Ok(Attention::Soon) => {}
                Ok(Attention::Missing(error)) => tracing::warn!(%error, "the outbox is filling up"),
            }
            shared.watch();
        });
    }
}
