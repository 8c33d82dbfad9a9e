//! Our bus on the transport that `--url` names: typed publish, and one subscription with a typed handler.
//!
//! On a server the publisher and the consumer are separate connections. A run is settled once the runtime has shut
//! down, which writes the last verdicts. Settings are the defaults, but for the in-memory transport's capacity.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use harness::{Args, Order, Peer, Tally};
use messaging_core::{Subscriber, Topic};
use messaging_inmemory::{InMemoryOptions, InMemoryTransport};
use messaging_ports::{Queue, QueueSpec, Transport};
use messaging_runtime::{Bus, Context, Runtime};
use ours::{Placed, connect, empty_database};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

const TOPIC: &str = "bench.order";

/// What stops a runtime, and its task.
type Running = (oneshot::Sender<()>, JoinHandle<messaging_runtime::Result<()>>);

struct Ours {
    publisher: Bus,
    consumer: Bus,
    running: Mutex<Option<Running>>,
}

async fn record(Placed(order): Placed, cx: Context<Arc<Tally>>) -> Result<(), Infallible> {
    cx.state().record(&order);
    Ok(())
}

async fn two_connections(args: &Args) -> Result<[Arc<dyn Transport>; 2]> {
    if args.url.starts_with("memory:") {
        let mut options = InMemoryOptions::default();
        (options.capacity, options.capacity_bytes) = (args.messages as usize, usize::MAX / 2);
        let broker = InMemoryTransport::with_options(options);
        return Ok([Arc::new(broker.clone()), Arc::new(broker)]);
    }
    #[cfg(feature = "kafka")]
    delete_kafka_topic(&args.url).await?;
    empty_database(&args.url).await?;
    Ok([connect(&args.url).await?, connect(&args.url).await?])
}

/// A new subscriber of a log would begin with the messages of the last run.
#[cfg(feature = "kafka")]
async fn delete_kafka_topic(url: &str) -> Result<()> {
    use rdkafka::admin::{AdminClient, AdminOptions};

    if let Some(brokers) = url.strip_prefix("kafka://").and_then(|rest| rest.split('?').next()) {
        let admin: AdminClient<_> = rdkafka::ClientConfig::new().set("bootstrap.servers", brokers).create()?;
        admin.delete_topics(&[TOPIC], &AdminOptions::new()).await?;
    }
    Ok(())
}

impl Peer for Ours {
    async fn open(args: &Args) -> Result<Self> {
        let [publisher, consumer] = two_connections(args).await?;
        let publisher = Bus::builder("shop", publisher).build().await?;
        let consumer = Bus::builder("bench", consumer).build().await?;

        let (topic, subscriber) = (Topic::new(TOPIC)?, Subscriber::new("bench", "orders")?);
        let transport = consumer.transport();
        transport.admin().context("the transport cannot remove a queue")?.remove_queue(&topic, &subscriber).await?;
        let queue = QueueSpec::new(Queue::Shared(topic, subscriber), consumer.instance().clone());
        transport.open(&queue).await?.close().await?;
        Ok(Self { publisher, consumer, running: Mutex::default() })
    }

    async fn publish(&self, mut orders: Vec<Order>) -> Result<()> {
        if let Some(order) = (orders.len() == 1).then(|| orders.remove(0)) {
            self.publisher.publish(&Placed(order)).await?;
            return Ok(());
        }
        let messages: Vec<_> = orders.into_iter().map(Placed).collect();
        Ok(self.publisher.publish_many(&messages).await.into_iter().collect::<Result<(), _>>()?)
    }

    async fn consume(self: Arc<Self>, tally: Arc<Tally>) -> Result<()> {
        let runtime = Runtime::builder(&self.consumer).state(tally).subscribe("orders", record).build().await?;
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(runtime.run_until(async { _ = stopped.await }));
        *self.running.lock().unwrap() = Some((stop, task));
        Ok(())
    }

    async fn settled(&self) -> Result<()> {
        let (stop, task) = self.running.lock().unwrap().take().context("nothing is consuming")?;
        drop(stop);
        Ok(task.await??)
    }
}

fn main() -> Result<()> {
    harness::run::<Ours>()
}
