//! Follows four orders through the checkout, or runs a host until it is killed.

use std::future::pending;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use checkout::messages::{Order, OrderPlaced};
use checkout::process::Checkout;
use checkout::shop;
use messaging_outbox::Outbox;
use messaging_saga::Sagas;
use sqlx::Sqlite;
use tokio::time::sleep;

const OPENING_BALANCES: &str = "
    INSERT INTO stock (item, on_shelf) VALUES ('teapot', 10);
    INSERT INTO accounts VALUES ('Ada', 10000, true), ('Bob', 500, true), ('Cy', 10000, false)";
const LOOK_EVERY: Duration = Duration::from_millis(5);

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_env_filter("warn,sqlx=error").with_writer(std::io::stderr).init();
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            let folder = tempfile::tempdir()?;
            let outbox = shop::open(folder.path()).await?;
            shop::host(&outbox).await?.run_until(demonstrate(&outbox)).await?
        }
        [command, folder] if command == "host" => {
            let outbox = shop::open(Path::new(folder)).await?;
            shop::host(&outbox).await?.run_until(pending()).await?
        }
        _ => bail!("usage: checkout [host FOLDER]"),
    }
}

async fn demonstrate(outbox: &Outbox<Sqlite>) -> Result<()> {
    sqlx::raw_sql(OPENING_BALANCES).execute(outbox.pool()).await?;
    println!("The shop has 10 teapots at 2000 cents each.");
    let sagas = Sagas::open(outbox).await?;
    let orders = [
        ("Ada", 2, 60, "can pay"),
        ("Ada", 50, 60, "wants too many"),
        ("Bob", 1, 60, "has 500 cents"),
        ("Cy", 3, 1, "never confirms the payment"),
    ];
    for (id, (customer, quantity, seconds, story)) in (1..).zip(orders) {
        println!("\nOrder {id}: {customer} orders {quantity}, and {story}.");
        let (customer, item, pay_within) = (customer.into(), "teapot".into(), Duration::from_secs(seconds));
        let order = Order { id, customer, item, quantity, cents: 2000 * quantity, pay_within };
        outbox.bus().publish(&OrderPlaced(order)).await?;
        follow(&sagas, id).await?;
    }
    let totals = "SELECT on_shelf, shipped, (SELECT sum(cents) FROM payments) FROM stock WHERE reserved = 0";
    loop {
        if let Some((on_shelf, shipped, cents)) =
            sqlx::query_as::<_, (i64, i64, i64)>(totals).fetch_optional(outbox.pool()).await?
        {
            println!("\n{on_shelf} teapots are on the shelf, and {shipped} were shipped for {cents} cents.");
            return Ok(());
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Prints the stages that it catches the order in, up to the last.
async fn follow(sagas: &Sagas, order: i64) -> Result<()> {
    let mut shown = None;
    loop {
        if let Some(checkout) = sagas.find::<Checkout>(order).await?
            && shown.as_ref() != Some(&checkout.state.stage)
        {
            println!("  {:?}", checkout.state.stage);
            if checkout.finished {
                return Ok(());
            }
            shown = Some(checkout.state.stage);
        }
        sleep(LOOK_EVERY).await;
    }
}
