//! The service that turns orders into invoices.

use std::time::Duration;

use anyhow::Result;
use messaging_outbox::{Outbox, Tx};
use messaging_runtime::Context;
use sqlx::Sqlite;

use crate::messages::{InvoiceIssued, OrderPlaced};
use crate::service::{self, Settings};

/// `order_id` has no unique constraint: the inbox alone keeps an order from being billed twice.
pub(crate) const TABLES: &str = "CREATE TABLE IF NOT EXISTS invoices (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, order_id INTEGER NOT NULL, customer TEXT NOT NULL, cents INTEGER NOT NULL)";

/// The invoice, its message and the note that this order was handled commit together.
pub(crate) async fn bill(placed: OrderPlaced, tx: &mut Tx<Sqlite>, cx: Context) -> Result<()> {
    let OrderPlaced { order, customer, cents } = placed;
    sqlx::query("INSERT INTO invoices (order_id, customer, cents) VALUES (?, ?, ?)")
        .bind(order)
        .bind(&customer)
        .bind(cents)
        .execute(&mut **tx)
        .await?;
    cx.publish(&InvoiceIssued { order, customer, cents })?;
    Ok(())
}

/// Bills orders until there are `invoices` invoices, or until `stop`.
pub(crate) async fn run(settings: &Settings, invoices: i64, stop: impl Future<Output = ()>) -> Result<()> {
    let (outbox, runtime) = service::open("billing", TABLES, settings).await?;
    let runtime = runtime.subscribe("invoices", outbox.transactional(bill)).build().await?;
    let done = async {
        while count(&outbox).await? < invoices {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(outbox.flush().await?)
    };
    let shutdown = async {
        tokio::select! {
            result = done => result,
            () = stop => Ok(()),
        }
    };
    runtime.run_until(shutdown).await?
}

pub(crate) async fn count(outbox: &Outbox<Sqlite>) -> Result<i64> {
    Ok(sqlx::query_scalar("SELECT count(*) FROM invoices").fetch_one(outbox.pool()).await?)
}
