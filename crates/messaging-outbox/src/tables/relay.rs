//! The relay's [`Store`] in SQL.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use messaging_core::Bytes;
use messaging_db::{Dialect, Term};
use parking_lot::Mutex;

use super::link::{Access, Link, Open, SHORTEST_IDLE_LIMIT};
use super::{BATCH_BYTES, LEASE, LONGEST_LIST, Tables, and_not_in, duration, ids_within, list, only, size};
use crate::database::Arg::{Int, Text};
use crate::database::{Heard, Row};
use crate::hash::{Lane, LineId};
use crate::relay::store::{Changes, Claim, Origin, Store, StoredRow, Survey, Want};
use crate::session::Session;

/// After this a connection is taken to have gone silent.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// Retries are sent one at a time, so few make a batch.
const RETRIES_AT_ONCE: usize = 100;
/// Marking rows as sent holds up SQLite's only writer for a sync, so a stream of them shares one.
const BETWEEN_SQLITE_MARKS: Duration = Duration::from_millis(20);

pub(crate) struct SqlStore {
    tables: Arc<Tables>,
    holder: String,
    lease: Duration,
    retention: Duration,
    link: Link,
    term: Mutex<Option<Term>>,
}

impl SqlStore {
    pub(crate) fn new(tables: Arc<Tables>, holder: String, lease: Duration, retention: Duration) -> Self {
        Self { tables, holder, lease, retention, link: Link::default(), term: Mutex::default() }
    }

    fn idle_limit(&self) -> Duration {
        self.lease.max(SHORTEST_IDLE_LIMIT)
    }

    async fn open(&self, access: Access) -> sqlx::Result<Open<'_>> {
        self.link.open(&self.tables, access, self.idle_limit()).await
    }

    fn term(&self) -> Option<Term> {
        *self.term.lock()
    }

    fn fence(&self) -> String {
        let term = self.term().map_or(-1, Term::get);
        format!("EXISTS (SELECT 1 FROM {{p}}leases WHERE name = '{LEASE}' AND term = {term})")
    }

    async fn renew_on(&self, session: &mut dyn Session) -> sqlx::Result<bool> {
        let Some(term) = self.term() else { return Ok(false) };
        session.lease(&self.tables.lease).renew(term, self.lease).await
    }

    async fn read_on(&self, session: &mut dyn Session, want: &Want) -> sqlx::Result<Vec<Box<dyn Row>>> {
        const COLUMNS: &str = "id, created, line, destination, body, resolved";
        let (tables, lines) = (&self.tables, line_numbers(want));
        if tables.dialect() == Dialect::Postgres {
            let select = tables.repeated(&format!("SELECT {COLUMNS} FROM {{p}}outbox_read(?, ?, ?, ?, ?)"));
            let (rows, lines) = (format!("{{{}}}", list(&want.skip_rows)), format!("{{{}}}", list(&lines)));
            let (term, most) = (self.term().map_or(-1, Term::get), want.rows as i64);
            return session
                .query(select, &[Int(term), Text(&rows), Text(&lines), Int(most), Int(BATCH_BYTES as i64)])
                .await;
        }
        // The sizes are added up apart from the bodies, so that only those that fit are loaded.
        let (table, fence, most) = (tables.by_index("outbox", "by_dispatched"), self.fence(), want.rows);
        let (skip_rows, skip_lines) = (and_not_in("id", &want.skip_rows), and_not_in("line", &lines));
        let select = format!(
            "SELECT {COLUMNS} FROM ( \
                 SELECT id AS chosen, sum(bytes) OVER (ORDER BY id) - bytes AS ahead FROM ( \
                     SELECT id, bytes FROM {table} WHERE {{ready}} {skip_rows} {skip_lines} AND {fence} \
                     ORDER BY id LIMIT {most}) AS oldest \
             ) AS sized CROSS JOIN {{p}}outbox WHERE id = chosen AND ahead < {BATCH_BYTES}"
        );
        let plain = skip_rows.is_empty() && skip_lines.is_empty();
        session.query(if plain { tables.repeated(&select) } else { tables.once(&select) }, &[]).await
    }

    /// The ids of the due first messages of lanes, and of those behind them that can go in the same batch.
    async fn choose_held(&self, session: &mut dyn Session, want: &Want) -> sqlx::Result<Vec<i64>> {
        let tables = &self.tables;
        let (skip_lines, most) = (and_not_in("line", &line_numbers(want)), want.rows.min(RETRIES_AT_ONCE));
        let heads = format!(
            "SELECT id, bytes, lane, attempts FROM {{p}}outbox_held WHERE due <= (SELECT {{now}}) {skip_lines} \
             ORDER BY due, id LIMIT {most}"
        );
        let mut chosen = Vec::new();
        for head in session.query(tables.once(&heads), &[]).await? {
            let (lane, room) = (head.int(2)?, want.rows.min(LONGEST_LIST).saturating_sub(chosen.len()));
            if room == 0 {
                break;
            } else if lane == 0 || head.int(3)? > 0 {
                chosen.push(head);
            } else {
                let lane =
                    format!("SELECT id, bytes FROM {{p}}outbox_held WHERE lane = {lane} ORDER BY id LIMIT {room}");
                chosen.extend(session.query(tables.once(&lane), &[]).await?);
            }
        }
        ids_within(&chosen, BATCH_BYTES)
    }
}

#[async_trait]
impl Store for SqlStore {
    async fn acquire(&self) -> sqlx::Result<Claim> {
        in_time(async {
            let mut link = self.open(Access::Write).await?;
            if self.renew_on(&mut *link.session).await? {
                return link.keep(Claim::Granted);
            }
            let mut lease = link.session.lease(&self.tables.lease);
            let (term, left) = match lease.holder().await? {
                Some(other) => (None, other.remaining),
                None => (lease.acquire(&self.holder, self.lease).await?, self.lease),
            };
            drop(lease);
            *self.term.lock() = term;
            link.keep(term.map_or(Claim::Taken(left), |_| Claim::Granted))
        })
        .await
    }

    async fn renew(&self) -> sqlx::Result<bool> {
        in_time(async {
            let mut link = self.open(Access::Write).await?;
            let renewed = self.renew_on(&mut *link.session).await?;
            link.keep(renewed)
        })
        .await
    }

    async fn release(&self) -> sqlx::Result<()> {
        let Some(term) = self.term.lock().take() else { return Ok(()) };
        in_time(async {
            let mut link = self.open(Access::Write).await?;
            link.session.lease(&self.tables.lease).release(term).await?;
            link.keep(())
        })
        .await
    }

    async fn survey(&self) -> sqlx::Result<Survey> {
        in_time(async {
            let select = format!(
                "SELECT (SELECT min(due) FROM {{p}}outbox_held) - {{now}}, \
                 (SELECT min(due) FROM {{p}}outbox_scheduled) - {{now}}, {}",
                self.tables.oldest_ready()
            );
            let mut link = self.open(Access::Read).await?;
            let rows = link.session.query(self.tables.once(&select), &[]).await?;
            let row = only(&rows)?;
            let (held, scheduled) = (row.maybe_int(0)?.map(duration), row.maybe_int(1)?.map(duration));
            link.keep(Survey { fresh: row.maybe_int(2)?.is_some(), held, scheduled })
        })
        .await
    }

    async fn promote(&self) -> sqlx::Result<bool> {
        in_time(async {
            let tables = &self.tables;
            let select = format!(
                "SELECT id, bytes FROM {} WHERE due <= (SELECT {{now}}) ORDER BY due, id LIMIT {LONGEST_LIST} {}",
                tables.by_index("outbox_scheduled", "by_due"),
                tables.skip_locked()
            );
            let mut link = self.open(Access::Write).await?;
            let mut transaction = link.session.begin(tables.begin(self.idle_limit())).await?;
            let ids = ids_within(&transaction.query(tables.once(&select), &[]).await?, BATCH_BYTES)?;
            if !ids.is_empty() {
                tables.move_to_tail(&mut *transaction, "outbox_scheduled", "due, id", &ids).await?;
            }
            transaction.commit().await?;
            link.keep(!ids.is_empty())
        })
        .await
    }

    async fn read(&self, want: &Want) -> sqlx::Result<Vec<StoredRow>> {
        in_time(async {
            let mut link = self.open(Access::Read).await?;
            let rows = self.read_on(&mut *link.session, want).await?;
            link.keep(())?;
            stored(rows, |row| Ok(Origin::Fresh { resolved: row.bytes(5)?.to_vec() }))
        })
        .await
    }

    async fn read_held(&self, want: &Want) -> sqlx::Result<Vec<StoredRow>> {
        in_time(async {
            let mut link = self.open(Access::Read).await?;
            let ids = self.choose_held(&mut *link.session, want).await?;
            if ids.is_empty() {
                return link.keep(Vec::new());
            }
            let select = format!(
                "SELECT id, created, line, destination, body, lane, attempts FROM {{p}}outbox_held \
                 WHERE id IN ({}) AND {}",
                list(&ids),
                self.fence()
            );
            let rows = link.session.query(self.tables.once(&select), &[]).await?;
            link.keep(())?;
            stored(rows, |row| {
                let lane = Some(row.int(5)?).filter(|lane| *lane != 0).map(Lane);
                Ok(Origin::Held { lane, attempts: size(row.int(6)?).try_into().unwrap_or(u32::MAX) })
            })
        })
        .await
    }

    async fn held_lanes(&self, lanes: &[Lane]) -> sqlx::Result<HashSet<Lane>> {
        in_time(async {
            let mut link = self.open(Access::Read).await?;
            let firsts = self.tables.first_of_lanes(&mut *link.session, lanes).await?;
            link.keep(firsts.into_iter().map(|(lane, _)| lane).collect())
        })
        .await
    }

    async fn write(&self, changes: &Changes) -> sqlx::Result<bool> {
        let (tables, keep) = (&self.tables, !self.retention.is_zero());
        in_time(async {
            let mut link = self.open(Access::Write).await?;
            if changes.only_finishes() {
                tables.finish(&mut *link.session, &changes.finished, keep, false).await?;
                return link.keep(true);
            }
            let mut transaction = link.session.begin(tables.begin(self.idle_limit())).await?;
            if !self.renew_on(&mut *transaction).await? {
                return Ok(false);
            }
            tables.finish(&mut *transaction, &changes.finished, keep, true).await?;
            tables.record_trouble(&mut *transaction, changes).await?;
            transaction.commit().await?;
            link.keep(true)
        })
        .await
    }

    fn between_marks(&self) -> Duration {
        if self.tables.dialect() == Dialect::Sqlite { BETWEEN_SQLITE_MARKS } else { Duration::ZERO }
    }

    async fn clean(&self) -> sqlx::Result<bool> {
        in_time(async {
            let mut link = self.open(Access::Read).await?;
            let expired = self.tables.expired(&mut *link.session, self.retention).await?;
            link.keep(())?;
            if expired.is_empty() {
                return Ok(false);
            }
            let mut link = self.open(Access::Write).await?;
            self.tables.delete_expired(&mut *link.session, &expired).await?;
            link.keep(expired.full)
        })
        .await
    }

    async fn listen(&self, heard: Heard<'_>) -> sqlx::Result<()> {
        self.tables.source.listen(&self.tables.channel(), heard).await
    }
}

async fn in_time<T>(work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "the database did not answer in time");
    tokio::time::timeout(ANSWER_WITHIN, work).await.map_err(silent)?
}

fn line_numbers(want: &Want) -> Vec<i64> {
    want.skip_lines.iter().map(|line| line.0).collect()
}

/// Reads rows that begin with `id, created, line, destination, body`, and sorts them.
fn stored(rows: Vec<Box<dyn Row>>, origin: fn(&dyn Row) -> sqlx::Result<Origin>) -> sqlx::Result<Vec<StoredRow>> {
    let read = |row: Box<dyn Row>| {
        Ok(StoredRow {
            id: row.int(0)?,
            created: row.int(1)?,
            line: LineId(row.int(2)?),
            destination: row.text(3)?,
            body: Bytes::copy_from_slice(row.bytes(4)?),
            origin: origin(&*row)?,
        })
    };
    let mut rows = rows.into_iter().map(read).collect::<sqlx::Result<Vec<_>>>()?;
    rows.sort_by_key(|row| row.id);
    Ok(rows)
}
