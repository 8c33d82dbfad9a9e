//! The floor for Kafka: rdkafka alone, on a new topic with six partitions.
//!
//! Messages are JSON without a key, with the six headers of a binary-mode CloudEvent. The producer is idempotent and
//! lingers for 1 ms. A publish call queues its whole batch and then awaits every report. One member of a group polls on
//! a thread of its own, and stores each offset after its message; librdkafka commits them every five seconds, and they
//! are committed once more at the end. It has no retries, no dead letters and no order to keep, and its consumer
//! does not look at the headers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use chrono::{SecondsFormat, Utc};
use harness::{Args, Order, Peer, Tally};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};
use uuid::Uuid;

const TOPIC: &str = "bare.order";
const WARM_UP: &str = "bare.warm-up";
const PARTITIONS: i32 = 6;
const POLL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(10);

struct BareRdkafka {
    producer: FutureProducer,
    consumer: BaseConsumer,
    polling: Mutex<Option<JoinHandle<Result<()>>>>,
    stop: AtomicBool,
}

impl Peer for BareRdkafka {
    async fn open(args: &Args) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", args.url.trim_start_matches("kafka://"));

        let admin: AdminClient<DefaultClientContext> = config.create()?;
        admin.delete_topics(&[TOPIC, WARM_UP], &AdminOptions::new()).await?;
        let new = [TOPIC, WARM_UP].map(|name| NewTopic::new(name, PARTITIONS, TopicReplication::Fixed(-1)));
        for created in admin.create_topics(&new, &AdminOptions::new()).await? {
            created.map_err(|(name, code)| anyhow!("topic {name} was not created: {code}"))?;
        }

        let producer: FutureProducer =
            config.clone().set("enable.idempotence", "true").set("linger.ms", "1").create()?;
        let consumer: BaseConsumer = config
            .set("group.id", Uuid::now_v7().to_string())
            .set("auto.offset.reset", "earliest")
            .set("enable.auto.offset.store", "false")
            .set("fetch.queue.backoff.ms", "10")
            .set("fetch.wait.max.ms", "100")
            .create()?;
        // Both connect off the clock. The producer's id would otherwise take up to 500 ms to come, and a group without
        // offsets waits 100 ms before it looks for the beginning.
        producer.client().fetch_metadata(Some(TOPIC), PATIENCE)?;
        let warming = FutureRecord::<(), _>::to(WARM_UP).payload("");
        producer.send(warming, PATIENCE).await.map_err(|(error, _)| error)?;
        consumer.fetch_metadata(Some(TOPIC), PATIENCE)?;
        let mut beginning = TopicPartitionList::new();
        beginning.add_partition_range(TOPIC, 0, PARTITIONS - 1);
        beginning.set_all_offsets(Offset::Offset(0))?;
        consumer.commit(&beginning, CommitMode::Sync)?;
        Ok(Self { producer, consumer, polling: Mutex::default(), stop: AtomicBool::new(false) })
    }

    async fn publish(&self, orders: Vec<Order>) -> Result<()> {
        for report in orders.iter().map(|order| self.send(order)).collect::<Result<Vec<_>>>()? {
            report.await?.map_err(|(error, _)| error)?;
        }
        Ok(())
    }

    async fn consume(self: Arc<Self>, tally: Arc<Tally>) -> Result<()> {
        self.consumer.subscribe(&[TOPIC])?;
        let peer = self.clone();
        *self.polling.lock().await = Some(spawn_blocking(move || peer.handle(&tally)));
        Ok(())
    }

    async fn settled(&self) -> Result<()> {
        self.stop.store(true, Relaxed);
        self.polling.lock().await.take().context("nothing was consumed")?.await?
    }
}

impl BareRdkafka {
    fn send(&self, order: &Order) -> Result<DeliveryFuture> {
        let mut headers = OwnedHeaders::new_with_capacity(6);
        for (key, value) in [
            ("ce_specversion", "1.0"),
            ("ce_id", Uuid::now_v7().hyphenated().encode_lower(&mut [0; 36])),
            ("ce_source", "/shop/orders"),
            ("ce_type", "com.example.order.placed"),
            ("ce_time", &Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true)),
            ("content-type", "application/json"),
        ] {
            headers = headers.insert(Header { key, value: Some(value) });
        }
        let body = serde_json::to_vec(order)?;
        let record = FutureRecord::<(), _>::to(TOPIC).headers(headers).payload(&body);
        Ok(self.producer.send_result(record).map_err(|(error, _)| error)?)
    }

    fn handle(&self, tally: &Tally) -> Result<()> {
        while !self.stop.load(Relaxed) {
            if let Some(message) = self.consumer.poll(POLL).transpose()? {
                tally.record(&serde_json::from_slice(message.payload().unwrap_or_default())?);
                self.consumer.store_offset_from_message(&message)?;
            }
        }
        Ok(self.consumer.commit_consumer_state(CommitMode::Sync)?)
    }
}

fn main() -> Result<()> {
    harness::run::<BareRdkafka>()
}
