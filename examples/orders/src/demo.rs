//! Both services in one process, with two orders that give trouble.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use messaging_outbox::{Outbox, Tx};
use messaging_ports::{DeadFilter, DeadLetter};
use messaging_runtime::{Context, Failure};
use sqlx::Sqlite;

use crate::messages::OrderPlaced;
use crate::service::{self, Settings};
use crate::{billing, shop};

const ORDERS: i64 = 200;

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let settings = |file| Settings {
        database: folder.path().join(file),
        transport: format!("sqlite://{}", folder.path().join("bus.db").display()),
        lease_seconds: 15,
    };
    let (outbox, runtime) = service::open("billing", billing::TABLES, &settings("billing.db")).await?;
    let runtime = runtime.subscribe("invoices", outbox.transactional(bill_with_trouble)).build().await?;

    println!("The shop places {ORDERS} orders, and billing turns them into invoices.\n");
    let shop = settings("shop.db");
    let ((), dead) = runtime.run_until(async { tokio::try_join!(shop::run(&shop, ORDERS), follow(&outbox)) }).await??;

    println!("\n{ORDERS} orders: {} invoices, {} dead letter.", billing::count(&outbox).await?, dead.len());
    for letter in dead {
        println!("The dead letter is kept for {}, with its reason: {}", letter.subscriber, letter.reason.detail());
    }
    Ok(())
}

/// It fails after writing the invoice, which is rolled back.
async fn bill_with_trouble(placed: OrderPlaced, tx: &mut Tx<Sqlite>, cx: Context) -> Result<()> {
    let (order, attempt) = (placed.order, cx.attempt());
    billing::bill(placed, tx, cx).await?;
    match (order, attempt) {
        (42, 1) => {
            println!("  order 42 failed, as the tax service timed out; it will be retried");
            bail!("the tax service timed out");
        }
        (42, _) => println!("  order 42 succeeded on attempt {attempt}"),
        (113, _) => {
            println!("  order 113 failed for good, and becomes a dead letter");
            bail!(Failure::permanent("order 113 has no billing address"));
        }
        _ => {}
    }
    Ok(())
}

/// Shows progress until every order is billed or dead, and returns the dead letters.
async fn follow(outbox: &Outbox<Sqlite>) -> Result<Vec<DeadLetter>> {
    let admin = outbox.bus().transport().admin().context("this transport cannot list dead letters")?;
    let mut shown = 0;
    loop {
        let invoices = billing::count(outbox).await?;
        while shown + 50 <= invoices {
            shown += 50;
            println!("  {shown} invoices");
        }
        let dead = admin.dead_letters(&DeadFilter::default(), None, 10).await?;
        if invoices + dead.len() as i64 >= ORDERS {
            return Ok(dead);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
