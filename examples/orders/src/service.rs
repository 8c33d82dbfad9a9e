//! What both services set up.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use messaging_outbox::Outbox;
use messaging_runtime::{Bus, Runtime, RuntimeBuilder, RuntimeOptions};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Sqlite, SqlitePool};

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The SQLite file of this service's own tables
    #[arg(long, value_name = "FILE")]
    pub(crate) database: PathBuf,
    /// Where messages travel, such as sqlite://bus.db or postgres://localhost/bus
    #[arg(long, value_name = "URL")]
    pub(crate) transport: String,
    /// How soon the work of a killed process resumes
    #[arg(long, value_name = "S", default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub(crate) lease_seconds: u64,
}

/// Returns the service's outbox, and a runtime that will relay it.
pub(crate) async fn open(
    service: &str,
    tables: &'static str,
    settings: &Settings,
) -> Result<(Outbox<Sqlite>, RuntimeBuilder)> {
    let transport = messaging_connect::connect(&settings.transport).await?;
    let bus = Bus::builder(service, transport).build().await?;

    let file = SqliteConnectOptions::new().filename(&settings.database).create_if_missing(true);
    let pool = SqlitePool::connect_with(file.busy_timeout(Duration::from_secs(60))).await;
    let pool = pool.with_context(|| format!("cannot open {}", settings.database.display()))?;
    let outbox = Outbox::open(pool, &bus).await?;
    sqlx::query(tables).execute(outbox.pool()).await?;

    let mut options = RuntimeOptions::default();
    options.lease = Duration::from_secs(settings.lease_seconds);
    let runtime = Runtime::builder(&bus).options(options).task(outbox.relay());
    Ok((outbox, runtime))
}
