//! The background work of a transport that sends or consumes. Any number of processes may do it at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::hub::Hub;
use crate::poll;
use crate::store::Result;
use crate::tables::retention::Sweeper;
use crate::tables::{members, queues, schedule};

/// A write that takes longer is a sign that renewals are held up too.
const PROMPT_WRITE: Duration = Duration::from_secs(2);

pub(crate) async fn run(hub: Arc<Hub>) {
    tokio::join!(poll::run(&hub), listen(&hub), reap(&hub), release_due(&hub), clean(&hub));
}

async fn listen(hub: &Hub) {
    if hub.options.listen {
        hub.first_consumer.notified().await;
        hub.store.listen(hub).await;
    }
}

async fn reap(hub: &Hub) {
    let mut went_well = true;
    loop {
        hub.leases_ended.notified().await;
        let reaped = if went_well { members::reap(hub, PROMPT_WRITE).await } else { reap_after_grace(hub).await };
        went_well = succeeded("take back a silent consumer's messages", reaped);
        if went_well {
            hub.poll_within(Duration::ZERO);
        }
    }
}

/// What kept this process from writing has kept live consumers from renewing, so they get time once it is over.
async fn reap_after_grace(hub: &Hub) -> Result<()> {
    members::renew(&*hub.store, &[]).await?;
    sleep(poll::GRACE_AFTER_OUTAGE).await;
    members::reap(hub, Duration::MAX).await
}

async fn release_due(hub: &Hub) {
    loop {
        hub.messages_due.notified().await;
        let mut released = Ok(true);
        while matches!(released, Ok(true)) {
            released = schedule::release_due(hub).await;
        }
        if succeeded("release scheduled messages", released) {
            hub.poll_within(Duration::ZERO);
        }
    }
}

async fn clean(hub: &Hub) {
    let mut sweeper = Sweeper::default();
    // Soon at first, so that short-lived processes clean up too.
    sleep(hub.options.cleanup_interval.min(Duration::from_secs(1))).await;
    loop {
        succeeded("delete removed queues", queues::sweep_retired(&*hub.store).await);
        succeeded("delete expired history", sweeper.sweep(&*hub.store).await);
        sleep(hub.options.cleanup_interval).await;
    }
}

fn succeeded<T>(job: &str, result: Result<T>) -> bool {
    result.inspect_err(|fault| tracing::warn!(%fault, "the SQL transport could not {job}, and will try again")).is_ok()
}
