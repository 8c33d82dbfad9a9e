//! When to delete what is past its retention.

use std::time::Duration;

use messaging_core::Result;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::engine::rest;
use super::store::Store;
use crate::OutboxOptions;
use crate::error::failed;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

/// Deletes one small batch, and says whether more may be left.
pub(super) async fn clean(store: &dyn Store) -> Result<bool> {
    store.clean().await.map_err(|error| failed("delete old rows", error))
}

pub(crate) async fn keep_clean(store: &dyn Store, options: &OutboxOptions, done: &CancellationToken) {
    let retentions = [options.retention, options.inbox_retention];
    let shortest = retentions.into_iter().filter(|retention| !retention.is_zero()).min().unwrap_or_default();
    let interval = (shortest / 2).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
    let mut pause = interval.min(FIRST_PAUSE);
    while rest(pause, done).await {
        let start = Instant::now();
        pause = match clean(store).await {
            // It leaves the connection, and SQLite's one writer, to others for two thirds of the time.
            Ok(true) => 2 * start.elapsed(),
            Ok(false) => interval,
            Err(error) => {
                tracing::warn!(%error, "the outbox's clean-up will try again");
                interval.max(AFTER_FAILURE)
            }
        };
    }
}
