//! What operators need to know and Kafka cannot tell: which queues exist, and which dead letters have been removed.
//!
//! It is kept as JSON in a compacted topic. No message's delivery depends on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use messaging_core::{Identity, Subscriber, Timestamp, Topic};
use messaging_ports::Fault;
use rdkafka::Offset;
use serde::{Deserialize, Serialize};

use crate::background::blocking;
use crate::cluster::{Cluster, Purpose};
use crate::faults::{invalid, permanent};
use crate::names::{CATALOG, QueueNames};
use crate::reader::{Reader, places};
use crate::record::Draft;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fact {
    Queue { names: QueueNames, plain_type: Option<Identity> },
    Removal(Removal),
}

/// Dead letters that were redriven or purged. A log cannot delete them while an older one remains.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Removal {
    pub topic: Topic,
    pub subscriber: Subscriber,
    /// Partitions and offsets in the dead-letter topic.
    pub positions: Vec<(i32, i64)>,
    /// When the newest of them died. A later letter in such a position belongs to a topic that was made anew.
    pub newest: Timestamp,
}

/// All that is known of one queue.
pub(crate) struct Entry {
    pub names: QueueNames,
    pub plain_type: Option<Identity>,
    /// By their keys in the catalog.
    pub removals: BTreeMap<String, Removal>,
}

impl Entry {
    pub(crate) fn removed(&self) -> BTreeMap<(i32, i64), Timestamp> {
        let each = self.removals.values().flat_map(|all| all.positions.iter().map(|one| (*one, all.newest)));
        let mut removed = BTreeMap::new();
        for (position, newest) in each {
            removed.entry(position).and_modify(|known| *known = newest.max(*known)).or_insert(newest);
        }
        removed
    }
}

pub(crate) fn queue_key(topic: &Topic, subscriber: &Subscriber) -> String {
    format!("queue/{topic}/{subscriber}")
}

/// Stores a fact, and returns its key.
pub(crate) async fn add(cluster: &Cluster, fact: &Fact) -> Result<String, Fault> {
    let key = match fact {
        Fact::Queue { names, .. } => queue_key(&names.topic, &names.subscriber),
        Fact::Removal(Removal { topic, subscriber, .. }) => {
            format!("removal/{topic}/{subscriber}/{:016x}", fastrand::u64(..))
        }
    };
    let value =
        serde_json::to_vec(fact).map_err(|error| permanent(invalid(format!("could not write {key}: {error}"))))?;
    cluster.ensure(CATALOG, Purpose::Catalog).await?;
    let draft = |_| Ok(Draft::new(Some(key.as_bytes()), Some(value.clone().into())));
    cluster.store_all(CATALOG, 1, &draft).await?;
    Ok(key)
}

pub(crate) async fn delete(cluster: &Cluster, keys: &[String]) -> Result<(), Fault> {
    cluster.store_all(CATALOG, keys.len(), &|index| Ok(Draft::new(Some(keys[index].as_bytes()), None))).await
}

/// Every queue, ordered by topic and subscriber.
pub(crate) async fn read(cluster: &Arc<Cluster>) -> Result<Vec<Entry>, Fault> {
    let Some(partitions) = cluster.look_up(CATALOG).await? else { return Ok(Vec::new()) };
    let clients = cluster.clients.clone();
    blocking(move || {
        let reader = Reader::new(&clients)?;
        let ranges = reader.ranges(&places(CATALOG, partitions), Offset::Beginning)?;
        let mut scan = reader.scan(CATALOG, (0..).zip(ranges))?;
        let mut facts = BTreeMap::new();
        while let Some(record) = reader.next(&mut scan)? {
            let key = String::from_utf8_lossy(record.key().unwrap_or_default()).into_owned();
            match record.value().and_then(|value| serde_json::from_slice(&value).ok()) {
                Some(fact) => facts.insert(key, fact),
                None => facts.remove(&key),
            };
        }
        Ok(gather(facts))
    })
    .await
}

fn gather(facts: BTreeMap<String, Fact>) -> Vec<Entry> {
    let mut entries = BTreeMap::new();
    // The keys of queues sort before those of removals.
    for (key, fact) in facts {
        match fact {
            Fact::Queue { names, plain_type } if names.check().is_ok() => {
                let queue = (names.topic.clone(), names.subscriber.clone());
                entries.insert(queue, Entry { names, plain_type, removals: BTreeMap::new() });
            }
            Fact::Queue { .. } => {}
            Fact::Removal(removal) => {
                if let Some(entry) = entries.get_mut(&(removal.topic.clone(), removal.subscriber.clone())) {
                    entry.removals.insert(key, removal);
                }
            }
        }
    }
    entries.into_values().collect()
}
