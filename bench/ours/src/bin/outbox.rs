//! Our outbox on PostgreSQL: begin, publish, commit; then the relay, the in-memory transport and a typed handler.
//!
//! The application's pool is set up as the peers' are. Dispatched rows are marked and kept, as they are by default.

use std::sync::Arc;

use anyhow::Result;
use harness::{Args, Order, Peer, Tally};
use messaging_core::Message;
use messaging_inmemory::InMemoryTransport;
use messaging_outbox::{Outbox, OutboxOptions};
use messaging_runtime::{Bus, Runtime};
use serde::{Deserialize, Serialize};
use sqlx::Postgres;
use sqlx::postgres::PgPoolOptions;

const EMPTY_STORAGE: &str = "DROP SCHEMA IF EXISTS our_outbox CASCADE";

#[derive(Serialize, Deserialize, Message)]
#[serde(transparent)]
struct OrderPlaced(Order);

struct Ours(Outbox<Postgres>);

impl Peer for Ours {
    async fn open(args: &Args) -> Result<Self> {
        let size = u32::try_from(args.publishers)? + 1;
        let pool = PgPoolOptions::new().min_connections(size).max_connections(size).test_before_acquire(false);
        let pool = pool.connect(&args.url).await?;
        sqlx::raw_sql(EMPTY_STORAGE).execute(&pool).await?;
        let mut options = OutboxOptions::default();
        options.schema = Some("our_outbox".into());
        options.allow_non_durable = true;
        let bus = Bus::builder("bench", InMemoryTransport::new()).build().await?;
        Ok(Self(Outbox::open_with(pool, &bus, options).await?))
    }

    async fn publish(&self, orders: Vec<Order>) -> Result<()> {
        let orders: Vec<_> = orders.into_iter().map(OrderPlaced).collect();
        let mut transaction = self.0.pool().begin().await?;
        self.0.publish_many(&mut transaction, &orders).await?;
        Ok(self.0.commit(transaction).await?)
    }

    async fn consume(self: Arc<Self>, tally: Arc<Tally>) -> Result<()> {
        let record = move |OrderPlaced(order)| ours::record(&tally, &order);
        ours::spawn(Runtime::builder(self.0.bus()).task(self.0.relay()).subscribe("orders", record)).await
    }

    async fn settled(&self) -> Result<()> {
        Ok(self.0.flush().await?)
    }
}

fn main() -> Result<()> {
    harness::run::<Ours>()
}
