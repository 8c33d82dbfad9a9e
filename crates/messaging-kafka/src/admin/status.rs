//! Counts, from the ends of logs and the commits of groups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use messaging_core::{Timestamp, Topic};
use messaging_ports::{Fault, QueueStatus};
use rdkafka::Offset;

use crate::background::blocking;
use crate::catalog::{self, Entry};
use crate::clients::Clients;
use crate::cluster::Cluster;
use crate::consumer::Checkpoint;
use crate::reader::{Reader, places};

/// Each needs a client of its own.
const QUEUES_AT_ONCE: usize = 4;

/// The number of partitions of each topic in the cluster.
type Topics = BTreeMap<String, i32>;

pub(super) async fn of_all(cluster: &Arc<Cluster>) -> Result<Vec<QueueStatus>, Fault> {
    let mut entries = catalog::read(cluster).await?;
    let topics = Arc::new(cluster.topics().await?);
    entries.retain(|entry| topics.contains_key(&entry.names.direct()));

    let used: BTreeSet<_> = entries.iter().flat_map(|entry| [&entry.names.source, &entry.names.dead]).collect();
    let unused = topics.iter().filter(|(name, _)| !used.contains(name) && cluster.check_not_dead(name).is_ok());
    let unused: Vec<_> = unused.filter_map(|(name, partitions)| Some((Topic::new(name).ok()?, *partitions))).collect();

    let of_entry = |entry: Entry| {
        let (clients, topics) = (cluster.clients.clone(), topics.clone());
        blocking(move || of_queue(&clients, &entry, &topics))
    };
    let mut all: Vec<_> = stream::iter(entries).map(of_entry).buffered(QUEUES_AT_ONCE).try_collect().await?;
    if !unused.is_empty() {
        let clients = cluster.clients.clone();
        all.extend(blocking(move || of_unused_topics(&clients, &unused)).await?);
    }
    Ok(all)
}

fn of_queue(clients: &Clients, entry: &Entry, topics: &Topics) -> Result<QueueStatus, Fault> {
    let names = &entry.names;
    let reader = Reader::for_group(clients, &names.group)?;
    let partitions = |topic: &str| topics.get(topic).copied().unwrap_or(0);
    let backlog = |topic: &str| Backlog::read(&reader, topic, partitions(topic));
    let (source, direct) = (backlog(&names.source)?, backlog(&names.direct())?);

    let mut status = QueueStatus::new(names.topic.clone(), Some(names.subscriber.clone()));
    status.waiting = Some(source.count + direct.count);
    status.scheduled = Some(backlog(&names.retry())?.count);
    status.oldest = [source.oldest(&reader)?, direct.oldest(&reader)?].into_iter().flatten().min();
    if names.owns_dead {
        let ranges = reader.ranges(&places(&names.dead, partitions(&names.dead)), Offset::Beginning)?;
        let removed = entry.removed();
        let remaining = (0..).zip(ranges).map(|(partition, range)| {
            length(&range)
                .saturating_sub(removed.range((partition, range.start)..(partition, range.end)).count() as u64)
        });
        status.dead = Some(remaining.sum());
    }
    Ok(status)
}

fn of_unused_topics(clients: &Clients, topics: &[(Topic, i32)]) -> Result<Vec<QueueStatus>, Fault> {
    let all: Vec<_> = topics.iter().flat_map(|(topic, partitions)| places(topic.as_str(), *partitions)).collect();
    let mut ranges = Reader::new(clients)?.ranges(&all, Offset::Beginning)?.into_iter();
    let statuses = topics.iter().map(|(topic, partitions)| {
        let mut status = QueueStatus::new(topic.clone(), None);
        status.waiting = Some((0..*partitions).zip(&mut ranges).map(|(_, range)| length(&range)).sum());
        status
    });
    Ok(statuses.filter(|status| status.waiting != Some(0)).collect())
}

fn length(range: &Range<i64>) -> u64 {
    range.end.abs_diff(range.start)
}

/// What a group has not finished of one topic.
struct Backlog {
    topic: String,
    count: u64,
    /// For each partition, from its first unfinished offset to its end.
    ranges: Vec<Range<i64>>,
}

impl Backlog {
    fn read(reader: &Reader, topic: &str, partitions: i32) -> Result<Self, Fault> {
        let places = places(topic, partitions);
        let checkpoints = reader.checkpoints(&places)?;
        let mut backlog = Self { topic: topic.into(), count: 0, ranges: Vec::new() };
        for (checkpoint, range) in checkpoints.into_iter().zip(reader.ranges(&places, Offset::Beginning)?) {
            let retained = checkpoint.filter(|checkpoint| checkpoint.offset >= range.start);
            let checkpoint = retained.unwrap_or_else(|| Checkpoint::at(range.start));
            backlog.count += checkpoint.unfinished_below(range.end);
            backlog.ranges.push(checkpoint.offset..range.end);
        }
        Ok(backlog)
    }

    fn oldest(&self, reader: &Reader) -> Result<Option<Timestamp>, Fault> {
        let heads = self.ranges.iter().map(|range| range.start..range.end.min(range.start.saturating_add(1)));
        let mut scan = reader.scan(&self.topic, (0..).zip(heads))?;
        let mut times = Vec::new();
        while let Some(record) = reader.next(&mut scan)? {
            times.extend(record.timestamp.and_then(|time| Timestamp::from_millisecond(time).ok()));
        }
        Ok(times.into_iter().min())
    }
}
