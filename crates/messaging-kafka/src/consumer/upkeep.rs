//! What a consumer does in the background: it commits, repeats refused dead letters, deletes finished copies, and watches
//! its topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use messaging_core::ErrorKind;
use messaging_ports::Fault;
use tokio::time::sleep;

use super::plan::Role;
use super::shared::{Scope, Shared};

/// Acknowledgements are committed at once, but no more often than this.
const COMMIT_EVERY: Duration = Duration::from_millis(100);
const TRIM_EVERY: Duration = Duration::from_secs(60);

pub(super) async fn run(shared: Arc<Shared>) {
    let all = async { tokio::join!(commit(&shared), bury(&shared), trim(&shared), watch_topics(&shared)) };
    shared.leaving.run_until_cancelled(all).await;
}

async fn commit(shared: &Arc<Shared>) {
    while shared.plan.shared_queue().is_some() {
        shared.progress.notified().await;
        while shared.commit(Scope::Changed).await.is_err() {
            sleep(COMMIT_EVERY * 5).await;
        }
        sleep(COMMIT_EVERY).await;
    }
}

async fn bury(shared: &Shared) {
    while let Some(queue) = shared.plan.shared_queue() {
        sleep(shared.plan.lease / 3).await;
        shared.copy_stranded(queue).await;
    }
}

/// The direct and retry topics keep everything until it is deleted here.
async fn trim(shared: &Arc<Shared>) {
    let mut trimmed = BTreeMap::new();
    while shared.plan.shared_queue().is_some() {
        sleep(TRIM_EVERY.min(shared.plan.lease * 4)).await;
        // All, because a broker lets the offsets of topics expire that the group does not subscribe to.
        if shared.commit(Scope::All).await.is_err() {
            continue;
        }
        let finished: Vec<_> = (shared.desk.lock().lanes.iter())
            .map(|(place, lane)| (*place, lane.committed.offset))
            .filter(|(place, offset)| place.role != Role::Source && offset != trimmed.get(place).unwrap_or(&0))
            .collect();
        let cuts: Vec<_> = finished.iter().map(|&(at, offset)| (shared.plan.topic(at), at.partition, offset)).collect();
        if shared.cluster.cut_short(&cuts).await {
            trimmed.extend(finished);
        }
    }
}

/// Finishes the consumer when a topic is deleted or grows. The next one is planned for what is there then.
async fn watch_topics(shared: &Shared) {
    let own = shared.plan.shared_queue().into_iter().flat_map(|queue| [&queue.direct, &queue.retry, &queue.dead]);
    let logs: Vec<_> = own.chain([&shared.plan.source]).collect();
    loop {
        sleep(shared.plan.lease).await;
        for log in &logs {
            if shared.cluster.check().is_ok()
                && shared.cluster.look_up(&log.name).await.is_ok_and(|found| found != Some(log.partitions))
            {
                let text = format!("Kafka topic {} was deleted or has new partitions; open the queue again", log.name);
                return shared.report(Fault::permanent(ErrorKind::NoSuchQueue, text));
            }
        }
    }
}
