//! Questions about the tables, and what an operator may do to them.

use std::time::Duration;

use messaging_core::{Bytes, Timestamp, segment};
use messaging_db::{Dialect, LeaseHolder};

use super::link::{Access, Link, SHORTEST_IDLE_LIMIT};
use super::{BATCH_BYTES, LONGEST_LIST, Tables, duration, ids_within, list, only, size, timestamp};
use crate::admin::{Count, DeadRow, Entry, OutboxStatus, ScheduledRow, Selection};
use crate::database::Row;
use crate::session::Session;

/// Counting stops here, so that a status costs little whatever the backlog.
const MOST_COUNTED: i64 = 100_000;
const LAST_READY: &str = "(SELECT max(id) FROM {p}outbox WHERE {ready})";

/// What a flush waits for.
#[derive(Clone, Copy)]
pub(crate) enum Horizon {
    Unknown,
    /// The scheduled messages that were due at this time are still to join the outbox.
    Due(i64),
    /// The last row, and the time at which it was the last.
    Row(i64, i64),
}

impl Tables {
    async fn ask(&self, session: &mut dyn Session, select: &str) -> sqlx::Result<Box<dyn Row>> {
        session.query(self.once(select), &[]).await?.pop().ok_or(sqlx::Error::RowNotFound)
    }

    /// Whether everything that was committed before the first call with this `horizon` is sent or dead.
    pub(crate) async fn passed(&self, horizon: &mut Horizon) -> sqlx::Result<bool> {
        let session = &mut *self.source.borrow().await?;
        loop {
            if let Horizon::Row(last, time) = *horizon {
                let select = format!(
                    "SELECT (SELECT min(id) FROM {{p}}outbox WHERE {{ready}}), \
                     (SELECT id FROM {{p}}outbox_held WHERE created <= {time} LIMIT 1)"
                );
                let row = self.ask(session, &select).await?;
                return Ok(row.maybe_int(0)?.is_none_or(|first| first > last) && row.maybe_int(1)?.is_none());
            }
            let select = format!("SELECT {{now}}, (SELECT min(due) FROM {{p}}outbox_scheduled), {LAST_READY}");
            let row = self.ask(session, &select).await?;
            let start = if let Horizon::Due(start) = *horizon { start } else { row.int(0)? };
            if row.maybe_int(1)?.is_some_and(|due| due <= start) {
                *horizon = Horizon::Due(start);
                return Ok(false);
            }
            *horizon = Horizon::Row(row.int(2)?, row.int(0)?);
        }
    }

    /// How long the oldest message that could be sent now has been ready, if there is one.
    pub(crate) async fn overdue(&self) -> sqlx::Result<Option<Duration>> {
        let select = format!(
            "SELECT {{now}}, {}, (SELECT min(due) FROM {{p}}outbox_held), (SELECT min(due) FROM {{p}}outbox_scheduled)",
            self.oldest_ready()
        );
        let row = self.ask(&mut *self.source.borrow().await?, &select).await?;
        let oldest = [row.maybe_int(1)?, row.maybe_int(2)?, row.maybe_int(3)?].into_iter().flatten().min();
        let now = row.int(0)?;
        Ok(oldest.filter(|oldest| *oldest <= now).map(|oldest| duration(now - oldest)))
    }

    pub(super) fn oldest_ready(&self) -> String {
        let table = self.by_index("outbox", "by_dispatched");
        format!("(SELECT created FROM {table} WHERE {{ready}} ORDER BY id LIMIT 1)")
    }

    pub(crate) async fn relay_holder(&self) -> sqlx::Result<Option<LeaseHolder>> {
        self.source.borrow().await?.lease(&self.lease).holder().await
    }

    pub(crate) async fn status(&self) -> sqlx::Result<OutboxStatus> {
        let session = &mut *self.source.borrow().await?;
        let select = format!(
            "SELECT {{now}}, {}, (SELECT created FROM {{p}}outbox_held ORDER BY id LIMIT 1), \
             (SELECT min(due) FROM {{p}}outbox_scheduled)",
            self.oldest_ready()
        );
        let times = self.ask(session, &select).await?;
        let (now, oldest) = (times.int(0)?, times.maybe_int(1)?.into_iter().chain(times.maybe_int(2)?).min());
        Ok(OutboxStatus {
            backlog: self.count(session, "messages", "outbox WHERE {ready}").await?,
            held: self.count(session, "1", "outbox_held").await?,
            scheduled: self.count(session, "1", "outbox_scheduled").await?,
            dead: self.count(session, "1", "outbox_dead").await?,
            age: oldest.map(|oldest| duration(now - oldest)),
            next_due: times.maybe_int(3)?.map(timestamp),
            relay: session.lease(&self.lease).holder().await?.map(|holder| holder.name),
        })
    }

    async fn count(&self, session: &mut dyn Session, each: &str, rows: &str) -> sqlx::Result<Count> {
        let integer = if self.dialect() == Dialect::MySql { "SIGNED" } else { "BIGINT" };
        let select = format!(
            "SELECT count(*), CAST(sum(n) AS {integer}) FROM (SELECT {each} AS n FROM {{p}}{rows} LIMIT {MOST_COUNTED}) AS t"
        );
        let row = self.ask(session, &select).await?;
        Ok(Count { at_least: size(row.int(1)?) as u64, exact: row.int(0)? < MOST_COUNTED })
    }

    pub(crate) async fn dead_rows(&self, after: Option<i64>, limit: usize) -> sqlx::Result<Vec<DeadRow>> {
        let choice = format!("id > {}", after.unwrap_or_default());
        let rows = self.page("outbox_dead", "died, attempts, error", &choice, "id", limit).await?;
        let read = |row: &dyn Row| {
            let attempts = size(row.int(4)?).try_into().unwrap_or(u32::MAX);
            Ok(DeadRow { entry: entry(row)?, at: timestamp(row.int(3)?), attempts, error: row.text(5)? })
        };
        rows.iter().map(|row| read(&**row)).collect()
    }

    pub(crate) async fn scheduled_rows(
        &self,
        after: Option<(Timestamp, i64)>,
        limit: usize,
    ) -> sqlx::Result<Vec<ScheduledRow>> {
        let (due, id) = after.map_or((-i64::MAX, 0), |(due, id)| (due.as_microsecond(), id));
        let choice = format!("due >= {due} AND (due > {due} OR id > {id})");
        let rows = self.page("outbox_scheduled", "due", &choice, "due, id", limit).await?;
        rows.iter().map(|row| Ok(ScheduledRow { entry: entry(&**row)?, due: timestamp(row.int(3)?) })).collect()
    }

    /// Rows of `id, destination, body` and `more`, bounded in bytes. It is empty only if none are left.
    async fn page(
        &self,
        table: &str,
        more: &str,
        choice: &str,
        order: &str,
        limit: usize,
    ) -> sqlx::Result<Vec<Box<dyn Row>>> {
        let session = &mut *self.source.borrow().await?;
        let limit = limit.min(LONGEST_LIST);
        loop {
            let sizes = format!("SELECT id, bytes FROM {{p}}{table} WHERE {choice} ORDER BY {order} LIMIT {limit}");
            let ids = list(&ids_within(&session.query(self.once(&sizes), &[]).await?, BATCH_BYTES)?);
            if ids.is_empty() {
                return Ok(Vec::new());
            }
            let select =
                format!("SELECT id, destination, body, {more} FROM {{p}}{table} WHERE id IN ({ids}) ORDER BY {order}");
            let rows = session.query(self.once(&select), &[]).await?;
            if !rows.is_empty() {
                return Ok(rows);
            }
        }
    }

    /// Deletes dead rows a batch at a time, after copying them to the tail of the outbox if `redrive`.
    pub(crate) async fn remove_dead(&self, selection: Selection<'_>, redrive: bool) -> sqlx::Result<u64> {
        let link = Link::default();
        let choices = match selection {
            Selection::Ids(ids) => {
                let mut ids = ids.to_vec();
                ids.sort_unstable();
                ids.chunks(LONGEST_LIST).map(|ids| format!("id IN ({})", list(ids))).collect()
            }
            // Those that die again meanwhile stay dead.
            Selection::All => {
                let last = self.once("SELECT max(id) FROM {p}outbox_dead");
                vec![format!("id <= {}", only(&self.source.borrow().await?.query(last, &[]).await?)?.int(0)?)]
            }
        };
        let mut removed = 0;
        for choice in choices {
            while let batch @ 1.. = self.remove_some_dead(&link, &choice, redrive).await? {
                removed += batch;
            }
        }
        Ok(removed)
    }

    async fn remove_some_dead(&self, link: &Link, choice: &str, redrive: bool) -> sqlx::Result<u64> {
        let lock = self.skip_locked();
        let select =
            format!("SELECT id, bytes FROM {{p}}outbox_dead WHERE {choice} ORDER BY id LIMIT {LONGEST_LIST} {lock}");
        let mut link = link.open(self, Access::Write, SHORTEST_IDLE_LIMIT).await?;
        let mut transaction = link.session.begin(self.begin(SHORTEST_IDLE_LIMIT)).await?;
        let ids = ids_within(&transaction.query(self.once(&select), &[]).await?, BATCH_BYTES)?;
        if redrive && !ids.is_empty() {
            self.move_to_tail(&mut *transaction, "outbox_dead", "id", &ids).await?;
        } else {
            self.delete(&mut *transaction, "outbox_dead", &ids).await?;
        }
        transaction.commit().await?;
        link.keep(ids.len() as u64)
    }
}

fn entry(row: &dyn Row) -> sqlx::Result<Entry> {
    let body = Bytes::copy_from_slice(row.bytes(2)?);
    let envelope = segment::unpack(body.clone()).ok().and_then(|envelopes| envelopes.into_iter().next());
    Ok(Entry { id: row.int(0)?, destination: row.text(1)?, envelope, body })
}
