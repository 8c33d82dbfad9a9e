//! The background work of a transport that sends or consumes. Any number of processes may do it at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::hub::Hub;
use crate::poll;
use crate::store::Result;
use crate::tables::retention::Sweeper;
use crate::tables::{members, queues, schedule};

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
    loop {
        hub.leases_ended.notified().await;
        if succeeded("take back a silent consumer's messages", members::reap(hub).await) {
            hub.poll_within(Duration::ZERO);
        }
    }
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
