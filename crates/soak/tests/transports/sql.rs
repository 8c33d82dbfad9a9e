//! The SQL transport beside an application.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use messaging_core::{ErrorKind, Message};
use messaging_outbox::Outbox;
use messaging_runtime::Runtime;
use serde::{Deserialize, Serialize};
use sqlx::migrate::Migrator;
use sqlx::{PgPool, SqlitePool};
use test_servers::{Proxy, postgres};

use crate::connect;

#[derive(Deserialize, Message, Serialize)]
#[message(reply = u32)]
struct Double(u32);

async fn double(Double(number): Double) -> Result<u32> {
    Ok(2 * number)
}

pub(crate) async fn a_request_ends_when_cut_off() -> Result<()> {
    let database = postgres::database().await?;
    let proxy = Proxy::start(database.url()).await?;
    let responder = Runtime::builder(&connect(database.url()).await?).subscribe("doubler", double).build().await?;
    let caller = connect(proxy.url()).await?;
    let story = async {
        for cut_off in [Proxy::stall, Proxy::refuse] {
            ensure!(caller.request(&Double(1)).await? == 2);
            cut_off(&proxy);
            let error =
                caller.request(&Double(2)).timeout(Duration::from_secs(2)).await.err().context("a reply came")?;
            ensure!(error.kind() == ErrorKind::RequestTimeout, error);
            proxy.resume();
        }
        ensure!(caller.request(&Double(3)).await? == 6);
        Ok(())
    };
    responder.run_until(story).await?
}

/// Runs the application's sqlx migrations and the set-up of transport and outbox, twice each, in one database.
macro_rules! migrate_in_turn {
    ($pool:expr, $url:expr, $ours_first:expr) => {{
        let (pool, folder) = ($pool, tempfile::tempdir()?);
        std::fs::write(folder.path().join("1_orders.sql"), "CREATE TABLE orders (id BIGINT PRIMARY KEY);")?;
        for ours in [$ours_first, !$ours_first].repeat(2) {
            if ours {
                Outbox::open(pool.clone(), &connect($url).await?).await?.bus().close().await;
            } else {
                Migrator::new(folder.path()).await?.run(&pool).await?;
            }
        }
        let history: Vec<i64> = sqlx::query_scalar("SELECT version FROM _sqlx_migrations").fetch_all(&pool).await?;
        ensure!(history == [1], "the application's history is {history:?}");
    }};
}

pub(crate) async fn migrations_on_postgres() -> Result<()> {
    for ours_first in [true, false] {
        let database = postgres::database().await?;
        migrate_in_turn!(PgPool::connect(database.url()).await?, database.url(), ours_first);
    }
    Ok(())
}

pub(crate) async fn migrations_on_sqlite() -> Result<()> {
    for ours_first in [true, false] {
        let folder = tempfile::tempdir()?;
        let url = format!("sqlite://{}", folder.path().join("app.db").display());
        migrate_in_turn!(SqlitePool::connect(&format!("{url}?mode=rwc")).await?, &url, ours_first);
    }
    Ok(())
}
