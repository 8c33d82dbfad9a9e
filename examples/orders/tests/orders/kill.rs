//! One `place` and two `bill` processes are killed at random, and every order must still get one invoice.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use messaging_core::Message;
use messaging_ports::DeadFilter;
use messaging_runtime::{Bus, Runtime};
use serde::{Deserialize, Serialize};
use test_servers::{Server, eventually};
use tokio::process::Child;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::world::World;

const KILLS: u32 = 21;
/// Each kill comes with more orders, so that there is work to interrupt however fast the machine is.
const ORDERS_A_ROUND: u32 = 60;
const ORDERS_AHEAD: u32 = 600;

/// The transport to use, and what else happens.
#[derive(Default)]
pub(crate) struct Plan {
    url: Option<String>,
    server: Option<Server>,
    place_finishes_first: bool,
}

impl Plan {
    pub(crate) fn sqlite() -> Self {
        Self::default()
    }

    /// The URL must lead to storage that no other test uses.
    pub(crate) fn on(url: &str) -> Self {
        Self { url: Some(url.to_owned()), ..Self::default() }
    }

    /// The server is killed and restarted in the middle.
    pub(crate) fn killing(server: Server) -> Self {
        Self { server: Some(server.clone()), ..Self::on(server.url()) }
    }

    pub(crate) fn place_finishes_first(self) -> Self {
        Self { place_finishes_first: true, ..self }
    }

    pub(crate) async fn run(self) -> Result<()> {
        let (world, seed) = (World::new(self.url.clone())?, fastrand::u64(..));
        let test = async {
            let orders = self.work_under_fire(&world, fastrand::Rng::with_seed(seed)).await?;
            check_invoices(&world, orders).await?;
            check_transport(&world, orders).await
        };
        test.await.with_context(|| format!("with seed {seed}; the processes logged:\n{}", world.log()))
    }

    /// Returns how many orders there are.
    async fn work_under_fire(&self, world: &World, mut random: fastrand::Rng) -> Result<u32> {
        let mut orders = if self.place_finishes_first { ORDERS_AHEAD } else { ORDERS_A_ROUND };
        let mut place = world.place(orders)?;
        if self.place_finishes_first {
            world.succeeds(&mut place).await?;
        }
        let mut bills = [world.bill(u32::MAX)?, world.bill(u32::MAX)?];
        let mut kills = 0;
        while kills < KILLS {
            let (victim, billed) = (kills as usize % 3, world.invoices().await);
            orders += ORDERS_A_ROUND;
            // A `place` that is still at work is killed too, over and above the count.
            kill(world, &mut place).await?;
            place = world.place(orders)?;
            if victim < bills.len() {
                eventually("more orders are billed", async || world.invoices().await > billed).await?;
            }
            sleep(Duration::from_millis(random.u64(0..100))).await;
            if let Some(bill) = bills.get_mut(victim) {
                ensure!(kill(world, bill).await?, "bill ended by itself");
                *bill = world.bill(u32::MAX)?;
            } else if !kill(world, &mut place).await? {
                continue;
            }
            kills += 1;
            if let Some(server) = self.server.as_ref().filter(|_| kills == KILLS / 2) {
                server.kill().await?;
                server.restart().await?;
                // Those that saw the server die must recover by themselves.
                world.succeeds(&mut place).await?;
                eventually("billing catches up", async || world.invoices().await >= orders).await?;
            }
        }
        for bill in &mut bills {
            ensure!(kill(world, bill).await?, "bill ended by itself");
        }
        kill(world, &mut place).await?;
        for mut process in [world.place(orders)?, world.bill(orders)?, world.bill(orders)?] {
            world.succeeds(&mut process).await?;
        }
        Ok(orders)
    }
}

/// Sends SIGKILL, and says whether the process was still running.
async fn kill(world: &World, process: &mut Child) -> Result<bool> {
    match process.try_wait()? {
        None => Ok(process.kill().await.map(|()| true)?),
        Some(status) if status.code().is_none() => Ok(false),
        Some(_) => world.succeeds(process).await.map(|()| false),
    }
}

async fn check_invoices(world: &World, count: u32) -> Result<()> {
    type Row = (u32, String, i64);
    let orders: Vec<Row> = world.rows("shop.db", "SELECT id, customer, cents FROM orders ORDER BY id").await?;
    ensure!(orders.iter().map(|order| order.0).eq(1..=count), "the orders are not numbered 1 to {count}");

    let select = "SELECT order_id, customer, cents FROM invoices ORDER BY seq";
    let mut invoices: Vec<Row> = world.rows("billing.db", select).await?;
    let mut latest = HashMap::new();
    for (order, customer, _) in &invoices {
        let before = latest.insert(customer.clone(), *order);
        ensure!(before < Some(*order), "{customer} was billed for order {order} after order {before:?}");
    }
    ensure!(latest.len() == 50, "there are {} customers", latest.len());
    invoices.sort();
    ensure!(invoices == orders, "the {} invoices do not match the {count} orders", invoices.len());
    Ok(())
}

#[derive(Serialize, Deserialize, Message)]
#[message(identity = "urn:message:billing.invoices:invoice-issued")]
struct InvoiceIssued {
    order: u32,
}

/// As the topic's first subscriber, the test gets every invoice that was announced.
async fn check_transport(world: &World, count: u32) -> Result<()> {
    let bus = Bus::builder("audit", messaging_connect::connect(&world.transport).await?).build().await?;
    let admin = bus.transport().admin().context("the transport cannot list dead letters")?;
    let dead = admin.dead_letters(&DeadFilter::default(), None, 10).await?;
    ensure!(dead.is_empty(), "there are dead letters: {dead:?}");

    let announced = Arc::new(watch::Sender::new(BTreeSet::new()));
    let note = {
        let announced = announced.clone();
        move |invoice: InvoiceIssued| {
            announced.send_modify(|orders| _ = orders.insert(invoice.order));
            async { Ok::<(), Infallible>(()) }
        }
    };
    let all = eventually("every invoice is announced", async || announced.borrow().iter().copied().eq(1..=count));
    Ok(Runtime::builder(&bus).subscribe("invoices", note).build().await?.run_until(all).await??)
}
