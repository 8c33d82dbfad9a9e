//! What an operator can see of sagas, without a bus or their Rust types.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use messaging_core::{Result, Timestamp};
use messaging_db::{Dialect, Namespace, Setup};
use messaging_outbox::extend::Arg::{self, Text};
use messaging_outbox::extend::{self, Row, Statement};
use messaging_outbox::{Database, OutboxOptions};
use sqlx::Pool;

use crate::PendingTimeout;
use crate::error::{failed, set_up_failed};
use crate::store::table;

const LONGEST_PAGE: usize = 200;
const MOST_COUNTED: u64 = 10_000;
const LISTED_STATE: usize = 1000;
const COLUMNS: &str = "saga, id, steps, ignored, started, updated, expires, timeouts";

/// An operator's read-only view of the sagas beside one outbox. It is cheap to clone, and the same type for every
/// database. Each query's cost is bounded, however many instances there are.
#[derive(Clone)]
pub struct SagaAdmin {
    pool: Arc<dyn Reader>,
    names: Namespace,
}

/// Which instances to list. The default is all.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SagaFilter<'a> {
    /// Only those of the saga with this name.
    pub saga: Option<&'a str>,
    /// Only those that have not finished.
    pub running_only: bool,
    /// Only those past this saga and id, as of the last row of the page before.
    pub after: Option<(&'a str, &'a str)>,
}

/// A saga that has instances.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct SagaSummary {
    /// Its name.
    pub saga: String,
    /// How many have not finished. Counting stops at 10,000.
    pub running: u64,
    /// Whether those were all.
    pub exact: bool,
}

/// One instance.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct SagaRow {
    /// The saga's name.
    pub saga: String,
    /// The correlation value.
    pub id: String,
    /// The state as JSON. A list cuts it at 1,000 characters.
    pub state: String,
    /// How many steps have committed.
    pub steps: u64,
    /// How many late messages and stale timeouts it has ignored.
    pub ignored: u64,
    /// When its first step ran.
    pub started: Timestamp,
    /// When its latest step ran.
    pub updated: Timestamp,
    /// When it may be deleted, if it has finished.
    pub kept_until: Option<Timestamp>,
    /// Its pending timeouts.
    pub timeouts: Vec<PendingTimeout>,
}

impl SagaAdmin {
    /// Opens the table beside the outbox that `options` name. It creates nothing, and gives `None` if there is none.
    pub async fn open<DB: Database>(pool: Pool<DB>, options: &OutboxOptions) -> Result<Option<Self>> {
        let names = extend::namespace(options, DB::DIALECT)?;
        match table::set_up(&pool, &names, Setup::Check).await {
            Err(messaging_db::Error::NotMigrated { found: 0, .. }) => Ok(None),
            checked => checked.map(|()| Some(Self { pool: Arc::new(pool), names })).map_err(set_up_failed),
        }
    }

    /// Creates or upgrades the table, and opens it.
    pub async fn migrate<DB: Database>(pool: Pool<DB>, options: &OutboxOptions) -> Result<Self> {
        let names = extend::namespace(options, DB::DIALECT)?;
        table::set_up(&pool, &names, Setup::Migrate).await.map_err(set_up_failed)?;
        Ok(Self { pool: Arc::new(pool), names })
    }

    /// The SQL that takes the table from version `from` (0 for an empty database) to the one that this release needs,
    /// for those who run migrations themselves.
    pub fn migration_script(dialect: Dialect, options: &OutboxOptions, from: i64) -> Result<String> {
        Ok(table::migrations(dialect).script(&extend::namespace(options, dialect)?, from) + "\n")
    }

    /// The sagas that have instances, by name.
    pub async fn summary(&self) -> Result<Vec<SagaSummary>> {
        let next = "SELECT saga FROM {p}sagas WHERE saga > ? ORDER BY saga LIMIT 1";
        let count = format!(
            "SELECT count(*) FROM (SELECT 1 AS one FROM {{p}}sagas WHERE expires = 0 AND saga = ? \
             ORDER BY id LIMIT {MOST_COUNTED}) AS running"
        );
        let mut sagas: Vec<SagaSummary> = Vec::new();
        loop {
            let last = sagas.last().map_or("", |last| last.saga.as_str());
            let Some(saga) = self.select(next, &[Text(last)], |row| row.text(0)).await?.pop() else { return Ok(sagas) };
            let running = self.select(&count, &[Text(&saga)], |row| row.int(0)).await?.pop();
            let running = running.unwrap_or_default().unsigned_abs();
            sagas.push(SagaSummary { saga, running, exact: running < MOST_COUNTED });
        }
    }

    /// Lists up to `limit` instances, and at most 200, in the order of saga and id as bytes.
    pub async fn list(&self, filter: SagaFilter<'_>, limit: usize) -> Result<Vec<SagaRow>> {
        let (saga, id) = filter.after.unwrap_or_default();
        let (range, arguments) = match filter.saga {
            Some(only) if saga > only => return Ok(Vec::new()),
            Some(only) => ("saga = ? AND id > ?", vec![Text(only), Text(if saga == only { id } else { "" })]),
            // MySQL does not use an index to compare rows.
            None if self.names.dialect() == Dialect::MySql => {
                ("(saga > ? OR (saga = ? AND id > ?))", vec![Text(saga), Text(saga), Text(id)])
            }
            None => ("(saga, id) > (?, ?)", vec![Text(saga), Text(id)]),
        };
        let (running, limit) = (if filter.running_only { "AND expires = 0" } else { "" }, limit.min(LONGEST_PAGE));
        let select = format!(
            "SELECT {COLUMNS}, substr(state, 1, {LISTED_STATE}) FROM {{p}}sagas WHERE {range} {running} \
             ORDER BY saga, id LIMIT {limit}"
        );
        self.select(&select, &arguments, saga_row).await
    }

    /// One instance, with all of its state.
    pub async fn find(&self, saga: &str, id: &str) -> Result<Option<SagaRow>> {
        let select = format!("SELECT {COLUMNS}, state FROM {{p}}sagas WHERE saga = ? AND id = ?");
        Ok(self.select(&select, &[Text(saga), Text(id)], saga_row).await?.pop())
    }

    async fn select<T>(
        &self,
        template: &str,
        arguments: &[Arg<'_>],
        read: fn(&dyn Row) -> sqlx::Result<T>,
    ) -> Result<Vec<T>> {
        let rows = self.pool.query(Statement::once(&self.names, template), arguments).await;
        let all = rows.and_then(|rows| rows.iter().map(|row| read(&**row)).collect());
        all.map_err(|error| failed("read the sagas", error))
    }
}

fn saga_row(row: &dyn Row) -> sqlx::Result<SagaRow> {
    let time = |column| row.int(column).map(|micros| Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX));
    Ok(SagaRow {
        saga: row.text(0)?,
        id: row.text(1)?,
        steps: row.int(2)?.unsigned_abs(),
        ignored: row.int(3)?.unsigned_abs(),
        started: time(4)?,
        updated: time(5)?,
        kept_until: (row.int(6)? > 0).then_some(time(6)?),
        // A damaged row is what an operator most needs to see.
        timeouts: serde_json::from_slice(row.bytes(7)?).unwrap_or_default(),
        state: row.text(8)?,
    })
}

impl fmt::Debug for SagaAdmin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SagaAdmin").field(&self.names).finish()
    }
}

#[async_trait]
trait Reader: Send + Sync {
    async fn query(&self, statement: Statement, arguments: &[Arg<'_>]) -> sqlx::Result<Vec<Box<dyn Row>>>;
}

#[async_trait]
impl<DB: Database> Reader for Pool<DB> {
    async fn query(&self, statement: Statement, arguments: &[Arg<'_>]) -> sqlx::Result<Vec<Box<dyn Row>>> {
        statement.query::<DB>(&mut *self.acquire().await?, arguments).await
    }
}
