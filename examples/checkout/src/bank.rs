//! Money goes from a customer's account into `payments`, and back if the payment is cancelled.

use anyhow::Result;
use messaging_outbox::Tx;
use messaging_runtime::Context;
use sqlx::Sqlite;

use crate::messages::*;

pub(crate) const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS accounts (customer TEXT PRIMARY KEY, cents INTEGER NOT NULL, confirms BOOLEAN NOT NULL);
    CREATE TABLE IF NOT EXISTS payments (order_id INTEGER PRIMARY KEY, cents INTEGER NOT NULL)";

pub(crate) async fn take(TakePayment(order): TakePayment, tx: &mut Tx<Sqlite>, cx: Context) -> Result<()> {
    let cancelled = paid(&order, tx).await?.is_some();
    let account = sqlx::query_as("SELECT cents, confirms FROM accounts WHERE customer = $1").bind(&order.customer);
    let (balance, confirms): (i64, bool) = account.fetch_optional(&mut **tx).await?.unwrap_or((0, true));
    if cancelled || !confirms {
        return Ok(());
    }
    if balance >= order.cents {
        book(&order, order.cents, tx).await?;
        cx.publish(&PaymentTaken { order: order.id })?;
    } else {
        cx.publish(&PaymentDeclined { order: order.id })?;
    }
    Ok(())
}

/// It may overtake the request that it cancels, so it leaves a payment of nothing behind.
pub(crate) async fn cancel(CancelPayment(order): CancelPayment, tx: &mut Tx<Sqlite>) -> Result<()> {
    let refund = paid(&order, tx).await?.unwrap_or(0);
    book(&order, -refund, tx).await
}

async fn paid(order: &Order, tx: &mut Tx<Sqlite>) -> Result<Option<i64>> {
    let select = sqlx::query_scalar("SELECT cents FROM payments WHERE order_id = $1").bind(order.id);
    Ok(select.fetch_optional(&mut **tx).await?)
}

async fn book(order: &Order, cents: i64, tx: &mut Tx<Sqlite>) -> Result<()> {
    let debit = "UPDATE accounts SET cents = cents - $1 WHERE customer = $2";
    sqlx::query(debit).bind(cents).bind(&order.customer).execute(&mut **tx).await?;
    let credit = "INSERT INTO payments VALUES ($1, $2) ON CONFLICT DO UPDATE SET cents = cents + $2";
    sqlx::query(credit).bind(order.id).bind(cents).execute(&mut **tx).await?;
    Ok(())
}
