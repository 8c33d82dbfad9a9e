//! A plain Kafka client, which knows nothing of the bus.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::task::block_in_place;

use crate::rig::PATIENCE;

pub(crate) struct Outsider {
    pub brokers: String,
    producer: FutureProducer,
}

/// A record to write.
#[derive(Default)]
pub(crate) struct Raw<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a str, &'a str)],
}

impl Outsider {
    pub(crate) fn new(url: &str) -> Result<Self> {
        let brokers = url.trim_start_matches("kafka://").split('?').next().context("no brokers")?.to_owned();
        Ok(Self { producer: ClientConfig::new().set("bootstrap.servers", &brokers).create()?, brokers })
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.brokers).clone()
    }

    pub(crate) async fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        let admin: AdminClient<DefaultClientContext> = self.config().create()?;
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let created = admin.create_topics([&topic], &AdminOptions::new()).await?.pop().context("no answer")?;
        created.map(drop).map_err(|(name, code)| anyhow!("{name}: {code}"))
    }

    pub(crate) fn topics(&self) -> Result<Vec<String>> {
        let metadata = block_in_place(|| self.producer.client().fetch_metadata(None, PATIENCE))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    pub(crate) async fn write(&self, topic: &str, raw: Raw<'_>) -> Result<()> {
        let add =
            |headers: OwnedHeaders, &(key, value): &(&str, &str)| headers.insert(Header { key, value: Some(value) });
        let mut record = FutureRecord::to(topic).headers(raw.headers.iter().fold(OwnedHeaders::new(), add));
        (record.key, record.payload) = (raw.key, raw.value);
        Ok(self.producer.send(record, Duration::ZERO).await.map(drop).map_err(|(error, _)| error)?)
    }

    /// The first and the next offset of a partition.
    pub(crate) fn ends(&self, topic: &str, partition: i32) -> Result<(i64, i64)> {
        Ok(block_in_place(|| self.producer.client().fetch_watermarks(topic, partition, PATIENCE))?)
    }

    pub(crate) fn read(&self, topic: &str, partition: i32) -> Result<Vec<OwnedMessage>> {
        let (first, next) = self.ends(topic, partition)?;
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(first))?;
        block_in_place(|| {
            let consumer: BaseConsumer = self.config().set("group.id", "outsider").create()?;
            consumer.assign(&list)?;
            (first..next).map(|_| Ok(consumer.poll(PATIENCE).context("a record is missing")??.detach())).collect()
        })
    }

    /// Commits an offset with metadata for a group of its own, and says whether the metadata comes back.
    pub(crate) fn gets_metadata_back(&self, topic: &str) -> Result<bool> {
        let (mut written, mut asked) = (TopicPartitionList::new(), TopicPartitionList::new());
        let mut entry = written.add_partition(topic, 0);
        entry.set_offset(Offset::Offset(0))?;
        entry.set_metadata("a note");
        asked.add_partition(topic, 0);
        block_in_place(|| {
            let consumer: BaseConsumer = self.config().set("group.id", format!("{topic}.outsider")).create()?;
            consumer.commit(&written, CommitMode::Sync)?;
            let found = consumer.committed_offsets(asked, PATIENCE)?;
            Ok(found.find_partition(topic, 0).context("no offset")?.metadata() == "a note")
        })
    }

    pub(crate) fn committed(&self, group: &str, topic: &str) -> Option<i64> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, 0);
        block_in_place(|| {
            let consumer: BaseConsumer = self.config().set("group.id", group).create().ok()?;
            consumer.committed_offsets(list, PATIENCE).ok()?.find_partition(topic, 0)?.offset().to_raw()
        })
    }
}

pub(crate) fn header<'a>(message: &'a OwnedMessage, name: &str) -> Option<&'a str> {
    str::from_utf8(message.headers()?.iter().find(|header| header.key == name)?.value?).ok()
}
