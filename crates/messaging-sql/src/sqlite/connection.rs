use std::fmt::Write;
use std::time::Duration;

use messaging_core::Timestamp;
use messaging_db::{ErrorClass, Namespace};
use messaging_ports::async_trait;
use sqlx::{Connection as _, Executor, SqliteConnection};
use tokio::time::sleep;

use crate::store::{Connection, Mode, Row, Value};

pub(super) struct Link {
    connection: SqliteConnection,
    /// Whether its commits wait for the disk, once it has written.
    durable: Option<bool>,
}

impl Link {
    pub(super) fn boxed(connection: SqliteConnection) -> Box<dyn Connection> {
        Box::new(Self { connection, durable: None })
    }

    /// SQLite's own waiting sleeps up to 100 ms a turn, and so loses every race against a busy process.
    /// With `needs_clock`, each try binds the time after `values`.
    async fn run(&mut self, sql: sqlx::SqlStr, values: &[Value<'_>], needs_clock: bool) -> sqlx::Result<Vec<Row>> {
        loop {
            let now = needs_clock.then(|| Value::Int(Timestamp::now().as_microsecond()));
            let query = values.iter().chain(&now).fold(sqlx::query(sql.clone()), |query, value| match *value {
                Value::Int(int) => query.bind(int),
                Value::Ints(ints) => query.bind(format!("{ints:?}")),
                Value::Text(text) => query.bind(text),
                Value::Blob(blob) => query.bind(blob),
            });
            match query.fetch_all(&mut self.connection).await {
                Err(error) if ErrorClass::of(&error) == ErrorClass::Conflict => sleep(Duration::from_millis(1)).await,
                done => return Ok(done?.into_iter().map(Row::Sqlite).collect()),
            }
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
        if mode != Mode::Direct {
            self.run(sqlx::SqlStr::from_static("BEGIN IMMEDIATE"), &[], false).await?;
        }
        Ok(())
    }

    async fn query(&mut self, names: &Namespace, template: &str, values: &[Value<'_>]) -> sqlx::Result<Vec<Row>> {
        // The same machine's clock, but SQLite reads it only to the millisecond.
        let sql = lists_as_json(template).replace("{now}", &format!("${}", values.len() + 1));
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
