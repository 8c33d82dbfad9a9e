//! Dead letters, one to a row. A letter's handle is its row's id.

use std::collections::BTreeMap;

use messaging_core::{Bytes, ErrorKind, Timestamp};
use messaging_db::Dialect;
use messaging_ports::{Cause, DeadFilter, DeadGroup, DeadLetter, DeadReason, Fault};

use super::append::{NO_HISTORY, append};
use super::stored_name;
use crate::hub::Hub;
use crate::pack::{Packed, runs, unpack_one};
use crate::store::Value::{self, Int, Ints, Text};
use crate::store::{Mode, Result, Row, Session, Store, timestamp};

const PAGE_ROWS: usize = 2000;
const PAGE_BYTES: usize = 8 << 20;

/// A filter as a condition on `dead_letters l`.
struct Condition<'a> {
    sql: String,
    values: Vec<Value<'a>>,
}

impl<'a> Condition<'a> {
    fn new(filter: &'a DeadFilter, dialect: Dialect) -> Self {
        let sql = "(l.queue + 0) IN (SELECT id FROM {p}queues WHERE topic IS NOT NULL".to_owned();
        let mut condition = Self { sql, values: Vec::new() };
        condition.and("topic = ?", filter.topic.as_ref().map(|topic| Text(topic.as_str())));
        condition.and("subscriber = ?", filter.subscriber.as_ref().map(|subscriber| Text(subscriber.as_str())));
        condition.sql += ")";
        condition.and("l.id = ?", filter.handle.as_ref().map(|handle| Int(handle.parse().unwrap_or(0))));
        condition.and("l.message_id <> '' AND l.message_id = ?", filter.id.as_deref().map(Text));
        condition.and("l.message_type <> '' AND l.message_type = ?", filter.ty.as_deref().map(Text));
        let contains = if dialect == Dialect::Postgres { "strpos(l.detail, ?) > 0" } else { "instr(l.detail, ?) > 0" };
        condition.and(contains, filter.error_contains.as_deref().map(Text));
        condition.and("l.cause = ?", filter.reason.as_ref().map(|reason| Text(reason.cause().as_str())));
        condition.and("l.detail = ?", filter.reason.as_ref().map(|reason| Text(reason.detail())));
        condition.and("l.died >= ?", filter.since.map(|time| Int(time.as_microsecond())));
        condition.and("l.died < ?", filter.before.map(|time| Int(time.as_microsecond())));
        condition
    }

    fn and(&mut self, test: &str, value: Option<Value<'a>>) {
        match value {
            None => {}
            // PostgreSQL refuses a NUL in text, and nothing stored has one.
            Some(Text(text)) if text.contains('\0') => self.sql += " AND 1 = 0",
            Some(value) => {
                let test = test.replace('?', &self.bind(value));
                self.sql += &format!(" AND {test}");
            }
        }
    }

    fn bind(&mut self, value: Value<'a>) -> String {
        self.values.push(value);
        format!("${}", self.values.len())
    }
}

/// The ids in `after + 1..=last` that `filter` chooses, as many as make a page.
async fn page(session: &mut Session<'_>, filter: &DeadFilter, after: i64, last: i64, limit: usize) -> Result<Vec<i64>> {
    let mut condition = Condition::new(filter, session.dialect());
    condition.and("l.id > ?", Some(Int(after)));
    condition.and("l.id <= ?", Some(Int(last)));
    let limit = condition.bind(Value::count(limit.min(PAGE_ROWS)));
    let find = format!(
        "SELECT l.id, CAST(length(l.body) AS BIGINT) FROM {{p}}dead_letters l WHERE {} ORDER BY l.id LIMIT {limit}",
        condition.sql
    );
    let found = session.query(&find, &condition.values).await?;
    let found = found.iter().map(|row| Ok((row.int(0)?, row.count(1)?))).collect::<Result<Vec<_>>>()?;
    let fitting = runs(&found, PAGE_ROWS, PAGE_BYTES, |(_, size)| *size).next().unwrap_or_default();
    Ok(fitting.iter().map(|(id, _)| *id).collect())
}

pub(crate) async fn list(
    store: &dyn Store,
    filter: &DeadFilter,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<DeadLetter>> {
    let unknown = |_| Fault::permanent(ErrorKind::Refused, "`after` is not the handle of a dead letter");
    let mut after = after.map_or(Ok(0), str::parse).map_err(unknown)?;
    let read = "SELECT q.topic, q.subscriber, l.cause, l.detail, l.died, l.id, l.failures, l.crashes, l.solo_crashes, l.body \
                FROM {p}dead_letters l JOIN {p}queues q ON q.id = l.queue + 0 \
                WHERE l.id = ANY($1) AND q.topic IS NOT NULL ORDER BY l.id";
    let mut session = store.session(Mode::Lookup).await?;
    let mut rows = Vec::new();
    // An empty page ends the list, so one that was purged between the two statements is passed over.
    while rows.is_empty() {
        let ids = page(&mut session, filter, after, i64::MAX, limit).await?;
        let Some(&last) = ids.last() else { break };
        (rows, after) = (session.query(read, &[Ints(&ids)]).await?, last);
    }
    session.commit().await?;
    rows.iter()
        .map(|row| {
            let DeadGroup { topic, subscriber, reason, latest: at, .. } = group(row)?;
            let (handle, history, body) = (row.int(5)?.to_string(), row.history(6)?, unpack_one(row.blob(9)?));
            Ok(DeadLetter { handle, topic, subscriber, body, reason, history, at })
        })
        .collect()
}

pub(crate) async fn groups(store: &dyn Store, filter: &DeadFilter, limit: usize) -> Result<Vec<DeadGroup>> {
    let mut session = store.session(Mode::Read).await?;
    let mut condition = Condition::new(filter, session.dialect());
    let limit = condition.bind(Value::count(limit));
    let count = format!(
        "SELECT q.topic, q.subscriber, g.cause, g.detail, g.latest, g.letters FROM ( \
             SELECT l.queue, l.cause, l.detail, max(l.died) AS latest, count(*) AS letters FROM {{p}}dead_letters l \
             WHERE {} GROUP BY l.queue, l.cause, l.detail ORDER BY letters DESC, latest DESC LIMIT {limit} \
         ) g JOIN {{p}}queues q ON q.id = g.queue ORDER BY g.letters DESC, g.latest DESC",
        condition.sql
    );
    session.query(&count, &condition.values).await?.iter().map(group).collect()
}

pub(crate) async fn count(store: &dyn Store, filter: &DeadFilter) -> Result<(u64, Option<Timestamp>)> {
    let mut session = store.session(Mode::Read).await?;
    let condition = Condition::new(filter, session.dialect());
    let count = format!("SELECT count(*), max(l.died) FROM {{p}}dead_letters l WHERE {}", condition.sql);
    let Some(row) = session.query(&count, &condition.values).await?.pop() else { return Ok((0, None)) };
    Ok((row.count(0)? as u64, row.maybe_int(1)?.map(timestamp)))
}

fn group(row: &Row) -> Result<DeadGroup> {
    Ok(DeadGroup {
        topic: stored_name(row.text(0)?)?,
        subscriber: stored_name(row.text(1)?)?,
        reason: DeadReason::new(Cause::from_name(row.text(2)?), row.text(3)?),
        latest: timestamp(row.int(4)?),
        count: row.count(5)? as u64,
    })
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Removal {
    Redrive,
    Purge,
}

/// Removes the chosen letters that exist now, a page to a transaction, and returns how many.
pub(crate) async fn remove(hub: &Hub, filter: &DeadFilter, removal: Removal) -> Result<u64> {
    let mut session = hub.store.session(Mode::Lookup).await?;
    let newest = session.int("SELECT max(id) FROM {p}dead_letters", &[]).await?.unwrap_or(0);
    session.commit().await?;
    drop(session);
    let (mut after, mut removed) = (0, 0);
    loop {
        let mut session = hub.store.session(Mode::Durable).await?;
        let ids = page(&mut session, filter, after, newest, PAGE_ROWS).await?;
        let Some(&last) = ids.last() else { return session.commit().await.map(|()| removed) };
        after = last;
        removed += match removal {
            Removal::Redrive => redrive(hub, &mut session, &ids).await?,
            Removal::Purge => {
                let purge = "DELETE FROM {p}dead_letters WHERE id = ANY($1) RETURNING id";
                let purged = session.query(purge, &[Ints(&ids)]).await?.len();
                session.commit().await.map(|()| purged)?
            }
        } as u64;
    }
}

async fn redrive(hub: &Hub, session: &mut Session<'_>, ids: &[i64]) -> Result<usize> {
    let take = "DELETE FROM {p}dead_letters WHERE id = ANY($1) RETURNING queue, id, body";
    let mut taken = BTreeMap::<i64, BTreeMap<i64, Bytes>>::new();
    for row in session.query(take, &[Ints(ids)]).await? {
        taken.entry(row.int(0)?).or_default().insert(row.int(1)?, row.blob(2)?);
    }
    let (queues, moved): (Vec<_>, usize) = (taken.keys().copied().collect(), taken.values().map(BTreeMap::len).sum());
    for (queue, bodies) in taken {
        let mut packed = Packed::default();
        packed.add_stored(bodies.into_values());
        append(session, NO_HISTORY, &[queue], &packed).await?;
    }
    let topics = "SELECT DISTINCT topic FROM {p}queues WHERE id = ANY($1) AND topic IS NOT NULL";
    let topics = session.query(topics, &[Ints(&queues)]).await?;
    session.commit().await?;
    for row in topics {
        hub.announce(session, row.text(0)?).await;
    }
    Ok(moved)
}
