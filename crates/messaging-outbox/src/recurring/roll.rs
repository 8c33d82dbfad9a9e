//! One read of the table serves all of a process's schedules, so an idle one costs no queries of its own.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::tables::recurring::Standing;

/// The rows of a service's schedules at one moment.
pub(super) struct Roll {
    pub(super) asked: Instant,
    pub(super) answered: Instant,
    /// By the database's clock.
    pub(super) now: i64,
    pub(super) rows: HashMap<String, Standing>,
}

#[derive(Default)]
pub(crate) struct LatestRoll(Mutex<Option<Arc<Roll>>>);

impl LatestRoll {
    /// One that was asked for after `time`. It awaits `read` only if there is none.
    pub(super) async fn after(
        &self,
        time: Instant,
        read: impl Future<Output = sqlx::Result<(i64, HashMap<String, Standing>)>>,
    ) -> sqlx::Result<Arc<Roll>> {
        let mut latest = self.0.lock().await;
        if let Some(roll) = latest.as_ref().filter(|roll| roll.asked > time) {
            return Ok(roll.clone());
        }
        let asked = Instant::now();
        let (now, rows) = read.await?;
        Ok(latest.insert(Arc::new(Roll { asked, answered: Instant::now(), now, rows })).clone())
    }
}
