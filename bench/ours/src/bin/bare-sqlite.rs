//! A plain queue on SQLite, with a row for each message. It is here because this package already builds SQLite.
//!
//! One connection does everything, so nothing waits for a lock. A publish call is one statement, synced as ours are.
//! The consumer reads up to 1,000 rows, handles them and deletes them. There are no leases, headers or retries, and
//! no second consumer.

use std::sync::Arc;

use anyhow::Result;
use harness::{Args, Order, Peer, Tally};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{Connection, Executor, SqliteConnection};
use tokio::sync::{Mutex, Notify};

struct BareSqlite {
    connection: Mutex<SqliteConnection>,
    stored: Notify,
}

impl BareSqlite {
    async fn work(&self, tally: &Tally) -> Result<()> {
        loop {
            let mut connection = self.connection.lock().await;
            let read = sqlx::query_as("SELECT id, body FROM orders ORDER BY id LIMIT 1000");
            let rows: Vec<(i64, String)> = read.fetch_all(&mut *connection).await?;
            for (_, body) in &rows {
                tally.record(&serde_json::from_str(body)?);
            }
            if let Some((last, _)) = rows.last() {
                sqlx::query("DELETE FROM orders WHERE id <= $1").bind(last).execute(&mut *connection).await?;
            } else {
                drop(connection);
                self.stored.notified().await;
            }
        }
    }
}

impl Peer for BareSqlite {
    async fn open(args: &Args) -> Result<Self> {
        ours::empty_database(&args.url).await?;
        let options = args.url.parse::<SqliteConnectOptions>()?.create_if_missing(true);
        let mut connection = SqliteConnection::connect_with(&options.journal_mode(SqliteJournalMode::Wal)).await?;
        connection
            .execute("PRAGMA synchronous = FULL; CREATE TABLE orders (id INTEGER PRIMARY KEY, body TEXT)")
            .await?;
        Ok(Self { connection: Mutex::new(connection), stored: Notify::new() })
    }

    async fn publish(&self, orders: Vec<Order>) -> Result<()> {
        let insert = sqlx::query("INSERT INTO orders (body) SELECT value FROM json_each($1)");
        insert.bind(serde_json::to_string(&orders)?).execute(&mut *self.connection.lock().await).await?;
        self.stored.notify_one();
        Ok(())
    }

    async fn consume(self: Arc<Self>, tally: Arc<Tally>) -> Result<()> {
        tokio::spawn(async move { self.work(&tally).await.expect("the consumer failed") });
        Ok(())
    }

    /// The consumer keeps the connection from reading a batch until it has deleted it.
    async fn settled(&self) -> Result<()> {
        Ok(self.connection.lock().await.ping().await?)
    }
}

fn main() -> Result<()> {
    harness::run::<BareSqlite>()
}
