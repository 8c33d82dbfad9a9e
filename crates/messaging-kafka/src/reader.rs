//! Reads offsets and ranges of records without joining a group. Every call blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use messaging_ports::Fault;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::background::Background;
use crate::clients::Clients;
use crate::consumer::Checkpoint;
use crate::faults::{code_of, failed, failed_to, is_unreadable};
use crate::health::Health;
use crate::names::READER_GROUP;
use crate::record::Record;

/// A topic and one of its partitions.
type Place<'a> = (&'a str, i32);

impl ConsumerContext for Health {}

pub(crate) struct Reader<C: ConsumerContext + 'static = Health> {
    pub consumer: Background<BaseConsumer<C>>,
    timeout: Duration,
}

impl Reader {
    pub(crate) fn new(clients: &Clients) -> Result<Self, Fault> {
        Self::for_group(clients, READER_GROUP)
    }

    /// One that can also read a group's commits.
    pub(crate) fn for_group(clients: &Clients, group: &str) -> Result<Self, Fault> {
        let mut config = clients.consumer_config(group);
        config.set("enable.partition.eof", "true");
        Self::with(clients, &config, clients.health.clone())
    }
}

impl<C: ConsumerContext> Reader<C> {
    pub(crate) fn with(clients: &Clients, config: &ClientConfig, context: C) -> Result<Self, Fault> {
        Ok(Self { consumer: clients.create(config, context)?, timeout: clients.options.timeout })
    }

    /// For each place, the offset of its beginning, its end, or its first record at or after a time in milliseconds.
    pub(crate) fn offsets(&self, places: &[Place<'_>], at: Offset) -> Result<Vec<i64>, Fault> {
        let Some((topic, _)) = places.first() else { return Ok(Vec::new()) };
        let failure = failed_to(format!("look up offsets of Kafka topic {topic}"));
        let asked = partition_list(places.iter().map(|&(topic, partition)| (topic, partition, at)));
        let found = self.consumer.offsets_for_times(asked, self.timeout).map_err(&failure)?;
        let offset = |entry: &TopicPartitionListElem<'_>| match (entry.error().map(|()| entry.offset())?, at) {
            (Offset::Offset(offset), _) => Ok(offset),
            // No record is that new.
            (_, Offset::Offset(_)) => Ok(i64::MAX),
            _ => Err(KafkaError::MetadataFetch(Code::OffsetNotAvailable)),
        };
        found.elements().iter().map(offset).collect::<Result<_, _>>().map_err(failure)
    }

    /// For each place, the offsets from `start` to its present end.
    pub(crate) fn ranges(&self, places: &[Place<'_>], start: Offset) -> Result<Vec<Range<i64>>, Fault> {
        // The ends come first, so that a record that arrives meanwhile is after them.
        let ends = self.offsets(places, Offset::End)?;
        let starts = self.offsets(places, start)?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start.min(end)..end).collect())
    }

    pub(crate) fn checkpoints(&self, places: &[Place<'_>]) -> Result<Vec<Option<Checkpoint>>, Fault> {
        committed(&self.consumer, places, self.timeout)
    }
}

impl Reader {
    /// Begins to read these offsets of these partitions, in place of whatever was being read.
    pub(crate) fn scan(&self, topic: &str, ranges: impl IntoIterator<Item = (i32, Range<i64>)>) -> Result<Scan, Fault> {
        let left: BTreeMap<_, _> = ranges.into_iter().filter(|(_, range)| !range.is_empty()).collect();
        let starts = left.iter().map(|(partition, range)| (topic, *partition, Offset::Offset(range.start)));
        let what = format!("read Kafka topic {topic}");
        self.consumer.assign(&partition_list(starts)).map_err(failed_to(&what))?;
        Ok(Scan { what, left })
    }

    pub(crate) fn next(&self, scan: &mut Scan) -> Result<Option<Record>, Fault> {
        let (started, mut trouble) = (Instant::now(), Code::RequestTimedOut);
        while !scan.left.is_empty() {
            let patience = self.timeout.checked_sub(started.elapsed()).ok_or_else(|| failed(&scan.what, trouble))?;
            match self.consumer.poll(patience) {
                Some(Ok(message)) => {
                    let Some(end) = scan.left.get(&message.partition()).map(|range| range.end) else { continue };
                    if message.offset() >= end - 1 {
                        scan.left.remove(&message.partition());
                    }
                    if message.offset() < end {
                        return Ok(Some(Record::read(&message)));
                    }
                }
                // The last offsets held no records: they were compacted away, or mark transactions.
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(scan.left.remove(&partition)),
                Some(Err(error)) if is_unreadable(code_of(&error)) => return Err(failed(&scan.what, code_of(&error))),
                Some(Err(error)) => trouble = code_of(&error),
                None => {}
            }
        }
        Ok(None)
    }
}

/// A read that is under way.
pub(crate) struct Scan {
    what: String,
    left: BTreeMap<i32, Range<i64>>,
}

/// What the consumer's group has committed for each of these partitions.
pub(crate) fn committed<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    places: &[Place<'_>],
    timeout: Duration,
) -> Result<Vec<Option<Checkpoint>>, Fault> {
    if places.is_empty() {
        return Ok(Vec::new());
    }
    let failure = failed_to("read the offsets of a Kafka consumer group");
    let asked = partition_list(places.iter().map(|&(topic, partition)| (topic, partition, Offset::Invalid)));
    let found = consumer.committed_offsets(asked, timeout).map_err(&failure)?;
    let checkpoint = |&(topic, partition): &(&str, i32)| {
        let entry = found.find_partition(topic, partition).ok_or_else(|| failure(KafkaError::Canceled))?;
        entry.error().map_err(&failure)?;
        Ok(match entry.offset() {
            Offset::Offset(offset) => {
                // rdkafka panics on metadata that is not UTF-8, which another client may have written.
                let metadata = catch_unwind(AssertUnwindSafe(|| entry.metadata()));
                Some(Checkpoint::parse(offset, metadata.unwrap_or_default()))
            }
            _ => None,
        })
    };
    places.iter().map(checkpoint).collect()
}

pub(crate) fn places(topic: &str, partitions: i32) -> Vec<Place<'_>> {
    (0..partitions).map(|partition| (topic, partition)).collect()
}

pub(crate) fn partition_list<'a>(entries: impl IntoIterator<Item = (&'a str, i32, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in entries {
        // Only a negative offset is refused, and none is given.
        let _ = list.add_partition(topic, partition).set_offset(offset);
    }
    list
}
