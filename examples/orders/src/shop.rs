//! The service that places orders.

use anyhow::Result;
use messaging_outbox::Outbox;
use sqlx::Sqlite;

use crate::messages::OrderPlaced;
use crate::service::{self, Settings};

const TABLES: &str =
    "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT NOT NULL, cents INTEGER NOT NULL)";
const CUSTOMERS: i64 = 50;

/// Places the orders that are missing, up to number `last`, and returns once all are with the transport.
pub(crate) async fn run(settings: &Settings, last: i64) -> Result<()> {
    let (outbox, runtime) = service::open("shop", TABLES, settings).await?;
    let work = async {
        while place_next(&outbox, last).await? {}
        Ok(outbox.flush().await?)
    };
    runtime.build().await?.run_until(work).await?
}

/// The order and its message are stored together, or not at all.
async fn place_next(outbox: &Outbox<Sqlite>, last: i64) -> Result<bool> {
    let mut tx = outbox.pool().begin_with("BEGIN IMMEDIATE").await?;
    let order: i64 = sqlx::query_scalar("SELECT coalesce(max(id), 0) + 1 FROM orders").fetch_one(&mut *tx).await?;
    if order > last {
        return Ok(false);
    }
    let (customer, cents) = (format!("customer-{}", order % CUSTOMERS), 500 + order % 97 * 25);
    sqlx::query("INSERT INTO orders (id, customer, cents) VALUES (?, ?, ?)")
        .bind(order)
        .bind(&customer)
        .bind(cents)
        .execute(&mut *tx)
        .await?;
    outbox.publish(&mut tx, &OrderPlaced { order, customer, cents }).await?;
    tx.commit().await?;
    Ok(true)
}
