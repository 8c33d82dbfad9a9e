//! Counts for an operator. They read the small delivery rows, never the messages.

use std::collections::HashMap;

use messaging_core::Destination;
use messaging_ports::QueueStatus;

use super::stored_name;
use crate::store::{Mode, Result, Store, timestamp};

const QUEUES: &str = "
SELECT q.topic, q.subscriber,
    CAST(coalesce(d.total - d.out - d.later, 0) AS BIGINT), CAST(coalesce(d.out, 0) AS BIGINT),
    CAST(coalesce(d.later, 0) AS BIGINT), (SELECT count(*) FROM {p}dead_letters l WHERE l.queue = q.id), d.oldest,
    coalesce((SELECT max(c.seen) FROM {p}consumers c WHERE c.queue = q.id), q.seen)
FROM {p}queues q LEFT JOIN (
    SELECT queue, sum(messages) AS total, coalesce(sum(messages) FILTER (WHERE holder <> 0), 0) AS out,
        coalesce(sum(messages) FILTER (WHERE due > (SELECT {now}) AND holder = 0), 0) AS later,
        min(stored) FILTER (WHERE due <= (SELECT {now})) AS oldest
    FROM {p}deliveries GROUP BY queue
) d ON d.queue = q.id
WHERE q.topic IS NOT NULL AND q.instance = '' ORDER BY q.topic, q.subscriber";

pub(crate) async fn queues(store: &dyn Store) -> Result<Vec<QueueStatus>> {
    let mut session = store.session(Mode::Read).await?;
    let mut scheduled = HashMap::<Destination, u64>::new();
    for row in session.query("SELECT destination, count(*) FROM {p}scheduled GROUP BY destination", &[]).await? {
        scheduled.insert(stored_name(row.text(0)?)?, row.count(1)? as u64);
    }
    let mut statuses = Vec::new();
    for row in session.query(QUEUES, &[]).await? {
        let subscriber = Some(row.text(1)?).filter(|name| !name.is_empty()).map(stored_name).transpose()?;
        let mut status = QueueStatus::new(stored_name(row.text(0)?)?, subscriber);
        let own = status.subscriber.clone().map(|subscriber| Destination::Queue(status.topic.clone(), subscriber));
        let addresses = own.into_iter().chain([Destination::Topic(status.topic.clone())]);
        let later = row.count(4)? as u64 + addresses.filter_map(|address| scheduled.get(&address)).sum::<u64>();
        let waiting = row.count(2)? as u64;
        if status.subscriber.is_none() && waiting + later == 0 {
            continue;
        }
        status.waiting = Some(waiting);
        status.in_flight = Some(row.count(3)? as u64);
        status.scheduled = Some(later);
        status.dead = Some(row.count(5)? as u64);
        status.oldest = row.maybe_int(6)?.map(timestamp);
        status.last_seen = row.maybe_int(7)?.map(timestamp);
        statuses.push(status);
    }
    Ok(statuses)
}
