//! Goods go from the shelf to reserved, and from there to shipped or back.

use anyhow::Result;
use messaging_outbox::Tx;
use messaging_runtime::Context;
use sqlx::Sqlite;

use crate::messages::*;

pub(crate) const TABLES: &str = "CREATE TABLE IF NOT EXISTS stock (
    item TEXT PRIMARY KEY, on_shelf INTEGER NOT NULL, reserved INTEGER DEFAULT 0, shipped INTEGER DEFAULT 0)";

pub(crate) async fn reserve(ReserveStock(order): ReserveStock, tx: &mut Tx<Sqlite>, cx: Context) -> Result<()> {
    let take = "UPDATE stock SET on_shelf = on_shelf - $1, reserved = reserved + $1 WHERE item = $2 AND on_shelf >= $1";
    if move_goods(take, &order, tx).await? {
        cx.publish(&StockReserved { order: order.id })?;
    } else {
        cx.publish(&StockRanOut { order: order.id })?;
    }
    Ok(())
}

pub(crate) async fn release(ReleaseStock(order): ReleaseStock, tx: &mut Tx<Sqlite>) -> Result<()> {
    move_goods("UPDATE stock SET reserved = reserved - $1, on_shelf = on_shelf + $1 WHERE item = $2", &order, tx)
        .await?;
    Ok(())
}

pub(crate) async fn ship(ShipOrder(order): ShipOrder, tx: &mut Tx<Sqlite>, cx: Context) -> Result<()> {
    move_goods("UPDATE stock SET reserved = reserved - $1, shipped = shipped + $1 WHERE item = $2", &order, tx).await?;
    cx.publish(&OrderShipped { order: order.id })?;
    Ok(())
}

async fn move_goods(update: &'static str, order: &Order, tx: &mut Tx<Sqlite>) -> Result<bool> {
    Ok(sqlx::query(update).bind(order.quantity).bind(&order.item).execute(&mut **tx).await?.rows_affected() > 0)
}
