//! Deleting finished instances that are past their retention, a little at a time.

use std::time::Duration;

use futures::future::BoxFuture;
use messaging_core::Result;
use messaging_db::Dialect;
use messaging_outbox::extend::{Arg, Statement};
use messaging_outbox::{Database, Outbox};
use messaging_runtime::{Task, TaskContext};
use tokio::time::{Instant, sleep};

use crate::error::failed;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
const BATCH: u64 = 500;

/// It runs as often as its saga's retention calls for, and deletes what has expired of any saga, even a retired one.
pub(super) struct Cleaner<DB: Database> {
    pub(super) outbox: Outbox<DB>,
    pub(super) saga: &'static str,
    pub(super) retention: Duration,
}

impl<DB: Database> Cleaner<DB> {
    /// Deletes one batch, and says whether more may be left.
    async fn clean(&self) -> sqlx::Result<bool> {
        let (pool, names) = (self.outbox.pool(), self.outbox.namespace());
        let look = Statement::once(names, "SELECT {now}, (SELECT min(expires) FROM {p}sagas WHERE expires > 0)");
        let rows = look.query::<DB>(&mut *pool.acquire().await?, &[]).await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        let now = row.int(0)?;
        if row.maybe_int(1)?.is_none_or(|first| first > now) {
            return Ok(false);
        }
        let expired = format!("FROM {{p}}sagas WHERE expires BETWEEN 1 AND ? ORDER BY expires LIMIT {BATCH}");
        let delete = match DB::DIALECT {
            Dialect::Sqlite => format!("DELETE FROM {{p}}sagas WHERE rowid IN (SELECT rowid {expired})"),
            Dialect::Postgres => {
                format!(
                    "DELETE FROM {{p}}sagas WHERE ctid = ANY (ARRAY (SELECT ctid {expired} FOR UPDATE SKIP LOCKED))"
                )
            }
            Dialect::MySql => format!("DELETE {expired}"),
        };
        Ok(Statement::once(names, &delete).change_alone(&self.outbox, &[Arg::Int(now)]).await? == BATCH)
    }

    async fn keep_clean(&self) {
        let interval = (self.retention / 2).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        loop {
            let start = Instant::now();
            let pause = match self.clean().await {
                // It leaves SQLite's one writer to others for two thirds of the time.
                Ok(true) => 2 * start.elapsed(),
                Ok(false) => interval,
                Err(error) => {
                    let error = failed("delete finished sagas", error);
                    tracing::warn!(%error, "the clean-up will try again");
                    interval.max(AFTER_FAILURE)
                }
            };
            sleep(pause).await;
        }
    }
}

impl<DB: Database> Task for Cleaner<DB> {
    fn name(&self) -> String {
        format!("saga clean-up ({})", self.saga)
    }

    fn run(&self, context: TaskContext) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            tokio::select! {
                () = self.keep_clean() => {}
                () = context.stopping() => {}
            }
            Ok(())
        })
    }
}
