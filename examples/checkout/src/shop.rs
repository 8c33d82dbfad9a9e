//! Puts the checkout and the departments in one host. They could as well be three services.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use messaging_outbox::{Outbox, Tx};
use messaging_runtime::{Bus, Runtime, RuntimeOptions};
use messaging_saga::{Saga, Sagas};
use messaging_sql::{SqlOptions, SqlTransport};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Sqlite, SqlitePool};

use crate::messages::CheckoutEnded;
use crate::process::Checkout;
use crate::{bank, warehouse};

const TABLES: &str = "CREATE TABLE IF NOT EXISTS endings (order_id INTEGER NOT NULL, ending TEXT NOT NULL)";

/// Opens the shop's database and the bus, which are two files in `folder`.
pub async fn open(folder: &Path) -> Result<Outbox<Sqlite>> {
    let transport =
        SqlTransport::sqlite(&format!("sqlite://{}", folder.join("bus.db").display()), SqlOptions::default())?;
    let bus = Bus::builder("shop", transport).build().await?;
    let file = SqliteConnectOptions::new().filename(folder.join("shop.db")).create_if_missing(true);
    let outbox =
        Outbox::open(SqlitePool::connect_with(file.busy_timeout(Duration::from_secs(60))).await?, &bus).await?;
    for tables in [TABLES, warehouse::TABLES, bank::TABLES] {
        sqlx::raw_sql(tables).execute(outbox.pool()).await?;
    }
    Ok(outbox)
}

/// Builds a host.
pub async fn host(outbox: &Outbox<Sqlite>) -> Result<Runtime> {
    let mut options = RuntimeOptions::default();
    // So that whoever kills a host soon sees another take over.
    options.lease = Duration::from_secs(2);
    let runtime = Runtime::builder(outbox.bus())
        .options(options)
        .task(outbox.relay())
        .subscription(Sagas::open(outbox).await?.subscription(Checkout::define()))
        .subscribe("warehouse", outbox.transactional(warehouse::reserve))
        .subscribe("warehouse", outbox.transactional(warehouse::release))
        .subscribe("warehouse", outbox.transactional(warehouse::ship))
        .subscribe("bank", outbox.transactional(bank::take))
        .subscribe("bank", outbox.transactional(bank::cancel))
        .subscribe("endings", outbox.transactional(note_ending));
    Ok(runtime.build().await?)
}

async fn note_ending(ended: CheckoutEnded, tx: &mut Tx<Sqlite>) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO endings VALUES ($1, $2)");
    insert.bind(ended.order).bind(format!("{:?}", ended.ending)).execute(&mut **tx).await.map(drop)
}
