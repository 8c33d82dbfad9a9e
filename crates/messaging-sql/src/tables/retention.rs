//! Deleting segments that are past their topic's retention and that no subscriber needs.

use std::collections::HashMap;

use super::queues::QueueName;
use crate::SqlOptions;
use crate::pack::runs;
use crate::store::Value::{Int, Ints, Text};
use crate::store::{Mode, Result, Store, micros};

const SWEEP_ROWS: usize = 500;
const SWEEP_BYTES: usize = 8 << 20;

/// Retention lives in the database, because any process may be the one that cleans up.
pub(crate) async fn configure(store: &dyn Store, options: &SqlOptions) -> Result<()> {
    let named = options.topic_retention.iter().map(|(topic, retention)| (topic.as_str(), *retention));
    let rows: Vec<_> = (options.retention.map(|retention| ("*", retention)).into_iter().chain(named))
        .map(|(name, retention)| [Text(name), Int(micros(retention))])
        .collect();
    if rows.is_empty() {
        return Ok(());
    }
    let mut session = store.session(Mode::Durable).await?;
    let set = "INSERT INTO {p}topics {rows} ON CONFLICT (name) DO UPDATE SET retention = excluded.retention";
    session.insert(set, &rows).await?;
    session.commit().await
}

/// Remembers how far it has looked past each topic's backlog. That only saves work: every round also starts afresh.
#[derive(Debug, Default)]
pub(crate) struct Sweeper {
    looked_past: HashMap<String, i64>,
}

impl Sweeper {
    pub(crate) async fn sweep(&mut self, store: &dyn Store) -> Result<()> {
        let find = "SELECT name, cutoff FROM ( \
                        SELECT name, {now} - coalesce(retention, (SELECT retention FROM {p}topics WHERE name = '*')) AS cutoff \
                        FROM {p}topics) t \
                    WHERE cutoff >= (SELECT stored FROM {p}segments \
                        WHERE topic >= t.name AND topic <= t.name ORDER BY topic, id LIMIT 1)";
        let mut session = store.session(Mode::Lookup).await?;
        let expired = session.query(find, &[]).await?;
        session.commit().await?;
        drop(session);

        let mut before = std::mem::take(&mut self.looked_past);
        for row in expired {
            let (topic, cutoff) = (row.text(0)?, row.int(1)?);
            // A long backlog is not read through in every round. Each round looks one batch further into it.
            if let Some(stuck) = sweep_from(store, topic, cutoff, 0).await?
                && let resume = before.remove(topic).map_or(stuck, |earlier| earlier.max(stuck))
                && let Some(stuck) = sweep_from(store, topic, cutoff, resume).await?
            {
                self.looked_past.insert(topic.to_owned(), stuck);
            }
        }
        Ok(())
    }
}

/// Goes on to the first segment that has not expired, or returns the end of a batch that was all still needed.
async fn sweep_from(store: &dyn Store, topic: &str, cutoff: i64, mut after: i64) -> Result<Option<i64>> {
    loop {
        let mut session = store.session(Mode::Lax).await?;
        session.lock_exclusive(&format!("*sweep/{topic}")).await?;
        session.lock_shared(topic).await?;
        let page = format!("SELECT id, stored, weight FROM {{p}}segments {} LIMIT $3", topic_after(session.dialect()));
        let page = session.query(&page, &[Text(topic), Int(after), Int(SWEEP_ROWS as i64)]).await?;
        let page = page.iter().map(|row| Ok((row.int(0)?, row.int(1)?, row.count(2)?))).collect::<Result<Vec<_>>>()?;
        let batch = runs(&page, SWEEP_ROWS, SWEEP_BYTES, |(.., weight)| *weight).next().unwrap_or_default();
        let ids: Vec<_> = batch.iter().take_while(|(_, stored, _)| *stored <= cutoff).map(|(id, ..)| *id).collect();
        let Some(&last) = ids.last() else { return session.commit().await.map(|()| None) };

        if let Some(keeper) = QueueName::shared(topic, "").find(&mut session).await? {
            let expire = "DELETE FROM {p}deliveries WHERE segment = ANY($1) AND queue = $2";
            session.query(expire, &[Ints(&ids), Int(keeper)]).await?;
        }
        let delete = "DELETE FROM {p}segments AS s WHERE id = ANY($1) \
                      AND (SELECT 1 FROM {p}deliveries d WHERE d.segment = s.id LIMIT 1) IS NULL RETURNING id";
        let deleted = session.query(delete, &[Ints(&ids)]).await?;
        session.commit().await?;
        if ids.len() < batch.len() || (ids.len() == page.len() && page.len() < SWEEP_ROWS) {
            return Ok(None);
        }
        if deleted.is_empty() {
            return Ok(Some(last));
        }
        after = last;
    }
}

/// Chooses the segments of topic `$1` after id `$2`, in order.
pub(crate) fn topic_after(dialect: messaging_db::Dialect) -> &'static str {
    match dialect {
        // Given `topic = $1`, PostgreSQL may walk the primary key through every other topic's segments.
        messaging_db::Dialect::Postgres => "WHERE (topic, id) > ($1, $2) AND topic <= $1 ORDER BY topic, id",
        _ => "WHERE topic = $1 AND id > $2 ORDER BY id",
    }
}
