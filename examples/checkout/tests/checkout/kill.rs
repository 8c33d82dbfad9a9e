//! Two hosts are killed at random. Every order must still end exactly once, with stock and money adding up.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use checkout::messages::{Ending, Order, OrderPlaced};
use checkout::process::{Checkout, Stage};
use checkout::shop;
use messaging_outbox::Outbox;
use messaging_saga::Sagas;
use sqlx::Sqlite;
use tokio::process::{Child, Command};
use tokio::time::sleep;

/// The orders come in waves, and a host is killed in each.
const SMALLEST_WAVE: usize = 20;
const MOST_WAVES: usize = 20;
const ITEMS: i64 = 9;
const CUSTOMERS: i64 = 20;
/// Customer 0 never confirms a payment, customer 1 has no money, and item 0 runs out.
const SPECIAL: i64 = 0;
const PLENTY: i64 = 1 << 40;
const SCARCE: i64 = 5;
const PATIENCE: Duration = Duration::from_secs(180);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sigkill_on_two_hosts() -> Result<()> {
    let count = std::env::var("CHECKOUTS").map_or(Ok(160), |count| count.parse())?;
    let (folder, seed) = (tempfile::tempdir()?, fastrand::u64(..));
    println!("{count} checkouts with seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let orders: Vec<_> = (1..=count).map(|id| order(id, &mut random)).collect();
    let shop = shop::open(folder.path()).await?;
    open_books(&shop).await?;

    let (mut hosts, mut placed) = ([host(folder.path())?, host(folder.path())?], 0);
    for wave in orders.chunks(orders.len().div_ceil(MOST_WAVES).max(SMALLEST_WAVE)) {
        let placing: Vec<_> = wave.iter().cloned().map(OrderPlaced).collect();
        shop.bus().publish_many(&placing).await.into_iter().collect::<Result<(), _>>()?;
        // Up to three waves are under way, so there is always work to interrupt.
        let goal = (placed + random.usize(..wave.len())).saturating_sub(2 * wave.len());
        placed += wave.len();
        until("more checkouts end", async || Ok(ended(&shop).await? >= goal)).await?;
        sleep(Duration::from_millis(random.u64(..100))).await;
        let victim = &mut hosts[random.usize(..2)];
        ensure!(victim.try_wait()?.is_none(), "a host ended by itself");
        victim.kill().await?;
        println!("killed a host with {placed} placed and {} ended", ended(&shop).await?);
        *victim = host(folder.path())?;
    }
    until("all checkouts end", async || Ok(ended(&shop).await? >= placed)).await?;
    // Twice, since a message may pass from the queues to the outbox while they are being looked at.
    until("nothing is left to do", async || Ok(is_quiet(&shop).await? && is_quiet(&shop).await?)).await?;
    for host in &mut hosts {
        host.kill().await?;
    }
    let shipped = check_endings(&shop, &orders).await?;
    check_books(&shop, &shipped).await
}

fn order(id: i64, random: &mut fastrand::Rng) -> Order {
    let (customer, item, quantity) = (id % CUSTOMERS, id % ITEMS, random.i64(1..4));
    // Some timeouts race their payments.
    let hurried = customer == SPECIAL || id % 7 < 2;
    let pay_within = Duration::from_millis(if hurried { random.u64(..500) } else { 3_600_000 });
    Order {
        id,
        customer: customer.to_string(),
        item: item.to_string(),
        quantity,
        cents: random.i64(1..9999),
        pay_within,
    }
}

fn opening_stock(item: i64) -> i64 {
    if item == SPECIAL { SCARCE } else { PLENTY }
}

fn opening_balance(customer: i64) -> i64 {
    if customer == SPECIAL + 1 { 0 } else { PLENTY }
}

async fn open_books(shop: &Outbox<Sqlite>) -> Result<()> {
    for item in 0..ITEMS {
        let insert = sqlx::query("INSERT INTO stock (item, on_shelf) VALUES ($1, $2)").bind(item.to_string());
        insert.bind(opening_stock(item)).execute(shop.pool()).await?;
    }
    for customer in 0..CUSTOMERS {
        let insert = sqlx::query("INSERT INTO accounts VALUES ($1, $2, $3)").bind(customer.to_string());
        insert.bind(opening_balance(customer)).bind(customer != SPECIAL).execute(shop.pool()).await?;
    }
    Ok(())
}

fn host(folder: &Path) -> Result<Child> {
    Ok(Command::new(crate::PROGRAM).arg("host").arg(folder).kill_on_drop(true).spawn()?)
}

async fn until(what: &str, holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds().await? {
        ensure!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

async fn ended(shop: &Outbox<Sqlite>) -> Result<usize> {
    Ok(sqlx::query_scalar::<_, i64>("SELECT count(*) FROM endings").fetch_one(shop.pool()).await?.try_into()?)
}

async fn is_quiet(shop: &Outbox<Sqlite>) -> Result<bool> {
    let outbox = shop.admin().status().await?;
    let queues = shop.bus().transport().admin().context("no admin")?.queues().await?;
    ensure!(outbox.dead.at_least == 0 && queues.iter().all(|queue| queue.dead == Some(0)), "dead letters: {queues:?}");
    Ok([outbox.backlog, outbox.held, outbox.scheduled].iter().all(|count| count.at_least == 0)
        && queues.iter().all(|queue| [queue.waiting, queue.in_flight, queue.scheduled] == [Some(0); 3]))
}

/// Returns the orders that were shipped.
async fn check_endings<'a>(shop: &Outbox<Sqlite>, orders: &'a [Order]) -> Result<Vec<&'a Order>> {
    let select = sqlx::query_as("SELECT order_id, ending FROM endings ORDER BY order_id");
    let announced: Vec<(i64, String)> = select.fetch_all(shop.pool()).await?;
    ensure!(announced.len() == orders.len(), "{} orders had {} endings", orders.len(), announced.len());
    let (sagas, mut shipped, mut tally) = (Sagas::open(shop).await?, Vec::new(), BTreeMap::<_, usize>::new());
    for (order, announced) in orders.iter().zip(announced) {
        let checkout = sagas.find::<Checkout>(order.id).await?.context("an order has no checkout")?;
        let (true, Stage::Ended(ending)) = (checkout.finished, &checkout.state.stage) else {
            anyhow::bail!("unfinished: {checkout:?}");
        };
        ensure!(announced == (order.id, format!("{ending:?}")), "{announced:?} was announced for {checkout:?}");
        shipped.extend((*ending == Ending::Shipped).then_some(order));
        *tally.entry(announced.1).or_default() += 1;
    }
    println!("{tally:?}");
    ensure!(tally.len() == 4, "an ending was never reached");
    Ok(shipped)
}

async fn check_books(shop: &Outbox<Sqlite>, shipped: &[&Order]) -> Result<()> {
    let stock: Vec<(String, i64, i64, i64)> = sqlx::query_as("SELECT * FROM stock").fetch_all(shop.pool()).await?;
    for (item, on_shelf, reserved, gone) in stock {
        let sold = shipped.iter().filter(|order| order.item == item).map(|order| order.quantity).sum();
        assert_eq!((on_shelf, reserved, gone), (opening_stock(item.parse()?) - sold, 0, sold), "item {item}");
    }
    let accounts: Vec<(String, i64, bool)> = sqlx::query_as("SELECT * FROM accounts").fetch_all(shop.pool()).await?;
    for (customer, cents, _) in accounts {
        let spent: i64 = shipped.iter().filter(|order| order.customer == customer).map(|order| order.cents).sum();
        assert_eq!(cents, opening_balance(customer.parse()?) - spent, "customer {customer}");
    }
    let select = sqlx::query_as("SELECT order_id, cents FROM payments WHERE cents <> 0 ORDER BY order_id");
    let payments: Vec<(i64, i64)> = select.fetch_all(shop.pool()).await?;
    ensure!(payments.into_iter().eq(shipped.iter().map(|order| (order.id, order.cents))), "the payments are wrong");
    Ok(())
}
