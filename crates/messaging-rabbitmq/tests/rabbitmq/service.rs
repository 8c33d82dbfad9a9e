//! What the tests run against a broker: a small service, the bare transport, and a client that knows only AMQP.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, ExchangeKind};
use messaging_core::{Envelope, HandlerError, Message, Subscriber, Topic};
use messaging_ports::{Budget, DeadFilter, DeadLetter, Delivery, Inbound, Queue, QueueSpec};
use messaging_rabbitmq::RabbitMqTransport;
use messaging_runtime::{Bus, Context, Runtime, RuntimeHandle, Subscription};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use test_servers::eventually;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::broker::Visit;

#[derive(Debug, Deserialize, Message, Serialize)]
#[message(identity = "com.example.job", topic = "jobs")]
pub(crate) struct Job {
    pub(crate) number: u32,
}

/// What handlers have finished, in order.
pub(crate) type Ledger = Arc<Mutex<Vec<(u32, Envelope)>>>;

pub(crate) async fn record(job: Job, cx: Context<Ledger>) -> Result<(), HandlerError> {
    cx.state().lock().push((job.number, cx.envelope().clone()));
    Ok(())
}

pub(crate) fn worker() -> Subscription<Ledger> {
    Subscription::new("worker").on(record)
}

pub(crate) async fn bus(url: &str) -> Result<Bus> {
    Ok(Bus::builder("shop", RabbitMqTransport::new(url)?).build().await?)
}

/// A running instance with one subscription.
pub(crate) struct Service {
    pub(crate) bus: Bus,
    pub(crate) handle: RuntimeHandle,
    pub(crate) ledger: Ledger,
    stop: oneshot::Sender<()>,
    running: JoinHandle<messaging_core::Result<()>>,
}

impl Service {
    pub(crate) async fn start(url: &str, subscription: Subscription<Ledger>) -> Result<Self> {
        Self::start_with(url, subscription, Ledger::default()).await
    }

    pub(crate) async fn start_with(url: &str, subscription: Subscription<Ledger>, ledger: Ledger) -> Result<Self> {
        let bus = bus(url).await?;
        let runtime = Runtime::builder(&bus).state(ledger.clone()).subscription(subscription).build().await?;
        let (handle, (stop, stopped)) = (runtime.handle(), oneshot::channel());
        let running = tokio::spawn(runtime.run_until(async { _ = stopped.await }));
        let service = Self { bus, handle, ledger, stop, running };
        service.until_ready().await?;
        Ok(service)
    }

    pub(crate) async fn until_ready(&self) -> Result<()> {
        let ready = eventually("health is good", async || self.handle.health().is_ready()).await;
        ready.with_context(|| format!("{:?}", self.handle.health()))
    }

    pub(crate) async fn until_health_says(&self, text: &str) -> Result<()> {
        let says = async || {
            let health = self.handle.health();
            !health.is_ready() && health.components.iter().flat_map(|part| &part.detail).any(|why| why.contains(text))
        };
        eventually(&format!("health says {text:?}"), says).await.with_context(|| format!("{:?}", self.handle.health()))
    }

    /// Waits until these jobs are done, and returns the first's envelope.
    pub(crate) async fn until_done(&self, numbers: impl IntoIterator<Item = u32>) -> Result<Envelope> {
        let numbers: Vec<_> = numbers.into_iter().collect();
        let find = |number: &u32| self.ledger.lock().iter().find(|(done, _)| done == number).map(|(_, e)| e.clone());
        eventually("the jobs are done", async || numbers.iter().rev().all(|number| find(number).is_some())).await?;
        numbers.first().and_then(find).context("no job was named")
    }

    /// Shows that a new message gets through.
    pub(crate) async fn round_trip(&self, number: u32) -> Result<()> {
        self.bus.publish(&Job { number }).await?;
        self.until_done([number]).await?;
        self.until_ready().await
    }

    pub(crate) async fn stop(self) -> Result<()> {
        drop(self.stop);
        self.running.await??;
        self.bus.close().await;
        Ok(())
    }
}

/// Job `n` has key `n % 20`.
pub(crate) async fn publish_keyed(bus: &Bus, numbers: std::ops::Range<u32>) -> Result<()> {
    let publish_key = async |key| {
        for number in numbers.clone().filter(|number| number % 20 == key) {
            bus.publish(&Job { number }).key(format!("key-{key}")).await?;
        }
        anyhow::Ok(())
    };
    futures::future::try_join_all((0..20).map(publish_key)).await.map(drop)
}

/// A crash may repeat a job, but never lets one begin before an earlier one of its key.
pub(crate) fn check_key_order(ledger: &Ledger) -> Result<()> {
    let mut next: Vec<u32> = (0..20).collect();
    for (number, _) in ledger.lock().iter() {
        let next = &mut next[*number as usize % 20];
        ensure!(number <= next, "job {number} came before job {next}");
        *next = (*next).max(number + 20);
    }
    Ok(())
}

pub(crate) async fn dead_letters(bus: &Bus, count: usize) -> Result<Vec<DeadLetter>> {
    let (admin, mut letters) = (bus.transport().admin().context("no admin")?, Ok(Vec::new()));
    let listed = async || {
        letters = admin.dead_letters(&DeadFilter::default(), None, 100).await;
        letters.as_ref().map_or(true, |letters| letters.len() == count)
    };
    eventually(&format!("there are {count} dead letters"), listed).await?;
    Ok(letters?)
}

/// The queue of [`worker`].
pub(crate) fn spec(bus: &Bus) -> Result<QueueSpec> {
    let queue = Queue::Shared(Topic::new("jobs")?, Subscriber::new("shop", "worker")?);
    Ok(QueueSpec::new(queue, bus.instance().clone()))
}

pub(crate) async fn open(bus: &Bus) -> Result<Box<dyn Inbound>> {
    Ok(bus.transport().open(&spec(bus)?).await?)
}

pub(crate) async fn take(inbound: &dyn Inbound) -> Result<Delivery> {
    let taking = async {
        loop {
            inbound.wait().await;
            if let Some(delivery) = inbound.fetch(Budget { messages: 1, bytes: usize::MAX }).await?.pop() {
                return anyhow::Ok(delivery);
            }
        }
    };
    timeout(Duration::from_secs(60), taking).await.context("no message came")?
}

/// A client that knows nothing of the bus.
pub(crate) struct Outsider(pub(crate) Channel);

impl Outsider {
    pub(crate) async fn connect(visit: &Visit) -> Result<Self> {
        let connection = Connection::connect(visit.server().url(), ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self(channel))
    }

    pub(crate) async fn declare(&self, queue: &str, arguments: &[(&str, AMQPValue)]) -> Result<()> {
        self.0.queue_declare(queue.into(), QueueDeclareOptions::durable(), table(arguments)).await?;
        Ok(())
    }

    pub(crate) async fn declare_marker(&self, name: &str, arguments: &[(&str, AMQPValue)]) -> Result<()> {
        // That of a first subscriber has a value.
        let first = !arguments.is_empty();
        let options =
            ExchangeDeclareOptions { durable: true, internal: first, auto_delete: first, ..Default::default() };
        Ok(self.0.exchange_declare(name.into(), ExchangeKind::Direct, options, table(arguments)).await?)
    }

    /// Declares a queue that gets all that an exchange does.
    pub(crate) async fn observe(&self, queue: &str, exchange: &str) -> Result<()> {
        self.declare(queue, &[]).await?;
        Ok(self.0.queue_bind(queue.into(), exchange.into(), "".into(), Default::default(), table(&[])).await?)
    }

    pub(crate) async fn publish(&self, exchange: &str, properties: BasicProperties, body: &str) -> Result<()> {
        let options = BasicPublishOptions::default();
        let sent = self.0.basic_publish(exchange.into(), "order.placed".into(), options, body.as_bytes(), properties);
        ensure!(sent.await?.await?.is_ack(), "the broker refused a message");
        Ok(())
    }

    /// Its ready messages and its consumers.
    pub(crate) async fn count(&self, queue: &str) -> Result<(u32, u32)> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = self.0.queue_declare(queue.into(), passive, table(&[])).await?;
        Ok((queue.message_count(), queue.consumer_count()))
    }

    pub(crate) async fn until_count(&self, queue: &str, expected: (u32, u32)) -> Result<()> {
        let counted = async || self.count(queue).await.is_ok_and(|count| count == expected);
        Ok(eventually(&format!("{queue} counts {expected:?}"), counted).await?)
    }
}

pub(crate) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

pub(crate) fn table(pairs: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    pairs.iter().for_each(|(name, value)| _ = table.insert((*name).into(), value.clone()));
    table
}
