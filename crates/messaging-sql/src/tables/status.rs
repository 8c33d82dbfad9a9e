//! Counts for an operator. They read the small delivery rows, never the messages.
//!
//! Running totals would cost every publish and settlement a write. So PostgreSQL counts a bounded number of rows, and
//! estimates what is longer from a sample of the table's pages. SQLite cannot sample, and counts everything.

use std::collections::{BTreeMap, HashMap};

use messaging_core::Destination;
use messaging_db::Dialect;
use messaging_ports::QueueStatus;

use super::stored_name;
use crate::lanes::RETRY;
use crate::store::Value::{self, Int, Ints};
use crate::store::{Mode, Result, Row, Session, Store, timestamp};

/// All queues share a first look of this many rows, which settles the short ones.
const FIRST_LOOK_ROWS: usize = 10_000;
/// The others share this many. One that the sample shows to be over its share is not counted further.
const MOST_COUNTED_ROWS: usize = 100_000;
const SMALLEST_SHARE: usize = 20;
const SAMPLED_PAGES: i64 = 2000;

const LISTED: &str = "q.topic IS NOT NULL AND q.instance = ''";
/// Both ways of counting begin with these columns. Then come the waiting, lent and retrying messages, the time of the
/// oldest, and whether the first and the third were cut short.
const COMMON: &str = "q.id, q.topic, q.subscriber, (SELECT count(*) FROM {p}dead_letters l WHERE l.queue = q.id),
    coalesce((SELECT max(c.seen) FROM {p}consumers c WHERE c.queue = q.id), q.seen)";

const COUNT_ALL: &str = "
    coalesce(d.total - d.out - d.later, 0), coalesce(d.out, 0), coalesce(d.later, 0), d.oldest, 0, 0
FROM {p}queues q LEFT JOIN (
    SELECT queue, sum(messages) AS total, coalesce(sum(messages) FILTER (WHERE holder <> 0), 0) AS out,
        coalesce(sum(messages) FILTER (WHERE due > {now} AND holder = 0), 0) AS later,
        min(stored) FILTER (WHERE due <= {now}) AS oldest
    FROM {p}deliveries GROUP BY queue
) d ON d.queue = q.id";

/// Reads up to `$2` rows of each queue's retry lane, `$3`, and as many of its other lanes. Those are in stored order,
/// so their heads tell the oldest. Retries are not, so it is unknown while more of them are due than were read.
const COUNT_SOME: &str = "
    (fresh.messages + retries.ready)::bigint, lent.messages::bigint, retries.later::bigint,
    CASE WHEN retries.found < $2 OR retries.later > 0
        THEN least(fresh.oldest, heads.oldest, lent.oldest, retries.oldest) END,
    (fresh.found = $2 OR (retries.found = $2 AND retries.later = 0))::int::bigint, (retries.found = $2)::int::bigint
FROM {p}queues q, LATERAL (
    SELECT coalesce(sum(messages), 0) AS messages, min(stored) AS oldest
    FROM {p}deliveries WHERE queue = q.id AND holder <> 0
) lent, LATERAL (
    SELECT count(*) AS found, coalesce(sum(messages), 0) AS messages, min(stored) AS oldest FROM (
        SELECT messages, stored FROM {p}deliveries WHERE queue = q.id AND holder = 0 AND lane < $3
        ORDER BY lane, due, segment, place LIMIT $2
    ) d
) fresh, LATERAL (
    SELECT count(*) AS found, coalesce(sum(messages) FILTER (WHERE is_due), 0) AS ready,
        coalesce(sum(messages) FILTER (WHERE NOT is_due), 0) AS later, min(stored) FILTER (WHERE is_due) AS oldest
    FROM (
        SELECT messages, stored, due <= (SELECT {now}) AS is_due FROM {p}deliveries
        WHERE queue = q.id AND holder = 0 AND lane = $3 ORDER BY due, segment, place LIMIT $2
    ) d
) retries, LATERAL (
    SELECT min((
        SELECT stored FROM {p}deliveries WHERE queue = q.id AND holder = 0 AND lane = number
        ORDER BY due, segment, place LIMIT 1
    )) AS oldest FROM generate_series(0, $3 - 1) number
) heads";

/// One page in `$1`, and the same ones each time, so that an estimate moves only when the table does.
const SAMPLE: &str = "TABLESAMPLE SYSTEM (100.0 / $1) REPEATABLE (0)";

pub(crate) async fn queues(store: &dyn Store) -> Result<Vec<QueueStatus>> {
    let mut session = store.session(Mode::Lookup).await?;
    // In this order, a message that falls due meanwhile is not missed.
    let scheduled = Scheduled::count(&mut session).await?;
    let counted = match session.dialect() {
        Dialect::Postgres => count_some(&mut session).await?,
        _ => read(&session.query(&format!("SELECT {COMMON}, {COUNT_ALL} WHERE {LISTED}"), &[]).await?)?,
    };
    session.commit().await?;
    let mut statuses: Vec<_> = counted.into_values().collect();
    statuses.iter_mut().for_each(|status| scheduled.add_to(status));
    statuses.retain(|status| status.subscriber.is_some() || status.waiting > Some(0) || status.scheduled > Some(0));
    Ok(statuses)
}

/// The queues by their ids.
fn read(rows: &[Row]) -> Result<BTreeMap<i64, QueueStatus>> {
    let status = |row: &Row| {
        let subscriber = Some(row.text(2)?).filter(|name| !name.is_empty()).map(stored_name).transpose()?;
        let mut status = QueueStatus::new(stored_name(row.text(1)?)?, subscriber);
        let count = |column| row.count(column).map(|count| Some(count as u64));
        (status.dead, status.last_seen) = (count(3)?, row.maybe_int(4)?.map(timestamp));
        (status.waiting, status.in_flight, status.scheduled) = (count(5)?, count(6)?, count(7)?);
        status.oldest = row.maybe_int(8)?.map(timestamp);
        (status.waiting_is_estimate, status.scheduled_is_estimate) = (row.int(9)? != 0, row.int(10)? != 0);
        Ok((row.int(0)?, status))
    };
    rows.iter().map(status).collect()
}

async fn count_some(session: &mut Session<'_>) -> Result<BTreeMap<i64, QueueStatus>> {
    let share = |rows: usize, queues: usize| (rows / queues.max(1)).max(SMALLEST_SHARE);
    let all = session.ints(&format!("SELECT q.id FROM {{p}}queues q WHERE {LISTED}"), &[]).await?;
    let mut queues = count_up_to(session, &all, share(FIRST_LOOK_ROWS, all.len())).await?;
    let cut = queues.iter().filter(|(_, queue)| queue.waiting_is_estimate || queue.scheduled_is_estimate);
    let mut long: Vec<_> = cut.map(|(id, _)| *id).collect();
    if long.is_empty() {
        return Ok(queues);
    }

    let (samples, most) = (sample(session).await?, share(MOST_COUNTED_ROWS, long.len()));
    long.retain(|id| samples.get(id).is_none_or(|sample| sample.rows < most));
    queues.extend(count_up_to(session, &long, most).await?);
    for (id, sample) in samples {
        let Some(queue) = queues.get_mut(&id) else { continue };
        if queue.waiting_is_estimate {
            queue.waiting = queue.waiting.max(Some(sample.waiting));
        }
        if queue.scheduled_is_estimate {
            queue.scheduled = queue.scheduled.max(Some(sample.later));
        }
    }
    Ok(queues)
}

async fn count_up_to(session: &mut Session<'_>, queues: &[i64], rows: usize) -> Result<BTreeMap<i64, QueueStatus>> {
    let count = format!("SELECT {COMMON}, {COUNT_SOME} WHERE {LISTED} AND q.id = ANY($1)");
    read(&session.query(&count, &[Ints(queues), Value::count(rows), Value::count(RETRY)]).await?)
}

/// An estimate of what one queue has that is not lent out.
struct Sample {
    rows: usize,
    waiting: u64,
    later: u64,
}

async fn sample(session: &mut Session<'_>) -> Result<HashMap<i64, Sample>> {
    let stride = stride(session, "deliveries").await?;
    let sample = format!(
        "SELECT queue, count(*) * $1, sum(messages)::bigint * $1, \
             coalesce(sum(messages) FILTER (WHERE due > (SELECT {{now}})), 0)::bigint * $1 \
         FROM {{p}}deliveries {SAMPLE} WHERE holder = 0 GROUP BY queue"
    );
    let of_queue = |row: &Row| {
        let (all, later) = (row.count(2)? as u64, row.count(3)? as u64);
        Ok((row.int(0)?, Sample { rows: row.count(1)?, waiting: all.saturating_sub(later), later }))
    };
    session.query(&sample, &[Int(stride)]).await?.iter().map(of_queue).collect()
}

/// How many of a table's pages each sampled one stands for.
async fn stride(session: &mut Session<'_>, table: &str) -> Result<i64> {
    let pages = format!("SELECT pg_relation_size('{{p}}{table}') / current_setting('block_size')::bigint");
    Ok(session.int(&pages, &[]).await?.unwrap_or(0) / SAMPLED_PAGES + 1)
}

/// The messages that wait for a due time, which belong to no queue yet.
struct Scheduled {
    counts: HashMap<Destination, u64>,
    is_estimate: bool,
}

impl Scheduled {
    async fn count(session: &mut Session<'_>) -> Result<Self> {
        let most = if session.dialect() == Dialect::Postgres { MOST_COUNTED_ROWS } else { usize::MAX };
        let count = "SELECT destination, count(*) FROM (SELECT destination FROM {p}scheduled ORDER BY due LIMIT $1) s \
                     GROUP BY destination";
        let mut rows = session.query(count, &[Value::count(most)]).await?;
        let is_estimate = rows.iter().map(|row| row.count(1)).sum::<Result<usize>>()? == most;
        if is_estimate {
            let stride = stride(session, "scheduled").await?;
            let sample = format!("SELECT destination, count(*) * $1 FROM {{p}}scheduled {SAMPLE} GROUP BY destination");
            rows.extend(session.query(&sample, &[Int(stride)]).await?);
        }
        let mut counts = HashMap::new();
        for row in rows {
            let count: &mut u64 = counts.entry(stored_name(row.text(0)?)?).or_default();
            *count = (row.count(1)? as u64).max(*count);
        }
        Ok(Self { counts, is_estimate })
    }

    fn add_to(&self, status: &mut QueueStatus) {
        let own = status.subscriber.clone().map(|subscriber| Destination::Queue(status.topic.clone(), subscriber));
        let addresses = own.into_iter().chain([Destination::Topic(status.topic.clone())]);
        let count: u64 = addresses.filter_map(|address| self.counts.get(&address)).sum();
        status.scheduled = status.scheduled.map(|retries| retries + count);
        status.scheduled_is_estimate |= self.is_estimate;
    }
}
