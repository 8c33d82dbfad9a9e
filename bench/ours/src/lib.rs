//! What our binaries share: the message, and empty storage for a run.

use std::convert::Infallible;
use std::future::{Ready, pending, ready};
use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::Result;
use harness::{Order, Tally};
use messaging_ports::Transport;
use messaging_runtime::{Message, RuntimeBuilder};
use messaging_sql::{SqlOptions, SqlTransport};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

/// On PostgreSQL the tables are in a schema of their own, so that emptying them touches nothing else.
pub const SCHEMA: &str = "bench_transport";

/// The harness's order as a message, with the same JSON.
#[derive(Deserialize, Message, Serialize)]
#[message(identity = "urn:message:bench:order")]
#[serde(transparent)]
pub struct Placed(pub Order);

/// A new connection to the transport at `url`, with default settings.
pub async fn connect(url: &str) -> Result<Arc<dyn Transport>> {
    if is_postgres(url) { connect_sql(url, SqlOptions::default()) } else { Ok(messaging_connect::connect(url).await?) }
}

/// A new connection to SQLite or PostgreSQL.
pub fn connect_sql(url: &str, mut options: SqlOptions) -> Result<Arc<dyn Transport>> {
    if !is_postgres(url) {
        return Ok(Arc::new(SqlTransport::sqlite(url, options)?));
    }
    options.schema = Some(SCHEMA.to_owned());
    Ok(Arc::new(SqlTransport::postgres(url, options)?))
}

/// Drops the benchmark's PostgreSQL schema, or deletes the SQLite file.
pub async fn empty_database(url: &str) -> Result<()> {
    if is_postgres(url) {
        let drop = AssertSqlSafe(format!("DROP SCHEMA IF EXISTS {SCHEMA} CASCADE"));
        PgConnection::connect(url).await?.execute(drop).await?;
    } else if let Some(path) = url.strip_prefix("sqlite://") {
        for suffix in ["", "-wal", "-shm"] {
            let removed = std::fs::remove_file(format!("{path}{suffix}"));
            removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        }
    }
    Ok(())
}

/// All that the handler at the end does.
pub fn record(tally: &Tally, order: &Order) -> Ready<Result<(), Infallible>> {
    tally.record(order);
    ready(Ok(()))
}

/// Runs a runtime for as long as the process lasts.
pub async fn spawn(runtime: RuntimeBuilder) -> Result<()> {
    let runtime = runtime.build().await?;
    tokio::spawn(async { runtime.run_until(pending::<()>()).await.expect("the runtime failed") });
    Ok(())
}

pub fn is_postgres(url: &str) -> bool {
    url.starts_with("postgres")
}
