//! Our saga on PostgreSQL. Orders come from the in-memory transport, and each is one step that publishes it again:
//! through the outbox, the relay and that transport, to a typed handler.
//!
//! An instance takes four steps, of which the last completes it. The pool lets the default 16 run at once.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use harness::{Args, Order, Peer, Tally};
use messaging_inmemory::InMemoryTransport;
use messaging_outbox::{Outbox, OutboxOptions};
use messaging_runtime::{Bus, Message, Runtime};
use messaging_saga::{Definition, Saga, Sagas, Step};
use serde::{Deserialize, Serialize};
use sqlx::Postgres;
use sqlx::postgres::PgPoolOptions;

const EMPTY_STORAGE: &str = "DROP SCHEMA IF EXISTS our_saga CASCADE";
const CONNECTIONS: u32 = 21;
const STEPS: u64 = 4;

static INSTANCES: AtomicU64 = AtomicU64::new(1);

#[derive(Serialize, Deserialize, Message)]
#[serde(transparent)]
struct Placed(Order);

#[derive(Serialize, Deserialize, Message)]
#[serde(transparent)]
struct Noted(Order);

#[derive(Default, Serialize, Deserialize)]
struct Account {
    steps: u64,
    cents: u64,
}

impl Saga for Account {
    const NAME: &str = "account";

    fn define() -> Definition<Self> {
        Definition::started_by(|placed: &Placed| placed.0.id % INSTANCES.load(Relaxed), Self::note)
    }
}

impl Account {
    fn note(&mut self, Placed(order): Placed, step: &mut Step) {
        (self.steps, self.cents) = (self.steps + 1, self.cents + order.cents);
        step.publish(Noted(order));
        if self.steps == STEPS {
            step.complete();
        }
    }
}

struct Ours(Outbox<Postgres>, Sagas);

impl Peer for Ours {
    async fn open(args: &Args) -> Result<Self> {
        INSTANCES.store(args.messages.div_ceil(STEPS), Relaxed);
        let pool = PgPoolOptions::new().min_connections(CONNECTIONS).max_connections(CONNECTIONS);
        let pool = pool.test_before_acquire(false).connect(&args.url).await?;
        sqlx::raw_sql(EMPTY_STORAGE).execute(&pool).await?;
        let mut options = OutboxOptions::default();
        options.schema = Some("our_saga".into());
        options.allow_non_durable = true;
        let bus = Bus::builder("bench", InMemoryTransport::new()).build().await?;
        let outbox = Outbox::open_with(pool, &bus, options).await?;
        let sagas = Sagas::open(&outbox).await?;
        Ok(Self(outbox, sagas))
    }

    async fn publish(&self, orders: Vec<Order>) -> Result<()> {
        let orders: Vec<_> = orders.into_iter().map(Placed).collect();
        Ok(self.0.bus().publish_many(&orders).await.into_iter().collect::<Result<(), _>>()?)
    }

    async fn consume(self: Arc<Self>, tally: Arc<Tally>) -> Result<()> {
        let record = move |Noted(order)| {
            tally.record(&order);
            ready(Ok::<(), Infallible>(()))
        };
        let runtime = Runtime::builder(self.0.bus()).task(self.0.relay()).subscribe("orders", record);
        let runtime = runtime.subscription(self.1.subscription(Account::define())).build().await?;
        tokio::spawn(async { runtime.run_until(pending::<()>()).await.expect("the runtime failed") });
        Ok(())
    }

    async fn settled(&self) -> Result<()> {
        Ok(self.0.flush().await?)
    }
}

fn main() -> Result<()> {
    harness::run::<Ours>()
}
