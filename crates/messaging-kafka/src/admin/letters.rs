//! One pass over the dead letters of one queue.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use messaging_core::{Subscriber, Timestamp, Topic};
use messaging_ports::{DeadFilter, DeadLetter, Fault};
use rdkafka::Offset;

use crate::background::blocking;
use crate::catalog::{self, Entry, Fact, Removal};
use crate::cluster::Cluster;
use crate::copies;
use crate::faults::{invalid, permanent};
use crate::names::QueueNames;
use crate::reader::{Reader, Scan, places};
use crate::record::Record;
use crate::wire::Decoder;

const PAGE_BYTES: usize = 8 << 20;

/// A partition and an offset.
type Position = (i32, i64);
type Found = (DeadLetter, Record);

/// `{topic}/{subscriber}/{partition}/{offset}`.
pub(super) struct Handle {
    topic: Topic,
    subscriber: Subscriber,
    position: Position,
}

impl Handle {
    pub(super) fn parse(text: &str) -> Result<Self, Fault> {
        let read = || {
            let mut parts = text.splitn(4, '/');
            let (topic, subscriber) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(Self { topic, subscriber, position: (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?) })
        };
        read().ok_or_else(|| permanent(invalid("`after` is not the handle of a dead letter on Kafka")))
    }

    /// Where a listing goes on in this queue; `None` if it is past the queue.
    pub(super) fn next_in(&self, queue: &QueueNames) -> Option<Position> {
        match (&queue.topic, &queue.subscriber).cmp(&(&self.topic, &self.subscriber)) {
            Ordering::Less => None,
            Ordering::Equal => Some((self.position.0, self.position.1.saturating_add(1))),
            Ordering::Greater => Some((0, 0)),
        }
    }
}

pub(super) struct Letters {
    entry: Entry,
    removed: BTreeMap<Position, Timestamp>,
    filter: DeadFilter,
    decoder: Decoder,
    reader: Reader,
    /// Each partition's offsets when the pass began, so that letters which die meanwhile are left alone.
    ranges: Vec<Range<i64>>,
    unread: std::vec::IntoIter<(i32, Range<i64>)>,
    scan: Option<Scan>,
    exhausted: bool,
    /// The first record of each partition that was neither removed nor chosen.
    first_kept: BTreeMap<i32, i64>,
}

impl Letters {
    /// `None` if the queue has no dead-letter topic.
    pub(super) async fn open(
        cluster: &Arc<Cluster>,
        entry: Entry,
        filter: &DeadFilter,
        from: Position,
    ) -> Result<Option<Self>, Fault> {
        let Some(partitions) = cluster.look_up(&entry.names.dead).await? else { return Ok(None) };
        let decoder = cluster.wire.decoder(&entry.names.source, entry.plain_type.as_ref()).map_err(permanent)?;
        let (clients, filter) = (cluster.clients.clone(), filter.clone());
        blocking(move || {
            let reader = Reader::new(&clients)?;
            let ranges = reader.ranges(&places(&entry.names.dead, partitions), Offset::Beginning)?;
            let mut unread: Vec<_> = (0..).zip(ranges.clone()).filter(|(partition, _)| *partition >= from.0).collect();
            if let Some((_, range)) = unread.first_mut() {
                range.start = range.start.max(from.1);
            }
            let (removed, unread, first_kept) = (entry.removed(), unread.into_iter(), BTreeMap::new());
            let (scan, exhausted) = (None, false);
            Ok(Some(Self { entry, removed, filter, decoder, reader, ranges, unread, scan, exhausted, first_kept }))
        })
        .await
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    /// The next letters that the filter chooses.
    pub(super) async fn page(mut self, limit: usize) -> Result<(Self, Vec<Found>), Fault> {
        blocking(move || {
            let (mut page, mut bytes) = (Vec::new(), 0);
            while page.len() < limit && bytes < PAGE_BYTES {
                let Some(record) = self.next_record()? else { break };
                if let Some(letter) = self.choose(&record) {
                    bytes += record.size();
                    page.push((letter, record));
                }
            }
            Ok((self, page))
        })
        .await
    }

    /// One partition after another, so that a handle marks a place in the listing.
    fn next_record(&mut self) -> Result<Option<Record>, Fault> {
        loop {
            if let Some(scan) = &mut self.scan
                && let Some(record) = self.reader.next(scan)?
            {
                return Ok(Some(record));
            }
            let Some(partition) = self.unread.next() else {
                self.exhausted = true;
                return Ok(None);
            };
            self.scan = Some(self.reader.scan(&self.entry.names.dead, [partition])?);
        }
    }

    fn choose(&mut self, record: &Record) -> Option<DeadLetter> {
        let (names, &Record { partition, offset, .. }) = (&self.entry.names, record);
        let death = copies::death(record, names);
        let removed_up_to = self.removed.get(&(partition, offset));
        if death.as_ref().zip(removed_up_to).is_some_and(|((_, at), newest)| at <= newest) {
            return None;
        }
        let letter = death.map(|(reason, at)| DeadLetter {
            handle: format!("{}/{}/{partition}/{offset}", names.topic, names.subscriber),
            topic: names.topic.clone(),
            subscriber: names.subscriber.clone(),
            body: self.decoder.decode(record),
            reason,
            history: copies::history(record),
            at,
        });
        let chosen = letter.filter(|letter| self.filter.matches(letter));
        if chosen.is_none() {
            self.first_kept.entry(partition).or_insert(offset);
        }
        chosen
    }

    pub(super) async fn remove(&mut self, cluster: &Cluster, found: &[Found]) -> Result<(), Fault> {
        let Some(newest) = found.iter().map(|(letter, _)| letter.at).max() else { return Ok(()) };
        let QueueNames { topic, subscriber, .. } = self.entry.names.clone();
        let positions = found.iter().map(|(_, record)| (record.partition, record.offset)).collect();
        let removal = Removal { topic, subscriber, positions, newest };
        let key = catalog::add(cluster, &Fact::Removal(removal.clone())).await?;
        self.entry.removals.insert(key, removal);
        Ok(())
    }

    /// After a whole pass that removed all it chose: deletes the removed letters that no other is ahead of, and the
    /// notes of letters that are gone.
    pub(super) async fn tidy(self, cluster: &Cluster) -> Result<(), Fault> {
        let Self { entry: Entry { names, removals, .. }, ranges, first_kept, .. } = self;
        let mut starts: BTreeMap<_, _> = (0..).zip(ranges.iter().map(|range| range.start)).collect();
        let cuts: Vec<_> = (0..)
            .zip(&ranges)
            .map(|(partition, range)| (&*names.dead, partition, *first_kept.get(&partition).unwrap_or(&range.end)))
            .filter(|(_, partition, cut)| names.owns_dead && starts.get(partition).is_some_and(|start| cut > start))
            .collect();
        if cluster.cut_short(&cuts).await {
            starts.extend(cuts.iter().map(|&(_, partition, cut)| (partition, cut)));
        }
        let is_gone = |(partition, offset): &Position| starts.get(partition).is_some_and(|start| offset < start);
        let spent = removals.into_iter().filter(|(_, removal)| removal.positions.iter().all(is_gone));
        catalog::delete(cluster, &spent.map(|(key, _)| key).collect::<Vec<_>>()).await
    }
}
