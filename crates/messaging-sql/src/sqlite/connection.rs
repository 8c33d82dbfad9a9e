use std::fmt::Write;
use std::time::Duration;

use futures::TryStreamExt;
use messaging_core::Timestamp;
use messaging_db::{ErrorClass, Namespace};
use messaging_ports::async_trait;
use sqlx::{Connection as _, Executor, SqliteConnection};
use tokio::task::spawn_blocking;

use crate::store::{Connection, Mode, Row, Value};

/// How long to wait for another process's write: at first, and at the most.
const FIRST_WAIT: Duration = Duration::from_micros(100);
const LONGEST_WAIT: Duration = Duration::from_millis(2);

pub(super) struct Link {
    connection: SqliteConnection,
    /// Whether its commits wait for the disk, once it has written.
    durable: Option<bool>,
    /// Whether the next statement must begin the transaction.
    owes_begin: bool,
}

impl Link {
    pub(super) fn boxed(connection: SqliteConnection) -> Box<dyn Connection> {
        Box::new(Self { connection, durable: None, owes_begin: false })
    }

    /// SQLite's own waiting sleeps up to 100 ms a turn, and so loses every race against a busy process.
    /// With `needs_clock`, each try binds the time after `values`.
    async fn run(&mut self, sql: sqlx::SqlStr, values: &[Value<'_>], needs_clock: bool) -> sqlx::Result<Vec<Row>> {
        let mut wait = FIRST_WAIT;
        loop {
            let now = needs_clock.then(|| Value::Int(Timestamp::now().as_microsecond()));
            let query = values.iter().chain(&now).fold(sqlx::query(sql.clone()), |query, value| match *value {
                Value::Int(int) => query.bind(int),
                Value::Ints(ints) => query.bind(format!("{ints:?}")),
                Value::Table(ints, width) => query.bind(format!("{:?}", ints.chunks(width).collect::<Vec<_>>())),
                Value::Text(text) => query.bind(text),
                Value::Blob(blob) => query.bind(blob),
            });
            let mut results = self.connection.fetch_many(query);
            let mut next = results.try_next().await;
            // Only the first statement waits for the lock. Once it has run, a repeat could write twice.
            if !next.as_ref().is_err_and(|error| ErrorClass::of(error) == ErrorClass::Conflict) {
                let mut rows = Vec::new();
                while let Some(result) = next? {
                    rows.extend(result.right().map(Row::Sqlite));
                    next = results.try_next().await;
                }
                return Ok(rows);
            }
            // Tokio's timers count in milliseconds, and most writes take a fraction of one.
            _ = spawn_blocking(move || std::thread::sleep(wait)).await;
            wait = LONGEST_WAIT.min(wait * 3 / 2);
        }
    }
}

#[async_trait]
impl Connection for Link {
    async fn begin(&mut self, mode: Mode) -> sqlx::Result<()> {
        let durable = match mode {
            Mode::Read => return Ok(()),
            Mode::Lookup => return self.connection.execute("BEGIN").await.map(drop),
            Mode::Durable => true,
            Mode::Direct | Mode::Lax => false,
        };
        if self.durable.is_none() {
            self.connection.execute("PRAGMA busy_timeout = 0").await?;
        }
        if self.durable.replace(durable) != Some(durable) {
            let sync = if durable { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" };
            // A pragma may act when it is prepared, so it must not come from the cache.
            self.connection.execute(sqlx::raw_sql(sync)).await?;
        }
        // A send that times out while it waits for the lock must be known to have stored nothing.
        self.owes_begin = mode == Mode::Lax;
        if mode == Mode::Durable {
            self.run(sqlx::SqlStr::from_static("BEGIN IMMEDIATE"), &[], false).await?;
        }
        Ok(())
    }

    async fn query(&mut self, names: &Namespace, template: &str, values: &[Value<'_>]) -> sqlx::Result<Vec<Row>> {
        // The same machine's clock, but SQLite reads it only to the millisecond.
        let mut sql = lists_as_json(template).replace("{now}", &format!("${}", values.len() + 1));
        if std::mem::take(&mut self.owes_begin) {
            sql.insert_str(0, "BEGIN IMMEDIATE; ");
        }
        self.run(names.sql(&sql), values, template.contains("{now}")).await
    }

    fn release(self: Box<Self>) -> Option<Box<dyn Connection>> {
        Some(self)
    }

    async fn close(self: Box<Self>) {
        _ = self.connection.close().await;
    }
}

/// Rewrites each `= ANY($n)` for a list that is bound as JSON.
fn lists_as_json(template: &str) -> String {
    let mut parts = template.split("= ANY(");
    let mut sql = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        _ = write!(sql, "IN (SELECT value FROM json_each({}", part.replacen(')', "))", 1));
    }
    sql
}
