//! Ours. Orders come from the in-memory transport to a saga or a transactional handler, which publishes each again:
//! through the outbox, the relay and that transport, to a typed handler.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use harness::{Args, Order, Peer, Tally};
use messaging_inmemory::InMemoryTransport;
use messaging_outbox::{Outbox, OutboxOptions, Tx};
use messaging_runtime::{Bus, Context, Message, Runtime};
use messaging_saga::{Definition, Saga, Sagas, Step};
use serde::{Deserialize, Serialize};

use crate::database::{Db, empty, write_invoice};
use crate::{STEPS, is_saga};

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

async fn bill<DB: Db>(Placed(order): Placed, tx: &mut Tx<DB>, cx: Context) -> Result<()> {
    write_invoice::<DB>(tx, &order).await?;
    cx.publish(&Noted(order))?;
    Ok(())
}

pub struct Ours<DB: Db>(Outbox<DB>, Sagas);

impl<DB: Db> Peer for Ours<DB> {
    async fn open(args: &Args) -> Result<Self> {
        INSTANCES.store(args.messages.div_ceil(STEPS), Relaxed);
        let mut options = OutboxOptions::default();
        options.allow_non_durable = true;
        let bus = Bus::builder("bench", InMemoryTransport::new()).build().await?;
        let outbox = Outbox::open_with(empty::<DB>(&args.url).await?, &bus, options).await?;
        let sagas = Sagas::open(&outbox).await?;
        Ok(Self(outbox, sagas))
    }

    async fn publish(&self, orders: Vec<Order>) -> Result<()> {
        let orders: Vec<_> = orders.into_iter().map(Placed).collect();
        Ok(self.0.bus().publish_many(&orders).await.into_iter().collect::<Result<(), _>>()?)
    }

    async fn consume(self: Arc<Self>, tally: Arc<Tally>) -> Result<()> {
        let runtime = Runtime::builder(self.0.bus()).task(self.0.relay());
        let runtime = runtime.subscribe("orders", move |Noted(order)| ours::record(&tally, &order));
        let runtime = if is_saga() {
            runtime.subscription(self.1.subscription(Account::define()))
        } else {
            runtime.subscribe("invoices", self.0.transactional(bill::<DB>))
        };
        ours::spawn(runtime).await
    }

    async fn settled(&self) -> Result<()> {
        Ok(self.0.flush().await?)
    }
}
